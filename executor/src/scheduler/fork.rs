//! What a fork needs from the worker that it runs on.

use std::time::Duration;

use super::offers::Level;
use super::worker::Worker;
use super::{Scheduler, Stealable};
use crate::job::Job;
use crate::sync::Arc;

/// How long a computation keeps its worker before timers, I/O and other tasks get a turn.
const SLICE: Duration = Duration::from_micros(250);

/// The current worker, for the length of one poll.
#[derive(Clone, Copy)]
pub(crate) struct Forker<'a>(&'a Worker);

/// One level of nested forks, with room for one offer at a time.
pub(crate) struct Opening<'a>(&'a Worker, Level<'a>);

impl<'a> Forker<'a> {
    /// Call this from a `poll` only.
    #[inline(always)]
    pub(crate) fn with<R>(poll: impl FnOnce(Option<Forker<'_>>) -> R) -> R {
        Worker::with_plain(|worker| poll(worker.map(Forker)))
    }

    pub(crate) fn scheduler(self) -> &'a Arc<Scheduler> {
        &self.0.scheduler
    }

    /// Counts a new fork, and says whether the computation should yield before it.
    #[inline(always)]
    pub(crate) fn slice_is_over(self) -> bool {
        self.0.fork_pacer.step() && self.check_slice()
    }

    #[cold]
    fn check_slice(self) -> bool {
        let worker = self.0;
        // Counted from the first new fork, so that resuming a deep tree cannot use up the slice.
        let now = worker.fork_pacer.read();
        let start = worker.slice_start.get().unwrap_or(now);
        let is_over = now.since(start) >= SLICE;
        worker.slice_start.set((!is_over).then_some(start));
        if is_over {
            worker.slices.set(worker.slices.get().wrapping_add(1));
            worker.poll_pacer.expire();
        }
        is_over
    }

    /// Changes whenever `slice_is_over` says yes. So a fork can tell a branch that only yielded
    /// from one that waits for something.
    #[inline(always)]
    pub(crate) fn slices(self) -> u32 {
        self.0.slices.get()
    }

    /// Goes one fork deeper, unless forks are nested too deep already.
    #[inline(always)]
    pub(crate) fn opening(self) -> Result<Opening<'a>, Self> {
        let level = self.0.lane().offers.descend().ok_or(self)?;
        Ok(Opening(self.0, level))
    }

    /// Queues a branch that has become a task. Within one poll, inner branches come first, and they
    /// stay on top: the tree is still walked depth first, and thieves still get the large parts.
    pub(crate) fn defer(self, job: Job) {
        let worker = self.0;
        let poll = worker.lane().vitals.progress();
        let inner = match worker.deferred.get() {
            (then, count) if then == poll => count,
            _ => 0,
        };
        worker.deferred.set((poll, inner + 1));
        worker
            .lane()
            .branches
            .edit(|jobs| jobs.insert(jobs.len().saturating_sub(inner), job));
        worker.rouse();
        worker.hint();
    }
}

impl<'a> Opening<'a> {
    #[inline(always)]
    pub(crate) fn forker(&self) -> Forker<'a> {
        Forker(self.0)
    }

    /// Lets other workers take `branch` while `meanwhile` runs.
    #[inline(always)]
    pub(crate) fn offer<R>(&self, branch: &mut dyn Stealable, meanwhile: impl FnOnce() -> R) -> R {
        self.1.offer(self.0.fork_pacer.stamp(), branch, || {
            self.0.hint();
            meanwhile()
        })
    }
}
