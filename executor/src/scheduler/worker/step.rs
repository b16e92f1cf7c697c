//! One step of a worker: choose a job and poll it. It never waits for work, though its poll may block.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Instant;

use super::{Policy, Worker};
use crate::bridge::Slice;
use crate::job::Job;
use crate::scheduler::clock::StepCounter;
use crate::scheduler::runner::Pause;
use crate::tuning::MAX_POLLS_UNCHECKED;

pub(super) struct Maintenance {
    step_counter: StepCounter,
    /// The number of the last poll that went to work from elsewhere, and where that came from.
    last_from_elsewhere: Cell<Option<(u64, Source)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    SharedQueue,
    StalledWorker,
}

impl Maintenance {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            step_counter: StepCounter::new(now, MAX_POLLS_UNCHECKED),
            last_from_elsewhere: Cell::new(None),
        }
    }
}

impl Worker {
    /// Prepares for steps after a pause, in `slice` or at home.
    #[inline]
    pub(in crate::scheduler) fn begin(&self, slice: Option<&Slice<'_>>) {
        let runner = &self.runner;
        if self.is_in_order() {
            self.begin_in_order();
        }
        match slice {
            None => self
                .maintenance
                .step_counter
                .skip_to(runner.restart_time_limits()),
            Some(slice) if slice.is_continued => {}
            Some(_) => runner.begin_slice(),
        }
    }

    /// One that `helps` has been called for work that is not its own.
    #[inline]
    pub(in crate::scheduler) fn run_slice(&self, slice: &Slice<'_>, helps: bool) -> Pause {
        let runner = &self.runner;
        self.begin(Some(slice));
        if helps && !self.is_in_order() && !runner.worker.has_job_for_any_thread() {
            runner.try_start_search();
        }
        let pause = match runner.run_slice(
            slice,
            #[inline(always)]
            || self.step(),
        ) {
            Pause::Park | Pause::Yield if self.counts.has_yielded_job() => Pause::Yield,
            // A thief looks again before it parks.
            Pause::Yield if self.has_stolen() => Pause::Yield,
            Pause::Continue | Pause::Yield if !self.expects_job() => Pause::Park,
            Pause::Continue if runner.parker.must_end_slice() => Pause::Yield,
            pause => pause,
        };
        if pause == Pause::Park {
            self.note_out_of_work();
        }
        pause
    }

    /// For a worker that has run out of jobs.
    #[inline]
    pub(in crate::scheduler) fn note_out_of_work(&self) {
        self.forget_thefts();
        self.forget_share();
        // The last jobs say nothing of how long the next ones' polls will keep tokio waiting.
        self.maintenance.step_counter.shorten();
    }

    #[inline]
    fn expects_job(&self) -> bool {
        let (runner, scheduler) = (&self.runner, &self.runner.scheduler);
        runner.worker.has_job_for_any_thread()
            || scheduler.has_stalled_worker()
            || scheduler.shared.len() > 0
            || self.may_steal_first()
    }

    #[inline(always)]
    pub(in crate::scheduler) fn step(&self) -> ControlFlow<Pause> {
        let job = match self.policy.get() {
            Policy::Plain => self.next()?,
            Policy::ByPriority => self.next_by_priority()?,
            Policy::InOrder => self.next_in_order(self.order)?,
        };
        if let Some(job) = self.runner.poll(job) {
            self.requeue(job);
        }
        ControlFlow::Continue(())
    }

    #[inline(always)]
    fn next(&self) -> ControlFlow<Pause, Job> {
        let is_due = self.maintenance.step_counter.step() || self.runner.shared.needs_maintenance();
        if is_due && let Some(job) = self.maintain()? {
            return ControlFlow::Continue(job);
        }
        if let Some(job) = self.pop() {
            return ControlFlow::Continue(job);
        }
        if self.yields_in_pause() {
            return ControlFlow::Break(Pause::Yield);
        }
        if let Some(job) = self.search() {
            return ControlFlow::Continue(job);
        }
        self.notice_priorities()?;
        ControlFlow::Break(Pause::Park)
    }

