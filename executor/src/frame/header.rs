//! The part of a frame that is the same for every coroutine.
//!
//! # Rules
//!
//! 1. A frame has one owner, an [`Owner`](super::owner::Owner). A frame that a body awaits by value
//!    is *linked*: its owner lies in the state machine of its `parent`. Following parents leads to
//!    the *root*, whose owner is a handle that some other code polls.
//! 2. Whoever has the root's owner by `&mut` may use every header of the chain, and nobody else may.
//! 3. Between polls, the root's `leaf` is the innermost frame, or `None` if that is the root itself.
//!    In all other frames it is `None`, so each of them can be dropped as a chain of one.
//! 4. A parent is suspended at the await that owns its child, where polling it would do nothing but
//!    poll the child. So it is resumed only once the child has finished or has taken a side exit.
//! 5. A frame is `Finished` or `Exiting` only within one poll of its root. A result therefore never
//!    changes threads inside a frame.

use std::cell::Cell;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use super::layout::Plan;

pub(super) struct Header {
    pub(super) vtable: &'static Vtable,
    pub(super) parent: Cell<Option<FramePtr>>,
    /// See rule 3. While the frame is `Exiting`, this owns the continuation instead.
    pub(super) leaf: Cell<Option<FramePtr>>,
    /// Where the native stack stood when the poll that is running this frame began.
    pub(super) base: Cell<StackMark>,
    pub(super) stage: Cell<Stage>,
    /// The frame was linked without being polled, so the root's loop must resume it at once.
    pub(super) due: Cell<bool>,
    /// How many [`Orphan`](super::owner::Orphan)s share the frame with its owner. It fills the word, so
    /// that `new` clears whole ones: stores that overlap would stall the first load of `leaf`.
    pub(super) orphans: Cell<u16>,
}

impl Header {
    #[inline(always)]
    pub(super) fn new(vtable: &'static Vtable) -> Self {
        Self {
            vtable,
            parent: Cell::new(None),
            leaf: Cell::new(None),
            base: Cell::new(StackMark(0)),
            stage: Cell::new(Stage::Staged),
            due: Cell::new(false),
            orphans: Cell::new(0),
        }
    }
}

/// What a frame's storage holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    /// The arguments: the body has not begun.
    Staged,
    /// The state machine.
    Running,
    /// The state machine, which has dropped its locals and left a continuation in `leaf`.
    Exiting,
    /// The result.
    Finished,
    /// Nothing.
    Empty,
}

/// The poller's slot for a result that travels by value, if it has one.
pub(super) type Slot = Option<NonNull<()>>;

/// Drops a part of a frame in place, if its type needs that.
pub(super) type Destructor = Option<unsafe fn(*mut u8)>;

/// Owns a value whose type is erased, and drops it in place.
pub(super) struct Part(Destructor, *mut u8);

impl Part {
    /// # Safety
    ///
    /// The destructor must suit the value, which must stay in place and have no other owner.
    #[inline(always)]
    pub(super) unsafe fn new(destructor: Destructor, value: *mut u8) -> Self {
        Self(destructor, value)
    }
}

impl Drop for Part {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(destructor) = self.0 {
            // SAFETY: the contract of `new`.
            unsafe { destructor(self.1) }
        }
    }
}

/// What differs between coroutines.
pub(super) struct Vtable {
    pub(super) resume: unsafe fn(FramePtr, &mut Context<'_>, StackMark, Slot) -> Poll<()>,
    pub(super) drop_closure: Destructor,
    pub(super) drop_arguments: Destructor,
    pub(super) drop_machine: Destructor,
    pub(super) drop_result: Destructor,
    pub(super) free: unsafe fn(FramePtr),
    /// The path of a closure in the coroutine.
    pub(super) name: fn() -> &'static str,
    pub(super) plan: Plan,
}

/// A pointer to a frame's header that may reach the whole frame. It owns nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FramePtr(NonNull<u8>);

impl FramePtr {
    #[inline(always)]
    pub(super) fn new(header: NonNull<u8>) -> Self {
        Self(header)
    }

    #[inline(always)]
    pub(super) fn bytes(self) -> NonNull<u8> {
        self.0
    }

    /// # Safety
    ///
    /// The frame must be allocated whenever the reference is used, and rule 2 must allow the use.
    #[inline(always)]
    pub(super) unsafe fn header<'a>(self) -> &'a Header {
        // SAFETY: the caller's promise.
        unsafe { self.0.cast().as_ref() }
    }

    /// The place of a part of the frame.
    ///
    /// # Safety
    ///
    /// The frame must be allocated, and the offset must come from its plan.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) unsafe fn at(self, offset: isize) -> *mut u8 {
        // SAFETY: the caller's promise.
        unsafe { self.0.as_ptr().offset(offset) }
    }

    /// Runs the body until it ends, suspends or is `Exiting`. If it ends, its result goes to the slot
    /// and the frame is freed; or, with no slot, the frame is left `Finished`.
    ///
    /// # Safety
    ///
    /// The frame must be allocated and rule 2 must allow the use. If it has a child, rule 4 applies.
    /// A slot must suit the result, which must be one that travels by value.
    #[inline(always)]
    pub(super) unsafe fn resume(
        self,
        cx: &mut Context<'_>,
        base: StackMark,
        slot: Slot,
    ) -> Poll<()> {
        // SAFETY: the caller's promise.
        unsafe { (self.header().vtable.resume)(self, cx, base, slot) }
    }
}

/// A position on the native stack. The low bits are enough to measure short distances.
#[derive(Clone, Copy)]
pub(super) struct StackMark(u32);

impl StackMark {
    /// The stack that nested polls may use before they hand over to the root's loop. It is counted
    /// in bytes because a level takes a hundred of them when optimised, and any number when not.
    const BUDGET: u32 = 8 * 1024;

    #[inline(always)]
    pub(super) fn here() -> Self {
        Self(crate::stacks::position() as u32)
    }

    /// Whether a poll that began at this mark may nest another. A mark from another stack looks
    /// far away, which is the safe answer.
    #[inline(always)]
    pub(super) fn is_near(self) -> bool {
        self.0.wrapping_sub(Self::here().0) < Self::BUDGET
    }
}
