//! What a fork needs from the runner that it is on.

use std::cell::Cell;
use std::time::Instant;

use super::clock::StepCounter;
use super::offers::{Level, Offers, Seen};
use super::role::Role;
use super::runner::Runner;
use super::{RunnerShared, Scheduler};
use crate::job::{Job, Priority};
use crate::stacks;
use crate::sync::{Arc, cold_path};
use crate::tls::{Barrier, stack};
use crate::tuning::{FORK_SLICE, FORK_SLICE_PER_LEVEL};

const MAX_BRANCHES_UNCHECKED: u32 = 512;

/// Work that has not begun, and that another thread can take while its owner is busy.
pub(crate) trait Stealable: Send {
    /// Makes a task of some of the work, without running user code. Also says whether any is left.
    fn split_off(&mut self, scheduler: &Arc<Scheduler>) -> (Job, bool);
}

/// Lets thieves at `branch` for as long as `meanwhile` runs.
///
/// # Safety
///
/// The thieves of the level's offers use `split`.
#[inline(always)]
pub(super) unsafe fn offer<R>(
    level: &Level<'_>,
    mut branch: &mut dyn Stealable,
    meanwhile: impl FnOnce() -> R,
) -> R {
    // SAFETY: by the contract, and `branch` is not used again.
    unsafe { level.publish(&raw mut branch) };
    let _withdrawal = scopeguard::guard(
        level,
        #[inline(always)]
        |level| _ = level.withdraw(),
    );
    meanwhile()
}

/// Makes a task of a branch that is on offer, with the priority of the work that offers it.
///
/// # Safety
///
/// The owner of `offers` uses `offer`.
pub(super) unsafe fn split(
    offers: &Offers,
    seen: Seen,
    scheduler: &Arc<Scheduler>,
    priority: impl FnOnce() -> Priority,
) -> Option<Job> {
    offers.steal(seen, |branch| {
        // SAFETY: by the contract. The thief has the branch to itself, and the branch is `Send`.
        let (mut job, is_any_left) =
            unsafe { branch.cast::<&mut dyn Stealable>().as_mut() }.split_off(scheduler);
        if scheduler.uses_priorities() {
            job.set_route(job.route().with_priority(priority()));
        }
        (job, is_any_left)
    })
}

impl RunnerShared {
    pub(super) fn steal_branch(&self, seen: Seen, scheduler: &Arc<Scheduler>) -> Option<Job> {
        // SAFETY: only an `Opening` makes a runner's offers.
        unsafe { split(&self.offers, seen, scheduler, || self.stats.priority()) }
    }
}

/// A runner's own state for forks. A poll is identified by the runner's count of progress.
pub(crate) struct Forks {
    /// It counts branches that have ended: the way down a tree says nothing of its leaves.
    step_counter: StepCounter,
    slice_start: Cell<Option<Instant>>,
    /// The last poll in which a slice ran out.
    yielded_in: Cell<u64>,
    /// A poll, and how many branches it has deferred.
    deferred: Cell<(u64, usize)>,
    /// The part of the runner's stack in which forks may nest: its lowest address, and its length.
    room: Cell<(usize, usize)>,
    /// For a dispatcher: how many forks run in place, before one has its branches become tasks.
    pub(crate) before_theft: Cell<Option<u8>>,
}

impl Forks {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            step_counter: StepCounter::new(now, MAX_BRANCHES_UNCHECKED),
            slice_start: Cell::new(None),
            yielded_in: Cell::new(0),
            deferred: Cell::new((0, 0)),
            room: Cell::new((0, 0)),
            before_theft: Cell::new(None),
        }
    }

    /// Forks get a quarter of the stack.
    #[inline]
    pub(super) fn move_to_this_stack(&self, stack_size: usize) {
        let length = stack_size / 4;
        (self.room).set((stacks::position().saturating_sub(length), length));
    }
}

impl Runner {
    /// The next slice begins at its first fork, so that no other work can use it up.
    #[inline]
    pub(crate) fn restart_forks(&self) {
        self.forks.slice_start.set(None);
        self.shared.offers.clock_request.set(1);
    }
}

/// The current runner, for the length of one poll.
#[derive(Clone, Copy)]
pub(crate) struct Forker<'a>(&'a Runner);

/// One level of nested forks, with room for one offer at a time.
pub(crate) struct Opening<'a>(&'a Runner, Level<'a>);

