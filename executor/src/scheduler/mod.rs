//! Decides which thread runs which job, and when.
//!
//! A ready job waits in one of these places:
//!
//! | Place | Filled by | Emptied by |
//! |---|---|---|
//! | run-next slot | its worker | its worker; a thief, if the worker lingers in one poll |
//! | ring | its worker | its worker and thieves, oldest first |
//! | branches | its worker, with forks that had to become tasks | its worker, newest first; thieves, oldest first |
//! | pinned queue | its home | its home |
//! | inbox | any thread, with jobs for this worker | its worker |
//! | shared queue | other threads, and rings that overflow | every worker |
//! | background queues | any thread, with background jobs | its worker and thieves, when they have no other job |
//!
//! A worker's own spawns, wakes and yields write only to that worker's memory. While it is stalled,
//! others serve its queues: see `backup`.
//!
//! One thread runs a worker at a time: see `handover`. Ordinarily that is one of tokio's, in a
//! `slice`. Work that needs one thread for life has it go to its `home`.
//!
//! | Files | Their job |
//! |---|---|
//! | `context`, `role`, `current` | Where the caller is, and what it can ask of its thread |
//! | `placement`, `modes`, `queues`, `ring`, `queue`, `background` | Which queue a job goes to, and the queues |
//! | `runner`, `worker/`, `poll`, `clock`, `stats` | Choosing a job, stealing, and polling |
//! | `park`, `sleepers` | Sleeping, and waking others |
//! | `slice`, `home`, `handover`, `current_thread`, `threads`, `affinity` | Which thread runs a worker |
//! | `backup`, `computing` | Covering for a worker that is stuck |
//! | `lifecycle`, `closing` | The shutdown |
//! | `fork`, `offers`; `lend`, `idle_locals`; `traces`; `recorder/`; `parts` | What joins, isolated green threads, dumps, timelines and loom need |
//!
//! Higher floors call what is `pub(crate)` here, and plug in through `extension`.

mod affinity;
mod background;
mod backup;
mod clock;
pub(crate) mod closing;
pub(crate) mod computing;
pub(crate) mod context;
pub(crate) mod current;
mod current_thread;
mod extension;
mod fork;
mod handover;
mod home;
mod idle_locals;
mod lend;
mod lifecycle;
mod modes;
pub(crate) mod offers;
mod park;
#[cfg(dunlin_loom)]
pub(crate) mod parts;
mod placement;
mod poll;
mod queue;
mod queues;
#[cfg(feature = "timeline")]
pub(crate) mod recorder;
#[cfg(not(feature = "timeline"))]
#[path = "recorder/absent.rs"]
pub(crate) mod recorder;
mod ring;
mod role;
mod runner;
mod sleepers;
mod slice;
mod stats;
pub(crate) mod threads;
mod traces;
mod worker;

use std::io;
use std::sync::OnceLock;

pub(crate) use affinity::AllowedCpus;
pub(crate) use background::BackgroundShare;
pub(crate) use clock::Clock;
pub(crate) use extension::{Dispatcher, Extension, ExtensionSlot};
pub(crate) use fork::{Forker, Opening, Stealable};
pub(crate) use idle_locals::IdleLocals;
pub(crate) use lend::{GreenHooks, LentRole};
pub(crate) use lifecycle::{Stage, StalledPolls};
pub(crate) use queues::WorkerShared;
pub(crate) use role::Role;
pub(crate) use runner::{Runner, RunnerShared};
pub(crate) use stats::{Phase, Stats};
pub(crate) use worker::InOrder;

use self::backup::Cover;
use self::computing::QuickTicks;
use self::extension::Extensions;
use self::lifecycle::Lifecycle;
use self::modes::Modes;
use self::queue::Queue;
use self::ring::Producer;
use self::sleepers::Sleepers;
use self::threads::{ThreadHooks, Threads};
use self::traces::Traces;
use self::worker::Worker;
use crate::bridge::{Cores, Tokio};
use crate::job::{Allocator, Heaps, Host, PanicHook};
use crate::sync::atomic::AtomicBool;
use crate::sync::{Alarm, Arc, CachePadded, Counter, Mutex, Signal};

type StartMonitor = fn(&Arc<Scheduler>) -> io::Result<()>;

/// What a runtime is built with. With the jobs, it is all that the scheduler's choices depend on.
#[derive(Default)]
pub(crate) struct Config {
    pub(crate) id: u64,
    pub(crate) name: Option<String>,
    /// The flavour, with or without a dispatcher.
    pub(crate) is_current_thread: bool,
    pub(crate) workers: usize,
    /// How many cores tokio has beyond one for each worker. `None` if it shows none.
    pub(crate) spare_cores: Option<usize>,
    pub(crate) max_blocking_threads: usize,
    pub(crate) stack_size: usize,
    pub(crate) shuffle: bool,
    pub(crate) clock: Clock,
    pub(crate) seed: Option<u64>,
    pub(crate) dispatcher: Option<Box<dyn Dispatcher>>,
    /// `Some` on the current-thread flavour, unless that has a dispatcher.
    pub(crate) in_order: Option<InOrder>,
    /// If not, only homes run the workers.
    pub(crate) uses_tokio_threads: bool,
    pub(crate) on_unjoined_panic: Option<PanicHook>,
    pub(crate) hooks: ThreadHooks,
    /// `Some` if the workers are pinned.
    pub(crate) cpus: Option<AllowedCpus>,
    /// Starts the thread that notices stalls, and calls `oversee` in a shutdown.
    pub(crate) start_monitor: Option<StartMonitor>,
}

