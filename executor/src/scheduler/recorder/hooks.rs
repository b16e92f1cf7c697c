//! What the scheduler calls as it wakes a job, polls one, or sleeps.

use std::cell::Cell;

use super::{Awake, Poll, now};
use crate::frame::trace::Trace;
use crate::job::{Id, Job, Running, Wake};
use crate::scheduler::modes::Mode;
use crate::scheduler::{Role, Runner, Scheduler};
use crate::sync::{BusyTime, Counter, ThreadToken};

/// The worker whose jobs a runner may poll with no further look. It is none for a backup, and for
/// every runner during a recording.
pub(in crate::scheduler) struct RoutineWorker(Counter);

/// No route has it.
pub(in crate::scheduler) const NO_WORKER: usize = 1 << 30;

impl Default for RoutineWorker {
    fn default() -> Self {
        let this = Self(Counter::default());
        this.0.set(NO_WORKER as u64);
        this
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
            (worker.runner.routine_worker.0).set(if is_on { NO_WORKER } else { index } as u64);
        }
    }

    #[inline(always)]
    pub(in crate::scheduler) fn note_ready(&self, job: &mut Job) {
        #[inline(never)]
        fn note(job: &mut Job) {
            // An isolated green thread has a token of its own, but runs on its worker's thread.
            let runner = Role::with(|role| Some(role.runner()?.shared.probe.token()));
            job.set_wake(Wake::new(
                now(),
                runner.unwrap_or_else(ThreadToken::current).0,
            ));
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

impl Runner {
    #[inline(always)]
    pub(in crate::scheduler) fn routine_worker(&self) -> usize {
        self.shared.routine_worker.0.get() as usize
    }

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
            self.open_poll(&job, route.worker().filter(|&it| it != self.index));
        }
        let mut end = None;
        let mut woken = self.run_job(job, on_trace, |running| end = self.close_poll(running));
        if let Some((job, end)) = woken.as_mut().zip(end) {
            job.set_wake(Wake::new(end, self.shared.probe.token().0));
        }
        woken
    }

    #[inline]
    fn open_poll(&self, job: &Job, moved_from: Option<usize>) {
        let (stats, number) = (&self.shared.stats, self.scheduler.recorder.number.get());
        let (pauses, steals) = (stats.progress() - stats.polls.get(), stats.steals.get());
        let last = self.recorded.last.replace((number, pauses, steals));
        let is_serving = job
            .origin()
            .request_slot()
            .is_some_and(|it| it.is_serving());
        self.recorded.has_served.set(is_serving);
        self.recorded.open.set(Some(Poll {
            task: job.id(),
            start: now(),
            end: 0,
            wake: job.wake(),
            worker: self.index as u16,
            moved_from: moved_from.map(|it| it as u16),
            stolen: if last.0 == number {
                (steals - last.2) as u16
            } else {
                0
            },
            follows_poll: (last.0, last.1) == (number, pauses),
            is_on_core: stats.core().is_some(),
            row: 0,
            details: None,
        }));
    }

    /// Logs the poll so far, and returns the time.
    #[inline]
    fn close_poll(&self, running: Running<'_>) -> Option<u64> {
        let mut poll = self.recorded.open.take()?;
        poll.end = now().max(poll.start);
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
            runner.recorded.open.set(Some(Poll {
                start,
                wake: None,
                moved_from: None,
                stolen: 0,
                follows_poll: true,
                ..poll
            }));
        }
    });
}