impl<'a> Forker<'a> {
    /// Call this from a `poll` only.
    #[inline(always)]
    pub(crate) fn with<R>(poll: impl FnOnce(Option<Forker<'_>>) -> R) -> R {
        // SAFETY: this is inside a poll, during which a stack stays on its thread.
        let barrier = unsafe { Barrier::assumed() };
        Role::with_plain(barrier, |role| {
            poll(match role {
                Role::Worker(worker) => Some(Forker(&worker.runner)),
                _ => Forker::off_worker(role),
            })
        })
    }

    #[cold]
    fn off_worker(role: Role<'a>) -> Option<Self> {
        let runner = role.active_runner()?;
        let left = runner.forks.before_theft.get();
        (runner.forks.before_theft).set(left.and_then(|left| left.checked_sub(1)));
        (left != Some(0)).then_some(Self(runner))
    }

    /// Runs `poll` on a stack that may not be the runner's own, and keeps it from suspending.
    #[inline(always)]
    pub(crate) fn hold<R>(self, poll: impl FnOnce() -> R) -> R {
        stack::forbidding(&stack::NoSuspending("inside the poll of a fork"), poll)
    }

    pub(crate) fn scheduler(self) -> &'a Arc<Scheduler> {
        &self.0.scheduler
    }

    #[cold]
    #[inline(never)]
    fn check_slice(self, has_counted: bool) -> bool {
        let (runner, forks, now) = (self.0, &self.0.forks, self.0.now());
        runner.shared.offers.clock_request.set(0);
        if has_counted {
            runner.hint();
            forks.step_counter.adjust(now);
        }
        let start = forks.slice_start.get().unwrap_or_else(|| {
            forks.step_counter.restart(now, 1);
            now
        });
        forks.slice_start.set(Some(start));
        let is_over =
            now - start >= FORK_SLICE + FORK_SLICE_PER_LEVEL * runner.shared.offers.depth() as u32;
        if is_over {
            forks.yielded_in.set(self.poll());
            runner.restart_forks();
            Role::with(|role| {
                if let Role::Worker(worker) = role {
                    worker.end_fork_time();
                }
            });
        }
        is_over
    }

    /// As [`Opening::slice_is_over`].
    pub(crate) fn slice_is_over(self) -> bool {
        self.0.shared.offers.clock_request.get() != 0 && self.check_slice(false)
    }

    /// Whether a slice has run out in this poll, so that a pending branch may only be yielding.
    pub(crate) fn has_yielded(self) -> bool {
        self.0.forks.yielded_in.get() == self.poll()
    }

    /// Goes one fork deeper, unless forks are nested too deep already. Any stack but the runner's
    /// own counts as too deep: it may be small, and may suspend.
    #[inline(always)]
    pub(crate) fn opening(self) -> Result<Opening<'a>, Self> {
        let (lowest, length) = self.0.forks.room.get();
        if stacks::position().wrapping_sub(lowest) > length {
            return Err(self);
        }
        let level = self.0.shared.offers.descend().ok_or(self)?;
        Ok(Opening(self.0, level))
    }

    /// Queues a branch that has become a task. Within one poll, inner branches come first, and they
    /// stay on top: the tree is still walked depth first, and thieves still get the large parts.
    pub(crate) fn defer(self, mut job: Job) {
        let runner = self.0;
        runner.scheduler.note_ready(&mut job);
        if runner.scheduler.is_serial() {
            return runner.scheduler.submit_from_outside(job);
        }
        let inner = match runner.forks.deferred.get() {
            (poll, count) if poll == self.poll() => count,
            _ => 0,
        };
        runner.forks.deferred.set((self.poll(), inner + 1));
        runner.scheduler.prioritise(&mut job, None);
        if job.route().is_background() {
            runner.shared.request_maintenance();
        }
        runner.worker.branches_for(&job).insert(job, inner);
        if runner.is_backup {
            // A backup may be dismissed before it gets to the branch.
            runner.scheduler.notify()
        } else {
            runner.hint()
        }
    }

    fn poll(self) -> u64 {
        self.0.shared.stats.progress()
    }
}

impl<'a> Opening<'a> {
    #[inline(always)]
    pub(crate) fn forker(&self) -> Forker<'a> {
        Forker(self.0)
    }

    /// Whether the computation should yield now. The answer is never yes twice in a row.
    #[inline(always)]
    pub(crate) fn slice_is_over(&self) -> bool {
        self.1.must_read_clock() && self.forker().check_slice(false)
    }

    /// As `slice_is_over`, where one branch has ended and the next is about to begin.
    #[inline(always)]
    pub(crate) fn slice_is_over_between_branches(&self) -> bool {
        (self.0.forks.step_counter.step() || self.1.must_read_clock())
            && self.forker().check_slice(true)
    }

    /// Lets other threads take `branch` while `meanwhile` runs.
    #[inline(always)]
    pub(crate) fn offer<R>(&self, branch: &mut dyn Stealable, meanwhile: impl FnOnce() -> R) -> R {
        let meanwhile = || {
            // Deeper forks leave this to `check_slice`.
            if self.1.is_outermost() {
                cold_path();
                self.0.hint();
            }
            meanwhile()
        };
        // SAFETY: only `steal_branch` takes a runner's offers.
        unsafe { offer(&self.1, branch, meanwhile) }
    }
}