pub(crate) struct Scheduler {
    pub(crate) config: Config,
    pub(crate) workers: Box<[Arc<WorkerShared>]>,
    pub(crate) tokio: Arc<Tokio>,
    pub(crate) heaps: Heaps,
    pub(crate) threads: Arc<Threads>,
    /// What the monitor sleeps on.
    pub(crate) alarm: Arc<Alarm>,
    pub(crate) quick_ticks: CachePadded<QuickTicks>,
    pub(crate) traces: Traces,
    pub(crate) extensions: Extensions,
    /// Set by the first isolated green thread.
    pub(crate) green_hooks: OnceLock<GreenHooks>,
    has_monitor: Mutex<bool>,
    on_tokio_threads: Counter,
    /// Whether a call for help with any jobs is on its way to one of tokio's threads.
    has_called: CachePadded<AtomicBool>,
    shared: CachePadded<Queue>,
    sleepers: CachePadded<Sleepers>,
    /// For spawns from other threads. It refers back to the scheduler, so it goes at the drain.
    outside: CachePadded<Mutex<Option<Allocator>>>,
    lifecycle: Lifecycle,
    stalled_workers: Counter,
    covers: Mutex<Vec<Cover>>,
    /// The worker whose queues backups serve next, or after the last, the shared queue.
    next_backup_source: CachePadded<Counter>,
    modes: Modes,
    #[cfg(feature = "timeline")]
    pub(crate) recorder: recorder::Recorder,
    /// Deals background jobs from other threads out to the workers.
    next_background_worker: CachePadded<Counter>,
    /// On the current-thread flavour: the token of the caller that tasks are pinned to, or zero.
    pinned_caller: Counter,
    /// What that caller waits on while the home has the worker, and how often there was no home.
    home_released: Signal,
    lacks_home: Counter,
}

impl Scheduler {
    pub(crate) fn new(mut config: Config) -> Arc<Self> {
        config.shuffle &= config.workers > 1;
        let rings = Vec::from_iter((0..config.workers).map(|_| Producer::new()));
        let share =
            |it: &Producer| Arc::new(WorkerShared::new(it.ring(), config.in_order.is_some()));
        let (alarm, has_workers) = (Arc::<Alarm>::default(), config.dispatcher.is_none());
        let cores = (config.spare_cores).map(|it| Cores::new(config.workers, it, alarm.clone()));
        let scheduler = Arc::new(Self {
            workers: rings.iter().map(share).collect(),
            tokio: Tokio::new(cores.unwrap_or_default()),
            heaps: Heaps::new(),
            threads: Arc::default(),
            alarm,
            quick_ticks: CachePadded::default(),
            traces: Traces::default(),
            extensions: Extensions::default(),
            green_hooks: OnceLock::new(),
            has_monitor: Mutex::default(),
            on_tokio_threads: Counter::default(),
            has_called: CachePadded::new(AtomicBool::new(false)),
            shared: CachePadded::default(),
            sleepers: CachePadded::new(Sleepers::new(config.workers)),
            outside: CachePadded::default(),
            lifecycle: Lifecycle::new(if has_workers { config.workers } else { 0 }),
            stalled_workers: Counter::default(),
            covers: Mutex::default(),
            next_backup_source: CachePadded::default(),
            modes: Modes::new(config.shuffle, !has_workers),
            #[cfg(feature = "timeline")]
            recorder: recorder::Recorder::default(),
            next_background_worker: CachePadded::default(),
            pinned_caller: Counter::default(),
            home_released: Signal::default(),
            lacks_home: Counter::default(),
            config,
        });
        let mut outside = scheduler.new_allocator();
        if scheduler.config.seed.is_some() {
            outside.number_from_one();
        }
        *scheduler.outside.lock() = Some(outside);
        if scheduler.config.uses_tokio_threads {
            scheduler.on_tokio_threads.set(1);
            scheduler.sleepers.set_free(true);
        }
        scheduler.set_recording(false);
        for (index, ring) in rings.into_iter().enumerate().filter(|_| has_workers) {
            let worker = Worker::new(&scheduler, index, ring);
            _ = scheduler.workers[index].handover.release(worker, None);
        }
        let link = Arc::downgrade(&scheduler);
        scheduler.tokio.run_slices_with(move || {
            let this = link.upgrade()?;
            Some(Box::new(move |call, slice| {
                context::with_current(&this, || this.run_slice(call, slice))
            }))
        });
        scheduler
    }

    #[inline]
    pub(crate) fn dispatcher(&self) -> Option<&dyn Dispatcher> {
        self.config.dispatcher.as_deref()
    }

    /// Whether it has a dispatcher, which runs one poll at a time.
    #[inline]
    pub(crate) fn is_serial(&self) -> bool {
        self.config.dispatcher.is_some()
    }

    /// If not, only homes run the workers.
    #[inline]
    pub(crate) fn uses_tokio_threads(&self) -> bool {
        self.on_tokio_threads.get() != 0
    }

    pub(crate) fn shared_queue_depth(&self) -> usize {
        self.shared.len()
    }

    /// Whether a job is queued that any runner may take.
    pub(crate) fn work_waits(&self) -> bool {
        self.shared.len() > 0 || self.workers.iter().any(|worker| worker.has_free_job())
    }

    /// Whether a job is queued that need not wait for one particular worker.
    pub(crate) fn has_movable_job(&self) -> bool {
        let has_job = |it: &Arc<WorkerShared>| it.has_movable_work() || it.inbox.backlog.len() > 0;
        self.shared.len() > 0 || self.workers.iter().any(has_job)
    }

    fn new_allocator(self: &Arc<Self>) -> Allocator {
        self.heaps.allocator(self.host())
    }

    fn host(self: &Arc<Self>) -> Host {
        Host {
            scheduler: self.clone(),
            on_unjoined_panic: self.config.on_unjoined_panic.clone(),
        }
    }
}
