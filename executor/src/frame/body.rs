//! The code that knows a coroutine's types: its ramp, and the functions in its vtable.
//!
//! The macro hands over the arguments as a tuple `A`, and a closure `G` that holds only `self` and
//! returns the body, an `async` block `F`. The body begins by moving the arguments into locals. So,
//! as in an `async fn`, they drop first to last before that and last to first after it, but the
//! state machine has no second copy of them.

use std::any::type_name;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll, ready};

use super::allocator::{self, FrameAllocator, Source};
use super::handle::{Frame, LocalFrame};
use super::header::{FramePtr, Header, Slot, StackMark, Stage, Vtable};
use super::layout::{Plan, travels_by_value};
use super::owner::{Owner, polled_after_the_end};
use super::scope::Scope;
use super::side_stack;

/// A body's claim on its arguments, which is good only at the start of its first poll.
pub struct Arguments<A>(pub(super) NonNull<A>);

// SAFETY: the pointer is used only within the poll that made it.
unsafe impl<A> Send for Arguments<A> {}
// SAFETY: a shared reference can do nothing.
unsafe impl<A> Sync for Arguments<A> {}

impl<A> Arguments<A> {
    /// Moves the arguments out.
    #[inline(always)]
    pub fn take(self) -> A {
        // SAFETY: whoever made the claim promised that the body uses it first of all.
        unsafe { self.0.read() }
    }
}

