//! The fork of two closures.
//!
//! Who may touch a [`Second`]:
//!
//! 1. Its owner, until it publishes it.
//! 2. Then a thief inside `Offers::steal`, which sets `theft` and ends the offer.
//! 3. If `theft` is set once the offer is withdrawn, that thief has the closure and the outcome
//!    until the theft is done. All else is the owner's again.

use std::any::Any;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::ptr::NonNull;
use std::thread::{Result, panicking};

use super::{CurrentStrand, Lineage, Strand, Theft, mark_computing};
use crate::job::ignore_panic;
use crate::scheduler::Scheduler;
use crate::scheduler::offers::{Level, Offers, Seen, Withdrawn};
use crate::sync::{Arc, UnsafeCell};
use crate::tls;

/// A closure whose type has been erased, for the paths that need not be fast. It is called once.
pub(crate) type Branch<'a> = &'a mut (dyn FnMut() + Send);

/// What the offers of a strand point to.
struct Header {
    run: unsafe fn(NonNull<Header>),
    theft: ManuallyDrop<UnsafeCell<Option<Arc<Theft>>>>,
}

#[repr(C)]
struct Second<B, R> {
    header: Header,
    closure: ManuallyDrop<B>,
    outcome: UnsafeCell<MaybeUninit<Result<R>>>,
}

impl<B: FnOnce() -> R + Send, R: Send> Second<B, R> {
    /// # Safety
    ///
    /// `header` is that of a `Self`, and the caller is the thief of rule 3.
    unsafe fn run(header: NonNull<Header>) {
        let this = header.cast::<Self>().as_ptr();
        // SAFETY: by the contract.
        unsafe {
            let outcome = catch((&raw const (*this).closure).cast::<B>().read());
            (*this).outcome.with_mut(|it| _ = (*it).write(outcome));
        }
    }

    /// As in rayon, the second closure runs even if the first has panicked.
    ///
    /// # Safety
    ///
    /// `this` is on offer at `level`.
    #[cold]
    #[inline(never)]
    unsafe fn finish_after(
        this: *mut Self,
        panic: Box<dyn Any + Send>,
        level: Level<'_>,
        strand: CurrentStrand<'_>,
    ) -> ! {
        level.withdraw();
        drop(level);
        // SAFETY: the offer has been withdrawn, and without a theft the closure is the owner's.
        let outcome = unsafe {
            Self::stolen_outcome(this, strand)
                .unwrap_or_else(|| catch(ManuallyDrop::take(&mut (*this).closure)))
        };
        resume_and_drop(panic, outcome)
    }

    /// Waits for the outcome if there has been a theft.
    ///
    /// # Safety
    ///
    /// The offer has been withdrawn, and this is called once.
    #[cold]
    #[inline(never)]
    unsafe fn stolen_outcome(this: *mut Self, strand: CurrentStrand<'_>) -> Option<Result<R>> {
        /// The thief would be left with a dead stack.
        struct AbortOnUnwind;

        impl Drop for AbortOnUnwind {
            fn drop(&mut self) {
                std::process::abort();
            }
        }

        // SAFETY: rule 3.
        let theft = unsafe { (*this).header.theft.with_mut(|it| (*it).take()) }?;
        let guard = AbortOnUnwind;
        strand.get().wait_for(&theft);
        std::mem::forget(guard);
        // SAFETY: the theft is done, so the thief has written the outcome.
        Some(unsafe { (*this).outcome.with_mut(|it| (*it).assume_init_read()) })
    }
}

/// A closure that has been stolen. Its owner waits until `run` has been called.
#[must_use]
pub(super) struct Stolen<'a>(NonNull<Header>, &'a Theft);

impl<'a> Stolen<'a> {
    /// # Safety
    ///
    /// `offers` are a strand's, and `theft` has been given to no other call.
    pub(super) unsafe fn take(offers: &Offers, seen: Seen, theft: &'a Arc<Theft>) -> Option<Self> {
        offers.steal(seen, |offer| {
            let header = offer.cast::<Header>();
            // SAFETY: a strand offers nothing but a `Second`, and this is the thief of rule 2.
            unsafe { (header.as_ref().theft).with_mut(|it| it.write(Some(theft.clone()))) };
            (Self(header, theft), false)
        })
    }

    /// Never unwinds.
    pub(super) fn run(self) {
        // SAFETY: this is the thief of rule 3, and `run` never changes.
        unsafe { ((*self.0.as_ptr()).run)(self.0) };
        self.1.finish();
    }
}

