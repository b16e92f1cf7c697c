//! Decides which thread runs which job, and when.
//!
//! A ready job waits in one of these places:
//!
//! | Place | Filled by | Emptied by |
//! |---|---|---|
//! | run-next slot | its worker | its worker; a thief, if the worker lingers in one poll |
//! | ring | its worker | its worker and thieves, oldest first |
//! | branches | its worker, with forks that had to become tasks | its worker, newest first; thieves, oldest first |
//! | pinned queue | its worker | its worker |
//! | inbox | any thread, with jobs for this worker | its worker |
//! | shared queue | other threads, and rings that overflow | every worker |
//! | background queues | any thread, with background jobs | its worker and thieves, when they have no other job |
//!
//! A worker's own spawns, wakes and yields write only to that worker's memory. While it is stalled,
//! others serve its queues: see `backup`.
//!
//! A scheduler that runs one poll at a time uses none of these: see `serial`.

mod background;
mod backup;
mod busy;
mod clock;
pub(crate) mod current;
mod fork;
mod heavy_fence;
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
pub(crate) mod threads;
mod traces;
mod vitals;
mod worker;

use std::time::Duration;

pub(crate) use backup::Duty;
pub(crate) use clock::{Clock, CountingClock, SystemClock};
pub(crate) use fork::{Forker, Opening, Stealable};
#[allow(unused_imports, reason = "only some features use it")]
pub(crate) use lend::LentRole;
pub(crate) use lifecycle::{Remainder, Stage};
#[allow(unused_imports, reason = "only some features suspend")]
pub(crate) use parallel::Theft;
pub(crate) use parallel::{Branch, CurrentStrand, Lineage, Suspender, in_turn, join_on_new_strand};
pub(crate) use park::{reactor_parks, reactor_wakes};
pub(crate) use queues::WorkerShared;
pub(crate) use runner::RunnerShared;
pub(crate) use serial::{Activity, AsSerial, Participants, SerialConfig};
pub(crate) use vitals::{Phase, Tally, Vitals, Wait};
pub(crate) use worker::WorkerInit;

use self::background::Priorities;
use self::lifecycle::Lifecycle;
use self::parallel::Computations;
use self::queue::Queue;
use self::ring::Producer;
use self::serial::Serial;
use self::sleepers::Sleepers;
use self::threads::Threads;
use self::traces::Traces;
use crate::job::{Allocator, Heaps, Host, PanicHook};
use crate::reactor::{Alarm, Reactors};
use crate::sync::{Arc, CachePadded, Mutex};

/// All that a scheduler's choices depend on, besides its jobs.
pub(crate) struct Config {
    pub(crate) workers: usize,
    pub(crate) stack_size: usize,
    pub(crate) shuffle: bool,
    pub(crate) clock: Arc<dyn Clock>,
    /// For the random numbers.
    pub(crate) seed: u64,
    pub(crate) serial: Option<SerialConfig>,
    pub(crate) on_unjoined_panic: Option<PanicHook>,
}

pub(crate) struct Scheduler {
    pub(crate) workers: Box<[Arc<WorkerShared>]>,
    pub(crate) reactors: Reactors,
    pub(crate) heaps: Heaps,
    pub(crate) threads: Arc<Threads>,
    /// Its doze ends when a runner wakes. It rings when one needs cover at once, and at the drain.
    pub(crate) alarm: Arc<Alarm>,
    pub(crate) traces: Traces,
    config: Config,
    serial: Option<Box<Serial>>,
    shared: CachePadded<Queue>,
    sleepers: CachePadded<Sleepers>,
    /// For spawns from other threads. It refers back to the scheduler, so it goes at the drain.
    outside: CachePadded<Mutex<Option<Allocator>>>,
    lifecycle: Lifecycle,
    stalled_workers: Tally,
    backups: Mutex<Vec<Arc<RunnerShared>>>,
    /// The worker whose queues backups serve next, or after the last, the shared queue.
    next_backup_source: CachePadded<Tally>,
    computations: CachePadded<Computations>,
    priorities: Priorities,
}

impl Scheduler {
    pub(crate) fn new(
        mut config: Config,
        reactors: Reactors,
        alarm: Arc<Alarm>,
    ) -> (Arc<Self>, Vec<WorkerInit>) {
        config.shuffle &= config.workers > 1;
        let rings = Vec::from_iter((0..config.workers).map(|_| Producer::new()));
        let share = |producer: &Producer| Arc::new(WorkerShared::new(producer.ring()));
        let scheduler = Arc::new(Self {
            workers: rings.iter().map(share).collect(),
            reactors,
            heaps: Heaps::new(),
            threads: Arc::default(),
            alarm,
            traces: Traces::default(),
            serial: (config.serial).map(|serial| Box::new(Serial::new(serial, config.seed))),
            shared: CachePadded::default(),
            sleepers: CachePadded(Sleepers::new(config.workers)),
            outside: CachePadded(Mutex::new(None)),
            lifecycle: Lifecycle::new(config.workers),
            stalled_workers: Tally::default(),
            backups: Mutex::default(),
            next_backup_source: CachePadded::default(),
            computations: CachePadded::default(),
            priorities: Priorities::default(),
            config,
        });
        *scheduler.outside.lock() = Some(scheduler.new_allocator());
        let init = |(index, ring)| WorkerInit {
            scheduler: scheduler.clone(),
            index,
            ring,
        };
        let inits = rings.into_iter().enumerate().map(init).collect();
        (scheduler, inits)
    }

    pub(crate) fn stack_size(&self) -> usize {
        self.config.stack_size
    }

    pub(crate) fn shared_queue_depth(&self) -> usize {
        self.shared.len() + self.serial_queue_depth()
    }

    /// With that of the thread that runs a current-thread runtime's green threads.
    pub(crate) fn busy_time(self: &Arc<Self>, worker: usize) -> Duration {
        let green = self.as_serial().and_then(AsSerial::green_runner);
        let runners = green.iter().chain([&self.workers[worker].runner]);
        runners.map(|runner| runner.busy.total()).sum()
    }

    /// Whether a job is queued that any runner may take.
    pub(crate) fn work_waits(&self) -> bool {
        self.shared.len() > 0 || self.workers.iter().any(|worker| worker.has_free_job())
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
