//! A runner polls jobs: it is a worker, or a backup that covers for one. This is what the two have
//! in common.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::Instant;

use super::fork::Forks;
use super::offers::Offers;
use super::park::Parker;
use super::queues::Reach;
use super::threads::Afterwards;
use super::{Counter, IdleLocals, Scheduler, Stats, WorkerShared};
use crate::bridge::{Core, budget};
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Arc, BusyTime, CachePadded, Probe, Signal};

/// The part of a runner that other threads may touch.
#[derive(Default)]
pub(crate) struct RunnerShared {
    pub(crate) stats: CachePadded<Stats>,
    /// Follows the thread that runs it.
    pub(crate) probe: Probe,
    /// What a thread of its own sleeps on, and the time for which that has been awake.
    pub(crate) signal: Signal,
    pub(crate) busy: BusyTime,
    pub(super) offers: CachePadded<Offers>,
    /// Not zero if the runner has woken a sleeper in vain. See `Runner::hint`.
    pub(super) hint_spent: Counter,
    needs_maintenance: AtomicBool,
    /// For a backup that is listed, one more than the index of its worker.
    pub(super) covers_for: Counter,
    pub(crate) idle_locals: IdleLocals,
    #[cfg(feature = "timeline")]
    pub(super) recorded: super::recorder::RecordedShared,
}

impl RunnerShared {
    /// The worker that this backup covers for.
    pub(crate) fn covering(&self) -> Option<usize> {
        (self.covers_for.get() as usize).checked_sub(1)
    }

    /// Has the runner read the clock before its next poll, or at its next fork. Counting steps
    /// cannot tell it that they have suddenly become long.
    pub(crate) fn request_maintenance(&self) {
        self.offers.clock_request.set(1);
        // Not a plain store, which could hide the release of `interrupt` from the runner.
        self.needs_maintenance.swap(true, Relaxed);
    }

    /// Has the runner see what this thread has written, before its next poll.
    pub(crate) fn interrupt(&self) {
        self.offers.clock_request.set(1);
        // Not a store, which loom cannot order against the swaps of other threads.
        self.needs_maintenance.swap(true, Release);
        self.signal.notify();
    }

    #[inline(always)]
    pub(super) fn needs_maintenance(&self) -> bool {
        self.needs_maintenance.load(Relaxed)
    }

    /// Returns whether another thread has asked for it.
    pub(super) fn begin_maintenance(&self) -> bool {
        self.needs_maintenance() && self.needs_maintenance.swap(false, Acquire)
    }
}

/// The part that only the thread that runs it sees.
pub(crate) struct Runner {
    pub(crate) scheduler: Arc<Scheduler>,
    pub(crate) shared: Arc<RunnerShared>,
    /// The worker that it is, or covers for.
    pub(crate) worker: Arc<WorkerShared>,
    pub(crate) index: usize,
    pub(super) parker: Parker,
    pub(crate) forks: Forks,
    /// The runtime is shutting down, so jobs are cancelled rather than resumed.
    pub(crate) is_cancelling: Cell<bool>,
    /// A shutdown does not count it as working.
    pub(super) is_idle: Cell<bool>,
    /// It is a worker, and its home runs it.
    pub(crate) is_home: Cell<bool>,
    /// It is on the thread that drives a current-thread runtime.
    pub(crate) is_caller: Cell<bool>,
    pub(crate) is_backup: bool,
    /// False for one that only polls the future of its `block_on`.
    pub(crate) polls_jobs: bool,
    /// What its own thread does at the end.
    pub(crate) afterwards: Cell<Afterwards>,
    /// Code with other thread-locals has run on its thread since `restore_thread`.
    pub(super) has_lent_thread: Cell<bool>,
    random: RefCell<fastrand::Rng>,
    #[cfg(feature = "timeline")]
    pub(super) recorded: super::recorder::RecordedPoll,
}

/// Why a runner polls no further job for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    /// It may go on at once.
    Continue,
    /// tokio is due a turn.
    Yield,
    /// It has found no job.
    Park,
    /// Whoever has made it wait will resume it.
    Wait,
    /// Another thread is to run the worker.
    HandOver,
    Close,
}

/// For a shutdown. As on tokio, the destructors that it runs have no limit on their budget.
#[cold]
#[inline(never)]
pub(super) fn step_unlimited(step: &dyn Fn() -> ControlFlow<Pause>) -> ControlFlow<Pause> {
    budget::unlimited(step)
}

impl Runner {
    pub(crate) fn new(scheduler: Arc<Scheduler>, shared: Arc<RunnerShared>, index: usize) -> Self {
        let (now, config) = (scheduler.config.clock.now(), &scheduler.config);
        let seed = config.seed.unwrap_or(0);
        Self {
            worker: scheduler.workers[index].clone(),
            parker: Parker::new(now),
            forks: Forks::new(now),
            is_cancelling: Cell::new(false),
            is_idle: Cell::new(false),
            is_home: Cell::new(false),
            is_caller: Cell::new(false),
            is_backup: !Arc::ptr_eq(&shared, &scheduler.workers[index].runner),
            polls_jobs: true,
            afterwards: Cell::new(Afterwards::Exit),
            has_lent_thread: Cell::new(false),
            random: fastrand::Rng::with_seed(seed.wrapping_add(index as u64)).into(),
            #[cfg(feature = "timeline")]
            recorded: Default::default(),
            scheduler,
            shared,
            index,
        }
    }

    #[inline(always)]
    pub(crate) fn serves(&self, scheduler: &Scheduler) -> bool {
        std::ptr::eq(&*self.scheduler, scheduler)
    }

    /// Also shows that to the monitor. Polls read the runner's own copy.
    pub(crate) fn set_cancelling(&self, is_cancelling: bool) {
        self.is_cancelling.set(is_cancelling);
        self.shared.stats.is_cancelling.set(is_cancelling.into());
    }

    /// Which of its own worker's jobs it may take.
    pub(super) fn reach(&self) -> Reach {
        if self.is_home.get() {
            Reach::Home
        } else {
            Reach::AnyRunner
        }
    }

    /// Whether it runs on one of a multi-threaded tokio's threads.
    pub(super) fn is_on_shared_core(&self) -> bool {
        !self.scheduler.is_current_thread() && self.shared.stats.core().is_some()
    }

    pub(super) fn now(&self) -> Instant {
        self.scheduler.config.clock.now()
    }

    pub(super) fn random_worker(&self) -> usize {
        self.random
            .borrow_mut()
            .usize(..self.scheduler.workers.len())
    }

    /// Call it on the stack that will poll the jobs. `core` is the one that this thread has, if any.
    #[inline]
    pub(crate) fn move_to_this_thread(&self, core: Option<&Core>) {
        let (scheduler, shared) = (&self.scheduler, &self.shared);
        self.forks.move_to_this_stack(scheduler.config.stack_size);
        shared.probe.attach_to_this_thread();
        shared.stats.set_core(core.map(|core| core.index));
        (self.is_caller).set(core.is_some() && scheduler.is_current_thread());
        if let (Some(cpus), Some(_)) = (&scheduler.config.cpus, core) {
            cpus.follow(Some(self.index).filter(|_| !self.is_backup));
        }
    }

    /// Begins the spans of time that follow a reading of the clock between polls.
    pub(super) fn renew_time_limits(&self, now: Instant) {
        self.restart_forks();
        self.renew_hint(now);
    }
}
