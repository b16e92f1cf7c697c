//! The default allocator: each thread's bounded lists of freed blocks, by size.
//!
//! Every block is an allocation of its own from the global allocator. So a frame that ends on
//! another thread simply joins that thread's list, and any block can be given back at any time.
//!
//! A ramp may be inlined into a green thread's function, which must not carry the lists' address to
//! another thread, so `take` is never inlined. Frames are freed only by functions in their vtables,
//! which are never inlined themselves.

use std::alloc::{self, Layout};
use std::cell::Cell;
use std::ptr::NonNull;

use super::POOLED;
use super::allocator::{FrameAllocator, exhausted};
use crate::tls::{Barrier, barrier};

const ALIGN: usize = 16;
/// Pooled sizes are rounded up to a multiple of this.
const GRAIN: usize = 16;
const LARGEST: usize = 1024;
const CACHE_LINE: usize = 64;
/// Unused bytes at the end of a pooled block, which keep the next frame off its last cache line.
/// Neighbours end up on different threads' lists, and are then both written at every call.
const PADDING: usize = CACHE_LINE - ALIGN;
/// What one list may hold. There are 64 lists, so a thread keeps 2 MiB at the very most.
const BYTES_PER_LIST: usize = 32 * 1024;

pub struct Pool;

/// The `Source` of a coroutine that names no allocator.
#[inline(always)]
pub fn pool() -> &'static Pool {
    &Pool
}

// SAFETY: each block comes from the global allocator, with at least this size and this alignment,
// and is on a list only from `deallocate` until `allocate` takes it off.
unsafe impl FrameAllocator for Pool {
    const GUARANTEED_ALIGN: usize = ALIGN;

    #[inline(always)]
    fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
        Some(match Class::of(size) {
            Some(class) => take::<()>(class),
            None => allocate_fresh(size),
        })
    }

    #[inline(always)]
    unsafe fn deallocate(&self, block: NonNull<u8>, size: usize) {
        match Class::of(size) {
            // SAFETY: `allocate` chose the same way.
            Some(class) => unsafe { put(block, class) },
            // SAFETY: as above.
            None => unsafe { give_back(block, size) },
        }
    }
}

/// A pooled size, as the index of its list. It is always in bounds.
#[derive(Clone, Copy)]
struct Class(usize);

impl Class {
    #[inline(always)]
    fn of(size: usize) -> Option<Self> {
        (POOLED && (1..=LARGEST).contains(&size)).then(|| Self((size - 1) / GRAIN))
    }

    /// The size of its blocks.
    #[inline(always)]
    fn size(self) -> usize {
        (self.0 + 1) * GRAIN + PADDING
    }
}

/// What a free block begins with. It holds the length too, so that a list is one word to update.
#[derive(Clone, Copy)]
struct Node {
    next: Option<NonNull<Node>>,
    /// The blocks from this one on.
    length: usize,
}

/// The node at the end of every list, which is no block. It is only read.
struct End(Node);

// SAFETY: it is immutable, and points nowhere.
unsafe impl Sync for End {}

static OPEN: End = End(Node {
    next: None,
    length: 0,
});
/// A list with this end looks full.
static CLOSED: End = End(Node {
    next: None,
    length: usize::MAX,
});

/// Free blocks of one class.
struct List(Cell<NonNull<Node>>);

impl List {
    #[inline(always)]
    fn first(&self) -> Node {
        // SAFETY: the head is an `End`, or a block that has been the list's since `push` wrote to it.
        unsafe { self.0.get().read() }
    }

    #[inline(always)]
    fn pop(&self) -> Option<NonNull<u8>> {
        Some(self.0.replace(self.first().next?).cast())
    }

    /// # Safety
    ///
    /// The block must be free, and of this list's class.
    #[inline(always)]
    unsafe fn push(&self, block: NonNull<u8>, limit: usize) -> bool {
        let length = self.first().length;
        if length >= limit {
            return false;
        }
        let next = Some(self.0.replace(block.cast()));
        // SAFETY: every class has the size and alignment for a node.
        unsafe {
            block.cast().write(Node {
                next,
                length: length + 1,
            })
        };
        true
    }
}

/// It has no destructor, so that using it takes no check. It starts closed, and opens only once
/// `CLOSER` is sure to close it when the thread exits.
struct Cache([List; LARGEST / GRAIN]);

impl Cache {
    #[inline(always)]
    fn list(&self, class: Class) -> &List {
        // SAFETY: `Class::of` admits no size above `LARGEST`.
        unsafe { self.0.get_unchecked(class.0) }
    }

    fn is_open(&self) -> bool {
        self.0[0].first().length != CLOSED.0.length
    }

