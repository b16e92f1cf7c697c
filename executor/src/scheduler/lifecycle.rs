//! The whole of a shutdown, in the order in which it happens.
//!
//! 1. **Close.** Spawns from outside are refused, and each runner gets a while to finish its poll.
//! 2. **Cancel.** Every live job is aborted. Runners go on as before, except that they cancel each
//!    job that they take, where it is allowed to run. So do the jobs that destructors spawn.
//! 3. **Drain.** The last runner to run out of jobs looks for a live one, under a lock that keeps
//!    the others from going on. If it finds none, the runners leave.
//! 4. **Stop tokio.** It drops its tasks and drivers. This comes before the
//!    drain if the last polls are stuck, for they may be waiting on those drivers.
//! 5. **Join** the threads, unless the deadline comes first. The rest then goes on without it.
//!
//! A serial scheduler does steps 2 to 4 under its own lock: see `serial::caller`. For the
//! current-thread flavour's part, see `current_thread`.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::runner::Runner;
use super::{Scheduler, WorkerShared};
use crate::job::{Job, JobRef, Kind};
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Arc, Condvar, Mutex};

/// How long polls in progress get before any job is dropped. Waiting for ever would hang on a poll
/// that blocks until some other task is dropped.
const GRACE: Duration = Duration::from_millis(100);

pub(super) struct Lifecycle {
    closed: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    stage: Stage,
    /// Runners that may still be resuming jobs.
    polling: usize,
    /// Threads that may be resuming, aborting or cancelling jobs. A scan beside one could pass a heap
    /// just before a child appears in it, and reach the parent's just after the parent has ended.
    working: usize,
    /// Jobs that the shutdown cannot drop.
    leaked: usize,
    is_awaited: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// The scheduler is open, or polls in progress have their grace.
    Polling,
    Cancelling,
    Drained,
}

/// What was left of a shutdown at one instant.
#[derive(Clone, Debug)]
pub(crate) struct Remainder {
    /// How many threads were working. No other runner could take a job, or queue one.
    pub(crate) working: usize,
    /// For each worker, whether it had a job in its queues.
    pub(crate) has_job: Vec<bool>,
    /// Whether a job was queued that need not wait for one particular worker.
    pub(crate) has_movable_job: bool,
}

impl Lifecycle {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            closed: AtomicBool::new(false),
            state: Mutex::new(State {
                stage: Stage::Polling,
                polling: workers,
                working: workers,
                leaked: 0,
                is_awaited: true,
            }),
            changed: Condvar::default(),
        }
    }
}

impl Scheduler {
    /// Shuts down, and waits for that no longer than `patience`.
    pub(crate) fn shut_down(self: &Arc<Self>, patience: Option<Duration>) {
        // A thread cannot wait for its own end.
        let is_own_thread = self.owns_thread();
        let patience = is_own_thread.then_some(Duration::ZERO).or(patience);
        let deadline = patience.and_then(|patience| Instant::now().checked_add(patience));
        self.close();
        if let Some(serial) = self.as_serial() {
            serial.shut_down(deadline);
        } else {
            self.cancel_after(patience.map_or(GRACE, |patience| GRACE.min(patience / 2)));
            // There may be no worker left to find that out.
            self.try_drain();
            if self.is_current_thread() {
                self.drop_tasks(deadline);
            }
        }
        // In a thread-local's destructor it is among those that are exiting, and would join itself.
        if is_own_thread || !self.threads.join(deadline) {
            self.lifecycle.state.lock().is_awaited = false;
        }
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.lifecycle.closed.load(Relaxed)
    }

    pub(crate) fn stage(&self) -> Stage {
        self.lifecycle.state.lock().stage
    }

    /// False once `shut_down` has given up waiting.
    pub(crate) fn is_shutdown_awaited(&self) -> bool {
        self.lifecycle.state.lock().is_awaited
    }
}

// 1. Close.

