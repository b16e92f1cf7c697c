//! Puts a runtime together: the scheduler, tokio, the monitor and the threads.

use std::io;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use super::affinity::Cpus;
use super::builder::ThreadHook;
use super::{Builder, Handle, Id, Runtime, context, extension, start_serial, start_tokio};
use crate::bridge::{Call, Cores, Next, RunSlice, SPARES, Slice, Tokio};
use crate::job::ignore_panic;
use crate::rescue;
use crate::scheduler::threads::{Afterwards, Body};
use crate::scheduler::{Clock, Config, CountingClock, Owner, Scheduler, SystemClock};
use crate::sync::{Alarm, Arc, LOOM, Mutex};

/// What one reading of the scheduler's clock takes in a seeded run. It ends forks' time slices.
const SEEDED_TICK: Duration = Duration::from_micros(20);

pub(super) struct Shared {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) one_dump_at_a_time: Mutex<()>,
    /// The threads that tokio has started, for its cores and for blocking jobs.
    pub(super) tokio_threads: Arc<AtomicUsize>,
    pub(super) extension: extension::Slot,
    pub(super) id: Id,
    pub(super) settings: Builder,
    /// `Some` if the workers are pinned.
    pub(super) cpus: Option<Cpus>,
    has_monitor: Mutex<bool>,
}

/// Never inlined, because it uses foreign thread-locals for a stack that may move.
#[inline(never)]
pub(super) fn start(settings: &Builder, workers: usize, shuffle: bool) -> io::Result<Runtime> {
    let is_pinned = settings.pin_workers && !settings.is_current_thread;
    let cpus = is_pinned.then(Cpus::allowed).flatten();
    let (config, alarm) = (
        config(settings, workers, shuffle, &cpus),
        Arc::<Alarm>::default(),
    );
    let cores = match config.in_order {
        _ if LOOM || config.serial.is_some() || settings.tokio.is_some() => Cores::default(),
        Some(_) => Cores::new(1, 0, alarm.clone()),
        None => Cores::new(workers, SPARES, alarm.clone()),
    };
    let scheduler = Scheduler::new(config, Tokio::new(cores), alarm);
    let handle = Handle(Arc::new(Shared {
        scheduler: scheduler.clone(),
        one_dump_at_a_time: Mutex::default(),
        tokio_threads: Arc::default(),
        extension: extension::Slot::default(),
        id: Id::next(),
        settings: settings.clone(),
        cpus,
        has_monitor: Mutex::new(false),
    }));
    scheduler.set_owner(Arc::downgrade(&handle.0) as _);
    #[cfg(dunlin_loom)]
    if let Some(calls) = &settings.modelled_calls {
        scheduler.tokio.modelled_calls.get_or_init(|| calls.clone());
    }
    let link = Arc::downgrade(&handle.0);
    scheduler
        .tokio
        .run_slices_with(move || Some(Box::new(Handle(link.upgrade()?))));

    // From here on, an error shuts down whatever has started.
    let runtime = Runtime::owning(handle.clone());
    if scheduler.is_serial() {
        start_serial::open(&handle)?;
    }
    if !LOOM {
        start_tokio::start(&handle)?;
    }
    if !scheduler.is_serial() && !scheduler.is_current_thread() {
        // tokio does not say if it could start only some of its threads. Then this fails too.
        (handle.0.clone().start_monitor())
            .inspect_err(|_| scheduler.tokio.stop(Some(Duration::ZERO)))?;
        if !scheduler.uses_tokio_threads() {
            scheduler.leave_tokio_threads();
            scheduler.start_homes()?;
        }
        scheduler.tokio.hold_spares();
    }
    if let Some(host) = &settings.tokio {
        context::register_guest(host, &handle);
    }
    Ok(runtime)
}

