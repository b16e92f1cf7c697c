//! One step of a worker: choose a job and poll it. A step never blocks.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Instant;

use super::Worker;
use crate::job::Job;
use crate::reactor::Chooser;
use crate::scheduler::clock::Pacer;
use crate::scheduler::runner::{MAX_POLLS_UNCHECKED, Pause};

pub(super) struct Maintenance {
    pacer: Pacer,
    /// The number of the last poll that went to work from elsewhere, and where that came from.
    last_guest: Cell<Option<(u64, Source)>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    SharedQueue,
    StalledWorker,
}

impl Maintenance {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            pacer: Pacer::new(now, MAX_POLLS_UNCHECKED),
            last_guest: Cell::new(None),
        }
    }

    pub(super) fn resume_at(&self, now: Instant) {
        self.pacer.skip_to(now);
    }
}

impl Worker {
    #[inline(always)]
    pub(super) fn step(&self, tokio: &Chooser<'_>) -> ControlFlow<Pause> {
        let mut job = None;
        if self.maintenance.pacer.step() || self.runner.shared.needs_maintenance() {
            job = self.maintain()?;
        }
        let job = match job.or_else(|| self.pop()) {
            Some(job) => job,
            None => self.look_further()?,
        };
        if job.route().has_event() {
            self.poll_for_event(job, tokio);
        } else if let Some(job) = self.runner.poll(job, tokio) {
            self.requeue(job);
        }
        ControlFlow::Continue(())
    }

    /// For a worker whose own queues are empty.
    #[inline(never)]
    fn look_further(&self) -> ControlFlow<Pause, Job> {
        // The last jobs say nothing of how long the next ones' polls will keep the reactor waiting.
        self.maintenance.pacer.shorten();
        if let Some(theft) = self.steal_from_long_poll() {
            return theft;
        }
        if self.expects_events() {
            return ControlFlow::Break(Pause::PollReactor);
        }
        (self.search()).map_or(ControlFlow::Break(Pause::Park), ControlFlow::Continue)
    }

    pub(in crate::scheduler) fn maintain_before_next_poll(&self) {
        self.maintenance.pacer.expire();
    }

    pub(super) fn maintain_within(&self, polls: u32) {
        self.maintenance.pacer.expire_within(polls);
    }

    /// For a job that yields. If no other is ready, what it waits for is in the reactor.
    #[inline(always)]
    pub(in crate::scheduler) fn poll_reactor_if_idle(&self) {
        if self.has_no_job() {
            self.runner.parker.make_reactor_due();
            self.maintain_before_next_poll();
        }
    }

    /// Attends to what the worker's own queues would otherwise starve.
    #[cold]
    fn maintain(&self) -> ControlFlow<Pause, Option<Job>> {
        let (runner, now) = (&self.runner, self.runner.now());
        self.maintenance.pacer.adjust(now);
        self.queue.end_streak();
        self.release_late_events(now);
        runner.shared.begin_maintenance();
        if runner.must_close() {
            return ControlFlow::Break(Pause::Close);
        }
        if runner.parker.is_reactor_due(now) {
            // Come back here afterwards, for the rest.
            self.maintain_before_next_poll();
            return ControlFlow::Break(Pause::PollReactor);
        }
        runner.renew_allowances(now);
        let background = match runner.scheduler.uses_priorities() {
            true => self.take_overdue_background(),
            false => None,
        };
        ControlFlow::Continue(background.or_else(|| self.take_guest()))
    }

    /// Between two polls of its own jobs, the worker gives at most one to the shared queue, and
    /// then at most one to stalled workers.
    fn take_guest(&self) -> Option<Job> {
        let (polls, last_guest) = (
            self.runner.shared.vitals.polls.get(),
            &self.maintenance.last_guest,
        );
        let previous = last_guest.take().filter(|&(poll, _)| poll == polls);
        let shared = || Some((self.pop_shared()?, Source::SharedQueue));
        let stalled = || Some((self.take_from_stalled()?, Source::StalledWorker));
        let guest = match previous {
            None => shared().or_else(stalled),
            Some((_, Source::SharedQueue)) => stalled(),
            Some((_, Source::StalledWorker)) => None,
        };
        if previous.is_some() || guest.is_some() && self.runner.scheduler.has_stalled_worker() {
            self.maintain_before_next_poll();
        }
        let (job, source) = guest?;
        last_guest.set(Some((polls + 1, source)));
        Some(job)
    }
}
