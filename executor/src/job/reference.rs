//! Counted references to a cell: wakers, and the view that aborts and dumps use.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::cell::CellPtr;
use super::page::{LARGEST_LINK, Slot};
use super::state::{Hold, Reason};
use super::{Id, Kind, Origin, Place, Route, Running, Stamp};

/// Keeps a cell occupied, whether or not its work has ended.
pub(crate) struct JobRef(pub(super) CellPtr);

// SAFETY: it reaches only the state, the route, and the constants of rule 5. The last reference
// vacates the slot, but by then the work and the outcome are gone.
unsafe impl Send for JobRef {}
// SAFETY: as above.
unsafe impl Sync for JobRef {}

/// A slot that held live work a moment ago, in a page that lives for `'a`.
pub(crate) struct FoundJob<'a>(CellPtr, PhantomData<&'a Slot>);

impl FoundJob<'_> {
    /// Never false for blocking work, even if that has ended since: the link that then replaces its
    /// route is too small to reach the bits of the kind. A shutdown relies on that, because nobody
    /// looks again when blocking work ends.
    pub(crate) fn seems_blocking(&self) -> bool {
        const { assert!(Route::reads_as(LARGEST_LINK, Kind::Blocking)) };
        // SAFETY: the route's word is atomic, and valid in a vacant slot too.
        unsafe { self.0.route() }.is(Kind::Blocking)
    }

    /// Right only if the work cannot end meanwhile.
    pub(crate) fn seems_pinned_task(&self) -> bool {
        // SAFETY: as above.
        let route = unsafe { self.0.route() };
        route.is(Kind::Task) && route.place() == Place::Pinned
    }

    /// If the work has ended since, it is of the kind `Blocking`, and otherwise meaningless.
    pub(crate) fn seeming_route(&self) -> Route {
        // SAFETY: the route's word is atomic, and valid in a vacant slot too.
        unsafe { self.0.route() }
    }

    /// The result must not be dropped during the scan: vacating a slot may need the heap's lock.
    pub(crate) fn upgrade(self) -> Option<JobRef> {
        // SAFETY: rule 6.
        unsafe { self.0.state() }.try_reference().ok()?;
        Some(JobRef(self.0))
    }
}

impl JobRef {
    /// # Safety
    ///
    /// The caller has a hold on the cell.
    #[inline]
    pub(super) unsafe fn new(cell: CellPtr) -> Self {
        // SAFETY: by the contract.
        unsafe { cell.state() }.reference();
        Self(cell)
    }

    /// # Safety
    ///
    /// The slot's page lives for `'a`.
    pub(super) unsafe fn find_live<'a>(slot: NonNull<Slot>) -> Option<FoundJob<'a>> {
        let cell = CellPtr(slot.cast());
        // SAFETY: rule 6.
        let alive = unsafe { cell.state() }.is_alive();
        alive.then_some(FoundJob(cell, PhantomData))
    }

    /// Drops it, at less cost if it is the last hold.
    #[inline]
    pub(crate) fn release_last(self) {
        let cell = ManuallyDrop::new(self).0;
        // SAFETY: `self` was the hold that is released, and the action is this cell's.
        unsafe { cell.perform(cell.state().release_last(Hold::Reference)) }
    }

    pub(crate) fn abort(&self) {
        self.notify(Reason::Abort);
    }

    /// Asks for one poll that records where the work suspends.
    pub(crate) fn trace(&self) {
        self.notify(Reason::Trace);
    }

    pub(crate) fn id(&self) -> Id {
        // SAFETY: `self` is a hold.
        unsafe { self.0.id() }
    }

    pub(crate) fn origin(&self) -> &Origin {
        // SAFETY: `self` is a hold.
        unsafe { self.0.origin() }
    }

    pub(crate) fn route(&self) -> Route {
        // SAFETY: `self` is a hold.
        unsafe { self.0.route() }
    }

    pub(crate) fn stamp(&self) -> Stamp {
        // SAFETY: `self` is a hold.
        Stamp(unsafe { self.0.stamp() }.get())
    }

    pub(crate) fn is_finished(&self) -> bool {
        // SAFETY: `self` is a hold.
        !unsafe { self.0.state() }.is_alive()
    }

    /// Whether the work is queued or running, as opposed to waiting for a wake. A dump's is none.
    pub(crate) fn is_busy(&self) -> bool {
        // SAFETY: `self` is a hold.
        unsafe { self.0.state() }.is_busy()
    }

    #[inline]
    fn notify(&self, reason: Reason) {
        // SAFETY: `self` is a hold, and the action is this cell's.
        unsafe { self.0.perform(self.0.state().notify(reason)) }
    }
}

impl Clone for JobRef {
    #[inline]
    fn clone(&self) -> Self {
        // SAFETY: `self` is a hold.
        unsafe { Self::new(self.0) }
    }
}

impl Drop for JobRef {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: `self` is the hold that is released, and the action is this cell's.
        unsafe { self.0.perform(self.0.state().release(Hold::Reference)) }
    }
}

/// A waker that has no reference of its own.
///
/// # Safety
///
/// The caller has a hold on the cell for as long as it uses the waker.
#[inline]
pub(super) unsafe fn borrowed_waker(cell: CellPtr) -> ManuallyDrop<Waker> {
    // SAFETY: the vtable treats the pointer as a `JobRef`, which is thread-safe. This one is never
    // dropped or woken by value, so the caller's hold can stand in for its reference.
    ManuallyDrop::new(unsafe { Waker::new(cell.0.as_ptr().cast(), &WAKER) })
}

/// # Safety
///
/// `data` is that of a waker with the vtable below.
#[inline]
unsafe fn reference_in(data: *const ()) -> ManuallyDrop<JobRef> {
    // SAFETY: such a waker points to a cell.
    ManuallyDrop::new(JobRef(CellPtr(unsafe {
        NonNull::new_unchecked(data.cast_mut().cast())
    })))
}

/// # Safety
///
/// As for `reference_in`.
#[inline(never)]
unsafe fn wake_by_ref(data: *const ()) {
    let barrier = crate::tls::barrier();
    // SAFETY: by the contract.
    let reference = unsafe { reference_in(data) };
    if !Running::try_wake_itself(barrier, reference.0) {
        reference.notify(Reason::Wake);
    }
}

// A static, so that `Waker::will_wake` finds equal addresses in every codegen unit.
static WAKER: RawWakerVTable = RawWakerVTable::new(
    |data| {
        // SAFETY: called with the waker's own data.
        let reference = unsafe { reference_in(data) };
        std::mem::forget(JobRef::clone(&reference));
        RawWaker::new(data, &WAKER)
    },
    // SAFETY: called with the waker's own data, whose reference the transition releases.
    |data| unsafe {
        let cell = reference_in(data).0;
        cell.perform(cell.state().notify_and_release());
    },
    wake_by_ref,
    // SAFETY: called with the waker's own data, whose reference ends here.
    |data| drop(ManuallyDrop::into_inner(unsafe { reference_in(data) })),
);
