//! The code that knows a body's type: its vtable, and the function that resumes it.
//!
//! The macro hands over the arguments as a tuple `A`, and a closure `G` that holds only `self` and
//! returns the body, an `async` block `F`. The body begins by moving the arguments into locals. So,
//! as in an `async fn`, they drop first to last before that and last to first after it, but the
//! state machine has no second copy of them.
//!
//! Each function that is generic in `G` or `F`, std's included, is compiled once for every
//! coroutine. So those do the least they can, with casts in place of calls. The rest is shared, and
//! is inlined into them only in an optimised build.

use std::any::type_name;
use std::mem::{self, MaybeUninit};
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll};

use super::allocator::{self, FrameAllocator, Source};
use super::header::{Destructor, FramePtr, Slot, StackMark, Stage, Vtable};
use super::layout::{Plan, Shape, travels_by_value};
use super::owner::polled_after_the_end;
use super::scope::Scope;
use super::side_stack::{self, BUILD_ASIDE, RUN_ASIDE};

/// A body's claim on its arguments, which is good only at the start of its first poll.
pub struct Arguments<A>(NonNull<A>);

// SAFETY: the pointer is used only within the poll that made it.
unsafe impl<A> Send for Arguments<A> {}

impl<A> Arguments<A> {
    /// Moves the arguments out.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn take(self) -> A {
        // SAFETY: only a ramp's closure gets a claim, and its body uses that first of all.
        unsafe { self.0.read() }
    }
}

/// The closure of a coroutine with arguments `A` and a handle `H`. Its functions take a frame of
/// these types. As they belong to the closure, rustc compiles them in one unit with the body.
pub(super) trait Body<const ALIGN: usize, S: Source, A, H, F: Future>:
    FnOnce(Arguments<A>, Scope<H>) -> F + Sized
{
    const VTABLE: &'static Vtable = &{
        let closure = Shape {
            size: size_of::<Self>(),
            align: align_of::<Self>(),
        };
        let machine = Shape {
            size: size_of::<F>(),
            align: align_of::<F>(),
        };
        let plan =
            Plan::new::<A, F::Output>(closure, machine, ALIGN, S::Allocator::GUARANTEED_ALIGN);
        Vtable {
            resume: if plan.header > RUN_ASIDE {
                Self::resume_aside
            } else if machine.size > BUILD_ASIDE {
                Self::resume_built_aside
            } else {
                Self::resume
            },
            drop_closure: Self::DESTRUCTOR,
            drop_arguments: A::DESTRUCTOR,
            drop_machine: F::DESTRUCTOR,
            drop_result: F::Output::DESTRUCTOR,
            free: free::<S>,
            name: type_name::<Self>,
            plan,
        }
    };

    /// See [`FramePtr::resume`]. Never inlined, so that no thread-local's address is shared between
    /// two polls, or between the body and its poller.
    #[inline(never)]
    unsafe fn resume(
        frame: FramePtr,
        cx: &mut Context<'_>,
        base: StackMark,
        slot: Slot,
    ) -> Poll<()> {
        // SAFETY: the vtable is this frame's. The closure is read before its place is reused, and
        // runs no user code. The state machine stays put until it drops, and a `Pin` is its pointer.
        unsafe {
            let mut step = Step::new(frame, Self::VTABLE);
            if step.begin(base) {
                let closure = ptr::read(step.closure as *const Self);
                let claim = Arguments(step.arguments);
                ptr::write(step.machine as *mut F, closure(claim, step.scope));
            }
            let machine = mem::transmute::<*mut u8, Pin<&mut F>>(step.machine);
            step.end::<S, _>(machine.poll(cx), slot)
        }
    }

    /// Like `resume`, for a state machine that is too large to be built on this stack.
    #[inline(never)]
    unsafe fn resume_built_aside(
        frame: FramePtr,
        cx: &mut Context<'_>,
        base: StackMark,
        slot: Slot,
    ) -> Poll<()> {
        // SAFETY: as in `resume`.
        unsafe {
            let mut step = Step::new(frame, Self::VTABLE);
            let machine = step.machine.cast::<F>();
            if step.begin(base) {
                let (closure, claim) = (step.closure.cast::<Self>(), Arguments(step.arguments));
                side_stack::run(size_of::<F>(), || {
                    ptr::write(machine, ptr::read(closure)(claim, step.scope));
                });
            }
            step.end::<S, _>(Pin::new_unchecked(&mut *machine).poll(cx), slot)
        }
    }

    /// Calls `resume` on a side stack.
    unsafe fn resume_aside(
        frame: FramePtr,
        cx: &mut Context<'_>,
        base: StackMark,
        slot: Slot,
    ) -> Poll<()> {
        side_stack::run(Self::VTABLE.plan.header, || {
            // SAFETY: the caller's promise.
            unsafe { Self::resume(frame, cx, base, slot) }
        })
    }
}

