//! A runner is a thread that polls jobs: a worker, or a backup that covers for one. This is what
//! the two have in common.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;
use std::time::Instant;

use super::busy::BusyTime;
use super::fork::Forks;
use super::offers::Offers;
use super::park::Parker;
use super::{Scheduler, Tally, Vitals, WorkerShared};
use crate::job::ignore_panic;
use crate::reactor::{Chooser, Signal};
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::{Arc, CachePadded, LOOM};

/// The most polls between two maintenances.
pub(super) const MAX_POLLS_UNCHECKED: u32 = if LOOM { 2 } else { 64 };

/// The part of a runner that other threads may touch.
#[derive(Default)]
pub(crate) struct RunnerShared {
    pub(crate) vitals: CachePadded<Vitals>,
    /// What the thread sleeps on.
    pub(crate) signal: Signal,
    pub(crate) busy: BusyTime,
    pub(super) offers: CachePadded<Offers>,
    /// Not zero if the runner has woken a sleeper in vain. See `Runner::hint`.
    pub(super) hint_spent: Tally,
    needs_maintenance: AtomicBool,
}

impl RunnerShared {
    /// Has the runner read the clock before its next poll, or at its next fork. Counting steps
    /// cannot tell it that they have suddenly become long.
    pub(crate) fn remind(&self) {
        self.offers.reminder.set(1);
        // Not a plain store, which could hide the release of `interrupt` from the runner.
        self.needs_maintenance.swap(true, Relaxed);
    }

    /// Has the runner see what this thread has written, before its next poll.
    pub(crate) fn interrupt(&self) {
        self.offers.reminder.set(1);
        // Not a store, which loom cannot order against the swaps of other threads.
        self.needs_maintenance.swap(true, Release);
        self.signal.notify();
    }

    #[inline(always)]
    pub(super) fn needs_maintenance(&self) -> bool {
        self.needs_maintenance.load(Relaxed)
    }

    pub(super) fn begin_maintenance(&self) {
        if self.needs_maintenance() {
            self.needs_maintenance.swap(false, Acquire);
        }
    }
}

/// The part that only its own thread sees.
pub(super) struct Runner {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) shared: Arc<RunnerShared>,
    /// The worker that this thread is, or covers for.
    pub(super) worker: Arc<WorkerShared>,
    pub(super) index: usize,
    pub(super) parker: Parker,
    pub(super) forks: Forks,
    /// The runtime is shutting down, so jobs are cancelled rather than resumed.
    pub(super) is_cancelling: Cell<bool>,
    random: RefCell<fastrand::Rng>,
}

/// What a runner must do before it can poll another job. Only these block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Pause {
    PollReactor,
    /// Poll the reactor of this other worker.
    StealEvents(usize),
    Park,
    Close,
}

impl Runner {
    /// Call it on the stack that will poll the jobs.
    pub(super) fn new(scheduler: Arc<Scheduler>, shared: Arc<RunnerShared>, index: usize) -> Self {
        let (now, config) = (scheduler.config.clock.now(), &scheduler.config);
        Self {
            worker: scheduler.workers[index].clone(),
            parker: Parker::new(now),
            forks: Forks::new(now, config.stack_size),
            is_cancelling: Cell::new(false),
            random: fastrand::Rng::with_seed(config.seed.wrapping_add(index as u64)).into(),
            scheduler,
            shared,
            index,
        }
    }

    #[inline(always)]
    pub(super) fn serves(&self, scheduler: &Scheduler) -> bool {
        std::ptr::eq(&*self.scheduler, scheduler)
    }

    pub(super) fn is_backup(&self) -> bool {
        !Arc::ptr_eq(&self.shared, &self.worker.runner)
    }

    pub(super) fn now(&self) -> Instant {
        self.scheduler.config.clock.now()
    }

    pub(super) fn random_worker(&self) -> usize {
        self.random
            .borrow_mut()
            .usize(..self.scheduler.workers.len())
    }

    /// Repeats `step` in tokio's context until it asks for a pause.
    #[inline(always)]
    pub(super) fn run_steps(&self, step: impl Fn(&Chooser<'_>) -> ControlFlow<Pause>) -> Pause {
        let mut pause = Pause::PollReactor;
        let mut run = || {
            let step = |tokio: &Chooser<'_>| step(tokio).map_break(|reason| pause = reason);
            (self.scheduler.reactors).repeat(self.index, self.is_cancelling.get(), step);
        };
        // Leaving tokio's context panics if a pinned task has kept a guard of its own on top. Under
        // loom there is no such context, and a panic here is loom's verdict.
        if LOOM {
            run()
        } else {
            ignore_panic(run)
        }
        pause
    }

    /// Begins the spans of time that follow a reading of the clock between polls.
    pub(super) fn renew_allowances(&self, now: Instant) {
        self.start_slice(now);
        self.renew_hint(now);
    }
}
