//! The order of tokio's current-thread scheduler: first come, first served, by counts and never by
//! the clock.
//!
//! The ring and then the backlog are one queue. The run-next slot holds its first job while the
//! worker changes threads.

use std::cell::{Cell, RefCell};
use std::ops::ControlFlow;

use super::Worker;
use crate::job::Job;
use crate::scheduler::current_thread::Admission;
use crate::scheduler::queues::Reach;
use crate::scheduler::runner::Pause;
use crate::sync::coarse_clock;
use crate::tuning::MAX_POLLS_UNCHECKED;

/// tokio's settings of these names.
#[derive(Clone, Copy, Default)]
pub(crate) struct InOrder {
    pub(crate) event_interval: u32,
    pub(crate) global_queue_interval: u32,
}

#[derive(Default)]
pub(super) struct Counts {
    /// The polls in this slice, and how many it makes at least. See `share`.
    pub(super) polls: Cell<u32>,
    due_polls: Cell<u32>,
    since_shared: Cell<u32>,
    /// The running job has called `yield_now`.
    pub(super) is_yielding: Cell<bool>,
    /// The count of polls at which to move the coarse clock on.
    clock_due: Cell<u64>,
    /// Jobs that wait for tokio to poll for I/O.
    yielded: RefCell<Vec<Job>>,
}

impl Counts {
    pub(super) fn has_yielded_job(&self) -> bool {
        !self.yielded.borrow().is_empty()
    }
}

impl Worker {
    /// For the start of a slice, and for the close.
    pub(in crate::scheduler) fn begin_in_order(&self) {
        self.counts.polls.set(0);
        // This flavour may have no monitor, and never sleep.
        let polls = self.runner.shared.stats.polls.get();
        if polls >= self.counts.clock_due.get() {
            self.counts
                .clock_due
                .set(polls + u64::from(MAX_POLLS_UNCHECKED));
            coarse_clock::advance_to(self.runner.now());
        }
        let spawned = self.share.take_spawned();
        (self.counts.due_polls).set(if spawned > 0 {
            self.runner.worker.queue_depth() as u32
        } else {
            0
        });
        // The last comes first, as on tokio.
        (self.counts.yielded.borrow_mut().drain(..).rev()).for_each(|job| self.push_in_order(job));
    }

    #[inline(always)]
    pub(super) fn requeue_in_order(&self, job: Job) {
        if self.counts.is_yielding.get() {
            self.counts.yielded.borrow_mut().push(job)
        } else {
            self.push_in_order(job)
        }
    }

    #[inline(always)]
    pub(super) fn push_in_order(&self, job: Job) {
        let backlog = &self.runner.worker.inbox.backlog;
        let pushed = match backlog.len() {
            0 => self.queue.ring.push(job),
            _ => Err(job),
        };
        if let Err(job) = pushed {
            backlog.push(job);
        }
    }

    #[inline(always)]
    pub(super) fn next_in_order(&self, order: InOrder) -> ControlFlow<Pause, Job> {
        let (runner, counts) = (&self.runner, &self.counts);
        if runner.shared.needs_maintenance() {
            runner.shared.begin_maintenance();
            if runner.must_close() {
                return ControlFlow::Break(Pause::Close);
            }
            // The caller has been covering for it.
            if runner.is_home.get() && runner.worker.is_stalled() && counts.polls.get() > 0 {
                return ControlFlow::Break(Pause::Yield);
            }
        }
        if counts.polls.get() >= order.event_interval.max(counts.due_polls.get()) {
            let has_job =
                runner.worker.has_job_for_any_thread() || runner.scheduler.shared.len() > 0;
            return ControlFlow::Break(if has_job { Pause::Yield } else { Pause::Park });
        }
        let job = match runner.worker.next.take() {
            Some(job) => job,
            None if runner.scheduler.uses_priorities() => self.pop_by_priority(order)?,
            None => (self.pop_in_order(order))
                .map_or(ControlFlow::Break(Pause::Park), ControlFlow::Continue)?,
        };
        counts.is_yielding.set(false);
        counts.polls.update(|polls| polls.saturating_add(1));
        match runner.admit(&job) {
            Admission::Here => ControlFlow::Continue(job),
            Admission::Elsewhere => {
                assert!(runner.worker.next.fill(job).is_ok(), "it was just emptied");
                ControlFlow::Break(Pause::HandOver)
            }
            Admission::Never => {
                runner.leak(job);
                ControlFlow::Break(Pause::Continue)
            }
        }
    }

    #[inline(always)]
    fn pop_in_order(&self, order: InOrder) -> Option<Job> {
        let (shared, since_shared) = (&self.runner.scheduler.shared, &self.counts.since_shared);
        since_shared.update(|polls| polls + 1);
        if since_shared.get() >= order.global_queue_interval {
            since_shared.set(0);
            return shared.pop().or_else(|| self.pop_own_in_order());
        }
        let worker = &self.runner.worker;
        let job = match worker.inbox.len() | worker.branches.len() {
            0 => self.queue.ring.pop(),
            _ => self.pop_own_in_order(),
        };
        job.or_else(|| shared.pop())
    }

    #[inline(never)]
    fn pop_own_in_order(&self) -> Option<Job> {
        let worker = &self.runner.worker;
        if self.queue.ring.len() == 0 {
            self.adopt_backlog();
        }
        let first = || (self.queue.ring.pop()).or_else(|| worker.inbox.backlog.pop());
        match worker.inbox.len_for_home() + worker.branches.len() {
            0 => first(),
            _ => worker.pick(2, |source| match source {
                0 => first(),
                _ => worker.inbox.pop_for_home(),
            }),
        }
    }

    /// tokio gets a turn before a background job and after it, for it may have other work to give.
    #[inline(never)]
    fn pop_by_priority(&self, order: InOrder) -> ControlFlow<Pause, Job> {
        let (background, polls) = (&self.runner.worker.background, &self.counts.polls);
        let job = background.share.choose(
            background.len() > 0,
            || self.pop_in_order(order),
            |is_due| {
                let job = (is_due || polls.get() == 0).then(|| background.pop(Reach::Home))??;
                polls.set(u32::MAX);
                Some(job)
            },
        );
        match job {
            Some(job) => ControlFlow::Continue(job),
            None if polls.get() > 0 => ControlFlow::Break(Pause::Yield),
            None => ControlFlow::Break(Pause::Park),
        }
    }
}