    /// Breaks once, when the runtime has had its first background job.
    #[cold]
    fn notice_priorities(&self) -> ControlFlow<Pause> {
        if self.policy.get() != Policy::Plain || !self.runner.scheduler.uses_priorities() {
            return ControlFlow::Continue(());
        }
        self.policy.set(Policy::ByPriority);
        self.maintain_before_next_poll();
        ControlFlow::Break(Pause::Continue)
    }

    #[inline(never)]
    fn next_by_priority(&self) -> ControlFlow<Pause, Job> {
        let runner = &self.runner;
        let is_due = self.maintenance.step_counter.step() || runner.shared.needs_maintenance();
        if is_due && let Some(job) = self.maintain()? {
            runner.worker.background.share.count_poll();
            return ControlFlow::Continue(job);
        }
        (runner.take_by_priority(|| self.pop().or_else(|| self.search())))
            .map_or(ControlFlow::Break(Pause::Park), ControlFlow::Continue)
    }

    /// For a fork that has used up its time.
    pub(in crate::scheduler) fn end_fork_time(&self) {
        self.counts.polls.set(u32::MAX);
        self.maintain_before_next_poll();
    }

    pub(in crate::scheduler) fn maintain_before_next_poll(&self) {
        self.maintenance.step_counter.expire();
    }

    /// For a job that yields. If no other is ready, what it waits for is tokio's to bring.
    #[inline(always)]
    pub(in crate::scheduler) fn yielding(&self) {
        if self.is_in_order() {
            self.counts.is_yielding.set(!self.runner.is_home.get());
        } else if self.has_no_job() && self.runner.parker.end_slice() {
            self.maintain_before_next_poll();
        }
    }

    /// Attends to what the worker's own queues would otherwise starve.
    #[cold]
    fn maintain(&self) -> ControlFlow<Pause, Option<Job>> {
        let (runner, now) = (&self.runner, self.runner.now());
        self.queue.end_streak();
        if runner.parker.is_slice_new() {
            self.let_next_jump();
            self.maintenance.step_counter.skip_to(now);
            self.begin_share(now);
        }
        self.maintenance.step_counter.adjust(now);
        let is_requested = runner.shared.begin_maintenance();
        if is_requested {
            runner.restore_thread();
        }
        let is_called_home =
            is_requested && !runner.is_home.get() && runner.worker.handover.is_home_called();
        if runner.must_close() {
            return ControlFlow::Break(Pause::Close);
        }
        if is_called_home {
            return ControlFlow::Break(Pause::HandOver);
        }
        if runner.parker.is_slice_over(now)
            && (runner.parker.must_end_slice() || self.has_had_share())
        {
            self.note_yield(now);
            self.vacate_next();
            self.steal_from_held_up(now);
            // Come back here afterwards, for the rest.
            self.maintain_before_next_poll();
            return ControlFlow::Break(Pause::Yield);
        }
        // The call for the jobs in the ring may have been answered by this very thread.
        if self.queue.ring.len() > 0 && runner.wants_help() {
            runner.notify();
        }
        runner.renew_time_limits(now);
        self.notice_priorities()?;
        // A background job that was kept for this worker has been passed over.
        if runner.worker.has_free_background_job() && runner.wants_help() {
            runner.notify();
        }
        ControlFlow::Continue(self.take_from_elsewhere())
    }

    /// Between two polls of its own jobs, the worker gives at most one to the shared queue, and
    /// then at most one to stalled workers.
    fn take_from_elsewhere(&self) -> Option<Job> {
        let (polls, last_from_elsewhere) = (
            self.runner.shared.stats.polls.get(),
            &self.maintenance.last_from_elsewhere,
        );
        let previous = last_from_elsewhere
            .take()
            .filter(|&(poll, _)| poll == polls);
        let shared = || Some((self.pop_shared()?, Source::SharedQueue));
        let stalled = || Some((self.take_from_stalled()?, Source::StalledWorker));
        let taken = match previous {
            None => shared().or_else(stalled),
            Some((_, Source::SharedQueue)) => stalled(),
            Some((_, Source::StalledWorker)) => None,
        };
        if previous.is_some() || taken.is_some() && self.runner.scheduler.has_stalled_worker() {
            self.maintain_before_next_poll();
        }
        let (job, source) = taken?;
        last_from_elsewhere.set(Some((polls + 1, source)));
        Some(job)
    }
}
