//! Puts a runtime together: tokio's runtimes, the scheduler, the workers and the monitor.

use std::io;
use std::sync::OnceLock;

use tokio::runtime::Builder as TokioBuilder;

use super::affinity::Cpus;
use super::builder::ThreadHook;
use super::{Builder, Handle, Runtime, context};
use crate::job::ignore_panic;
use crate::reactor::{Alarm, Pool, Reactor, Reactors};
use crate::rescue::{self, Probe};
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Config, Scheduler, SystemClock, reactor_parks, reactor_wakes};
use crate::sync::{Arc, LOOM, Mutex, Weak};

pub(super) struct Shared {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) one_dump_at_a_time: Mutex<()>,
    settings: Builder,
    /// `Some` if the workers are pinned.
    cpus: Option<Cpus>,
}

/// How tokio's threads, which are configured first, find the runtime.
type Link = Arc<OnceLock<Weak<Shared>>>;

/// Never inlined, because it uses foreign thread-locals for a stack that may move.
#[inline(never)]
pub(super) fn start(settings: &Builder, workers: usize) -> io::Result<Runtime> {
    let (link, alarm) = (Link::default(), Arc::<Alarm>::default());
    let config = Config {
        workers,
        stack_size: settings.stack_size,
        shuffle: settings.shuffle,
        clock: Arc::new(SystemClock::new()),
        seed: 0,
        on_unjoined_panic: settings.on_unjoined_panic.clone(),
    };
    let reactors = start_tokio(settings, workers, &link, &alarm)?;
    let (scheduler, inits) = Scheduler::new(config, reactors, alarm);
    let handle = Handle(Arc::new(Shared {
        scheduler: scheduler.clone(),
        one_dump_at_a_time: Mutex::default(),
        settings: settings.clone(),
        cpus: settings.pin_workers.then(Cpus::allowed).flatten(),
    }));
    link.get_or_init(|| Arc::downgrade(&handle.0));

    // From here on, an error shuts down whatever has started.
    let runtime = Runtime::owning(handle.clone());
    if let Some(pool) = scheduler.reactors.pool().filter(|_| settings.tokio_pool) {
        (pool.start()).inspect_err(|_| scheduler.forget_workers(workers))?;
    }
    let probes: Arc<[Probe]> = (0..workers).map(|_| Probe::default()).collect();
    for init in inits {
        let (index, probes) = (init.index, probes.clone());
        let spawned = handle.spawn_thread(Some(index), move || {
            probes[index].attach_to_this_thread();
            init.run()
        });
        spawned.inspect_err(|_| scheduler.forget_workers(workers - index))?;
    }
    if !LOOM {
        let parent = handle.clone();
        let spawn = move |body: Box<dyn FnOnce() + Send>| {
            parent.spawn_thread(None, || {
                body();
                Afterwards::Exit
            })
        };
        rescue::start(
            &scheduler,
            probes,
            settings.max_blocking_threads,
            Box::new(spawn),
        )?;
    }
    if let Some(host) = &settings.tokio {
        context::register_guest(host, &handle);
    }
    Ok(runtime)
}

fn start_tokio(
    settings: &Builder,
    workers: usize,
    link: &Link,
    alarm: &Arc<Alarm>,
) -> io::Result<Reactors> {
    if LOOM {
        return Ok(Reactors::default());
    }
    if let Some(host) = &settings.tokio {
        return Ok(Reactors::borrowed(host.clone()));
    }
    let start_reactor = |_| {
        let mut builder = configure(TokioBuilder::new_current_thread(), settings, link);
        Reactor::start(
            builder
                .on_thread_park(reactor_parks)
                .on_thread_unpark(reactor_wakes),
        )
    };
    let reactors = (0..workers).map(start_reactor).collect::<io::Result<_>>()?;
    let builder = || configure(TokioBuilder::new_multi_thread(), settings, link);
    let pool = Pool::new(
        "the pool for tokio's tasks",
        builder(),
        workers,
        alarm.clone(),
    );
    // It runs no task, so the monitor need not wake with it.
    let refuge = Pool::new("a thread for sockets", builder(), 1, Arc::default());
    Ok(Reactors::own(reactors, pool, settings.tokio_pool, refuge))
}

/// Makes the threads that tokio starts the runtime's own.
fn configure(mut builder: TokioBuilder, settings: &Builder, link: &Link) -> TokioBuilder {
    let link = link.clone();
    let (on_start, on_stop) = (
        settings.on_thread_start.clone(),
        settings.on_thread_stop.clone(),
    );
    builder
        .thread_name(&settings.thread_name)
        .thread_stack_size(settings.stack_size)
        .max_blocking_threads(settings.max_blocking_threads)
        .on_thread_stop(move || call(&on_stop))
        .on_thread_start(move || {
            if let Some(handle) = link.get().and_then(Weak::upgrade).map(Handle) {
                handle.0.cpus.iter().for_each(Cpus::unpin);
                handle.scheduler().adopt_thread();
                context::enter(&handle);
            }
            // Even if a shutdown has overtaken this thread, since the other hook will run.
            call(&on_start);
        });
    builder
}

impl Handle {
    /// Starts a thread that runs `body` between the application's hooks, as `worker` if it is given.
    fn spawn_thread(
        &self,
        worker: Option<usize>,
        body: impl FnOnce() -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        let (handle, settings) = (self.clone(), &self.0.settings);
        let run = move || {
            let (shared, scheduler) = (&handle.0, handle.scheduler());
            let call_in_context = |hook| {
                ignore_panic(|| {
                    let _current = scheduler.reactors.enter(worker.unwrap_or(0));
                    call(hook);
                });
            };
            if let (Some(cpus), Some(worker)) = (&shared.cpus, worker) {
                cpus.pin_worker(worker);
            }
            scheduler.adopt_thread();
            context::lend(&handle, || {
                call_in_context(&shared.settings.on_thread_start);
                let afterwards = body();
                call_in_context(&shared.settings.on_thread_stop);
                afterwards
            })
        };
        (self.scheduler().threads).spawn(&settings.thread_name, settings.stack_size, run)
    }
}

fn call(hook: &Option<ThreadHook>) {
    if let Some(hook) = hook {
        ignore_panic(&**hook);
    }
}
