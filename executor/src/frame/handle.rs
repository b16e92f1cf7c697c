//! The futures that ramps return.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::ptr;
use std::task::{Context, Poll};

use super::header::FramePtr;
use super::layout::FrameLayout;
use super::owner::Owner;
use super::{chain, trace};

/// A call of a [`#[coroutine]`](macro@crate::coroutine) function: a future, one pointer wide, that
/// owns the call's frame. The arguments outlive `'a`.
///
/// Dropping it cancels the call. Polling it after it has finished panics.
///
/// ```
/// # use futures_util::FutureExt;
/// #[dunlin::coroutine]
/// async fn length(text: &str) -> usize {
///     text.len()
/// }
///
/// let frame: dunlin::Frame<'_, usize> = length("dunlin");
/// assert_eq!(size_of_val(&frame), size_of::<usize>());
/// assert_eq!(frame.now_or_never(), Some(6));
/// ```
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct Frame<'a, T>(pub(super) LocalFrame<'a, T>);

// SAFETY: the ramp checks that the arguments and the state machine are `Send`, which covers the
// frames linked below, and an exit leads only to another `Frame`. Allocators are `Sync`. The result
// is made and taken within one poll (rule 5 in `header`).
unsafe impl<T> Send for Frame<'_, T> {}

// SAFETY: a shared reference reads only the pointer and the vtable, which no poll is changing.
unsafe impl<T> Sync for Frame<'_, T> {}

/// What a `#[coroutine(?Send)]` function returns: a [`Frame`] that stays on its thread.
///
/// ```
/// # use futures_util::FutureExt;
/// use std::rc::Rc;
///
/// #[dunlin::coroutine(?Send)]
/// async fn read(shared: Rc<u32>) -> u32 {
///     *shared
/// }
///
/// let frame: dunlin::LocalFrame<'_, u32> = read(Rc::new(7));
/// assert_eq!(frame.now_or_never(), Some(7));
/// ```
#[must_use = "futures do nothing unless you `.await` or poll them"]
pub struct LocalFrame<'a, T> {
    pub(super) owner: Owner,
    _contents: Contents<'a, T>,
}

/// Stands for the types that `Owner` has erased. It is covariant in both, since a frame only gives
/// a `T`, and nothing outside can put one in.
struct Contents<'a, T>(PhantomData<&'a ()>, PhantomData<fn() -> T>);

/// Tells the borrow checker that dropping a frame may use its borrows.
impl<T> Drop for Contents<'_, T> {
    #[inline(always)]
    fn drop(&mut self) {}
}

impl<T> LocalFrame<'_, T> {
    /// # Safety
    ///
    /// The frame must be initialised and have no other owner. Its result must be a `T`, and its
    /// contents must be valid for the lifetime.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn new(frame: FramePtr) -> Self {
        Self {
            // SAFETY: the caller's promise.
            owner: unsafe { Owner::new(frame) },
            _contents: Contents(PhantomData, PhantomData),
        }
    }

    /// The size and alignment of the frame, as for [`Frame::layout`].
    pub fn layout(&self) -> FrameLayout {
        self.owner.vtable().plan.layout
    }

    /// The address of the frame, as for [`Frame::as_ptr`].
    pub fn as_ptr(&self) -> *const u8 {
        let plan = &self.owner.vtable().plan;
        match self.owner.get() {
            Some(frame) => frame.bytes().as_ptr().wrapping_sub(plan.header),
            None => ptr::without_provenance(plan.layout.align()),
        }
    }

    fn describe(&self, kind: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct(kind)
            .field("coroutine", &trace::name(self.owner.vtable()))
            .field("finished", &self.owner.get().is_none())
            .finish_non_exhaustive()
    }
}

impl<T> Frame<'_, T> {
    /// The size and alignment of the frame. After a side exit, they are the continuation's.
    ///
    /// ```
    /// #[dunlin::coroutine(align = 256)]
    /// async fn idle() {}
    ///
    /// assert_eq!(idle().layout().align(), 256);
    /// ```
    pub fn layout(&self) -> FrameLayout {
        self.0.layout()
    }

    /// The address of the frame, a multiple of `layout().align()`.
    ///
    /// It changes only at a side exit. The frame is freed as it finishes, and then this dangles.
    ///
    /// ```
    /// #[dunlin::coroutine(align = 256)]
    /// async fn idle() {}
    ///
    /// assert_eq!(idle().as_ptr().addr() % 256, 0);
    /// ```
    pub fn as_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }
}

impl<T> Future for LocalFrame<'_, T> {
    type Output = T;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        // SAFETY: the result is a `T`, by the contract of `new`.
        unsafe { chain::poll_root(&mut self.get_mut().owner, cx) }
    }
}

impl<T> Future for Frame<'_, T> {
    type Output = T;

    #[cfg_attr(not(debug_assertions), inline(always))]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        Pin::new(&mut self.get_mut().0).poll(cx)
    }
}

impl<'a, T> From<Frame<'a, T>> for LocalFrame<'a, T> {
    #[inline(always)]
    fn from(frame: Frame<'a, T>) -> Self {
        frame.0
    }
}

impl<T> fmt::Debug for Frame<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.describe("Frame", f)
    }
}

impl<T> fmt::Debug for LocalFrame<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.describe("LocalFrame", f)
    }
}
