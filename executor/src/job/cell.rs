//! The layout of a cell, and the only code that knows the type of its work.

use std::alloc::Layout;
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, needs_drop, offset_of};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};

use super::error::Payload;
use super::heap::{Heap, Reservation, Shape};
use super::page::{PagePtr, Slot, SlotPtr};
use super::running::drop_as;
use super::state::{Action, State};
use super::{
    Host, Id, Job, JobRef, JoinError, JoinHandle, Origin, PanicHook, Route, Work, ignore_panic,
};
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Counter, UnsafeCell};

#[repr(C)]
pub(super) struct Header {
    slot: Slot,
    occupant: Occupant,
}

struct Occupant {
    vtable: UnsafeCell<&'static Vtable>,
    id: UnsafeCell<Id>,
    origin: Origin,
    join_waker: UnsafeCell<Option<Waker>>,
}

#[repr(C)]
struct Cell<W: Work> {
    header: Header,
    stage: UnsafeCell<Stage<W>>,
}

/// Whether an outcome is `Ok`.
pub(super) type Verdict = Result<(), ()>;

type Outcome<T> = Result<T, JoinError>;

union Stage<W: Work> {
    work: ManuallyDrop<W>,
    outcome: ManuallyDrop<Outcome<W::Output>>,
}

struct Vtable {
    /// Resumes or cancels the work. When ready, the work has been replaced by its outcome.
    advance: unsafe fn(CellPtr, &mut Context<'_>, bool) -> Poll<Verdict>,
    show_stack: unsafe fn(CellPtr),
    /// Moves the outcome to the given `Outcome<W::Output>`.
    take: unsafe fn(CellPtr, *mut ()),
    /// Drops the output, or returns the error.
    discard: unsafe fn(CellPtr) -> Option<JoinError>,
}

/// Replaces a cell's vtable when its outcome has been taken, which saves a flag.
static SPENT: Vtable = Vtable {
    advance: |_, _, _| unreachable!("ended work has no job"),
    show_stack: |_| unreachable!("ended work has no job"),
    take: |_, _| panic!("`JoinHandle` polled after it gave its result"),
    discard: |_| None,
};

struct Cancelled<T>(PhantomData<T>);

impl<T> Cancelled<T> {
    /// Replaces `SPENT` when a cancellation is put back. `T` is the work's output.
    const VTABLE: &'static Vtable = &Vtable {
        // SAFETY: as for `Cell::take`.
        take: |cell, target| unsafe {
            (target.cast::<Outcome<T>>()).write(Err(JoinError::new(cell.id(), None)));
        },
        ..SPENT
    };
}

/// A reserved slot that fits a `W`.
pub(crate) struct ReservedSlot<W>(Reservation, PhantomData<fn(W)>);

impl<W: Work> ReservedSlot<W> {
    const SHAPE: &Shape = &Shape::of(Layout::new::<Cell<W>>());
    const VTABLE: &Vtable = &Vtable {
        advance: Cell::<W>::advance,
        show_stack: Cell::<W>::show_stack,
        take: Cell::<W>::take,
        discard: Cell::<W>::discard,
    };

    /// # Safety
    ///
    /// `reserve` returns what `Allocator::reserve` gave it for the same shape.
    #[inline(always)]
    pub(crate) unsafe fn new(reserve: impl FnOnce(&Shape) -> Reservation) -> Self {
        Self(reserve(Self::SHAPE), PhantomData)
    }

    /// As `new`, with room for an `X` behind the cell. That lasts while the slot is occupied, and is
    /// never dropped.
    ///
    /// # Safety
    ///
    /// As for `new`.
    #[inline(always)]
    pub(crate) unsafe fn with_trailer<X>(
        reserve: impl FnOnce(&Shape) -> Reservation,
    ) -> (Self, NonNull<X>) {
        #[repr(C)]
        struct Trailed<W: Work, X>(Cell<W>, X);

        let reserved = reserve(const { &Shape::of(Layout::new::<Trailed<W, X>>()) });
        // SAFETY: the slot fits both.
        let trailer = unsafe { reserved.slot.0.byte_add(offset_of!(Trailed<W, X>, 1)) };
        (Self(reserved, PhantomData), trailer.cast())
    }