    /// Gives every block back, and then opens or closes every list.
    fn reset(&self, end: &'static End) {
        for (index, list) in self.0.iter().enumerate() {
            while let Some(block) = list.pop() {
                // SAFETY: the block was allocated with its class's size.
                unsafe { give_back(block, Class(index).size()) };
            }
            list.0.set(NonNull::from_ref(&end.0));
        }
    }
}

struct Closer;

impl Drop for Closer {
    fn drop(&mut self) {
        trim();
    }
}

crate::thread_local! {
    static CACHE: Cache = const {
        Cache([const { List(Cell::new(NonNull::from_ref(&CLOSED.0))) }; LARGEST / GRAIN])
    };
    static CLOSER: Closer = const { Closer };
}

/// It is generic only so that it is compiled with its caller: in an executable, that reaches the
/// thread-local in one instruction, and with no registers to save.
#[inline(never)]
#[expect(clippy::extra_unused_type_parameters)]
fn take<Caller>(class: Class) -> NonNull<u8> {
    match CACHE.try_with_plain(barrier(), |cache| cache.list(class).pop()) {
        Ok(Some(block)) => block,
        _ => allocate_fresh(class.size()),
    }
}

/// # Safety
///
/// The block must come from `take(class)`, and must not be used again.
#[inline(always)]
unsafe fn put(block: NonNull<u8>, class: Class) {
    // SAFETY: the caller's promise. Frames are freed only by functions in their vtables.
    unsafe {
        let barrier = Barrier::assumed();
        let limit = BYTES_PER_LIST / class.size();
        let kept = CACHE.try_with_plain(barrier, |cache| cache.list(class).push(block, limit));
        if !matches!(kept, Ok(true)) {
            overflow(block, class);
        }
    }
}

/// Gives back a block for which there was no room, and opens the cache if that was the reason.
#[cold]
#[inline(never)]
unsafe fn overflow(block: NonNull<u8>, class: Class) {
    let barrier = barrier();
    let _ = CACHE.try_with_plain(barrier, |cache| {
        if !cache.is_open() && CLOSER.try_with_plain(barrier, |_| ()).is_ok() {
            cache.reset(&OPEN);
        }
    });
    // SAFETY: the promise of `put`'s caller.
    unsafe { give_back(block, class.size()) }
}

/// Closes this thread's cache and gives its blocks back.
#[inline(never)]
pub(super) fn trim() {
    let _ = CACHE.try_with_plain(barrier(), |cache| {
        if cache.is_open() {
            cache.reset(&CLOSED);
        }
    });
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size.max(1), ALIGN).expect("the size of a frame overflows")
}

#[inline(never)]
fn allocate_fresh(size: usize) -> NonNull<u8> {
    // SAFETY: the layout is not empty.
    NonNull::new(unsafe { alloc::alloc(layout(size)) }).unwrap_or_else(|| exhausted(size, ALIGN))
}

/// # Safety
///
/// The block must come from `allocate_fresh(size)`, and must not be used again.
unsafe fn give_back(block: NonNull<u8>, size: usize) {
    // SAFETY: the caller's promise.
    unsafe { alloc::dealloc(block.as_ptr(), layout(size)) }
}

#[cfg(all(test, not(any(dunlin_loom, dunlin_unpooled))))]
mod tests {
    use std::collections::HashSet;

    use super::*;

    fn cached_bytes() -> usize {
        let held = |(index, list): (usize, &List)| match list.first() {
            Node { next: None, .. } => 0,
            Node { length, .. } => length * Class(index).size(),
        };
        CACHE.with(|cache| cache.0.iter().enumerate().map(held).sum())
    }

    /// Allocates many frames at once, frees them, and returns where they were.
    fn burst(size: usize) -> Vec<usize> {
        let blocks: Vec<_> = (0..1000).map(|_| Pool.allocate(size).unwrap()).collect();
        let free = |block: NonNull<u8>| {
            // SAFETY: the block has just been allocated with this size.
            unsafe { Pool.deallocate(block, size) };
            block.addr().get()
        };
        blocks.into_iter().map(free).collect()
    }

    #[test]
    fn no_two_frames_share_a_cache_line() {
        for size in (GRAIN..=LARGEST).step_by(GRAIN) {
            let mut taken = HashSet::new();
            for start in burst(size) {
                let mut lines = start / CACHE_LINE..=(start + size - 1) / CACHE_LINE;
                assert!(lines.all(|line| taken.insert(line)), "at {size} bytes");
            }
        }
    }

    #[test]
    fn trimming_empties_the_pool_and_it_fills_again() {
        for _ in 0..2 {
            burst(128 - PADDING);
            assert_eq!(cached_bytes(), BYTES_PER_LIST);
            crate::frame::trim_pool();
            assert_eq!(cached_bytes(), 0);
        }
    }
}
