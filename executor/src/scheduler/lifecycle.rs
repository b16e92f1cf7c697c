//! The whole of a shutdown, for every flavour, in the order in which it happens.
//!
//! 1. **Close.** Spawns from outside are refused, and each poll in progress ends or stalls.
//! 2. **Cancel.** Every live job is aborted. Runners go on as before, except that they cancel each
//!    job that they take, where it is allowed to run. tokio goes on, so that destructors can flush.
//! 3. **Stop tokio**, if jobs are left that may be waiting for just that. It drops its tasks, and
//!    waits on its sockets and timers fail.
//! 4. **Abandon** the green threads that have not ended a while after that.
//! 5. **Drain.** The last runner to run out of jobs looks for a live one, under a lock that keeps
//!    the others from going on. If it finds none, the runners leave, and tokio stops.
//! 6. **Join** the threads, unless the deadline comes first. The rest then goes on without it.
//!
//! Most shutdowns go straight from 2 to 5. The steps between need a thread that no job can hold up:
//! the monitor or the watchdog, which calls `oversee`. A runtime with neither has no green thread,
//! and runs all its jobs on the thread that drops it.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::Scheduler;
use super::runner::Runner;
use super::threads::Afterwards;
use crate::job::{Job, JobRef, Kind, Running};
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Arc, Condvar, LOOM, Mutex};
use crate::tuning::PATIENCE;

