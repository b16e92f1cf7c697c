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

/// What a suspension may do to a stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
            let Self {
                mobility,
                task_locals,
            } = self;
            mobility.set(running.mobility.replace(mobility.get()));
            task_locals.set(running.task_locals.replace(task_locals.get()));
        });
    }
}

/// The running stack's mobility. Call it behind a barrier.
#[inline(always)]
pub(crate) fn mobility() -> Mobility {
    RUNNING.with_plain(|running| running.mobility.get())
}

/// Keeps the running stack on this thread until it is dropped. Guards must nest.
pub(super) struct Stay {
    /// The cell to set free again, unless an outer guard will.
    outermost: Option<NonNull<Cell<Mobility>>>,
}

impl Stay {
    /// Call it behind a barrier. The guard may then be dropped on either side of that barrier.
    #[inline(always)]
    pub(super) fn begin() -> Self {
        let pin = |StackState { mobility, .. }: &StackState| {
            (mobility.get() == Mobility::Free).then(|| {
                mobility.set(Mobility::Pinned);
                NonNull::from(mobility)
            })
        };
        // A thread that has lost its thread-locals is exiting, and runs no green thread.
        let outermost = RUNNING.try_with_plain(pin).unwrap_or(None);
        Self { outermost }
    }
}

impl Drop for Stay {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(cell) = self.outermost {
            // SAFETY: the guard has kept this stack on the thread that owns the cell.
            unsafe { cell.as_ref() }.set(Mobility::Free);
        }
    }
}

/// Runs `f` on one thread from start to end, with no address carried in from an earlier thread.
#[inline(never)]
pub(crate) fn pinned<R>(f: impl FnOnce() -> R) -> R {
    super::barrier();
    let _stay = Stay::begin();
    f()
}

/// Runs `f`, in which a suspension panics and gives `reason`. Call it behind a barrier.
#[inline(always)]
pub(crate) fn without_suspending<R>(reason: Mobility, f: impl FnOnce() -> R) -> R {
    struct Restore(Mobility);

    impl Drop for Restore {
        #[inline(always)]
        fn drop(&mut self) {
            let _ = RUNNING.try_with_plain(|running| running.mobility.set(self.0));
        }
    }

    let _restore = RUNNING.try_with_plain(|running| Restore(running.mobility.replace(reason)));
    f()
}
