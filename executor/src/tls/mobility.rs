//! What a suspension may do to the stack that is running on this thread.
//!
//! Code that depends on its thread says so here, and a green thread looks before it switches away.
//! The value belongs to the running stack: whoever switches stacks swaps it too.

use std::cell::Cell;
use std::ptr::NonNull;

/// The restrictions, weakest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mobility {
    /// The stack may resume on any thread.
    Free,
    /// The stack must resume on this thread.
    Pinned,
    /// The stack may not suspend, because it is initialising a thread-local. A second stack could
    /// initialise and borrow the same value meanwhile, and the first would then overwrite it.
    Initializing,
}

crate::thread_local! {
    static MOBILITY: Cell<Mobility> = const { Cell::new(Mobility::Free) };
}

/// Sets this thread's mobility and returns the old one. Call it behind a barrier.
#[cfg(feature = "green")]
#[allow(dead_code)]
#[inline(always)]
pub(crate) fn replace(mobility: Mobility) -> Mobility {
    MOBILITY.with_plain(|cell| cell.replace(mobility))
}

/// Keeps the running stack on this thread until it is dropped. Guards must nest.
pub(crate) struct Stay {
    /// The cell to set free again, unless an outer guard will.
    outermost: Option<NonNull<Cell<Mobility>>>,
}

impl Stay {
    /// Call it behind a barrier. The guard may then be dropped on either side of that barrier.
    #[inline(always)]
    pub(crate) fn begin() -> Self {
        let pin = |cell: &Cell<Mobility>| {
            (cell.get() == Mobility::Free).then(|| {
                cell.set(Mobility::Pinned);
                NonNull::from(cell)
            })
        };
        // A thread that has lost its thread-locals is exiting, and runs no green thread.
        let outermost = MOBILITY.try_with_plain(pin).unwrap_or(None);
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

/// Runs a thread-local's initialiser, which may not suspend.
#[cold]
#[inline(never)]
pub(super) fn initializing<R>(initialize: impl FnOnce() -> R) -> R {
    struct Restore(Mobility);

    impl Drop for Restore {
        fn drop(&mut self) {
            let _ = MOBILITY.try_with_plain(|cell| cell.set(self.0));
        }
    }

    let outer = MOBILITY.try_with_plain(|cell| cell.replace(Mobility::Initializing));
    let _restore = outer.map(Restore);
    initialize()
}
