//! What a running body can do with its own frame: link a child, or leave for a continuation.

use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::chain;
use super::handle::{Frame, LocalFrame};
use super::header::{FramePtr, Stage};
use super::owner::Owner;

/// A body's pointer to its frame, which must hold nothing that ends before `'a` and must give a `T`.
///
/// The methods are safe because the ramp's caller has promised how the body uses them.
pub struct Scope<'a, T> {
    frame: FramePtr,
    invariant: PhantomData<*mut LocalFrame<'a, T>>,
}

// SAFETY: it lies in the frame that it points to, and is used only by whoever polls that frame.
unsafe impl<T> Send for Scope<'_, T> {}

impl<T> Clone for Scope<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Scope<'_, T> {}

impl<'a, T> Scope<'a, T> {
    #[inline(always)]
    pub(super) fn new(frame: FramePtr) -> Self {
        Self {
            frame,
            invariant: PhantomData,
        }
    }

    /// Hands `next` to this frame's owner. The body must then suspend, and is never resumed.
    #[inline]
    pub fn exit(self, next: impl Into<LocalFrame<'a, T>>) -> std::future::Pending<T> {
        let next = next.into().owner.release();
        // SAFETY: the frame is running.
        let header = unsafe { self.frame.header() };
        header.leaf.set(Some(next));
        header.stage.set(Stage::Exiting);
        std::future::pending()
    }
}

/// The operand of an `.await` in a body. Method resolution prefers the inherent `awaited_in`, which
/// only an owned frame has, to that of [`PollAsUsual`].
pub struct Awaited<F>(pub F);

impl<'a, T> Awaited<Frame<'a, T>> {
    /// Makes the frame a child of the running one.
    #[inline(always)]
    pub fn awaited_in<R>(self, scope: Scope<'_, R>) -> Linked<Frame<'a, T>> {
        self.0.0.owner.header().parent.set(Some(scope.frame));
        Linked(Some(self.0))
    }
}

impl<'a, T> Awaited<LocalFrame<'a, T>> {
    /// Makes the frame a child of the running one.
    #[inline(always)]
    pub fn awaited_in<R>(self, scope: Scope<'_, R>) -> Linked<LocalFrame<'a, T>> {
        self.0.owner.header().parent.set(Some(scope.frame));
        Linked(Some(self.0))
    }
}

/// What any other operand of an `.await` has.
pub trait PollAsUsual<F> {
    /// Returns the operand.
    fn awaited_in<R>(self, scope: Scope<'_, R>) -> F;
}

impl<F> PollAsUsual<F> for Awaited<F> {
    #[inline(always)]
    fn awaited_in<R>(self, _: Scope<'_, R>) -> F {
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
        // SAFETY: `awaited_in` has given a live frame its parent, whose body awaits this directly,
        // and so does not poll it again once it is ready. The next line forgets the owner.
        let result =
            ready!(unsafe { chain::poll_linked(owner(self.0.as_mut().unwrap_unchecked()), cx) });
        mem::forget(self.0.take());
        Poll::Ready(result)
    }
}

impl<T> Future for Linked<Frame<'_, T>> {
    type Output = T;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // SAFETY: this is the handle's owner.
        unsafe { self.get_mut().poll_child(cx, |frame| &mut frame.0.owner) }
    }
}

impl<T> Future for Linked<LocalFrame<'_, T>> {
    type Output = T;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // SAFETY: this is the handle's owner.
        unsafe { self.get_mut().poll_child(cx, |frame| &mut frame.owner) }
    }
}
