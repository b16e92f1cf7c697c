//! What a fork needs from the worker that it runs on.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::time::Duration;

use super::offers::Level;
use super::pace::{Moment, Pacer};
use super::worker::Worker;
use super::{Scheduler, Stealable};
use crate::job::Job;
use crate::sync::Arc;

/// How long a computation keeps its worker before timers, I/O and other tasks get a turn.
const SLICE: Duration = Duration::from_micros(250);
/// Yielding unwinds every level of forks, and resuming winds them again, so depth earns more time.
const SLICE_PER_LEVEL: Duration = Duration::from_micros(2);
const MAX_FORKS_UNCHECKED: u32 = 512;
/// A computation's leaves may be long, so each slice begins by measuring them.
const FIRST_FORKS_UNCHECKED: u32 = 4;

/// A worker's own state for forks. A poll is identified by the worker's count of progress.
pub(super) struct Forks {
    pacer: Pacer,
    slice_start: Cell<Option<Moment>>,
    /// The last poll in which a slice ran out.
    yielded_in: Cell<u64>,
    /// A poll, and how many branches it has deferred.
    deferred: Cell<(u64, usize)>,
    /// The part of the worker's stack in which forks may nest: its lowest address, and its length.
    room: (usize, usize),
}

impl Forks {
    /// Call it on the worker's stack, of which forks get a quarter.
    pub(super) fn new(stack_size: usize) -> Self {
        let length = stack_size / 4;
        Self {
            pacer: Pacer::new(MAX_FORKS_UNCHECKED),
            slice_start: Cell::new(None),
            yielded_in: Cell::new(0),
            deferred: Cell::new((0, 0)),
            room: (stack_position().saturating_sub(length), length),
        }
    }

    pub(super) fn start_slice(&self, now: Moment) {
        self.pacer.restart(now, FIRST_FORKS_UNCHECKED);
        self.slice_start.set(None);
    }
}

#[inline(always)]
fn stack_position() -> usize {
    let local = MaybeUninit::<u8>::uninit();
    local.as_ptr().addr()
}

/// The current worker, for the length of one poll.
#[derive(Clone, Copy)]
pub(crate) struct Forker<'a>(&'a Worker);

/// One level of nested forks, with room for one offer at a time.
pub(crate) struct Opening<'a>(&'a Worker, Level<'a>);

impl<'a> Forker<'a> {
    /// Call this from a `poll` only.
    #[inline(always)]
    pub(crate) fn with<R>(poll: impl FnOnce(Option<Forker<'_>>) -> R) -> R {
        // SAFETY: this is inside a poll, during which a stack stays on its thread.
        let barrier = unsafe { crate::tls::Barrier::assumed() };
        Worker::with_plain(barrier, |worker| poll(worker.map(Forker)))
    }

    pub(crate) fn scheduler(self) -> &'a Arc<Scheduler> {
        &self.0.scheduler
    }

    /// Counts a new fork, and says whether the computation should yield before it.
    #[inline(always)]
    pub(crate) fn slice_is_over(self) -> bool {
        self.0.forks.pacer.step() && self.check_slice()
    }

    #[cold]
    fn check_slice(self) -> bool {
        let (worker, forks) = (self.0, &self.0.forks);
        worker.hint();
        // Counted from the first new fork, so that resuming a deep tree cannot use up the slice.
        let now = forks.pacer.read();
        let start = forks.slice_start.get().unwrap_or(now);
        let is_over =
            now.since(start) >= SLICE + SLICE_PER_LEVEL * worker.lane().offers.depth() as u32;
        forks.slice_start.set((!is_over).then_some(start));
        if is_over {
            forks.yielded_in.set(self.poll());
            worker.poll_pacer.expire();
        }
        is_over
    }

    /// Whether a slice has run out in this poll, so that a pending branch may only be yielding.
    pub(crate) fn has_yielded(self) -> bool {
        self.0.forks.yielded_in.get() == self.poll()
    }

    /// Goes one fork deeper, unless forks are nested too deep already. Any stack but the worker's
    /// own counts as too deep: a green thread's may be small, and may suspend.
    #[inline(always)]
    pub(crate) fn opening(self) -> Result<Opening<'a>, Self> {
        let (lowest, length) = self.0.forks.room;
        if stack_position().wrapping_sub(lowest) > length {
            return Err(self);
        }
        let level = self.0.lane().offers.descend().ok_or(self)?;
        Ok(Opening(self.0, level))
    }

    /// Queues a branch that has become a task. Within one poll, inner branches come first, and they
    /// stay on top: the tree is still walked depth first, and thieves still get the large parts.
    pub(crate) fn defer(self, job: Job) {
        let worker = self.0;
        let inner = match worker.forks.deferred.get() {
            (poll, count) if poll == self.poll() => count,
            _ => 0,
        };
        worker.forks.deferred.set((self.poll(), inner + 1));
        worker
            .lane()
            .branches
            .edit(|jobs| jobs.insert(jobs.len().saturating_sub(inner), job));
        worker.rouse();
        worker.hint();
    }

    fn poll(self) -> u64 {
        self.0.lane().vitals.progress()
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
        self.1.offer(self.0.forks.pacer.stamp(), branch, || {
            // Deeper forks leave this to `check_slice`.
            if self.1.is_outermost() {
                self.0.hint();
            }
            meanwhile()
        })
    }
}
