//! Ownership of a frame and of the chain below it, without their types.

use std::mem::{self, MaybeUninit};
use std::ptr::NonNull;
use std::task::{Poll, ready};

use super::header::{FramePtr, Header, Slot, Stage, Vtable};
use super::layout::travels_by_value;

/// Owns a frame, or is *spent*: the frame is gone, and the pointer is its vtable's plus one.
pub(super) struct Owner(FramePtr);

impl Owner {
    /// # Safety
    ///
    /// `frame` must be initialised, and have no other owner.
    #[inline(always)]
    pub(super) unsafe fn new(frame: FramePtr) -> Self {
        Self(frame)
    }

    #[inline(always)]
    fn spent(vtable: &'static Vtable) -> Self {
        let tagged = NonNull::from(vtable).cast().map_addr(|address| address | 1);
        Self(FramePtr::new(tagged))
    }

    #[inline(always)]
    pub(super) fn get(&self) -> Option<FramePtr> {
        (self.0.bytes().addr().get() & 1 == 0).then_some(self.0)
    }

    /// The frame, for a poll.
    #[inline(always)]
    pub(super) fn live(&self) -> FramePtr {
        self.get().unwrap_or_else(|| polled_after_the_end())
    }

    /// # Safety
    ///
    /// This must not be spent.
    #[inline(always)]
    pub(super) unsafe fn live_unchecked(&self) -> FramePtr {
        self.0
    }

    #[inline(always)]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: the frame is allocated for as long as its owner is borrowed.
        unsafe { self.live().header() }
    }

    #[inline(always)]
    pub(super) fn vtable(&self) -> &'static Vtable {
        match self.get() {
            // SAFETY: the frame is allocated, and this field never changes.
            Some(frame) => unsafe { frame.header().vtable },
            // SAFETY: this undoes `spent`.
            None => unsafe { self.0.bytes().sub(1).cast().as_ref() },
        }
    }

    /// Gives up the frame without dropping it.
    #[inline(always)]
    pub(super) fn release(self) -> FramePtr {
        let frame = self.live();
        mem::forget(self);
        frame
    }

    /// Records that the frame, whose vtable this was, has freed itself.
    #[inline(always)]
    pub(super) fn mark_returned(&mut self, vtable: &'static Vtable) {
        mem::forget(mem::replace(self, Self::spent(vtable)));
    }

    /// Drops the frame and its chain now.
    #[inline]
    pub(super) fn destroy(&mut self) {
        *self = Self::spent(self.vtable());
    }

    /// If the frame has taken a side exit, drops it and owns the continuation instead.
    #[inline]
    pub(super) fn follow_exit(&mut self) -> bool {
        let Some(next) = take_continuation(self.header()) else {
            return false;
        };
        next.header().parent.set(self.header().parent.get());
        self.destroy();
        *self = next;
        true
    }

    /// Moves the result of a `Finished` frame to the slot, if there is one.
    ///
    /// # Safety
    ///
    /// The frame must be `Finished`, and the slot must suit its result.
    pub(super) unsafe fn deliver(&mut self, slot: Slot) {
        let Some(slot) = slot else { return };
        let size = self.vtable().plan.result_size;
        self.header().stage.set(Stage::Empty);
        // SAFETY: the result ends where the header begins, and the frame will now not drop it.
        unsafe { self.live().bytes().sub(size).copy_to(slot.cast(), size) };
        self.destroy();
    }

    /// Calls `poll` with a slot if `T` travels by value, and picks the result up from wherever it is.
    ///
    /// # Safety
    ///
    /// The result's type must be `T`. When `poll` is ready, it must have filled the slot or, if it
    /// was given none, have left the frame `Finished`.
    #[inline(always)]
    pub(super) unsafe fn collect<T>(
        &mut self,
        poll: impl FnOnce(&mut Self, Slot) -> Poll<()>,
    ) -> Poll<T> {
        if const { travels_by_value::<T>() } {
            let mut result = MaybeUninit::<T>::uninit();
            ready!(poll(self, Some(NonNull::from(&mut result).cast())));
            // SAFETY: the slot is filled.
            return Poll::Ready(unsafe { result.assume_init() });
        }
        ready!(poll(self, None));
        let emptied = mem::replace(self, Self::spent(self.vtable()));
        emptied.header().stage.set(Stage::Empty);
        // SAFETY: the frame was `Finished` with a `T`, which it will now not drop.
        Poll::Ready(unsafe { emptied.live().storage::<T>().read() })
    }
}

impl Drop for Owner {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(root) = self.get() {
            tear_down(root);
        }
    }
}

#[inline]
fn take_continuation(header: &Header) -> Option<Owner> {
    if header.stage.get() != Stage::Exiting {
        return None;
    }
    header.stage.set(Stage::Running);
    header.leaf.take().map(Owner)
}

/// Drops the chain of a frame whose owner is being dropped.
#[inline(never)]
fn tear_down(root: FramePtr) {
    // SAFETY: the owner is gone, so the frame is ours until `Teardown` frees it.
    let header = unsafe { root.header() };
    let _continuation = take_continuation(header);
    let next = Some(header.leaf.take().unwrap_or(root));
    let mut teardown = Teardown { root, next };
    teardown.clear_all();
}

/// A walk from the innermost frame to the root. If a destructor panics, the rest of the walk
/// happens during the unwind, as it would for nested futures.
struct Teardown {
    root: FramePtr,
    next: Option<FramePtr>,
}

impl Teardown {
    /// Clearing a parent drops the owner of its child, which is empty by then: nothing recurses.
    fn clear_all(&mut self) {
        while let Some(frame) = self.next {
            // SAFETY: a frame is allocated until its parent is cleared, and the chain is ours.
            let header = unsafe { frame.header() };
            self.next = header.parent.get().filter(|_| frame != self.root);
            if header.stage.get() != Stage::Empty {
                // SAFETY: whatever borrowed from this frame lay below it, and has been cleared.
                unsafe { (header.vtable.clear)(frame) };
            }
        }
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        self.clear_all();
        // SAFETY: the root is empty, and has no owner.
        unsafe { (self.root.header().vtable.free)(self.root) };
    }
}

#[cold]
pub(super) fn polled_after_the_end() -> ! {
    panic!("a coroutine's frame was polled after it had finished or panicked")
}
