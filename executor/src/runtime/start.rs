//! Puts a runtime together: tokio's runtimes, the scheduler, the workers and the monitor.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use tokio::runtime::Builder as TokioBuilder;

use super::affinity::Cpus;
use super::blocking_threads::BlockingThreads;
use super::builder::ThreadHook;
use super::{Builder, Handle, Id, Runtime, context, extension, start_serial};
use crate::job::ignore_panic;
use crate::reactor::{Alarm, Pool, Reactor, Reactors};
use crate::rescue::{self, PoolThreads, Probe};
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{
    Config, CountingClock, Scheduler, SystemClock, reactor_parks, reactor_wakes,
};
use crate::sync::{Arc, LOOM, Mutex, Weak};

/// What one reading of the scheduler's clock takes in a seeded run. It ends forks' time slices.
const SEEDED_TICK: Duration = Duration::from_micros(20);

pub(super) struct Shared {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) one_dump_at_a_time: Mutex<()>,
    pub(super) pool_threads: Arc<PoolThreads>,
    pub(super) blocking_threads: BlockingThreads,
    pub(super) extension: extension::Slot,
    pub(super) id: Id,
    pub(super) settings: Builder,
    /// `Some` if the workers are pinned.
    cpus: Option<Cpus>,
}

/// How tokio's threads, which are configured first, find the runtime.
pub(super) type Link = Arc<OnceLock<Weak<Shared>>>;

/// Never inlined, because it uses foreign thread-locals for a stack that may move.
#[inline(never)]
pub(super) fn start(settings: &Builder, workers: usize, shuffle: bool) -> io::Result<Runtime> {
    let config = Config {
        workers,
        stack_size: settings.stack_size,
        shuffle,
        clock: match settings.seed {
            None => Arc::new(SystemClock::new()),
            Some(_) => Arc::new(CountingClock::new(SEEDED_TICK)),
        },
        seed: settings.seed.unwrap_or(0),
        serial: start_serial::config(settings),
        on_unjoined_panic: settings.on_unjoined_panic.clone(),
    };
    // A watchdog must hear of every wake, however brief.
    let alarm = Arc::new(match LOOM || config.serial.is_some() {
        true => Alarm::default(),
        false => Alarm::with_timer(),
    });
    let (link, pool_threads) = (Link::default(), Arc::new(PoolThreads::new(workers)));
    let blocking_threads = BlockingThreads::default();
    let watchdog = config.serial.map(|_| Arc::default());
    let reactors = match &watchdog {
        _ if LOOM => Reactors::default(),
        None => start_tokio(
            settings,
            workers,
            &link,
            &alarm,
            pool_threads.clone(),
            &blocking_threads,
        )?,
        Some(watchdog) => start_serial::start_tokio(settings, &link, watchdog, &blocking_threads)?,
    };
    let is_pinned = settings.pin_workers && !settings.is_current_thread;
    let (scheduler, inits) = Scheduler::new(config, reactors, alarm);
    let handle = Handle(Arc::new(Shared {
        scheduler: scheduler.clone(),
        one_dump_at_a_time: Mutex::default(),
        pool_threads: pool_threads.clone(),
        blocking_threads,
        extension: extension::Slot::default(),
        id: Id::next(),
        settings: settings.clone(),
        cpus: is_pinned.then(Cpus::allowed).flatten(),
    }));
    link.get_or_init(|| Arc::downgrade(&handle.0));

    // From here on, an error shuts down whatever has started.
    let runtime = Runtime::owning(handle.clone());
    if let Some(watchdog) = watchdog {
        return start_serial::open(&handle, watchdog).map(|()| runtime);
    }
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
            pool_threads,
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
    pool_threads: Arc<PoolThreads>,
    threads: &BlockingThreads,
) -> io::Result<Reactors> {
    if let Some(host) = &settings.tokio {
        return Ok(Reactors::borrowed(host.clone()));
    }
    let builder = || {
        configure(
            TokioBuilder::new_current_thread(),
            settings,
            link,
            threads.of_reactors.hook(),
        )
    };
    let reactors = (0..workers).map(|_| start_reactor(builder(), settings));
    let reactors = reactors.collect::<io::Result<_>>()?;
    let builder = TokioBuilder::new_multi_thread;
    let pool = Pool::new(
        "the pool for tokio's tasks",
        configure(builder(), settings, link, threads.of_pool.hook()),
        workers,
        alarm.clone(),
        move || pool_threads.attach_this_thread(),
    );
    // It runs no task, so the monitor need not wake with it.
    let refuge = configure(builder(), settings, link, |_| ());
    let refuge = Pool::new("a thread for sockets", refuge, 1, Arc::default(), || ());
    Ok(Reactors::own(reactors, pool, settings.tokio_pool, refuge))
}

pub(super) fn start_reactor(mut builder: TokioBuilder, settings: &Builder) -> io::Result<Reactor> {
    let (on_park, on_unpark) = (
        settings.on_thread_park.clone(),
        settings.on_thread_unpark.clone(),
    );
    builder.on_thread_park(move || {
        call(&on_park);
        reactor_parks();
    });
    builder.on_thread_unpark(move || {
        reactor_wakes();
        call(&on_unpark);
    });
    Reactor::start(&mut builder)
}

/// Makes the threads that tokio starts the runtime's own. `count` hears of each: true as it starts,
/// and false as it stops.
pub(super) fn configure(
    mut builder: TokioBuilder,
    settings: &Builder,
    link: &Link,
    count: impl Fn(bool) + Clone + Send + Sync + 'static,
) -> TokioBuilder {
    let (link, name, count_stop) = (link.clone(), settings.thread_name.clone(), count.clone());
    settings.tuning.apply(&mut builder);
    let (on_start, on_stop) = (
        settings.on_thread_start.clone(),
        settings.on_thread_stop.clone(),
    );
    builder
        .thread_name_fn(move || name())
        .thread_stack_size(settings.stack_size)
        .max_blocking_threads(settings.max_blocking_threads)
        .on_thread_stop(move || {
            call(&on_stop);
            count_stop(false);
        })
        .on_thread_start(move || {
            count(true);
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
    pub(super) fn spawn_thread(
        &self,
        worker: Option<usize>,
        body: impl FnOnce() -> Afterwards + Send + 'static,
    ) -> io::Result<()> {
        self.spawn_thread_with_stack(worker, self.0.settings.stack_size, body)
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
                    let _current = scheduler.reactors.enter(worker.unwrap_or(0));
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
                // Backups and donors come and go, and an unjoined thread keeps its stack.
                if !scheduler.is_closed() {
                    scheduler.threads.reap();
                }
                afterwards
            })
        };
        (self.scheduler().threads).spawn(&(settings.thread_name)(), stack_size, run)
    }
}

fn call(hook: &Option<ThreadHook>) {
    if let Some(hook) = hook {
        ignore_panic(&**hook);
    }
}
