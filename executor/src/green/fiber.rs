//! A closure on a stack of its own, run one turn at a time. It knows nothing of who runs it.

use std::any::Any;
use std::cell::Cell;
use std::task::{Poll, Waker};
use std::thread::Result;
use std::{io, mem, ptr};

use corosensei::CoroutineResult;

use super::cancel::Cancellation;
use super::turn::{self, Control, IsolatedState, Label, Pinning, ResumeFor, Turn, Yielder};
use super::{Isolation, branch, cancel, late, size};
use crate::bridge::CarriedBudget;
use crate::compute::closures;
use crate::job::Running;
use crate::scheduler::{context, current};
use crate::stacks::{Stack, overflow, pool};
use crate::tls::Barrier;
use crate::tls::stack::{StackState, pinned};

type Coroutine<T> = corosensei::Coroutine<ResumeFor, (), Result<T>, Stack>;

/// In this order, a turn touches one cache line of it, unless `F` is large.
#[repr(C)]
pub(super) struct Fiber<F, T> {
    stage: Stage<F, T>,
    control: Control,
    /// The fiber's own between turns, and the worker's during one.
    parked_state: StackState,
}

enum Stage<F, T> {
    Unstarted(F, Stack),
    Started(Coroutine<T>),
    /// An isolated fiber has ended, and its owner decides where the stack goes.
    Spent(Stack),
    Finished,
}

// SAFETY: before the first turn and after the last, a fiber holds only `F`, `T` and spare memory.
// In between, either the scheduler keeps it on one thread, or the caller of `spawn_migrating` has
// promised that what is on the stack may move, or its thread-locals move with it.
unsafe impl<F: Send, T: Send> Send for Fiber<F, T> {}

// What must not move is on the stack, and the stack stays where it is.
impl<F, T> Unpin for Fiber<F, T> {}

impl<F: FnOnce() -> T + 'static, T: 'static> Fiber<F, T> {
    #[inline]
    pub(super) fn new(body: F, label: Label, pinning: Pinning) -> io::Result<Self> {
        let stack = pool::take(size::rounded(label.stack_size)?)?;
        Ok(Self::on(stack, body, label, pinning))
    }

    /// Lets the fiber's scoped children share their workers' thread-locals.
    #[inline]
    pub(super) fn with_contract(mut self) -> Self {
        self.control.has_contract = true;
        self
    }

    /// A fiber for [`resume_isolated`](Self::resume_isolated).
    #[inline]
    pub(super) fn isolated(body: F, label: Label, stack: Stack, isolation: Isolation) -> Self {
        let mut fiber = Self::on(stack, body, label, Pinning::Isolated);
        fiber.control.isolated = Some(IsolatedState::new(isolation));
        fiber.control.budget = Some(CarriedBudget::default());
        fiber
    }

    #[inline]
    pub(super) fn on(stack: Stack, body: F, label: Label, pinning: Pinning) -> Self {
        let mut cancellation = Cancellation::default();
        cancellation.has_canceller = label.canceller.is_some();
        Self {
            stage: Stage::Unstarted(body, stack),
            control: Control {
                cancellation,
                label,
                guard: 0..0,
                pinning: Cell::new(pinning),
                yielder: Cell::new(ptr::null()),
                has_parked_state: false,
                has_contract: false,
                isolated: None,
                budget: None,
            },
            parked_state: StackState::new(),
        }
    }

    #[inline(always)]
    pub(super) fn isolated_state(&self) -> &IsolatedState {
        (self.control.isolated.as_ref()).expect("the fiber is isolated")
    }

    pub(super) fn has_started(&self) -> bool {
        !matches!(self.stage, Stage::Unstarted(..))
    }

    pub(super) fn pinning(&self) -> Pinning {
        self.control.pinning.get()
    }

    pub(super) fn control(&self) -> &Control {
        &self.control
    }

