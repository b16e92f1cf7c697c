//! What a running body can do with its own frame: link a child, or leave for a continuation.

use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::chain;
use super::handle::{Frame, LocalFrame};
use super::header::{FramePtr, Stage};
use super::owner::Owner;

/// A body's pointer to its frame, whose handle is an `H`.
///
/// What takes one is safe, since only the [macros](super::__expansion) can get at one. They await
/// each result at once, and directly in that body.
pub struct Scope<H> {
    pub(super) frame: FramePtr,
    invariant: PhantomData<*mut H>,
}

// SAFETY: it lies in the frame that it points to, and is used only by whoever polls that frame.
unsafe impl<H> Send for Scope<H> {}

impl<H> Clone for Scope<H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Scope<H> {}

impl<H> Scope<H> {
    #[inline(always)]
    pub(super) fn new(frame: FramePtr) -> Self {
        Self {
            frame,
            invariant: PhantomData,
        }
    }

    /// Hands `next` to this frame's owner. The body then suspends, and is never resumed.
    #[inline]
    pub fn exit<'a, T>(next: H, scope: Self) -> std::future::Pending<T>
    where
        H: Into<LocalFrame<'a, T>> + Future<Output = T>,
    {
        let next = next.into().owner.release();
        // SAFETY: the frame is running.
        let header = unsafe { scope.frame.header() };
        header.leaf.set(Some(next));
        header.stage.set(Stage::Exiting);
        std::future::pending()
    }
}

/// The operand of an `.await` in a body. Method resolution prefers the inherent method, which
/// only an owned frame has, to that of [`PollAsUsual`].
///
/// rustc shows the method's name when it has not inferred the operand's type, so that is the remedy.
pub struct Awaited<F>(pub F);

impl<'a, T> Awaited<Frame<'a, T>> {
    /// Makes the frame a child of the running one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn annotate_the_awaited_value<H>(self, scope: Scope<H>) -> Linked<Frame<'a, T>> {
        self.0.0.owner.header().parent.set(Some(scope.frame));
        Linked(Some(self.0))
    }
}

impl<'a, T> Awaited<LocalFrame<'a, T>> {
    /// Makes the frame a child of the running one.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn annotate_the_awaited_value<H>(self, scope: Scope<H>) -> Linked<LocalFrame<'a, T>> {
        self.0.owner.header().parent.set(Some(scope.frame));
        Linked(Some(self.0))
    }
}

/// What any other operand of an `.await` has.
pub trait PollAsUsual<F> {
    /// Returns the operand.
    fn annotate_the_awaited_value<H>(self, scope: Scope<H>) -> F;
}

impl<F> PollAsUsual<F> for Awaited<F> {
    #[cfg_attr(not(debug_assertions), inline(always))]
    fn annotate_the_awaited_value<H>(self, _: Scope<H>) -> F {
        self.0
    }
}

/// A frame that its parent's body is awaiting, or `None` once it has given its result.
pub struct Linked<H>(Option<H>);

impl<H> Linked<H> {
    /// # Safety
    ///
    /// `owner` must return the handle's owner, whose result is a `T`.
    #[inline(always)]
    unsafe fn poll_child<T>(
        &mut self,
        cx: &mut Context<'_>,
        owner: fn(&mut H) -> &mut Owner,
    ) -> Poll<T> {
        // SAFETY: an `Awaited` has given a live frame its parent, whose body awaits this directly,
        // and so does not poll it again once it is ready. The next line forgets the owner.
        let result =
            ready!(unsafe { chain::poll_linked(owner(self.0.as_mut().unwrap_unchecked()), cx) });
        mem::forget(self.0.take());
        Poll::Ready(result)
    }
}

impl<T> Future for Linked<Frame<'_, T>> {
    type Output = T;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // SAFETY: this is the handle's owner.
        unsafe { self.get_mut().poll_child(cx, |frame| &mut frame.0.owner) }
    }
}

impl<T> Future for Linked<LocalFrame<'_, T>> {
    type Output = T;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // SAFETY: this is the handle's owner.
        unsafe { self.get_mut().poll_child(cx, |frame| &mut frame.owner) }
    }
}