    #[inline(always)]
    pub(crate) fn fill(self, work: W, origin: Origin) -> (Job, JoinHandle<W::Output>)
    where
        W::Output: Send,
    {
        // SAFETY: the output is `Send`.
        unsafe { self.fill_local(work, origin) }
    }

    /// # Safety
    ///
    /// Unless the output is `Send`, the job is only ever run on this thread.
    #[inline(always)]
    pub(crate) unsafe fn fill_local(self, work: W, origin: Origin) -> (Job, JoinHandle<W::Output>) {
        // SAFETY: by the contract.
        unsafe { self.occupy(work, origin, 0) }
    }

    /// As `fill`, with a reference that costs no atomic write of its own.
    #[inline(always)]
    pub(crate) fn fill_referenced(
        self,
        work: W,
        origin: Origin,
    ) -> (Job, JoinHandle<W::Output>, JobRef)
    where
        W::Output: Send,
    {
        // SAFETY: the output is `Send`.
        let (job, handle) = unsafe { self.occupy(work, origin, 1) };
        let reference = JobRef(job.0);
        (job, handle, reference)
    }

    /// # Safety
    ///
    /// As for `fill_local`.
    #[inline(always)]
    unsafe fn occupy(
        self,
        work: W,
        origin: Origin,
        references: u64,
    ) -> (Job, JoinHandle<W::Output>) {
        let Reservation { slot, id } = self.0;
        let occupant = Occupant {
            vtable: UnsafeCell::new(Self::VTABLE),
            id: UnsafeCell::new(id),
            origin,
            join_waker: UnsafeCell::new(None),
        };
        let work = ManuallyDrop::new(work);
        let typed = slot.0.cast::<Cell<W>>().as_ptr();
        let cell = CellPtr(slot.0.cast());
        // SAFETY: the slot is ours and fits a `Cell<W>`. Scanners may read its state, which these
        // writes leave alone. `occupy` then sets the flags that the job and the handle stand for.
        unsafe {
            (&raw mut (*typed).header.occupant).write(occupant);
            (&raw mut (*typed).stage).write(UnsafeCell::new(Stage { work }));
            cell.set_route(W::ROUTE);
            cell.state().occupy(references);
            (Job::from_cell(cell), JoinHandle::from_cell(cell))
        }
    }
}

impl<W: Work> Cell<W> {
    /// # Safety
    ///
    /// `cell` is a `Cell<W>`, and rule 2 or 3 gives the caller its stage.
    #[inline(always)]
    unsafe fn with_stage<R>(cell: CellPtr, access: impl FnOnce(*mut Stage<W>) -> R) -> R {
        // SAFETY: by the contract.
        unsafe { cell.0.cast::<Self>().as_ref() }
            .stage
            .with_mut(access)
    }

    unsafe fn advance(cell: CellPtr, cx: &mut Context<'_>, cancel: bool) -> Poll<Verdict> {
        let advance = |stage: *mut Stage<W>| {
            // SAFETY: the stage holds the work, which stays in place until it is dropped below.
            let work = unsafe { Pin::new_unchecked(&mut *(*stage).work) };
            let mut output = None;
            let polled = catch_unwind(AssertUnwindSafe(|| {
                let on_panic = DropWork(stage);
                let poll = if cancel {
                    work.cancel(cx)
                } else {
                    work.resume(cx).map(Some)
                };
                std::mem::forget(on_panic);
                poll.map(|ready| output = ready)
            }));
            match polled {
                Ok(Poll::Pending) => Poll::Pending,
                ended => {
                    // SAFETY: the work has ended.
                    Poll::Ready(unsafe { Self::conclude(cell, stage, output.ok_or(ended.err())) })
                }
            }
        };
        // SAFETY: the caller owns the job (rule 2), and this vtable belongs to a `Cell<W>`.
        unsafe { Self::with_stage(cell, advance) }
    }

