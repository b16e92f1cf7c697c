//! Which of its own jobs a worker runs next.

use std::collections::VecDeque;

use super::worker::Worker;
use crate::job::Job;

/// The most polls in a row from the run-next slot while the ring has jobs. Each look at the
/// clock ends a streak too, so one of long polls is short.
pub(super) const MAX_STREAK: u32 = 8;
/// Beside other jobs, branches get one poll in this many: what has begun must end faster than more
/// begins, or a tree whose leaves wait would unfold whole.
const BRANCH_EVERY: u32 = 8;
/// Branches are taken newest first, except for one in this many, so that none starves.
const OLDEST_BRANCH_EVERY: u32 = 1024;

impl Worker {
    /// Takes from each of the worker's own queues in turn.
    #[inline(always)]
    pub(super) fn next_job(&self) -> Option<Job> {
        let lane = self.lane();
        if lane.inbox.len() | lane.branches.len() == 0 {
            if lane.vitals.pinned_ready.get() == 0 {
                return self.next_stealable();
            }
            if !lane.next.is_filled() && self.ring.len() == 0 {
                return self.next_pinned();
            }
        }
        self.next_in_rotation()
    }

    #[inline(never)]
    fn next_in_rotation(&self) -> Option<Job> {
        const SOURCES: u32 = 3;
        let turn = self.rotations.replace(self.rotations.get().wrapping_add(1));
        if turn.is_multiple_of(BRANCH_EVERY)
            && let Some(job) = self.next_branch()
        {
            return Some(job);
        }
        let next = |_| match self
            .next_source
            .replace((self.next_source.get() + 1) % SOURCES)
        {
            0 => self.next_stealable(),
            1 => self.next_pinned(),
            _ => self.lane().inbox.take(VecDeque::pop_front),
        };
        (0..SOURCES).find_map(next).or_else(|| self.next_branch())
    }

    fn next_branch(&self) -> Option<Job> {
        self.lane().branches.take(|jobs| {
            self.branches_taken
                .update(|taken| (taken + 1) % OLDEST_BRANCH_EVERY);
            match self.branches_taken.get() {
                0 => jobs.pop_front(),
                _ => jobs.pop_back(),
            }
        })
    }

    #[inline(always)]
    fn next_stealable(&self) -> Option<Job> {
        if let Some(job) = self.lane().next.take() {
            let streak = self.streak.get();
            if streak < MAX_STREAK || self.ring.len() == 0 {
                self.streak.set(MAX_STREAK.min(streak + 1));
                return Some(job);
            }
            self.push_back(job);
        }
        self.streak.set(0);
        self.ring.pop()
    }

    #[inline(always)]
    fn next_pinned(&self) -> Option<Job> {
        let job = self.pinned.borrow_mut().pop_front()?;
        self.lane().vitals.pinned_ready.add(-1);
        Some(job)
    }
}
