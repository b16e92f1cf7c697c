//! Puts a runtime together: reactors, scheduler, workers and monitor.

use std::io;
use std::sync::OnceLock;

use super::affinity::Cpus;
use super::builder::ThreadHook;
use super::context::{self, Role};
use super::monitor::{self, Runner};
use super::probe::Probe;
use super::threads::{Afterwards, Threads};
use super::{Builder, Handle, Runtime};
use crate::job::contain;
use crate::reactor::{Reactor, Reactors};
use crate::scheduler::{Scheduler, Seat, current};
use crate::sync::atomic::AtomicBool;
use crate::sync::{Arc, LOOM, Mutex, Weak};

pub(super) struct Shared {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) threads: Arc<Threads>,
    /// One for each worker, set when its thread starts.
    pub(super) probes: Box<[OnceLock<Probe>]>,
    pub(super) stand_ins: Mutex<Vec<Arc<Runner>>>,
    /// The shutdown has passed its deadline, so nobody is rescued any more.
    pub(super) abandoned: AtomicBool,
    pub(super) one_dump_at_a_time: Mutex<()>,
    pub(super) settings: Builder,
    /// `Some` if the workers are pinned.
    cpus: Option<Cpus>,
}

/// Never inlined, because it uses foreign thread-locals for a green thread that may move.
#[inline(never)]
pub(super) fn start(settings: &Builder, workers: usize) -> io::Result<Runtime> {
    let link = Arc::new(OnceLock::new());
    let reactors = (0..workers).map(|_| start_reactor(settings, &link));
    let reactors = Reactors::new(reactors.collect::<io::Result<_>>()?);
    let (scheduler, seats) = Scheduler::new(
        reactors,
        settings.shuffle,
        settings.on_unjoined_panic.clone(),
    );
    let handle = Handle(Arc::new(Shared {
        scheduler,
        threads: Arc::default(),
        probes: (0..workers).map(|_| OnceLock::new()).collect(),
        stand_ins: Mutex::default(),
        abandoned: AtomicBool::new(false),
        one_dump_at_a_time: Mutex::default(),
        settings: settings.clone(),
        cpus: settings.pin_workers.then(Cpus::allowed).flatten(),
    }));
    link.get_or_init(|| Arc::downgrade(&handle.0));

    // From here on, an error shuts down whatever has started.
    let runtime = Runtime::owning(handle.clone());
    for (started, seat) in seats.into_iter().enumerate() {
        let spawned = handle.spawn_runner(move |handle| work(handle, seat));
        spawned.inspect_err(|_| handle.scheduler().vacate_seats(workers - started))?;
    }
    if !LOOM {
        monitor::start(handle.clone())?;
    }
    if let Some(host) = &settings.tokio {
        context::register_guest(host, &handle);
    }
    Ok(runtime)
}

fn start_reactor(settings: &Builder, link: &Arc<OnceLock<Weak<Shared>>>) -> io::Result<Reactor> {
    if LOOM || settings.tokio.is_some() {
        return Ok(Reactor::borrowed(settings.tokio.clone()));
    }
    let (link, on_stop) = (link.clone(), settings.on_thread_stop.clone());
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder
        .thread_name(&settings.thread_name)
        .thread_stack_size(settings.stack_size)
        .max_blocking_threads(settings.max_blocking_threads)
        .on_thread_park(current::reactor_parks)
        .on_thread_unpark(current::reactor_wakes)
        .on_thread_stop(move || call(&on_stop))
        .on_thread_start(move || {
            if let Some(handle) = link.get().and_then(Weak::upgrade).map(Handle) {
                handle.0.cpus.iter().for_each(Cpus::unpin);
                context::adopt_thread(&handle);
                context::enter(&handle);
                call(&handle.0.settings.on_thread_start);
            }
        });
    Reactor::start(&mut builder).map_err(|error| {
        let limit =
            "each worker needs a few descriptors: see the limit on open files (`ulimit -n`)";
        io::Error::new(
            error.kind(),
            format!("cannot start a reactor: {error}; {limit}"),
        )
    })
}

fn work(handle: &Handle, seat: Seat) -> Afterwards {
    let (shared, index) = (&handle.0, seat.index());
    shared.cpus.iter().for_each(|cpus| cpus.pin_worker(index));
    if let Some(probe) = Probe::of_this_thread() {
        shared.probes[index].get_or_init(|| probe);
    }
    let may_exit = handle.between_hooks(index, || {
        let may_exit = seat.work(shared.settings.stack_size);
        // Each worker stops its own, at the same time: a blocking job of one reactor may be waiting
        // for a task of another to be dropped.
        shared.scheduler.reactors[index].stop();
        may_exit
    });
    if may_exit {
        Afterwards::Exit
    } else {
        Afterwards::Linger
    }
}

impl Handle {
    /// Starts a thread that runs tasks.
    pub(super) fn spawn_runner(
        &self,
        body: impl FnOnce(&Handle) -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        let (handle, settings) = (self.clone(), &self.0.settings);
        self.0
            .threads
            .spawn(&settings.thread_name, settings.stack_size, move || {
                context::adopt_thread(&handle);
                context::lend(&handle, Role::RunsTasks, || body(&handle))
            })
    }

    /// Runs `body` between the user's thread hooks, which get the context of `worker`'s reactor.
    pub(super) fn between_hooks<R>(&self, worker: usize, body: impl FnOnce() -> R) -> R {
        let call_in_context = |hook| {
            contain(|| {
                let _current = self.enter_reactor(worker);
                call(hook);
            });
        };
        call_in_context(&self.0.settings.on_thread_start);
        let result = body();
        call_in_context(&self.0.settings.on_thread_stop);
        result
    }
}

fn call(hook: &Option<ThreadHook>) {
    if let Some(hook) = hook {
        contain(&**hook);
    }
}