impl CurrentStrand<'_> {
    /// Joins the closures, or gives them to `otherwise` if that takes more than a free slot.
    #[inline(always)]
    pub(crate) fn join_or<A, B, RA, RB>(
        strand: Option<Self>,
        a: A,
        b: B,
        otherwise: impl FnOnce(A, B) -> (RA, RB),
    ) -> (RA, RB)
    where
        A: FnOnce() -> RA,
        B: FnOnce() -> RB + Send,
        RB: Send,
    {
        if let Some(strand) = strand
            && !panicking()
            && let Some(level) = strand.descend_quickly()
        {
            return strand.join_at(level, a, b);
        }
        otherwise(a, b)
    }

    /// For what `join_or` has given up on.
    #[inline(never)]
    pub(crate) fn join_slowly(self, a: Branch<'_>, b: Branch<'_>) {
        mark_computing();
        let strand = self.get();
        // The waits of a destructor must outlast a cancellation, and a thief's would not.
        if strand.lineage.suspender.is_some() && panicking() {
            return in_turn(a, b);
        }
        match strand.descend() {
            Some(level) => self.join_and_advertise(level, a, b),
            None => join_within(|body| strand.place.enter(strand.lineage, body), a, b),
        }
    }

    fn join_and_advertise(self, level: Level<'_>, a: Branch<'_>, b: Branch<'_>) {
        let a = || {
            self.get().advertise();
            a();
        };
        self.join_at(level, a, b);
    }

    /// `level` is one of this strand's.
    #[inline(always)]
    fn join_at<A, B, RA, RB>(self, level: Level<'_>, a: A, b: B) -> (RA, RB)
    where
        A: FnOnce() -> RA,
        B: FnOnce() -> RB + Send,
        RB: Send,
    {
        let mut second = MaybeUninit::<Second<B, RB>>::uninit();
        let second = second.as_mut_ptr();
        // SAFETY: it is this frame's, and a `Second` begins with a `Header`. The outcome is not
        // written, for it is uninitialised unless loom tracks it. Nothing unwinds before the
        // withdrawal, or before the end of a theft.
        unsafe {
            (&raw mut (*second).header).write(Header {
                run: Second::<B, RB>::run,
                theft: ManuallyDrop::new(UnsafeCell::new(None)),
            });
            (&raw mut (*second).closure).write(ManuallyDrop::new(b));
            if crate::sync::LOOM {
                (&raw mut (*second).outcome).write(UnsafeCell::new(MaybeUninit::uninit()));
            }
            level.publish(second);
        }
        let first = match catch_unwind(AssertUnwindSafe(a)) {
            Ok(first) => first,
            // SAFETY: it is on offer at that level.
            Err(panic) => unsafe { Second::finish_after(second, panic, level, self) },
        };
        let withdrawn = level.withdraw();
        drop(level);
        if withdrawn == Withdrawn::PerhapsStolen
            // SAFETY: the offer has just been withdrawn.
            && let Some(outcome) = unsafe { Second::stolen_outcome(second, self) }
        {
            return match outcome {
                Ok(second) => (first, second),
                Err(panic) => resume_and_drop(panic, first),
            };
        }
        // SAFETY: there has been no theft, so the closure is the owner's (rule 3).
        (
            first,
            unsafe { ManuallyDrop::take(&mut (*second).closure) }(),
        )
    }
}

/// The outermost join of a computation.
pub(crate) fn join_on_new_strand(
    scheduler: &Arc<Scheduler>,
    lineage: &Lineage,
    a: Branch<'_>,
    b: Branch<'_>,
) {
    join_within(|body| scheduler.begin_computation(lineage, body), a, b);
}

/// Joins in the strand that `enter` makes, or else in turn.
fn join_within(enter: impl FnOnce(&mut dyn FnMut(&Strand<'_>)), a: Branch<'_>, b: Branch<'_>) {
    let mut outcome = None;
    enter(&mut |strand| {
        let join = |level| catch(|| strand.as_current().join_and_advertise(level, a, b));
        outcome = strand.descend().map(join);
    });
    match outcome {
        Some(Ok(())) => {}
        Some(Err(panic)) => resume(panic),
        None => in_turn(a, b),
    }
}

/// A join with no parallelism.
pub(crate) fn in_turn(a: Branch<'_>, b: Branch<'_>) {
    match catch(a) {
        Ok(()) => b(),
        Err(panic) => resume_and_drop(panic, catch(b)),
    }
}

#[cold]
#[inline(never)]
fn resume_and_drop<T>(panic: Box<dyn Any + Send>, other: T) -> ! {
    tls::afresh(|_| ignore_panic(|| tls::afresh(|_| drop(other))));
    resume(panic)
}

/// std counts unwinds in a thread-local, and the stack may have moved. So these are functions of
/// their own, which find that count after the last move.
#[inline(never)]
fn catch<R>(f: impl FnOnce() -> R) -> Result<R> {
    catch_unwind(AssertUnwindSafe(|| tls::afresh(|_| f())))
}

#[inline(never)]
fn resume(panic: Box<dyn Any + Send>) -> ! {
    tls::barrier();
    resume_unwind(panic)
}
