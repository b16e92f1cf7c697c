//! Ramps: from a coroutine's arguments and body to its future, with the checks on their types.
//!
//! A `ramp` is compiled for every coroutine. It holds nothing that has a destructor, so it needs no
//! code for unwinding.

use std::mem::{self, ManuallyDrop};

use super::allocator::{self, Source};
use super::body::{Arguments, Body};
use super::elide::{Carried, Elided};
use super::handle::{Frame, LocalFrame};
use super::header::{Header, Part, Vtable};
use super::scope::Scope;
use crate::tls::__address::ThreadLocalBorrow;

/// What the caller of a ramp vouches for, with the alignment that it wants. A ramp takes this in
/// place of being `unsafe`, so that the user's code in its arguments stands in no `unsafe` block.
pub struct Promise<const ALIGN: usize>(());

impl<const ALIGN: usize> Promise<ALIGN> {
    /// # Safety
    ///
    /// The ramp's source must always give the same allocator. Its closure must do nothing but
    /// return an `async move` block, supervised or not, which takes its arguments first of all, and
    /// uses its [`Scope`] as that requires.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        Self(())
    }
}

/// The ramps of a coroutine that is `Send`.
pub mod sendable {
    use super::*;

    /// Allocates a frame and stores the arguments.
    #[inline(always)]
    pub fn ramp<'a, const ALIGN: usize, S, A, G, F, T>(
        _: Promise<ALIGN>,
        source: S,
        arguments: ManuallyDrop<A>,
        body: G,
    ) -> Frame<'a, T>
    where
        S: Source,
        A: Send + 'a, // bound generics by `Send`, or use `?Send`
        G: FnOnce(Arguments<A>, Scope<Frame<'a, T>>) -> F + 'a,
        G: Send, // bound `Self` by `Send` (`Sync` for `&self`), or use `?Send`
        F: Future<Output = T> + Send, // drop it before the await, or use `?Send`
    {
        let mut body = ManuallyDrop::new(body);
        let vtable = <G as Body<ALIGN, S, A, _, F>>::VTABLE;
        // SAFETY: the vtable is that of these types, which are valid for `'a` and `Send`.
        Frame(unsafe { stage(source, vtable, arguments, &raw mut body as *mut u8) })
    }

    /// Makes a frame that lies in its caller's.
    #[inline(always)]
    pub fn elide<A, G, F, Align>(
        _: Promise<1>,
        align: [Align; 0],
        arguments: A,
        body: G,
    ) -> Elided<A, G, F, Align>
    where
        G: FnOnce(Carried<A>) -> F,
        F: Future + Send, // drop it before the await, or use `?Send`
    {
        // SAFETY: the promise.
        unsafe { Elided::new(align, arguments, body) }
    }

    /// A lender of thread-locals, which only this kind has.
    ///
    /// # Safety
    ///
    /// It must stay a local or a temporary of a body that is given to one of these ramps.
    #[inline(always)]
    pub unsafe fn lender() -> ThreadLocalBorrow {
        // SAFETY: both ramps check that the body is `Send`.
        unsafe { ThreadLocalBorrow::new() }
    }
}

/// The ramps of a coroutine that is `?Send`.
pub mod local {
    use super::*;

    /// Allocates a frame and stores the arguments.
    #[inline(always)]
    pub fn ramp<'a, const ALIGN: usize, S, A, G, F, T>(
        _: Promise<ALIGN>,
        source: S,
        arguments: ManuallyDrop<A>,
        body: G,
    ) -> LocalFrame<'a, T>
    where
        S: Source,
        A: 'a,
        G: FnOnce(Arguments<A>, Scope<LocalFrame<'a, T>>) -> F + 'a,
        F: Future<Output = T>,
    {
        let mut body = ManuallyDrop::new(body);
        let vtable = <G as Body<ALIGN, S, A, _, F>>::VTABLE;
        // SAFETY: the vtable is that of these types, which are valid for `'a`.
        unsafe { stage(source, vtable, arguments, &raw mut body as *mut u8) }
    }

    /// Makes a frame that lies in its caller's.
    #[inline(always)]
    pub fn elide<A, G, F, Align>(
        _: Promise<1>,
        align: [Align; 0],
        arguments: A,
        body: G,
    ) -> Elided<A, G, F, Align>
    where
        G: FnOnce(Carried<A>) -> F,
        F: Future,
    {
        // SAFETY: the promise.
        unsafe { Elided::new(align, arguments, body) }
    }
}

/// Makes a `Staged` frame, and moves the closure into it.
///
/// # Safety
///
/// The vtable must be that of a coroutine with this source, these arguments, this closure and the
/// result `T`. They must be valid for `'a`, and nothing else may drop the closure.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn stage<'a, S: Source, A, T>(
    source: S,
    vtable: &'static Vtable,
    arguments: ManuallyDrop<A>,
    closure: *mut u8,
) -> LocalFrame<'a, T> {
    let arguments = ManuallyDrop::into_inner(arguments);
    let plan = &vtable.plan;
    // SAFETY: the closure is ours. This drops it if the allocator panics.
    let unplaced = unsafe { Part::new(vtable.drop_closure, closure) };
    let frame = allocator::place(source, plan);
    mem::forget(unplaced);
    // SAFETY: the plan has a place for each of the three, and the closure's ends at the header.
    unsafe {
        frame.bytes().cast().write(Header::new(vtable));
        closure.copy_to_nonoverlapping(frame.at(plan.closure), plan.closure.unsigned_abs());
        frame.at(plan.arguments).cast::<A>().write(arguments);
        LocalFrame::new(frame)
    }
}