/// Tells the compiler the signature of a body's closure, outside the `unsafe` block around the ramp.
#[inline(always)]
pub fn body<'a, A, G, F>(_: &A, body: G) -> G
where
    G: FnOnce(Arguments<A>, Scope<'a, F::Output>) -> F,
    F: Future,
{
    body
}

/// Allocates a frame and stores the arguments.
///
/// # Safety
///
/// As for [`local_ramp`], and the body may exit only to a `Frame`.
#[inline(always)]
pub unsafe fn ramp<'a, const ALIGN: usize, S, A, G, F, T>(
    source: S,
    arguments: A,
    body: G,
) -> Frame<'a, T>
where
    S: Source,
    A: Send + 'a,
    G: FnOnce(Arguments<A>, Scope<'a, T>) -> F + Send + 'a,
    F: Future<Output = T> + Send,
{
    // SAFETY: the caller's promise.
    Frame(unsafe { local_ramp::<ALIGN, S, A, G, F, T>(source, arguments, body) })
}

/// Allocates a frame that need not be `Send`, and stores the arguments.
///
/// # Safety
///
/// `body` must do nothing but return an `async move` block. The block must take its `Arguments`
/// before it first suspends. Each future that is made from the `Scope` must be awaited at once, and
/// directly in that block.
#[inline(always)]
pub unsafe fn local_ramp<'a, const ALIGN: usize, S, A, G, F, T>(
    source: S,
    arguments: A,
    body: G,
) -> LocalFrame<'a, T>
where
    S: Source,
    A: 'a,
    G: FnOnce(Arguments<A>, Scope<'a, T>) -> F + 'a,
    F: Future<Output = T>,
{
    let vtable = Coroutine::<ALIGN, S, A, G, F>::VTABLE;
    let frame = allocator::place(source, &vtable.plan);
    // SAFETY: the plan has a place for each of the three, and together they are a `Staged` frame.
    unsafe {
        frame.bytes().cast().write(Header::new(vtable));
        frame.storage::<G>().write(body);
        ptr::write(
            Coroutine::<ALIGN, S, A, G, F>::arguments(frame).as_ptr(),
            arguments,
        );
        LocalFrame::new(Owner::new(frame))
    }
}

/// Stable Rust builds a state machine on the stack, so a larger one is built on a side stack.
const BUILD_ASIDE: usize = 8 * 1024;

/// A large local may pass through the stack as it is initialised, so a frame with more storage than
/// this is also polled and dropped on a side stack.
const RUN_ASIDE: usize = 128 * 1024;

/// The types of one coroutine. Each function here takes a frame that `local_ramp` made from them.
struct Coroutine<const ALIGN: usize, S, A, G, F>(PhantomData<(S, A, G, F)>);

impl<'a, const ALIGN: usize, S, A, G, F> Coroutine<ALIGN, S, A, G, F>
where
    S: Source,
    G: FnOnce(Arguments<A>, Scope<'a, F::Output>) -> F,
    F: Future,
{
    const PLAN: Plan = Plan::new::<A, G, F, F::Output>(ALIGN, S::Allocator::GUARANTEED_ALIGN);

    const VTABLE: &'static Vtable = &Vtable {
        resume: if Self::PLAN.header > RUN_ASIDE {
            Self::resume_aside
        } else {
            Self::resume
        },
        clear: if Self::PLAN.header > RUN_ASIDE {
            Self::clear_aside
        } else {
            Self::clear
        },
        free: free::<S>,
        name: type_name::<G>,
        plan: Self::PLAN,
    };

    #[inline(always)]
    unsafe fn arguments(frame: FramePtr) -> NonNull<A> {
        let offset = const { Self::PLAN.arguments as isize - Self::PLAN.header as isize };
        // SAFETY: both offsets lie within the frame.
        unsafe { frame.bytes().offset(offset).cast() }
    }

    /// See [`FramePtr::resume`]. Never inlined, so that no thread-local's address is shared between
    /// two polls, or between the body and its poller.
    #[inline(never)]
    unsafe fn resume(
        frame: FramePtr,
        cx: &mut Context<'_>,
        base: StackMark,
        slot: Slot,
    ) -> Poll<()> {
        // SAFETY: the frame is allocated until the last step below.
        let header = unsafe { frame.header() };
        header.base.set(base);

        // Arguments in the storage must make way for the state machine, into which they then move.
        let mut displaced = MaybeUninit::<A>::uninit();
        match header.stage.get() {
            // SAFETY: the frame is `Staged`, and `displaced` outlives the first poll.
            Stage::Staged => unsafe {
                let mut arguments = Self::arguments(frame);
                if const { !travels_by_value::<A>() } {
                    displaced.as_mut_ptr().copy_from(arguments.as_ptr(), 1);
                    arguments = NonNull::from(&mut displaced).cast();
                }
                if const { size_of::<F>() > BUILD_ASIDE && Self::PLAN.header <= RUN_ASIDE } {
                    side_stack::run(size_of::<F>(), &mut || Self::build(frame, arguments));
                } else {
                    Self::build(frame, arguments);
                }
                header.stage.set(Stage::Running);
            },
            // Lays the first poll, which most calls end in, out as the straight path.
            Stage::Running => crate::sync::cold_path(),
            _ => polled_after_the_end(),
        }

        // SAFETY: the frame is `Running`, and the state machine stays put until it is dropped.
        let machine = unsafe { Pin::new_unchecked(&mut *frame.storage::<F>()) };
        // An `async` block that has returned holds nothing, so it needs no drop.
        let result = ready!(machine.poll(cx));
        match slot {
            // SAFETY: the slot suits the result, and an owner that gives one forgets the frame.
            Some(slot) if const { travels_by_value::<F::Output>() } => unsafe {
                slot.cast().write(result);
                allocator::free::<S>(frame, &Self::VTABLE.plan);
            },
            _ => {
                // SAFETY: the storage is empty, and planned for the result.
                unsafe { frame.storage::<F::Output>().write(result) };
                header.stage.set(Stage::Finished);
            }
        }
        Poll::Ready(())
    }

    /// Replaces the closure in a `Staged` frame with the state machine.
    #[inline]
    unsafe fn build(frame: FramePtr, arguments: NonNull<A>) {
        // SAFETY: the closure is read before its place is reused. It runs no user code.
        unsafe {
            let body = frame.storage::<G>().read();
            ptr::write(
                frame.storage::<F>(),
                body(Arguments(arguments), Scope::new(frame)),
            );
        }
    }

    unsafe fn clear(frame: FramePtr) {
        // SAFETY: the stage says what the frame holds, and is reset first so that it drops once.
        unsafe {
            match frame.header().stage.replace(Stage::Empty) {
                Stage::Staged => {
                    let _then = DropInPlace(Self::arguments(frame));
                    frame.storage::<G>().drop_in_place();
                }
                Stage::Running | Stage::Exiting => frame.storage::<F>().drop_in_place(),
                Stage::Finished => frame.storage::<F::Output>().drop_in_place(),
                Stage::Empty => {}
            }
        }
    }

    unsafe fn resume_aside(
        frame: FramePtr,
        cx: &mut Context<'_>,
        base: StackMark,
        slot: Slot,
    ) -> Poll<()> {
        let mut poll = Poll::Pending;
        side_stack::run(Self::PLAN.header, &mut || {
            // SAFETY: the caller's promise.
            poll = unsafe { Self::resume(frame, cx, base, slot) };
        });
        poll
    }

    unsafe fn clear_aside(frame: FramePtr) {
        // SAFETY: the caller's promise.
        side_stack::run(Self::PLAN.header, &mut || unsafe { Self::clear(frame) });
    }
}

/// Never inlined, for the same reason as `resume`.
#[inline(never)]
unsafe fn free<S: Source>(frame: FramePtr) {
    // SAFETY: this is in the vtable of frames that were placed by `S` and by that vtable's plan.
    unsafe { allocator::free::<S>(frame, &frame.header().vtable.plan) }
}

/// Drops a value that nothing else will, also if an earlier destructor panics.
struct DropInPlace<A>(NonNull<A>);

impl<A> Drop for DropInPlace<A> {
    fn drop(&mut self) {
        // SAFETY: `clear` gives this the arguments of a frame that it has marked as empty.
        unsafe { self.0.drop_in_place() }
    }
}