impl<const ALIGN: usize, S: Source, A, H, F: Future, G> Body<ALIGN, S, A, H, F> for G where
    G: FnOnce(Arguments<A>, Scope<H>) -> F
{
}

/// The part of one resume that does not depend on the body's type.
struct Step<A, H> {
    frame: FramePtr,
    plan: &'static Plan,
    scope: Scope<H>,
    closure: *mut u8,
    machine: *mut u8,
    arguments: NonNull<A>,
    /// Arguments in the storage make way for the state machine, into which they then move.
    displaced: MaybeUninit<A>,
}

impl<A, H> Step<A, H> {
    /// # Safety
    ///
    /// As for [`FramePtr::resume`]. The vtable, `A` and `H` must be the frame's.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn new(frame: FramePtr, vtable: &'static Vtable) -> Self {
        let plan = &vtable.plan;
        // SAFETY: the caller's promise.
        unsafe {
            Self {
                frame,
                plan,
                scope: Scope::new(frame),
                closure: frame.at(plan.closure),
                machine: frame.at(plan.machine),
                arguments: NonNull::new_unchecked(frame.at(plan.arguments)).cast(),
                displaced: MaybeUninit::uninit(),
            }
        }
    }

    /// Whether this is the first poll.
    ///
    /// # Safety
    ///
    /// If it is, the caller must build the state machine, and poll it before this value moves.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn begin(&mut self, base: StackMark) -> bool {
        // SAFETY: the frame is allocated until `end`.
        let header = unsafe { self.frame.header() };
        header.base.set(base);
        match header.stage.get() {
            Stage::Staged => {
                if const { !travels_by_value::<A>() } {
                    let displaced = NonNull::from(&mut self.displaced).cast();
                    // SAFETY: a `Staged` frame holds its arguments.
                    unsafe { self.arguments.copy_to_nonoverlapping(displaced, 1) };
                    self.arguments = displaced;
                }
                header.stage.set(Stage::Running);
                true
            }
            Stage::Running => {
                // Lays the first poll, which most calls end in, out as the straight path.
                crate::sync::cold_path();
                false
            }
            _ => polled_after_the_end(),
        }
    }

    /// Stores the result, if any. An `async` block that has returned holds nothing, so it needs no
    /// drop.
    ///
    /// # Safety
    ///
    /// `S` must be the frame's source, `poll` its body's, and the slot as [`FramePtr::resume`] says.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn end<S: Source, T>(&self, poll: Poll<T>, slot: Slot) -> Poll<()> {
        let Poll::Ready(result) = poll else {
            return Poll::Pending;
        };
        match slot {
            // SAFETY: the slot suits the result, and an owner that gives one forgets the frame.
            Some(slot) if const { travels_by_value::<T>() } => unsafe {
                slot.cast().write(result);
                allocator::free::<S>(self.frame, self.plan);
            },
            // SAFETY: the storage is empty, and planned for the result.
            _ => unsafe {
                self.frame.at(self.plan.result).cast::<T>().write(result);
                self.frame.header().stage.set(Stage::Finished);
            },
        }
        Poll::Ready(())
    }
}

/// Never inlined, for the same reason as `resume`.
#[inline(never)]
unsafe fn free<S: Source>(frame: FramePtr) {
    // SAFETY: this is in the vtable of frames that were placed by `S` and by that vtable's plan.
    unsafe { allocator::free::<S>(frame, &frame.header().vtable.plan) }
}

/// Gives each type its entry in a vtable.
trait Erased: Sized {
    const DESTRUCTOR: Destructor = if mem::needs_drop::<Self>() {
        let typed: unsafe fn(*mut Self) = ptr::drop_in_place;
        // SAFETY: all thin pointers are passed alike.
        Some(unsafe { mem::transmute::<unsafe fn(*mut Self), unsafe fn(*mut u8)>(typed) })
    } else {
        None
    };
}

impl<X> Erased for X {}
