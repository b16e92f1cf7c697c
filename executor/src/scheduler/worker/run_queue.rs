//! A worker's own end of its queues: where it puts a job, and which it runs next.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;

use super::Worker;
use crate::job::Job;
use crate::scheduler::queue::Queue;
use crate::scheduler::ring::{BATCH, Producer};
use crate::tuning::MAX_STREAK;

pub(super) struct RunQueue {
    pub(super) ring: Producer,
    pinned: RefCell<VecDeque<Job>>,
    streak: Cell<u32>,
    /// The count of polls from which on a slice may begin with the run-next job again.
    jump_due: Cell<u64>,
}

impl RunQueue {
    pub(super) fn new(ring: Producer) -> Self {
        Self {
            ring,
            pinned: RefCell::default(),
            streak: Cell::new(0),
            jump_due: Cell::new(0),
        }
    }

    pub(super) fn end_streak(&self) {
        self.streak.set(MAX_STREAK);
    }
}

impl Worker {
    /// Queues a job that is new, or that this thread has woken.
    #[inline(always)]
    pub(in crate::scheduler) fn push_next(&self, job: Job) {
        if self.push_next_or_ring(job) {
            self.runner.hint();
        }
    }

    /// The same while no thread runs the worker. The next to do so takes the first job at once.
    #[inline]
    pub(in crate::scheduler) fn push_between_slices(&self, job: Job) {
        self.push_next_or_ring(job);
    }

    /// For the end of a slice: leaves the run-next slot to the first job that tokio wakes.
    pub(super) fn vacate_next(&self) {
        if self.queue.ring.len() > 0
            && let Some(job) = self.runner.worker.next.take()
        {
            self.push_ring(job);
        }
    }

    /// For the start of a slice. As on tokio, an event's job goes before the ring's, but it does not
    /// get two polls in a row.
    pub(super) fn let_next_jump(&self) {
        let polls = self.runner.shared.stats.polls.get();
        if polls >= self.queue.jump_due.get() && self.runner.worker.next.is_filled() {
            self.queue.jump_due.set(polls + 2);
            self.queue.streak.set(MAX_STREAK - 1);
        }
    }

    /// Returns whether the job is in the run-next slot.
    #[inline(always)]
    fn push_next_or_ring(&self, job: Job) -> bool {
        if self.is_in_order() {
            self.push_in_order(job);
            return false;
        }
        let Err(job) = self.runner.worker.next.fill(job) else {
            return true;
        };
        self.push_ring(job);
        self.runner.notify();
        false
    }

    /// Queues a job that woke during its own poll, behind the others.
    #[inline(always)]
    pub(in crate::scheduler) fn push_last(&self, job: Job) {
        if self.is_in_order() {
            return self.requeue_in_order(job);
        }
        self.adopt_backlog();
        // A job that is alone stays where thieves leave it, or two workers would toss it to and fro.
        let job = match self.queue.ring.len() {
            0 => match self.runner.worker.next.fill(job) {
                Ok(()) => return self.queue.end_streak(),
                Err(job) => job,
            },
            _ => job,
        };
        self.push_between_polls(job);
    }

    /// Only the home may call this, and it empties the queue before it releases the worker.
    #[inline(always)]
    pub(in crate::scheduler) fn push_pinned(&self, job: Job) {
        self.queue.pinned.borrow_mut().push_back(job);
        self.runner.worker.pinned_ready.add(1);
    }

    /// The worker takes another job at once, so there is no more work waiting than before, and no
    /// need for a fence.
    #[inline(always)]
    fn push_between_polls(&self, job: Job) {
        self.push_ring(job);
        if self.runner.wants_help() {
            self.runner.notify();
        }
    }

    #[inline(always)]
    pub(super) fn push_ring(&self, job: Job) {
        if let Err(job) = self.queue.ring.push(job) {
            self.overflow(job);
        }
    }

    #[cold]
    fn overflow(&self, job: Job) {
        let older_half = self.runner.worker.ring.steal();
        self.runner.scheduler.inject(older_half.chain([job]));
    }

    #[inline(always)]
    pub(super) fn has_no_job(&self) -> bool {
        self.queue.ring.len() == 0 && self.runner.worker.queue_depth() == 0
    }

    /// Takes from each of the worker's own queues in turn.
    #[inline(always)]
    pub(super) fn pop(&self) -> Option<Job> {
        let shared = &self.runner.worker;
        if shared.inbox.len() | shared.branches.len() == 0 {
            if shared.pinned_ready.get() == 0 {
                return self.pop_stealable();
            }
            if !shared.next.is_filled() && self.queue.ring.len() == 0 {
                return self.pop_pinned();
            }
        }
        self.pop_in_rotation()
    }

    #[inline(never)]
    fn pop_in_rotation(&self) -> Option<Job> {
        self.adopt_backlog();
        self.runner.worker.pick(3, |source| match source {
            0 => self.pop_stealable(),
            1 => self.pop_pinned(),
            _ => self.pop_inbox(),
        })
    }

    pub(super) fn pop_inbox(&self) -> Option<Job> {
        self.runner.worker.inbox.pop(self.runner.reach())
    }

    #[inline(always)]
    fn pop_stealable(&self) -> Option<Job> {
        let queue = &self.queue;
        if let Some(job) = self.runner.worker.next.take() {
            let streak = queue.streak.get();
            if streak < MAX_STREAK || queue.ring.len() == 0 {
                queue.streak.set(MAX_STREAK.min(streak + 1));
                return Some(job);
            }
            self.push_between_polls(job);
        }
        queue.streak.set(0);
        queue.ring.pop()
    }

    #[inline(always)]
    fn pop_pinned(&self) -> Option<Job> {
        let job = self.queue.pinned.borrow_mut().pop_front()?;
        self.runner.worker.pinned_ready.add(-1);
        Some(job)
    }

    /// Takes this worker's share of the shared queue: one job to run now, the rest for its ring.
    pub(super) fn pop_shared(&self) -> Option<Job> {
        let scheduler = &self.runner.scheduler;
        self.refill(
            &scheduler.shared,
            scheduler.workers.len(),
            VecDeque::pop_front,
        )
    }

    /// Appends to the ring what a backup has queued for this worker. When jobs are shuffled, the
    /// backlog holds those that were sent here, and a thief must not take them back.
    #[inline(always)]
    pub(super) fn adopt_backlog(&self) {
        let backlog = &self.runner.worker.inbox.backlog;
        if backlog.len() > 0 && !self.runner.scheduler.config.shuffle {
            self.refill(backlog, 1, |_| Some(()));
        }
    }

    /// Takes `first` from `source`, and then moves one in `sharers` of its jobs to the ring.
    #[inline(never)]
    fn refill<T>(
        &self,
        source: &Queue,
        sharers: usize,
        first: impl FnOnce(&mut VecDeque<Job>) -> Option<T>,
    ) -> Option<T> {
        let ring = &self.queue.ring;
        let (first, moved) = source.take(|jobs| {
            let first = first(jobs)?;
            // No more than half a ring, or jobs would overflow again and change cores at each poll.
            let count = BATCH.saturating_sub(ring.len()).min(jobs.len() / sharers);
            for _ in 0..count {
                if let Some(Err(job)) = jobs.pop_front().map(|job| ring.push(job)) {
                    jobs.push_front(job);
                }
            }
            Some((first, count))
        })?;
        // A worker that looked while the jobs were in neither queue may have gone to sleep.
        if moved > 0 && !self.is_in_order() {
            self.runner.notify();
        }
        Some(first)
    }
}
