//! An unbounded queue under a lock, whose length can be read without it.

use std::collections::VecDeque;

use crate::job::Job;
use crate::sync::Mutex;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// An emptied queue keeps room for this many jobs, and gives the rest back.
const KEPT: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Queue {
    jobs: Mutex<VecDeque<Job>>,
    len: AtomicUsize,
}

impl Queue {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    /// `change` must not run user code.
    pub(super) fn edit<R>(&self, change: impl FnOnce(&mut VecDeque<Job>) -> R) -> R {
        let mut jobs = self.jobs.lock();
        let result = change(&mut jobs);
        self.len.store(jobs.len(), Relaxed);
        if jobs.is_empty() {
            jobs.shrink_to(KEPT);
        }
        result
    }

    /// Returns whether the job is the only one.
    #[inline(never)]
    pub(super) fn push(&self, job: Job) -> bool {
        self.edit(|jobs| {
            jobs.push_back(job);
            jobs.len() == 1
        })
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Job> {
        self.take(VecDeque::pop_front)
    }

    /// Takes out the jobs that are wanted. The others keep their order.
    pub(super) fn extract(&self, is_wanted: fn(&Job) -> bool) -> Vec<Job> {
        let extract = |jobs: &mut VecDeque<Job>| {
            let (wanted, others): (Vec<_>, Vec<_>) =
                (jobs.iter().any(is_wanted)).then(|| jobs.drain(..).partition(is_wanted))?;
            jobs.extend(others);
            Some(wanted)
        };
        self.take(extract).unwrap_or_default()
    }

    /// As `edit`, but an empty queue costs no lock.
    #[inline]
    pub(super) fn take<R>(&self, take: impl FnOnce(&mut VecDeque<Job>) -> Option<R>) -> Option<R> {
        if self.len() == 0 {
            None
        } else {
            self.edit(take)
        }
    }
}