#[derive(Default)]
pub(super) struct Lifecycle {
    closed: AtomicBool,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    stage: Stage,
    /// Runners that may still be resuming jobs, and how many of them were last seen stalled.
    polling: usize,
    stalled: usize,
    /// Threads that may be resuming, aborting or cancelling jobs. A scan beside one could pass a heap
    /// just before a child appears in it, and reach the parent's just after the parent has ended.
    working: usize,
    /// Jobs that the shutdown cannot drop.
    leaked: usize,
    /// The fewest live jobs that `oversee` has counted.
    fewest: usize,
    /// When the last progress was seen, or else when tokio stopped. `None` if there has been more.
    quiet_since: Option<Instant>,
    /// When `oversee` may next visit every job, and whether it has last found a green thread.
    next_visit: Option<Instant>,
    has_green_threads: bool,
    is_awaited: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stage {
    /// The scheduler is open, or polls are still in progress.
    #[default]
    Polling,
    Cancelling,
    /// Jobs are left, and tokio has been told to stop.
    Stopped,
    Drained,
}

/// How many of the polls that began before the close have stalled.
#[derive(Clone, Copy, Default)]
pub(crate) struct StalledPolls {
    pub(crate) all: usize,
    /// Those that are in `block_in_place`.
    pub(crate) in_place: usize,
}

impl Lifecycle {
    pub(super) fn new(runners: usize) -> Self {
        let state = Mutex::new(State {
            polling: runners,
            working: runners,
            fewest: usize::MAX,
            has_green_threads: true,
            is_awaited: true,
            ..State::default()
        });
        Self {
            state,
            ..Self::default()
        }
    }
}

impl Scheduler {
    /// Shuts down, and waits for that no longer than `timeout`. `is_awaited` says that one of the
    /// runtime's threads may be waiting for the caller.
    pub(crate) fn shut_down(self: &Arc<Self>, timeout: Option<Duration>, is_awaited: bool) {
        // A thread cannot wait for its own end.
        let is_own_thread = is_awaited || self.owns_thread();
        let timeout = is_own_thread.then_some(Duration::ZERO).or(timeout);
        let deadline = timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        self.extensions.close();
        self.close();
        if let Some(dispatcher) = self.dispatcher() {
            dispatcher.shut_down(self, deadline);
        } else {
            self.await_polls(timeout.map_or(Duration::MAX, |timeout| timeout / 2));
            self.cancel_jobs();
            self.resume_workers();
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
}

// 1. Close.

impl Scheduler {
    fn close(&self) {
        (self.shared).edit(|_| self.lifecycle.closed.store(true, Relaxed));
        self.interrupt_runners();
        (0..self.workers.len()).for_each(|index| self.close_if_free(index));
        #[cfg(feature = "timeline")]
        self.recorder.close();
        // The monitor has a part in each step.
        self.alarm.wake();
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
            worker.runner.begin_idle();
            _ = self.finish_release(index, shared.handover.release(worker, None));
            if shared.has_job_for_any_thread() {
                self.resume(index);
            }
        }
    }

    fn interrupt_runners(&self) {
        // A dispatcher wakes its own threads.
        if self.is_serial() {
            return self
                .workers
                .iter()
                .for_each(|it| it.runner.request_maintenance());
        }
        self.workers.iter().for_each(|it| it.runner.interrupt());
        self.backups().iter().for_each(|it| it.interrupt());
    }

    /// So that no poll sees another task dropped, unless it may be waiting for that.
    fn await_polls(&self, limit: Duration) {
        let (lifecycle, clock) = (&self.lifecycle, &self.config.clock);
        let (end, mut state) = (clock.now() + limit.min(PATIENCE), lifecycle.state.lock());
        while state.polling > state.stalled
            && let left = end.saturating_duration_since(clock.now())
            && !left.is_zero()
        {
            state = lifecycle.changed.wait(state, Some(left));
        }
    }

    /// Whether a new job from outside comes too late. A green thread needs a runner even to drop its
    /// closure, and another may be waiting for it.
    pub(crate) fn refuses(&self, job: &Job) -> bool {
        let is_by_green = || Running::with(|it| it.is_some_and(|it| it.route().is(Kind::Green)));
        self.is_closed()
            && (!job.route().is(Kind::Green)
                || match self.stage() {
                    Stage::Polling | Stage::Cancelling => false,
                    Stage::Stopped => !is_by_green(),
                    Stage::Drained => true,
                })
    }

    #[inline(never)]
    pub(super) fn submit_from_outside(self: &Arc<Self>, job: Job) {
        if let Some(dispatcher) = self.dispatcher() {
            return (dispatcher.submit(self, job)).map_or((), |job| self.refuse(job));
        }
        // Under the queue's lock, so that the job is queued before the close or not at all.
        let refused = self.shared.edit(|jobs| {
            if self.refuses(&job) {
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
    #[inline(never)]
    pub(crate) fn refuse(self: &Arc<Self>, mut job: Job) {
        let _current = self.tokio.enter();
        job.set_route(job.route().refused());
        job.run_to_end(true);
        // A runner may have seen the job alive, and gone to sleep.
        match self.dispatcher() {
            Some(dispatcher) => dispatcher.notify(self),
            None => _ = self.try_drain(),
        }
    }
}

impl Runner {
    /// For a backup: counts it among the runners, unless there is nothing left to run.
    #[must_use]
    pub(super) fn join(&self) -> bool {
        let mut state = self.scheduler.lifecycle.state.lock();
        match state.stage {
            Stage::Polling => state.polling += 1,
            Stage::Cancelling | Stage::Stopped => {}
            Stage::Drained => return false,
        }
        self.set_cancelling(state.stage != Stage::Polling);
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
        self.set_cancelling(true);
        let mut state = lifecycle.state.lock();
        state.polling -= 1;
        if state.polling == 0 {
            lifecycle.changed.notify_all();
        }
        // A poll that had stalled may have made jobs that the first sweep missed.
        if state.stage != Stage::Polling {
            drop(state);
            self.scheduler.abort_all();
        }
    }
}

// 2. Cancel.

impl Scheduler {
    pub(crate) fn cancel_jobs(&self) {
        let mut state = self.lifecycle.state.lock();
        state.stage = Stage::Cancelling;
        state.working += 1;
        drop(state);
        self.lifecycle.changed.notify_all();
        self.abort_all();
        self.lifecycle.state.lock().working -= 1;
    }

    /// tokio's threads have turned away from jobs while polls were in progress.
    fn resume_workers(&self) {
        for (index, worker) in self.workers.iter().enumerate() {
            if self.uses_tokio_threads() && worker.has_job_for_any_thread() {
                self.resume(index);
            }
        }
        self.look_again();
        // There may be no worker left to find that out.
        self.try_drain();
    }

    /// Blocking jobs are left to tokio, which runs each that it has started a thread for.
    fn abort_all(&self) {
        let jobs = self.heaps.live_jobs();
        (jobs.iter().filter(|job| !job.route().is(Kind::Blocking))).for_each(JobRef::abort);
    }
}

// 3. Stop tokio.

impl Scheduler {
    /// Call it every few milliseconds once the scheduler is closed. Returns false if nothing is left
    /// to do until a poll returns, and nobody waits for that.
    pub(crate) fn oversee(self: &Arc<Self>, stalled: StalledPolls) -> bool {
        let mut state = self.lifecycle.state.lock();
        if state.stage == Stage::Polling {
            state.stalled = stalled.all;
            self.lifecycle.changed.notify_all();
            return true;
        }
        let (start, has_stopped) = (Instant::now(), state.stage > Stage::Cancelling);
        if state.next_visit > Some(start) && !LOOM {
            return state.is_awaited || !has_stopped || state.has_green_threads;
        }
        drop(state);
        let [tasks, green_threads] = self.count_jobs([Kind::Task, Kind::Green]);
        if has_stopped {
            // No timer is left to wake those that sleep, or that are due to be abandoned.
            self.abort_all();
        }
        let (now, mut state) = (Instant::now(), self.lifecycle.state.lock());
        // A visit holds up the runners as they free jobs.
        state.next_visit = Some(now + ((now - start) * 10).min(PATIENCE / 2));
        state.has_green_threads = green_threads > 0;
        if state.stage != Stage::Cancelling {
            return state.is_awaited || green_threads > 0;
        }
        if tasks + green_threads < state.fewest {
            (state.fewest, state.quiet_since) = (tasks + green_threads, None);
        }
        // As on tokio, these need not wait long to see their sockets and timers fail.
        let only_waits_in_place =
            green_threads == 0 && tasks > state.leaked && tasks - state.leaked <= stalled.in_place;
        if now - *state.quiet_since.get_or_insert(now) >= PATIENCE || LOOM || only_waits_in_place {
            (state.stage, state.quiet_since) = (Stage::Stopped, Some(now));
            drop(state);
            self.stop_tokio_beside_jobs();
        }
        true
    }

    /// For a green thread whose wait has ended as it cleans up.
    pub(crate) fn note_progress(&self) {
        if self.is_closed()
            && let mut state = self.lifecycle.state.lock()
            && state.stage == Stage::Cancelling
        {
            state.quiet_since = None;
        }
    }

    fn stop_tokio_beside_jobs(self: &Arc<Self>) {
        // On the current-thread flavour, the thread that drops the runtime does that.
        if !self.is_serial() && !self.is_current_thread() {
            self.leave_tokio_threads();
        }
        self.tokio.begin_stop();
        if let Some(dispatcher) = self.dispatcher() {
            dispatcher.notify(self);
        }
        // On a thread of its own, since it waits for blocking jobs.
        let stop = |this: &Arc<Self>| {
            // tokio stops its drivers only once it has every core back.
            this.take_cores_from_green_threads();
            this.tokio.stop(None);
            Afterwards::Exit
        };
        if self.spawn_thread(None, stop).is_err() {
            self.tokio.stop(Some(Duration::ZERO));
        }
    }
}

// 4. Abandon. A green thread's job does that, in place of its next turn.

impl Scheduler {
    /// Whether to abandon a green thread that is not running. One that has been held up gets as
    /// long as the others from `first_chance`, when it could first have unwound.
    pub(crate) fn is_out_of_patience(&self, first_chance: Option<Instant>) -> bool {
        let state = self.lifecycle.state.lock();
        state.stage >= Stage::Stopped
            && (state.quiet_since.max(first_chance))
                .is_some_and(|it| LOOM || it.elapsed() >= PATIENCE)
    }
}

// 5. Drain.

impl Runner {
    /// For a runner that has run out of jobs: calls `sleep`, or breaks if every job has ended.
    pub(super) fn while_idle(&self, sleep: impl FnOnce()) -> ControlFlow<()> {
        let is_drained = self.begin_idle();
        if !is_drained {
            sleep();
        }
        self.end_idle();
        if is_drained {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        }
    }

    /// Returns whether every job has ended.
    #[inline]
    pub(super) fn begin_idle(&self) -> bool {
        self.is_cancelling.get() && !self.is_idle.replace(true) && self.stop_working()
    }

    #[inline]
    pub(super) fn end_idle(&self) {
        if self.is_idle.take() {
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
    pub(crate) fn try_drain(&self) -> bool {
        let mut state = self.lifecycle.state.lock();
        if matches!(state.stage, Stage::Cancelling | Stage::Stopped)
            && state.working == 0
            && !self.has_more_jobs_than(state.leaked)
        {
            if state.stage == Stage::Cancelling {
                state.quiet_since = Some(Instant::now());
            }
            state.stage = Stage::Drained;
            // No sooner: until now a thief may make a task of a branch, which scans must find.
            self.release_heaps();
            self.interrupt_runners();
            self.alarm.wake();
        }
        state.stage == Stage::Drained
    }

    /// Not counting blocking jobs.
    fn has_more_jobs_than(&self, limit: usize) -> bool {
        let mut live = 0;
        let found = self.heaps.scan(|job| {
            live += usize::from(!job.seems_blocking());
            if live > limit {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        found.is_some()
    }

    pub(super) fn count_jobs<const N: usize>(&self, kinds: [Kind; N]) -> [usize; N] {
        let mut counts = [0; N];
        self.heaps.scan(|job| {
            let route = job.seeming_route();
            (counts.iter_mut().zip(kinds))
                .for_each(|(it, kind)| *it += usize::from(route.is(kind)));
            ControlFlow::<()>::Continue(())
        });
        counts
    }

    pub(super) fn count_leak(&self) {
        self.lifecycle.state.lock().leaked += 1;
    }

    /// The heaps and the workers keep the scheduler alive.
    fn release_heaps(&self) {
        self.workers.iter().for_each(|it| it.handover.retire());
        *self.outside.lock() = None;
        self.heaps.close();
    }
}