impl Scheduler {
    fn close(&self) {
        (self.shared).edit(|_| self.lifecycle.closed.store(true, Relaxed));
        self.interrupt_runners();
        (0..self.workers.len()).for_each(|index| self.close_if_free(index));
        // The monitor has a part in each step.
        self.alarm.ring();
    }

    /// Closes a worker in the place of whichever thread would run it next.
    #[cold]
    pub(super) fn close_if_free(&self, index: usize) {
        let shared = &self.workers[index];
        let is_open = shared.handover.borrow(|worker| worker.runner.must_close());
        if is_open == Some(true)
            && let Some(worker) = shared.handover.claim()
        {
            if worker.runner.must_close() {
                worker.runner.stop_polling();
            }
            worker.begin_in_order();
            worker.runner.begin_rest();
            _ = self.finish_release(index, shared.handover.release(worker, None));
            if shared.has_job_for_any_thread() {
                self.resume(index);
            }
        }
    }

    fn interrupt_runners(&self) {
        self.workers.iter().for_each(|it| it.runner.interrupt());
        self.backups().iter().for_each(|it| it.interrupt());
    }

    #[inline(never)]
    pub(super) fn submit_from_outside(self: &Arc<Self>, job: Job) {
        if let Some(serial) = self.as_serial() {
            return serial.submit(job);
        }
        // Under the queue's lock, so that the job is queued before the close or not at all.
        let refused = self.shared.edit(|jobs| {
            if self.is_closed() {
                return Some(job);
            }
            jobs.push_back(job);
            None
        });
        match refused {
            None => self.notify(),
            Some(job) => self.refuse(job),
        }
    }

    /// Cancels a job that came too late, as tokio does: within the spawn.
    #[cold]
    pub(crate) fn refuse(&self, job: Job) {
        let _current = self.tokio.enter();
        job.run_to_end(true);
        // A runner may have seen the job alive, and gone to sleep.
        self.try_drain();
    }
}

impl Runner {
    /// For a backup: counts it among the runners, unless there is nothing left to run.
    #[must_use]
    pub(super) fn join(&self) -> bool {
        let mut state = self.scheduler.lifecycle.state.lock();
        match state.stage {
            Stage::Polling => state.polling += 1,
            Stage::Cancelling => self.is_cancelling.set(true),
            Stage::Drained => return false,
        }
        state.working += 1;
        true
    }

    pub(super) fn must_close(&self) -> bool {
        !self.is_cancelling.get() && self.scheduler.is_closed()
    }

    /// Stops resuming jobs, and returns when they may be cancelled.
    pub(super) fn close(&self) {
        let lifecycle = &self.scheduler.lifecycle;
        self.end_search();
        self.while_asleep(|| {
            self.stop_polling();
            let mut state = lifecycle.state.lock();
            while state.stage == Stage::Polling {
                state = lifecycle.changed.wait(state, None);
            }
        });
    }

    pub(super) fn stop_polling(&self) {
        let lifecycle = &self.scheduler.lifecycle;
        self.is_cancelling.set(true);
        let mut state = lifecycle.state.lock();
        state.polling -= 1;
        if state.polling == 0 {
            lifecycle.changed.notify_all();
        }
        // A poll that outlasted the grace may have made jobs that the first sweep missed.
        if state.stage != Stage::Polling {
            drop(state);
            self.scheduler.abort_all();
        }
    }
}

// 2. Cancel.

impl Scheduler {
    fn cancel_after(&self, grace: Duration) {
        let (lifecycle, clock) = (&self.lifecycle, &self.config.clock);
        let (end, mut state) = (clock.now() + grace, lifecycle.state.lock());
        while state.polling > 0
            && let left = end.saturating_duration_since(clock.now())
            && !left.is_zero()
        {
            state = lifecycle.changed.wait(state, Some(left));
        }
        state.stage = Stage::Cancelling;
        state.working += 1;
        drop(state);
        lifecycle.changed.notify_all();
        self.abort_all();
        // tokio's threads have turned away from jobs during the grace.
        for (index, worker) in self.workers.iter().enumerate() {
            if self.uses_tokio_threads() && worker.has_job_for_any_thread() {
                self.resume(index);
            }
        }
        self.look_again();
        lifecycle.state.lock().working -= 1;
    }

