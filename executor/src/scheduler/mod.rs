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
//! A scheduler that runs one poll at a time uses none of these: see `serial`.

mod background;
mod backup;
mod clock;
pub(crate) mod current;
mod current_thread;
mod fork;
mod handover;
mod heavy_fence;
mod home;
mod idle_locals;
mod lend;
mod lifecycle;
mod offers;
mod parallel;
mod park;
#[cfg(dunlin_loom)]
pub(crate) mod parts;
mod placement;
mod poll;
mod queue;
mod queues;
mod ring;
mod role;
mod runner;
mod serial;
mod sleepers;
mod slice;
pub(crate) mod threads;
mod traces;
mod vitals;
mod worker;

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

pub(crate) use backup::Duty;
pub(crate) use clock::{Clock, CountingClock, SystemClock};
pub(crate) use fork::{Forker, Opening, Stealable};
pub(crate) use idle_locals::IdleLocals;
#[allow(unused_imports, reason = "only some features use it")]
pub(crate) use lend::{GreenHooks, LentRole};
pub(crate) use lifecycle::{Stage, StalledPolls};
#[allow(unused_imports, reason = "only some features suspend")]
pub(crate) use parallel::Theft;
pub(crate) use parallel::{Branch, CurrentStrand, Lineage, Suspender, in_turn, join_on_new_strand};
pub(crate) use queues::WorkerShared;
pub(crate) use runner::RunnerShared;
pub(crate) use serial::{Activity, AsSerial, Participants, SerialConfig, tokio_parks, tokio_wakes};
pub(crate) use vitals::{Phase, Vitals};
pub(crate) use worker::InOrder;

use self::background::Priorities;
use self::backup::Cover;
use self::lifecycle::Lifecycle;
use self::parallel::Computations;
use self::queue::Queue;
use self::ring::Producer;
use self::serial::Serial;
use self::sleepers::Sleepers;
use self::threads::{Body, Threads};
use self::traces::Traces;
use self::worker::Worker;
use crate::bridge::Tokio;
use crate::job::{Allocator, Heaps, Host, PanicHook};
use crate::sync::atomic::AtomicBool;
use crate::sync::{Alarm, Arc, BusyTime, CachePadded, Mutex, Signal, Tally, Weak};

type Hook = Arc<dyn Fn() + Send + Sync>;

/// What a scheduler needs from the runtime around it.
pub(crate) trait Owner: Send + Sync {
    /// Starts a thread that calls `body`, as the home of `worker` if that is given.
    fn start_thread(self: Arc<Self>, worker: Option<usize>, body: Body) -> io::Result<()>;

    /// It does nothing if the monitor is running.
    fn start_monitor(self: Arc<Self>) -> io::Result<()>;
}

/// All that a scheduler's choices depend on, besides its jobs.
pub(crate) struct Config {
    pub(crate) workers: usize,
    pub(crate) stack_size: usize,
    pub(crate) shuffle: bool,
    pub(crate) clock: Arc<dyn Clock>,
    /// For the random numbers.
    pub(crate) seed: u64,
    pub(crate) serial: Option<SerialConfig>,
    /// `Some` on the current-thread flavour, unless that is serial.
    pub(crate) in_order: Option<InOrder>,
    /// If not, only homes run the workers.
    pub(crate) uses_tokio_threads: bool,
    pub(crate) on_unjoined_panic: Option<PanicHook>,
    /// What a home that keeps its worker calls before it sleeps, and afterwards.
    pub(crate) park_hooks: Option<(Hook, Hook)>,
    /// Pins one of tokio's threads to the CPU of a worker, or unpins it.
    pub(crate) pin_thread: Option<Arc<dyn Fn(Option<usize>) + Send + Sync>>,
}

impl Config {
    /// For workers that only their homes run, with every option off.
    pub(crate) fn plain(workers: usize, clock: Arc<dyn Clock>) -> Self {
        Self {
            workers,
            stack_size: 0,
            shuffle: false,
            clock,
            seed: 0,
            serial: None,
            in_order: None,
            uses_tokio_threads: false,
            on_unjoined_panic: None,
            park_hooks: None,
            pin_thread: None,
        }
    }
}

