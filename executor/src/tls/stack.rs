//! State that lives in the thread but belongs to the stack that is running on it.
//!
//! Code that depends on its thread says so here, and whoever switches stacks looks first, and
//! exchanges the whole [`StackState`].

use std::cell::Cell;
use std::ptr::{self, NonNull};

use super::{Barrier, barrier};

/// Why a stack may not suspend, as the end of a sentence: "… cannot suspend inside a poll".
pub(crate) struct NoSuspending(pub(crate) &'static str);

/// What a suspension may do to a stack: the address of a [`NoSuspending`], or null if it may
/// suspend, with the lowest bit set if it must resume on this thread.
///
/// It is a whole word, because processors forward a stored byte to the next load more slowly.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Mobility(*const NoSuspending);

impl Mobility {
    const FREE: Self = Self(ptr::null());
    const PINNED_BIT: usize = 1;

    #[inline(always)]
    fn pinned(self) -> Self {
        Self(self.0.map_addr(|address| address | Self::PINNED_BIT))
    }

    /// Whether the stack may suspend, and resume on any thread.
    #[inline(always)]
    pub(crate) fn is_free(self) -> bool {
        self == Self::FREE
    }

    /// Why the stack may not suspend at all, if that is so.
    #[inline(always)]
    pub(crate) fn refusal(self) -> Option<&'static NoSuspending> {
        let reason = self.0.map_addr(|address| address & !Self::PINNED_BIT);
        // SAFETY: but for that bit, which its alignment leaves clear, it is null or was made from a
        // `&'static NoSuspending`.
        unsafe { reason.as_ref() }
    }
}

/// Everything that a stack takes with it when it switches away.
pub(crate) struct StackState {
    mobility: Cell<Mobility>,
    /// The innermost scope that is open on the stack, or null. It is opaque here.
    pub(crate) innermost_scope: Cell<*const ()>,
    /// The part of a parallel computation that the stack is in, or null. It is opaque here.
    pub(crate) strand: Cell<*const ()>,
    /// That of the innermost spare stack that it has gone on to.
    pub(crate) guard: Cell<Guard>,
}

/// The addresses at which a stack overflows, and what it is for.
#[derive(Clone, Copy)]
pub(crate) struct Guard {
    pub(crate) addresses: (usize, usize),
    pub(crate) purpose: &'static str,
}

crate::thread_local! {
    /// The state of the running stack. It has no destructor, so it outlasts keys that do.
    pub(crate) static RUNNING: StackState = const { StackState::new() };
}

impl StackState {
    pub(crate) const fn new() -> Self {
        Self {
            mobility: Cell::new(Mobility::FREE),
            innermost_scope: Cell::new(ptr::null()),
            strand: Cell::new(ptr::null()),
            guard: Cell::new(Guard {
                addresses: (0, 0),
                purpose: "",
            }),
        }
    }

    #[inline(always)]
    fn is_new(&self) -> bool {
        let (scope, strand) = (self.innermost_scope.get(), self.strand.get());
        let (mobility, guard) = (self.mobility.get().0, self.guard.get().addresses.0);
        mobility.addr() | scope.addr() | strand.addr() | guard == 0
    }

    /// Exchanges this state with the running stack's. `is_in_use` tracks whether this one is other
    /// than new, so that it need not be fetched from memory.
    #[inline(always)]
    pub(crate) fn exchange(&mut self, barrier: Barrier, is_in_use: &mut bool) {
        RUNNING.with_plain(barrier, |running| {
            // Both are nearly always as new.
            if *is_in_use || !running.is_new() {
                crate::sync::cold_path();
                *is_in_use = !running.is_new();
                self.mobility.swap(&running.mobility);
                self.innermost_scope.swap(&running.innermost_scope);
                self.strand.swap(&running.strand);
                self.guard.swap(&running.guard);
            }
        });
    }
}

/// The running stack's mobility.
#[inline(always)]
pub(crate) fn mobility(barrier: Barrier) -> Mobility {
    RUNNING.with_plain(barrier, |running| running.mobility.get())
}

/// Whether the running stack has a strand.
#[inline(always)]
pub(crate) fn is_in_join(barrier: Barrier) -> bool {
    RUNNING.with_plain(barrier, |running| !running.strand.get().is_null())
}

/// This thread's [`RUNNING`].
///
/// A thread that has lost its thread-locals has none. It is exiting, and switches no stacks.
#[inline(always)]
pub(super) fn locate(barrier: Barrier) -> Option<NonNull<StackState>> {
    RUNNING
        .try_with_plain(barrier, |running| running.into())
        .ok()
}

/// Restricts the running stack until it is dropped. Guards must nest.
pub(super) struct Restriction(Option<(NonNull<StackState>, Mobility)>);

impl Restriction {
    /// Keeps the stack on this thread.
    ///
    /// # Safety
    ///
    /// `running` is what [`locate`] gives on this thread.
    #[inline(always)]
    pub(super) unsafe fn pin(running: Option<NonNull<StackState>>) -> Self {
        // SAFETY: the caller's promise.
        unsafe { Self::impose(running, Mobility::pinned) }
    }

    /// # Safety
    ///
    /// As for `pin`, and `stricter` never returns `FREE`.
    #[inline(always)]
    unsafe fn impose(
        running: Option<NonNull<StackState>>,
        stricter: impl FnOnce(Mobility) -> Mobility,
    ) -> Self {
        Self(running.map(|running| {
            // SAFETY: the caller's promise.
            let mobility = &unsafe { running.as_ref() }.mobility;
            (running, mobility.replace(stricter(mobility.get())))
        }))
    }
}

impl Drop for Restriction {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((running, outer)) = self.0 {
            // SAFETY: the guard has kept this stack on the thread that owns the state.
            unsafe { running.as_ref() }.mobility.set(outer);
        }
    }
}

/// Runs `f` on one thread from start to end, with no address carried in from an earlier thread.
#[inline(never)]
pub(crate) fn pinned<R>(f: impl FnOnce() -> R) -> R {
    let barrier = barrier();
    // SAFETY: the state has just been located.
    let _pinned = unsafe { Restriction::pin(locate(barrier)) };
    f()
}

/// Runs `f`, during which the stack may not suspend, for `reason`.
#[inline(always)]
pub(crate) fn without_suspending<R>(
    barrier: Barrier,
    reason: &'static NoSuspending,
    f: impl FnOnce() -> R,
) -> R {
    // SAFETY: the state has just been located, and the stack cannot leave this thread.
    let _held = unsafe { Restriction::impose(locate(barrier), |_| Mobility(reason)) };
    f()
}

/// As [`without_suspending`], from any stack.
#[inline(never)]
pub(crate) fn forbidding<R>(reason: &'static NoSuspending, f: impl FnOnce() -> R) -> R {
    without_suspending(barrier(), reason, f)
}

/// Stops the process, because a thread-local may point to a call that is about to return. Calls on
/// one stack always nest, so this takes a library that switches stacks without telling dunlin.
#[cold]
pub(crate) fn ended_out_of_order(what: &str) -> ! {
    eprintln!("{what} ended out of order: another library has switched stacks inside it");
    std::process::abort()
}
