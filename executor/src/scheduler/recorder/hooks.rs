//! What the scheduler calls as it wakes a job, polls one, or sleeps.

use std::cell::Cell;

use super::{Awake, Poll, now};
use crate::frame::trace::Trace;
use crate::job::{Id, Job, Running, Wake};
use crate::scheduler::modes::Mode;
use crate::scheduler::{Phase, Role, Runner, RunnerShared, Scheduler};
use crate::sync::{BusyTime, Counter, ThreadToken};

/// The part of a runner's state for a recording that other threads touch.
pub(in crate::scheduler) struct RecordedShared {
    /// The worker whose jobs it may poll with no further look. It is none for a backup, and for every
    /// runner during a recording.
    routine_worker: Counter,
    pub(super) last_start: Counter,
}

/// No route has it.
pub(in crate::scheduler) const NO_WORKER: usize = 1 << 30;

impl Default for RecordedShared {
    fn default() -> Self {
        let (routine_worker, last_start) = (Counter::default(), Counter::default());
        routine_worker.set(NO_WORKER as u64);
        Self {
            routine_worker,
            last_start,
        }
    }
}

/// A runner's own state for a recording.
#[derive(Default)]
pub(in crate::scheduler) struct RecordedPoll {
    /// The poll in progress, or what is left of it.
    open: Cell<Option<Poll>>,
    /// Whether that has served the request which its task shows.
    has_served: Cell<bool>,
    /// At the last poll: the recording's number, and the runner's counts of pauses and steals.
    last: Cell<(u64, u64, u64)>,
}

impl Scheduler {
    pub(in crate::scheduler) fn set_recording(&self, is_on: bool) {
        self.modes.set(Mode::Recording, is_on);
        for (index, worker) in self.workers.iter().enumerate() {
            (worker.runner.recorded.routine_worker)
                .set(if is_on { NO_WORKER } else { index } as u64);
        }
    }

    #[inline(always)]
    pub(in crate::scheduler) fn note_ready(&self, job: &mut Job) {
        #[inline(never)]
        fn note(job: &mut Job) {
            // An isolated green thread has a token of its own, but runs on its worker's thread.
            let of_runner = |it: &Runner| {
                (
                    it.shared.probe.token(),
                    it.shared.stats.phase() == Phase::Jobs,
                )
            };
            let waker = Role::with(|role| role.runner().map(of_runner));
            let (thread, is_by_job) = waker.unwrap_or_else(|| (ThreadToken::current(), false));
            job.set_wake(Wake::new(now(), thread.0, is_by_job));
        }

        if self.modes.any([Mode::Recording]) {
            note(job);
        }
    }

    /// For a thread that is about to stop `busy`.
    #[inline]
    pub(in crate::scheduler) fn note_sleep(&self, busy: &BusyTime, is_tokios: bool) {
        if self.modes.any([Mode::Recording])
            && let Some(length) = busy.awake_for()
        {
            let awake = Awake::until(now(), length, is_tokios);
            (self.recorder).with_log(|log, room| log.add_awake(awake, room));
        }
    }
}

impl RunnerShared {
    #[inline(always)]
    pub(in crate::scheduler) fn routine_worker(&self, _own: usize) -> usize {
        self.recorded.routine_worker.get() as usize
    }
}

impl Runner {
    /// For a runner that has no routine worker.
    #[inline(never)]
    pub(in crate::scheduler) fn poll_and_record(
        &self,
        mut job: Job,
        on_trace: impl FnOnce(Id, Trace),
    ) -> Option<Job> {
        let route = job.route();
        if !route.is_routine_on(self.index) {
            self.receive(&mut job);
        }
        if self.scheduler.modes.any([Mode::Recording]) {
            self.open_poll(&job, route.worker().filter(|_| !route.stays_on(self.index)));
        }
        let mut end = None;
        let mut woken = self.run_job(&self.shared.stats, job, on_trace, |running| {
            end = self.close_poll(running)
        });
        if let Some((job, end)) = woken.as_mut().zip(end) {
            job.set_wake(Wake::new(end, self.shared.probe.token().0, true));
        }
        woken
    }

    #[inline]
    fn open_poll(&self, job: &Job, moved_from: Option<usize>) {
        let (stats, number) = (&self.shared.stats, self.scheduler.recorder.number.get());
        let (pauses, steals) = (stats.progress() - stats.polls.get(), stats.steals.get());
        let last = self.recorded.last.replace((number, pauses, steals));
        self.recorded.has_served.set(job.origin().is_serving());
        let start = now();
        self.shared.recorded.last_start.set(start);
        self.recorded.open.set(Some(Poll {
            start,
            wake: job.wake(),
            moved_from: moved_from.map(|it| it as u16),
            stolen: if last.0 == number {
                (steals - last.2) as u16
            } else {
                0
            },
            follows_poll: (last.0, last.1) == (number, pauses),
            ..Poll::of(job.id(), self.index)
        }));
    }

    /// Logs the poll so far, and returns the time.
    #[inline]
    fn close_poll(&self, running: Running<'_>) -> Option<u64> {
        let mut poll = self.recorded.open.take()?;
        poll.end = now().max(poll.start);
        poll.is_on_core = self.scheduler.has_kept_core(&self.shared);
        let has_served = self.recorded.has_served.get();
        (self.scheduler.recorder)
            .with_log(|log, room| log.add_poll(poll, running.origin(), has_served, room));
        Some(poll.end)
    }
}

/// For a task that is about to show another request. One poll can serve several, and each gets its part.
#[inline]
pub(crate) fn note_new_request() {
    Role::with(|role| {
        if let Some(runner) = role.runner()
            && let Some(poll) = runner.recorded.open.get()
            && runner.recorded.has_served.replace(true)
            && let Some(start) = Running::with(|running| runner.close_poll(running?))
        {
            runner.shared.recorded.last_start.set(start);
            runner.recorded.open.set(Some(Poll {
                start,
                follows_poll: true,
                ..Poll::of(poll.task, runner.index)
            }));
        }
    });
}