    unsafe fn show_stack(cell: CellPtr) {
        // SAFETY: as in `advance`; the stage holds the work, which stays in place.
        unsafe {
            Self::with_stage(cell, |stage| {
                Pin::new_unchecked(&mut *(*stage).work).show_stack();
            });
        }
    }

    /// Replaces the work with its outcome. Out of line, to keep a poll that suspends short.
    #[inline(never)]
    unsafe fn conclude(
        cell: CellPtr,
        stage: *mut Stage<W>,
        result: Result<W::Output, Option<Payload>>,
    ) -> Verdict {
        // SAFETY: the work has ended without a panic, so it is still there. It is overwritten next.
        let drop_work = || unsafe { ManuallyDrop::drop(&mut (*stage).work) };
        let result = match result {
            Err(Some(_)) => result,
            _ => match catch_unwind(AssertUnwindSafe(drop_work)) {
                Ok(()) => result,
                Err(panic) => {
                    ignore_panic(|| drop(result));
                    Err(Some(panic))
                }
            },
        };
        // SAFETY: the job keeps the cell occupied.
        let outcome = result.map_err(|panic| JoinError::new(unsafe { cell.id() }, panic));
        let verdict = outcome.as_ref().map(drop).map_err(drop);
        // SAFETY: the stage is the job's, and holds nothing now.
        unsafe { (&raw mut (*stage).outcome).write(ManuallyDrop::new(outcome)) };
        verdict
    }

    unsafe fn take(cell: CellPtr, target: *mut ()) {
        // SAFETY: the caller owns the outcome (rule 3), and `target` has room for one.
        unsafe {
            let outcome = Self::with_stage(cell, |stage| ManuallyDrop::take(&mut (*stage).outcome));
            target.cast::<Outcome<W::Output>>().write(outcome);
        }
    }

    unsafe fn discard(cell: CellPtr) -> Option<JoinError> {
        // SAFETY: the caller owns the outcome (rule 3).
        match unsafe { Self::with_stage(cell, |stage| ManuallyDrop::take(&mut (*stage).outcome)) } {
            Err(error) => return Some(error),
            Ok(output) if needs_drop::<W::Output>() => {
                // SAFETY: whoever owns the outcome has a hold.
                drop_as(unsafe { cell.id() }, || drop(output));
            }
            Ok(_) => {}
        }
        None
    }
}

/// Drops the work while the panic of its poll still unwinds, so that its destructors can tell.
struct DropWork<W: Work>(*mut Stage<W>);

impl<W: Work> Drop for DropWork<W> {
    fn drop(&mut self) {
        // SAFETY: the poll is over, and `conclude` does not drop work that has panicked.
        ignore_panic(|| unsafe { ManuallyDrop::drop(&mut (*self.0).work) });
    }
}

/// The address of a cell. It owns nothing: every method needs the caller to have a hold on the cell
/// (rule 1), and some name a further rule.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct CellPtr(pub(super) NonNull<Header>);

#[expect(
    clippy::undocumented_unsafe_blocks,
    reason = "each passes on the type's contract"
)]
impl CellPtr {
    #[inline]
    pub(super) unsafe fn state<'a>(self) -> &'a State {
        unsafe { &self.0.cast::<Slot>().as_ref().state }
    }

    #[inline]
    pub(super) unsafe fn id(self) -> Id {
        unsafe { self.occupant().id.with(|id| *id) }
    }

    pub(super) unsafe fn origin<'a>(self) -> &'a Origin {
        unsafe { &self.occupant().origin }
    }

    #[inline]
    pub(super) unsafe fn host<'a>(self) -> &'a Host {
        unsafe { &PagePtr::of(self.0.cast()).get().heap.host }
    }

    unsafe fn on_unjoined_panic<'a>(self) -> Option<&'a PanicHook> {
        unsafe { (self.origin().on_unjoined_panic()).or(self.host().on_unjoined_panic.as_ref()) }
    }