pub(crate) struct Scheduler {
    pub(crate) workers: Box<[Arc<WorkerShared>]>,
    pub(crate) tokio: Arc<Tokio>,
    pub(crate) heaps: Heaps,
    pub(crate) threads: Arc<Threads>,
    /// Its doze ends when a runner wakes. It rings when one needs cover at once, and at the drain.
    pub(crate) alarm: Arc<Alarm>,
    pub(crate) traces: Traces,
    /// Set by the first isolated green thread.
    pub(crate) green_hooks: OnceLock<GreenHooks>,
    config: Config,
    owner: OnceLock<Weak<dyn Owner>>,
    serial: Option<Box<Serial>>,
    on_tokio_threads: Tally,
    /// Whether a call for help with any jobs is on its way to one of tokio's threads.
    has_called: CachePadded<AtomicBool>,
    shared: CachePadded<Queue>,
    sleepers: CachePadded<Sleepers>,
    /// For spawns from other threads. It refers back to the scheduler, so it goes at the drain.
    outside: CachePadded<Mutex<Option<Allocator>>>,
    lifecycle: Lifecycle,
    stalled_workers: Tally,
    covers: Mutex<Vec<Cover>>,
    /// The worker whose queues backups serve next, or after the last, the shared queue.
    next_backup_source: CachePadded<Tally>,
    computations: CachePadded<Computations>,
    priorities: Priorities,
    /// On the current-thread flavour: the token of the caller that tasks are pinned to, or zero.
    pinned_caller: Tally,
    /// What that caller waits on while the home has the worker, and how often there was no home.
    home_released: Signal,
    lacks_home: Tally,
}

impl Scheduler {
    pub(crate) fn new(mut config: Config, tokio: Arc<Tokio>, alarm: Arc<Alarm>) -> Arc<Self> {
        config.shuffle &= config.workers > 1;
        let rings = Vec::from_iter((0..config.workers).map(|_| Producer::new()));
        let share = |producer: &Producer| {
            Arc::new(WorkerShared::new(
                producer.ring(),
                config.in_order.is_some(),
            ))
        };
        let scheduler = Arc::new(Self {
            workers: rings.iter().map(share).collect(),
            tokio,
            owner: OnceLock::new(),
            green_hooks: OnceLock::new(),
            on_tokio_threads: Tally::default(),
            has_called: CachePadded(AtomicBool::new(false)),
            heaps: Heaps::new(),
            threads: Arc::default(),
            alarm,
            traces: Traces::default(),
            serial: (config.serial).map(|serial| Box::new(Serial::new(serial, config.seed))),
            shared: CachePadded::default(),
            sleepers: CachePadded(Sleepers::new(config.workers)),
            outside: CachePadded(Mutex::new(None)),
            lifecycle: Lifecycle::new(config.serial.map_or(config.workers, |_| 0)),
            stalled_workers: Tally::default(),
            covers: Mutex::default(),
            next_backup_source: CachePadded::default(),
            computations: CachePadded::default(),
            priorities: Priorities::default(),
            pinned_caller: Tally::default(),
            home_released: Signal::default(),
            lacks_home: Tally::default(),
            config,
        });
        *scheduler.outside.lock() = Some(scheduler.new_allocator());
        if scheduler.config.uses_tokio_threads {
            scheduler.on_tokio_threads.set(1);
            scheduler.sleepers.set_free(true);
        }
        for (index, ring) in rings
            .into_iter()
            .enumerate()
            .filter(|_| !scheduler.is_serial())
        {
            let worker = Worker::new(&scheduler, index, ring);
            _ = scheduler.workers[index].handover.release(worker, None);
        }
        scheduler
    }

    pub(crate) fn set_owner(&self, owner: Weak<dyn Owner>) {
        self.owner.get_or_init(|| owner);
    }

    fn owner(&self) -> io::Result<Arc<dyn Owner>> {
        let owner = self.owner.get().and_then(Weak::upgrade);
        owner.ok_or_else(|| io::Error::other("the runtime has ended"))
    }

    /// If not, only homes run the workers.
    #[inline]
    pub(crate) fn uses_tokio_threads(&self) -> bool {
        self.on_tokio_threads.get() != 0
    }

    pub(crate) fn stack_size(&self) -> usize {
        self.config.stack_size
    }

    pub(crate) fn shared_queue_depth(&self) -> usize {
        self.shared.len() + self.serial_queue_depth()
    }

    /// As `BusyTime::sum`, for the threads that stand for `worker`: its home, and tokio's core of the same
    /// index, whichever tasks that runs.
    pub(crate) fn busy_times(self: &Arc<Self>, worker: usize) -> (Duration, u64) {
        let green = self.as_serial().and_then(AsSerial::green_runner);
        let runners = green.iter().chain([&self.workers[worker].runner]);
        let core = self.tokio.cores.all.get(worker).map(|core| &core.busy);
        BusyTime::sum(runners.map(|runner| &runner.busy).chain(core))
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
