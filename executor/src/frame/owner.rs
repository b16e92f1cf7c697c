//! Ownership of a frame and of the chain below it, without their types.

use std::mem::{self, MaybeUninit};
use std::ptr::NonNull;
use std::task::{Poll, ready};

use super::header::{FramePtr, Header, Part, Slot, Stage, Vtable};
use super::layout::travels_by_value;
use super::side_stack::{self, RUN_ASIDE};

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
        let result = self.vtable().plan.result;
        self.header().stage.set(Stage::Empty);
        // SAFETY: the result ends where the header begins, and the frame will now not drop it.
        unsafe { (self.live().at(result)).copy_to(slot.as_ptr().cast(), result.unsigned_abs()) };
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
        // SAFETY: the frame was `Finished` with a `T`, which it will now not drop. The result ends
        // where the header begins.
        Poll::Ready(unsafe { emptied.live().bytes().cast::<T>().sub(1).read() })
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
    #[inline(always)]
    fn clear_all(&mut self) {
        while let Some(frame) = self.next {
            // SAFETY: a frame is allocated until its parent is cleared, and the chain is ours.
            let header = unsafe { frame.header() };
            self.next = header.parent.get().filter(|_| frame != self.root);
            // SAFETY: whatever borrowed from this frame lay below it, and has been cleared.
            unsafe { clear(frame) };
        }
    }

    #[cold]
    #[inline(never)]
    fn clear_the_rest(&mut self) {
        self.clear_all();
    }
}

impl Drop for Teardown {
    fn drop(&mut self) {
        if self.next.is_some() {
            self.clear_the_rest();
        }
        // SAFETY: the root is empty, or left to an orphan, and has no owner.
        unsafe { free_unless_shared(self.root) };
    }
}

/// # Safety
///
/// The caller gives up its share of a frame, in which it has nothing left to drop.
#[inline(always)]
unsafe fn free_unless_shared(frame: FramePtr) {
    // SAFETY: the frame is allocated until its last share goes.
    unsafe {
        let header = frame.header();
        match header.orphans.get().checked_sub(1) {
            Some(others) => header.orphans.set(others),
            None => (header.vtable.free)(frame),
        }
    }
}

/// A state machine whose drop has been put off, and a share of the frame that it lies in.
pub struct Orphan(FramePtr);

impl Orphan {
    /// # Safety
    ///
    /// The caller is the destructor of the frame's state machine, which it leaves whole. That is
    /// `'static`.
    pub(super) unsafe fn new(frame: FramePtr) -> Self {
        // SAFETY: whoever is dropping the state machine has a share.
        let orphans = unsafe { &frame.header().orphans };
        orphans.set(orphans.get() + 1);
        Self(frame)
    }
}

impl Drop for Orphan {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`. To its owner the frame is `Empty`.
        unsafe {
            let frame = scopeguard::guard(self.0, |frame| free_unless_shared(frame));
            drop_contents(*frame, Stage::Running);
        }
    }
}

/// Drops what a frame holds, and leaves it `Empty`.
///
/// # Safety
///
/// The frame must be ours, and nothing may borrow from it.
#[inline(always)]
unsafe fn clear(frame: FramePtr) {
    // SAFETY: the caller's promise. The stage is reset first, so that each part drops once.
    unsafe {
        let vtable = frame.header().vtable;
        match frame.header().stage.replace(Stage::Empty) {
            Stage::Empty => {}
            Stage::Running if vtable.plan.header <= RUN_ASIDE => {
                drop(Part::new(
                    vtable.drop_machine,
                    frame.at(vtable.plan.machine),
                ));
            }
            stage => drop_contents(frame, stage),
        }
    }
}

/// The general case of `clear`, for a frame that was at `stage`.
#[inline(never)]
unsafe fn drop_contents(frame: FramePtr, stage: Stage) {
    // SAFETY: the promise of `clear`'s caller.
    let vtable = unsafe { frame.header().vtable };
    let plan = &vtable.plan;
    // SAFETY: as above, and the stage says which parts the frame holds.
    let part = |destructor, offset| unsafe { Part::new(destructor, frame.at(offset)) };
    let drop_parts = || match stage {
        Stage::Staged => drop([
            part(vtable.drop_closure, plan.closure),
            part(vtable.drop_arguments, plan.arguments),
        ]),
        Stage::Running | Stage::Exiting => drop(part(vtable.drop_machine, plan.machine)),
        Stage::Finished => drop(part(vtable.drop_result, plan.result)),
        Stage::Empty => {}
    };
    if plan.header > RUN_ASIDE {
        side_stack::run(plan.header, drop_parts);
    } else {
        drop_parts();
    }
}

#[cold]
pub(super) fn polled_after_the_end() -> ! {
    panic!("a coroutine's frame was polled after it had finished or panicked")
}