fn config(settings: &Builder, workers: usize, shuffle: bool, cpus: &Option<Cpus>) -> Config {
    let clock: Arc<dyn Clock> = match settings.seed {
        None => Arc::new(SystemClock::new()),
        Some(_) => Arc::new(CountingClock::new(SEEDED_TICK)),
    };
    let serial = start_serial::config(settings);
    let needs_homes = settings.tokio_pool || settings.tokio.is_some();
    #[cfg(dunlin_loom)]
    let needs_homes = needs_homes || settings.modelled_calls.is_none();
    let hook = |hook: &Option<ThreadHook>| -> ThreadHook {
        let hook = hook.clone();
        Arc::new(move || call(&hook))
    };
    let has_hooks = settings.on_thread_park.is_some() || settings.on_thread_unpark.is_some();
    Config {
        stack_size: settings.stack_size(),
        shuffle,
        seed: settings.seed.unwrap_or(0),
        serial,
        in_order: (settings.is_current_thread && serial.is_none())
            .then(|| settings.tuning.in_order()),
        uses_tokio_threads: serial.is_none() && !needs_homes && !(shuffle && workers > 1),
        on_unjoined_panic: settings.on_unjoined_panic.clone(),
        park_hooks: has_hooks.then(|| {
            (
                hook(&settings.on_thread_park),
                hook(&settings.on_thread_unpark),
            )
        }),
        pin_thread: cpus
            .clone()
            .map(|cpus| Arc::new(move |worker| cpus.follow(worker)) as _),
        ..Config::plain(workers, clock)
    }
}

impl RunSlice for Handle {
    fn run(&self, call: Call, slice: &Slice<'_>) -> Next {
        context::lend(self, || self.scheduler().run_slice(call, slice))
    }
}

impl Owner for Shared {
    fn start_thread(self: Arc<Self>, worker: Option<usize>, body: Body) -> io::Result<()> {
        Handle(self).spawn_thread(worker, body)
    }

    fn start_monitor(self: Arc<Self>) -> io::Result<()> {
        let mut has_monitor = self.has_monitor.lock();
        if !*has_monitor && !LOOM {
            let parent = Handle(self.clone());
            let spawn = move |body: Box<dyn FnOnce() + Send>| {
                parent.spawn_thread(None, || {
                    body();
                    Afterwards::Exit
                })
            };
            rescue::start(
                &self.scheduler,
                self.settings.max_blocking_threads,
                Box::new(spawn),
            )?;
            *has_monitor = true;
        }
        Ok(())
    }
}

impl Handle {
    /// Starts a thread that runs `body` between the application's hooks, as `worker` if it is given.
    pub(super) fn spawn_thread(
        &self,
        worker: Option<usize>,
        body: impl FnOnce() -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        self.spawn_thread_with_stack(worker, self.scheduler().stack_size(), body)
    }

    pub(crate) fn spawn_thread_with_stack(
        &self,
        worker: Option<usize>,
        stack_size: usize,
        body: impl FnOnce() -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        let (handle, settings) = (self.clone(), &self.0.settings);
        let run = move || {
            let (shared, scheduler) = (&handle.0, handle.scheduler());
            let call_in_context = |hook| {
                ignore_panic(|| {
                    let _current = scheduler.tokio.enter();
                    call(hook);
                });
            };
            if let Some(cpus) = &shared.cpus {
                worker.map_or_else(|| cpus.unpin(), |worker| cpus.pin_worker(worker));
            }
            scheduler.adopt_thread();
            context::lend(&handle, || {
                call_in_context(&shared.settings.on_thread_start);
                let afterwards = body();
                call_in_context(&shared.settings.on_thread_stop);
                // Donors come and go, and an unjoined thread keeps its stack.
                if !scheduler.is_closed() {
                    scheduler.threads.reap();
                }
                afterwards
            })
        };
        // The caller may be the monitor, which must outlive a panic of the application's.
        let mut name = String::from("dunlin-worker");
        ignore_panic(|| name = (settings.thread_name)());
        (self.scheduler().threads).spawn(&name, stack_size, run)
    }
}

pub(super) fn call(hook: &Option<ThreadHook>) {
    if let Some(hook) = hook {
        ignore_panic(&**hook);
    }
}