    #[inline]
    pub(super) unsafe fn route(self) -> Route {
        Route(unsafe { self.0.cast::<Slot>().as_ref() }.word.load(Relaxed))
    }

    /// Rule 2.
    #[inline]
    pub(super) unsafe fn set_route(self, route: Route) {
        unsafe { self.0.cast::<Slot>().as_ref() }
            .word
            .store(route.0, Relaxed);
    }

    #[inline]
    pub(super) unsafe fn stamp<'a>(self) -> &'a Counter {
        unsafe { &self.0.cast::<Slot>().as_ref().stamp }
    }

    /// Rule 2.
    #[inline]
    pub(super) unsafe fn advance(self, cx: &mut Context<'_>, cancel: bool) -> Poll<Verdict> {
        unsafe { (self.occupant().vtable.with(|vtable| *vtable).advance)(self, cx, cancel) }
    }

    /// Rule 2, and the work has not ended.
    pub(super) unsafe fn show_stack(self) {
        unsafe { (self.occupant().vtable.with(|vtable| *vtable).show_stack)(self) }
    }

    /// Rule 3; `T` is the work's output. Panics if the outcome was taken before.
    #[inline]
    pub(super) unsafe fn take_outcome<T>(self) -> Outcome<T> {
        let mut outcome = std::mem::MaybeUninit::<Outcome<T>>::uninit();
        unsafe {
            (self.spend().take)(self, outcome.as_mut_ptr().cast());
            outcome.assume_init()
        }
    }

    /// Rule 3; `T` is the work's output. Undoes a `take_outcome` that gave a cancellation.
    pub(super) unsafe fn put_cancellation_back<T>(self) {
        unsafe { (self.occupant().vtable).with_mut(|vtable| *vtable = Cancelled::<T>::VTABLE) }
    }

    /// Rule 3. Drops the outcome if it is still there, and reports a panic that nobody has seen.
    #[inline]
    pub(super) unsafe fn discard_outcome(self) {
        if !unsafe { self.occupant().vtable.with(|it| std::ptr::eq(*it, &SPENT)) } {
            unsafe { self.discard_unread_outcome() }
        }
    }

    unsafe fn discard_unread_outcome(self) {
        ignore_panic(|| {
            let error = unsafe { (self.spend().discard)(self) };
            if let Some(panic) = error.filter(JoinError::is_panic)
                && let Some(hook) = unsafe { self.on_unjoined_panic() }
            {
                hook(panic);
            }
        });
    }

    /// Rule 4.
    #[inline]
    pub(super) unsafe fn replace_join_waker(self, waker: Option<Waker>) -> Option<Waker> {
        unsafe {
            self.occupant()
                .join_waker
                .with_mut(|stored| stored.replace(waker))
        }
    }

    /// Does what a transition of this cell's state asked for. The hold may be gone already.
    #[inline]
    pub(super) unsafe fn perform(self, action: Action) {
        match action {
            Action::Nothing => {}
            Action::Schedule => unsafe { Job::from_cell(self) }.schedule(),
            Action::AbortCarrier => unsafe { self.abort_carrier() },
            Action::Vacate => unsafe { self.vacate() },
        }
    }

    unsafe fn vacate(self) {
        unsafe {
            // Writes, so that loom checks that every other use of the cell came before this.
            self.spend();
            self.occupant().id.with_mut(|_| ());
            self.occupant().join_waker.with_mut(|_| ());
            (&raw mut (*self.0.as_ptr()).occupant.origin).drop_in_place();
            if self.state().is_carried() {
                self.drop_carrier_handle();
            }
        }
        Heap::give_back(SlotPtr(self.0.cast()));
    }

    #[inline]
    unsafe fn spend(self) -> &'static Vtable {
        unsafe {
            self.occupant()
                .vtable
                .with_mut(|vtable| vtable.replace(&SPENT))
        }
    }

    #[inline]
    unsafe fn occupant<'a>(self) -> &'a Occupant {
        unsafe { &(*self.0.as_ptr()).occupant }
    }
}
