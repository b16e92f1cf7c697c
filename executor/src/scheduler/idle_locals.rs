//! Lets another thread use a runner's thread-locals while the runner has put them aside.
//!
//! The runner comes and goes at every turn, and a borrower hardly ever. So the runner clears `handle`
//! and then reads `is_wanted` with no fence between, and the borrower, which does the reverse,
//! executes a heavy fence for both. At least one sees the other, and a runner that does waits.

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicUsize, fence};
use crate::sync::{LOOM, Mutex, heavy_fence};

#[derive(Default)]
pub(crate) struct IdleLocals {
    /// The way to them, or zero while they are in use.
    handle: AtomicUsize,
    is_wanted: AtomicBool,
    borrower: Mutex<()>,
}

impl IdleLocals {
    #[inline(always)]
    pub(crate) fn put_aside(&self, handle: usize) {
        self.handle.store(handle, Release);
    }

    pub(crate) fn seem_aside(&self) -> bool {
        self.handle.load(Relaxed) != 0
    }

    /// Call it with the other thread-locals still in place.
    #[inline(always)]
    pub(crate) fn take_back(&self) {
        self.handle.store(0, Relaxed);
        if LOOM {
            fence(SeqCst)
        } else {
            // loom cannot see this SeqCst: it keeps the compiler from moving the load above the store.
            std::sync::atomic::compiler_fence(SeqCst)
        }
        if self.is_wanted.load(Acquire) {
            self.await_borrower();
        }
    }

    #[cold]
    fn await_borrower(&self) {
        drop(self.borrower.lock());
    }

    /// Calls `use_them` with the handle, if they are aside. They stay so until it returns.
    pub(crate) fn borrow(&self, use_them: impl FnOnce(usize)) {
        let _borrower = self.borrower.lock();
        self.is_wanted.store(true, Relaxed);
        if self.seem_aside()
            && heavy_fence::execute_unprepared()
            && let handle @ 1.. = self.handle.load(Acquire)
        {
            use_them(handle);
        }
        self.is_wanted.store(false, Release);
    }
}
