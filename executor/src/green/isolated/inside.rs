//! One turn, seen from inside the donor's thread-locals, wherever it runs.
//!
//! A library that looks at a thread-local finds the donor's. This is how each of the runtime's own
//! comes to be right there:
//!
//! | Thread-local | In a turn |
//! |---|---|
//! | The current dunlin runtime | The donor's, for its whole life |
//! | The current tokio runtime | That of the first poll, entered until the green thread ends |
//! | The running job, and its wake of itself | Lent for the turn |
//! | The thread's role | Lent for the turn, if the runner waits for it; or else a proxy |
//! | tokio's budget | The poll's, but only inside `wait`: another executor could not renew it |
//! | A dump's trace | Passed back after the turn, or else straight to the dump |
//! | Task-locals, pools of frames | The donor's own |
//!
//! The floating-point environment is in registers, and is exchanged around each turn.

use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::task::{Poll, Waker};
use std::thread::Result;
use std::time::Duration;

use errno::Errno;
use tokio::runtime::Handle as TokioHandle;

use super::switch::FloatEnv;
use crate::bridge::Entered;
use crate::frame::trace::{self, Trace};
use crate::green::fiber::Fiber;
use crate::job::LentJob;
use crate::scheduler::LentRole;
use crate::tls::Barrier;

/// All of an isolated green thread that a turn uses.
pub(super) struct Inside<F, T> {
    pub(super) fiber: Fiber<F, T>,
    /// From just before the first turn, until that turn.
    pub(super) tokio: Option<TokioHandle>,
    /// A guard in the donor's thread-locals, so only a turn may drop it.
    entered: ManuallyDrop<Option<Entered>>,
    /// Between turns, the donor may change its own as it takes a lock.
    errno: Errno,
    /// A new one has its spawner's, as a thread does.
    float_env: FloatEnv,
    /// How long the turn before has blocked, if that was timed.
    pub(super) blocked: Option<Duration>,
    /// Set by the last turn.
    pub(super) result: Option<Result<T>>,
    /// Where `migrate_to` has asked a proxy to go.
    pub(super) destination: Option<usize>,
    /// The green thread has left another runtime current, which no successor should inherit.
    pub(super) has_leaked_guard: bool,
    pub(super) trace: Option<Box<Trace>>,
}

/// What a poll gives to a turn.
#[derive(Clone, Copy)]
pub(super) struct TurnContext {
    pub(super) role: LentRole,
    pub(super) job: LentJob,
    pub(super) is_cancelled: bool,
    pub(super) is_traced: bool,
}

impl<F: FnOnce() -> T + 'static, T: 'static> Inside<F, T> {
    pub(super) fn new(fiber: Fiber<F, T>) -> Self {
        Self {
            fiber,
            tokio: None,
            entered: ManuallyDrop::new(None),
            errno: Errno(0),
            float_env: FloatEnv::current(),
            blocked: None,
            result: None,
            destination: None,
            has_leaked_guard: false,
            trace: None,
        }
    }

    /// Runs one turn, and returns whether the green thread woke itself. It never unwinds.
    ///
    /// # Safety
    ///
    /// The thread-locals are those of the same donor at every call, and the stack is a thread's own.
    /// The contracts of [`LentRole::during`] and [`LentJob::during`] hold.
    #[inline(always)]
    pub(super) unsafe fn take_turn(&mut self, turn_context: &TurnContext, waker: &Waker) -> bool {
        // SAFETY: by the contract.
        unsafe {
            let barrier = Barrier::assumed();
            let (woke_itself, destination) = (turn_context.role).during(
                barrier,
                #[inline(always)]
                || {
                    (turn_context.job).during(
                        barrier,
                        #[inline(always)]
                        || self.resume(barrier, turn_context, waker),
                    )
                },
            );
            self.destination = destination;
            woke_itself
        }
    }

    #[inline(always)]
    fn resume(&mut self, barrier: Barrier, turn_context: &TurnContext, waker: &Waker) {
        if self.tokio.is_some() {
            *self.entered = self.tokio.take().as_ref().map(Entered::new);
        }
        errno::set_errno(self.errno);
        let threads = self.float_env.enter();
        let poll = if turn_context.is_traced {
            self.resume_traced(barrier, turn_context, waker)
        } else {
            (self.fiber).resume_isolated(barrier, waker, turn_context.is_cancelled)
        };
        self.float_env = threads.leave();
        self.errno = errno::errno();
        if let Poll::Ready(result) = poll {
            self.finish(result);
        }
    }

    #[cold]
    fn resume_traced(
        &mut self,
        barrier: Barrier,
        turn_context: &TurnContext,
        waker: &Waker,
    ) -> Poll<Result<T>> {
        let (poll, trace) = trace::capture(|| {
            let poll = (self.fiber).resume_isolated(barrier, waker, turn_context.is_cancelled);
            self.fiber.show_stack();
            poll
        });
        self.trace = Some(Box::new(trace));
        poll
    }

    #[inline(never)]
    fn finish(&mut self, result: Result<T>) {
        self.result = Some(result);
        // tokio's guard panics if another is still on top of it.
        let entered = AssertUnwindSafe(self.entered.take());
        self.has_leaked_guard = catch_unwind(|| drop(entered)).is_err();
    }
}