    /// For a fiber that has not started, and whose job is cancelled: whether that needs no turn.
    ///
    /// The closure's destructors may wait, so they get a turn on the fiber, if a runner can give one.
    pub(super) fn try_discard(&mut self) -> bool
    where
        F: Send,
    {
        if !mem::needs_drop::<F>() {
            return true;
        }
        let is_refused = Running::with(|job| job.is_some_and(|it| it.route().is_refused()));
        let label = &self.control.label;
        // Only a home runs the kinds that are not isolated, and a stuck one may be waiting for this.
        let lacks_home = self.control.isolated.is_none() && current::is_backup();
        if !is_refused && !lacks_home && !label.is_too_late {
            return false;
        }
        let Stage::Unstarted(body, stack) = mem::replace(&mut self.stage, Stage::Finished) else {
            unreachable!("it has not started");
        };
        late::drop_closure(Box::new(body), stack, &self.control.label);
        true
    }

    /// Runs one turn. If the first is `cancelled`, it drops the closure instead of calling it.
    #[inline]
    pub(super) fn resume(
        &mut self,
        barrier: Barrier,
        waker: &Waker,
        cancelled: bool,
    ) -> Poll<Result<T>> {
        if self.has_started() {
            self.take_turn::<false>(barrier, waker, cancelled)
        } else {
            self.start::<false>(barrier, waker, cancelled)
        }
    }

    /// As `resume`, on a thread that has no budget. The fiber gets one, or waits that are always ready
    /// would never let a cancellation in.
    pub(super) fn resume_outside_poll(
        &mut self,
        barrier: Barrier,
        waker: &Waker,
        cancelled: bool,
    ) -> Poll<Result<T>> {
        self.control.budget = CarriedBudget::whole();
        self.resume(barrier, waker, cancelled)
    }

    /// Runs one turn, with thread-locals that nothing else uses between the fiber's turns.
    #[inline(always)]
    pub(super) fn resume_isolated(
        &mut self,
        barrier: Barrier,
        waker: &Waker,
        cancelled: bool,
    ) -> Poll<Result<T>> {
        if self.has_started() {
            self.take_turn::<true>(barrier, waker, cancelled)
        } else {
            self.start::<true>(barrier, waker, cancelled)
        }
    }

    #[inline(never)]
    fn start<const ISOLATED: bool>(
        &mut self,
        barrier: Barrier,
        waker: &Waker,
        cancelled: bool,
    ) -> Poll<Result<T>> {
        let Stage::Unstarted(body, mut stack) = mem::replace(&mut self.stage, Stage::Finished)
        else {
            unreachable!("a green thread starts once");
        };
        if !ISOLATED {
            pool::swap_for_warmest(&mut stack);
        }
        overflow::CHECK_GREEN_THREAD.get_or_init(|| abort_if_guard);
        closures::SUSPENDER.get_or_init(|| branch::suspender);
        self.control.guard = (stack.begin_use())
            .unwrap_or_else(|error| panic!("failed to start a green thread: {error}"));

        // corosensei carries only small closures across, so the new stack fetches this one.
        let mut body = mem::ManuallyDrop::new(body);
        let source = &raw mut body;
        let root = move |yielder: &Yielder, order| {
            turn::with_running(|control| control.yielder.set(yielder));
            // SAFETY: this is called once, at the very start of the turn below, while `body` is alive.
            let take_body = || unsafe { mem::ManuallyDrop::take(&mut *source) };
            if order == ResumeFor::Cancel && cancel::is_due() {
                return Err(discard(take_body));
            }
            cancel::catch(|| take_body()())
        };
        self.stage = Stage::Started(Coroutine::with_stack(stack, root));
        self.take_turn::<ISOLATED>(barrier, waker, cancelled)
    }

