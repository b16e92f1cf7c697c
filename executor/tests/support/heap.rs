//! A global allocator that counts. A program that includes this file, with `#[path]`, runs on it.
#![allow(dead_code, reason = "each program uses its own subset")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

struct Counting;

#[global_allocator]
static HEAP: Counting = Counting;
static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

// SAFETY: every call goes to `System`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        let live = LIVE.fetch_add(layout.size(), Relaxed) + layout.size();
        PEAK.fetch_max(live, Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// How the process's heap grew, in bytes.
#[derive(Debug)]
pub(crate) struct Growth {
    pub(crate) at_peak: usize,
    pub(crate) at_end: usize,
}

/// What the process has allocated and not freed.
pub(crate) fn live_bytes() -> usize {
    LIVE.load(Relaxed)
}

/// Measures the whole process, so call it in an isolated test.
pub(crate) fn growth(work: impl FnOnce()) -> Growth {
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    work();
    Growth {
        at_peak: PEAK.load(Relaxed) - before,
        at_end: LIVE.load(Relaxed).saturating_sub(before),
    }
}

/// How often this thread has allocated.
pub(crate) fn allocations_so_far() -> usize {
    ALLOCATIONS.get()
}

/// How often this thread allocates during `work`.
pub(crate) fn allocations(work: impl FnOnce()) -> usize {
    let before = ALLOCATIONS.get();
    work();
    ALLOCATIONS.get() - before
}