    /// Blocking jobs are left to tokio, which runs each that it has started a thread for.
    fn abort_all(&self) {
        let jobs = self.heaps.live_jobs();
        (jobs.iter().filter(|job| !job.route().is(Kind::Blocking))).for_each(JobRef::abort);
    }
}

// 3. Drain.

impl Runner {
    /// For a runner that has run out of jobs: calls `sleep`, or breaks if every job has ended.
    pub(super) fn rest(&self, sleep: impl FnOnce()) -> ControlFlow<()> {
        let is_drained = self.begin_rest();
        if !is_drained {
            sleep();
        }
        self.end_rest();
        match is_drained {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        }
    }

    /// Returns whether every job has ended.
    #[inline]
    pub(super) fn begin_rest(&self) -> bool {
        self.is_cancelling.get() && !self.is_resting.replace(true) && self.stop_working()
    }

    #[inline]
    pub(super) fn end_rest(&self) {
        if self.is_resting.take() {
            self.scheduler.lifecycle.state.lock().working += 1;
        }
    }

    /// Undoes `join`.
    pub(super) fn leave(&self) {
        if !self.is_cancelling.get() {
            self.stop_polling();
        }
        self.stop_working();
    }

    /// Returns whether every job has ended.
    fn stop_working(&self) -> bool {
        self.scheduler.lifecycle.state.lock().working -= 1;
        self.scheduler.try_drain()
    }
}

impl Scheduler {
    /// Whether every job has ended. The first call to find that wakes the other threads.
    ///
    /// Blocking jobs do not count: they may be waiting for something that tokio's end will drop.
    fn try_drain(&self) -> bool {
        let mut state = self.lifecycle.state.lock();
        if state.stage == Stage::Cancelling
            && state.working == 0
            && !self.has_more_jobs_than(state.leaked)
        {
            state.stage = Stage::Drained;
            // No sooner: until now a thief may make a task of a branch, which scans must find.
            self.release_heaps();
            self.interrupt_runners();
            self.alarm.ring();
        }
        state.stage == Stage::Drained
    }

    /// Not counting blocking jobs.
    pub(super) fn has_more_jobs_than(&self, limit: usize) -> bool {
        let mut live = 0;
        let found = self.heaps.scan(|job| {
            live += usize::from(!job.seems_blocking());
            match live > limit {
                true => ControlFlow::Break(()),
                false => ControlFlow::Continue(()),
            }
        });
        found.is_some()
    }

    pub(super) fn count_leak(&self) {
        self.lifecycle.state.lock().leaked += 1;
    }

    /// The heaps and the workers keep the scheduler alive.
    pub(super) fn release_heaps(&self) {
        self.workers.iter().for_each(|it| it.handover.retire());
        *self.outside.lock() = None;
        self.heaps.close();
    }
}

// 4. Stop tokio. The monitor does that.

impl Scheduler {
    /// `None` until jobs are being cancelled.
    pub(crate) fn remainder(&self) -> Option<Remainder> {
        let (state, workers) = (self.lifecycle.state.lock(), &self.workers);
        let has_job = |it: &Arc<WorkerShared>| it.queue_depth() + it.background_queue_depth() > 0;
        let has_movable_job =
            |it: &Arc<WorkerShared>| it.has_movable_work() || it.inbox.backlog.len() > 0;
        (state.stage != Stage::Polling).then(|| Remainder {
            working: state.working,
            has_job: workers.iter().map(has_job).collect(),
            has_movable_job: self.shared.len() > 0 || workers.iter().any(has_movable_job),
        })
    }
}