    #[inline(always)]
    fn take_turn<const ISOLATED: bool>(
        &mut self,
        barrier: Barrier,
        waker: &Waker,
        cancelled: bool,
    ) -> Poll<Result<T>> {
        let Stage::Started(coroutine) = &mut self.stage else {
            unreachable!("a finished green thread is not resumed");
        };
        let mut enter_depth = usize::MAX;
        if !ISOLATED {
            overflow::watch_this_thread(barrier);
            // Without a contract, no other work gets the thread, and so none could see a guard.
            if self.control.has_contract {
                enter_depth = context::enter_depth(barrier);
            }
            (self.parked_state).exchange(barrier, &mut self.control.has_parked_state);
        }
        let turn = Turn {
            control: &self.control,
            waker,
            cancelled,
            enter_depth,
        };
        let order = if cancelled {
            ResumeFor::Cancel
        } else {
            ResumeFor::Run
        };
        // The root catches every unwind, so this returns.
        let outcome = turn.take(barrier, || coroutine.resume(order));
        if !ISOLATED {
            (self.parked_state).exchange(barrier, &mut self.control.has_parked_state);
        }

        match outcome {
            CoroutineResult::Yield(()) => Poll::Pending,
            CoroutineResult::Return(result) => {
                self.release_stack::<ISOLATED>();
                Poll::Ready(result)
            }
        }
    }

    /// Has a suspended fiber add its stack to the running capture. Call it with thread-locals that
    /// its next turn could have: the compiler may look one up as soon as the fiber is resumed.
    #[cold]
    pub(super) fn show_stack(&mut self) {
        if let Stage::Started(coroutine) = &mut self.stage {
            let _suspended_again = coroutine.resume(ResumeFor::ShowStack);
        }
    }

    #[inline(never)]
    fn release_stack<const ISOLATED: bool>(&mut self) {
        if let Stage::Started(done) = mem::replace(&mut self.stage, Stage::Finished) {
            if ISOLATED {
                self.stage = Stage::Spent(done.into_stack());
            } else {
                pool::put(done.into_stack())
            }
        }
    }
}

fn abort_if_guard(address: usize) {
    turn::with_running(|Control { guard, label, .. }| {
        if guard.contains(&address) {
            overflow::abort(format_args!(
                "green thread '{:.200}' has overflowed its stack of {} bytes ({} KiB)\n\
                 note: `green::Builder::stack_size` sets the size; it was spawned at {}",
                label.name.as_deref().unwrap_or("<unnamed>"),
                label.stack_size,
                label.stack_size >> 10,
                label.spawned_at,
            ));
        }
    });
}

/// Drops a closure that will never run. Returns the payload of the cancellation, or of a panic.
#[cold]
#[inline(never)]
fn discard<F>(take_body: impl FnOnce() -> F) -> Box<dyn Any + Send> {
    let dropped = cancel::catch(|| cancel::uninterruptible(|| pinned(|| drop(take_body()))));
    dropped.err().unwrap_or_else(cancel::payload)
}

impl<F, T> Fiber<F, T> {
    pub(super) fn is_suspended(&self) -> bool {
        matches!(self.stage, Stage::Started(_))
    }

    /// The stack of an isolated fiber that has ended, or that now never starts.
    #[inline]
    pub(super) fn take_idle_stack(&mut self) -> Option<Stack> {
        match mem::replace(&mut self.stage, Stage::Finished) {
            Stage::Spent(stack) | Stage::Unstarted(_, stack) => Some(stack),
            other => {
                self.stage = other;
                None
            }
        }
    }
}

impl<F, T> Drop for Fiber<F, T> {
    fn drop(&mut self) {
        match mem::replace(&mut self.stage, Stage::Finished) {
            Stage::Unstarted(_body, stack) => pool::put(stack),
            // It could not be unwound. Scoped children and pinned futures may still point into the
            // stack, so that is never freed or reused.
            Stage::Started(suspended) => mem::forget(suspended),
            Stage::Spent(_) | Stage::Finished => {}
        }
    }
}
