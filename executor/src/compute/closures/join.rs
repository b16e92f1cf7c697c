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

use scopeguard::{ScopeGuard, guard};

use super::strand::{CurrentStrand, Inherited, Site};
use super::suspender::{Suspender, suspender};
use super::theft::Theft;
use crate::job::ignore_panic;
use crate::scheduler::computing;
use crate::scheduler::offers::{Level, Offers, Seen, Withdrawn};
use crate::sync::{Arc, UnsafeCell};
use crate::tls;

/// A closure whose type has been erased, for the paths that need not be fast. It is called once.
pub(super) type Branch<'a> = &'a mut (dyn FnMut() + Send);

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
        // SAFETY: rule 3.
        let theft = unsafe { (*this).header.theft.with_mut(|it| (*it).take()) }?;
        // An unwind would leave the thief with a dead stack.
        let abort = guard((), |()| std::process::abort());
        strand.get().wait_for(&theft);
        ScopeGuard::into_inner(abort);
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
    pub(super) fn join_or<A, B, RA, RB>(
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
    pub(super) fn join_slowly(self, a: Branch<'_>, b: Branch<'_>) {
        computing::begin();
        let (strand, suspender) = (self.get(), suspender());
        let is_shielded = |it: Option<&dyn Suspender>| it.is_some_and(Suspender::is_shielded);
        let mut inherited = strand.inherited().clone();
        if strand.is_in_other_call() {
            // These closures may block, say, where the owners of the outer ones may not.
            (inherited.theft, inherited.suspender) = (None, suspender);
        } else if is_shielded(suspender) && !is_shielded(inherited.suspender) {
            // The waits of a destructor must outlast a cancellation, also on a thief.
            inherited.suspender = suspender;
        } else if let Some(level) = strand.descend() {
            return self.join_and_advertise(level, a, b);
        }
        let outcome = strand.while_paused(|| join_in_new_strand(strand.site, &inherited, a, b));
        conclude(outcome, a, b);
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

/// It never unwinds. `None` if there is no stack, and so neither closure has run.
pub(super) fn join_in_new_strand(
    site: Site<'_>,
    inherited: &Inherited,
    a: Branch<'_>,
    b: Branch<'_>,
) -> Option<Result<()>> {
    let mut outcome = None;
    site.enter(inherited, &mut |strand| {
        let join = |level| catch(|| strand.as_current().join_and_advertise(level, a, b));
        outcome = strand.descend().map(join);
    });
    outcome
}

/// Does what `join_in_new_strand` has left undone.
pub(super) fn conclude(outcome: Option<Result<()>>, a: Branch<'_>, b: Branch<'_>) {
    match outcome {
        Some(Ok(())) => {}
        Some(Err(panic)) => resume(panic),
        None => in_sequence(a, b),
    }
}

/// A join with no parallelism.
pub(super) fn in_sequence(a: Branch<'_>, b: Branch<'_>) {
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
