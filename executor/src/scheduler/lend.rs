//! Lends a runner's role to code that runs with a donor's thread-locals.
//!
//! Such code may suspend, and go on under another runner. So whoever holds a reference from a
//! [`Role`] while user code runs must forbid suspensions, with `tls::stack::forbidding`.

use std::time::Duration;

use super::role::Role;
use super::runner::Runner;
use super::{IdleLocals, Scheduler, current};
use crate::bridge;
use crate::tls::Barrier;

/// What a scheduler needs from its isolated green threads.
pub(crate) struct GreenHooks {
    /// For one that runs in place: calls its argument, which must not unwind, inside the
    /// `block_in_place` of the thread that really runs it.
    pub(crate) block_in_place: fn(&IdleLocals, &mut dyn FnMut()),
    /// For another thread: calls its argument with the runner's thread-locals, if one runs in place.
    /// That one has the runner's role, so the argument must take another before it calls anything.
    pub(crate) as_runner: fn(&IdleLocals, &(dyn Fn() + Sync)),
    /// For a `block_on` or a `block_in_place` that has panicked. It returns if the panic may go on.
    pub(crate) after_panic: fn(),
    /// Undoes what they may have done to this thread. It makes a system call.
    pub(crate) restore_thread: fn(),
    /// Wakes those of the current runtime whose sleeps are over, as tokio would have.
    pub(crate) wake_sleepers: fn(),
}

impl Scheduler {
    /// Hands on the cores of the threads on which isolated green threads are running.
    pub(super) fn take_cores_from_green_threads(&self) {
        // The core comes back unless another thread has taken it meanwhile, and tokio may have none.
        let hand_over = || {
            for pause in (0..10).map(|attempt| Duration::from_millis(1 << attempt)) {
                bridge::block_in_place(|| std::thread::sleep(pause));
                if !bridge::has_core() {
                    break;
                }
            }
        };
        // tokio calls wakers there, which must not reach the worker that the green thread is using.
        let as_helper = || Role::Outside.during(hand_over);
        for runner in self.workers.iter().map(|it| &it.runner) {
            if let Some(hooks) = self
                .green_hooks
                .get()
                .filter(|_| runner.stats.core().is_some())
            {
                (hooks.as_runner)(&runner.idle_locals, &as_helper);
            }
        }
    }
}

impl Runner {
    /// Call it before the thread sleeps or leaves the runner, and now and then in between.
    #[inline]
    pub(crate) fn restore_thread(&self) {
        if self.has_lent_thread.get() {
            self.has_lent_thread.set(false);
            if let Some(hooks) = self.scheduler.green_hooks.get() {
                (hooks.restore_thread)();
            }
        }
    }
}

/// What the borrower is told about where it runs.
#[derive(Clone, Copy)]
pub(crate) struct LentRole(Role<'static>);

impl LentRole {
    /// This thread's role, for code that it runs or waits for.
    #[inline(always)]
    pub(crate) fn this_thread(barrier: Barrier) -> Self {
        // SAFETY: only `during` uses the references, and its contract keeps them alive.
        let keep = |role: Role<'_>| unsafe { std::mem::transmute::<Role<'_>, Role<'static>>(role) };
        Self(Role::with_plain(barrier, keep))
    }

    /// For code that runs beside this thread, which is in a poll.
    pub(crate) fn proxy() -> Self {
        let (worker, workers) = (current::worker_index(), current::worker_count());
        Self(Role::proxy(worker.unwrap_or(0), workers.unwrap_or(1)))
    }

    #[inline(always)]
    pub(crate) fn is_backup(&self) -> bool {
        matches!(self.0, Role::Runner(runner) if runner.is_backup)
    }

    pub(crate) fn is_proxy(&self) -> bool {
        matches!(self.0, Role::Proxy(_))
    }

    /// Whether this is the worker of a current-thread runtime, beside which nothing else runs.
    pub(crate) fn takes_turns(&self) -> bool {
        matches!(self.0, Role::Worker(worker) if worker.runner.scheduler.is_current_thread())
    }

    /// For the lender: calls `turn`, which runs code with other thread-locals on its thread. Also
    /// returns whether that was seen to block.
    #[inline(always)]
    pub(crate) fn lend_thread<R>(&self, turn: impl FnOnce(&IdleLocals) -> R) -> (R, bool) {
        let runner = self.0.runner().expect("only runners resume green threads");
        runner.has_lent_thread.set(true);
        let result = turn(&runner.shared.idle_locals);
        (result, runner.shared.stats.was_seen_blocked())
    }

    /// Runs `call` in this role. Also returns the worker that a proxy was asked to move the job to.
    ///
    /// # Safety
    ///
    /// `call` neither unwinds nor suspends this stack. Unless this is a proxy, the lender is
    /// still in the same poll, and does nothing else until this returns.
    #[inline(always)]
    pub(crate) unsafe fn during<R>(
        &self,
        barrier: Barrier,
        call: impl FnOnce() -> R,
    ) -> (R, Option<usize>) {
        match self.0.during_plain(barrier, call) {
            (result, Role::Proxy(it)) if it.destination != it.worker => {
                (result, Some(it.destination.into()))
            }
            (result, _) => (result, None),
        }
    }
}
