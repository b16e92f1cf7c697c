//! State that lives in the thread but belongs to the stack that is running on it.
//!
//! Code that depends on its thread says so here, and a green thread looks before it switches away.
//! Whoever switches stacks exchanges the whole [`StackState`].
#![cfg_attr(
    any(not(feature = "green"), dunlin_loom),
    allow(dead_code, reason = "only green threads switch stacks")
)]

use std::cell::Cell;
use std::ptr::{self, NonNull};

/// What a suspension may do to a stack, weakest restriction first.
///
/// It is a whole word, because processors forward a stored byte to the next load more slowly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(usize)]
pub(crate) enum Mobility {
    /// The stack may resume on any thread.
    Free,
    /// The stack must resume on this thread.
    Pinned,
    /// It may not suspend, because it is initialising a thread-local. A second stack could
    /// initialise and borrow the same value meanwhile, and the first would then overwrite it.
    Initializing,
    /// It may not suspend, because it is polling a future. A poll keeps thread-local addresses, and
    /// lends its own locals to thread-locals.
    Polling,
    /// It may not suspend, because it has handed its worker's duties to other threads.
    BlockingInPlace,
    /// It may not suspend, because it is dropping work that a closed runtime refused.
    DroppingRefused,
}

/// Everything that a stack takes with it when it switches away.
#[derive(PartialEq)]
pub(crate) struct StackState {
    mobility: Cell<Mobility>,
    /// The innermost task-local scope, which `task::local` alone can read.
    pub(crate) task_locals: Cell<*const ()>,
}

crate::thread_local! {
    /// The state of the running stack. It has no destructor, so it outlasts keys that do.
    pub(crate) static RUNNING: StackState = const { StackState::new() };
}

impl StackState {
    pub(crate) const fn new() -> Self {
        Self {
            mobility: Cell::new(Mobility::Free),
            task_locals: Cell::new(ptr::null()),
        }
    }

    /// Exchanges this state with the running stack's. Call it behind a barrier.
    #[inline(always)]
    pub(crate) fn exchange(&mut self) {
        RUNNING.with_plain(|running| {
            // Both are nearly always as new.
            if self != running {
                crate::sync::cold_path();
                self.mobility.swap(&running.mobility);
                self.task_locals.swap(&running.task_locals);
            }
        });
    }
}

/// The running stack's mobility. Call it behind a barrier.
#[inline(always)]
pub(crate) fn mobility() -> Mobility {
    RUNNING.with_plain(|running| running.mobility.get())
}

/// This thread's [`RUNNING`]. Call it behind a barrier.
///
/// A thread that has lost its thread-locals has none. It is exiting, and runs no green thread.
#[inline(always)]
pub(super) fn locate() -> Option<NonNull<StackState>> {
    RUNNING.try_with_plain(|running| running.into()).ok()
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
        unsafe { Self::impose(running, |outer| outer.max(Mobility::Pinned)) }
    }

    /// # Safety
    ///
    /// As for `pin`, and `stricter` never returns `Free`.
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
    super::barrier();
    // SAFETY: the state has just been located.
    let _pinned = unsafe { Restriction::pin(locate()) };
    f()
}

/// Runs `f`, in which a suspension panics and gives `reason`. Call it behind a barrier.
#[inline(always)]
pub(crate) fn without_suspending<R>(reason: Mobility, f: impl FnOnce() -> R) -> R {
    debug_assert!(reason > Mobility::Pinned);
    // SAFETY: the state has just been located, and the stack cannot leave this thread.
    let _held = unsafe { Restriction::impose(locate(), |_| reason) };
    f()
}

/// Stops the process, because a thread-local may point to a call that is about to return. Calls on
/// one stack always nest, so this takes a library that switches stacks without telling dunlin.
#[cfg(feature = "runtime")]
#[cold]
pub(crate) fn ended_out_of_order(what: &str) -> ! {
    eprintln!("{what} ended out of order: another library has switched stacks inside it");
    std::process::abort()
}
