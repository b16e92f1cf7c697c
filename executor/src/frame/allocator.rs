//! The interface to memory for frames, and the placing of a frame in a block.

use std::alloc::{Layout, handle_alloc_error};
use std::ptr::NonNull;
use std::{mem, process};

use super::header::FramePtr;
use super::layout::Plan;

/// A source of memory for frames, named by `#[coroutine(allocator = STATIC)]`.
///
/// An allocator need not understand alignment. It states what all of its blocks have, and a frame
/// that needs more asks for [a larger block](super::FrameLayout::raw_size) and places itself inside.
///
/// # Safety
///
/// A block from `allocate` must be aligned to `GUARANTEED_ALIGN`, and be valid for reads and writes
/// of `size` bytes, by its frame alone and from any thread, until it is passed to `deallocate`.
/// That may never happen, since frames can be leaked.
///
/// # Examples
///
/// ```
/// use std::alloc::{GlobalAlloc, Layout, System};
/// use std::ptr::NonNull;
///
/// struct Malloc;
///
/// // SAFETY: `System` gives blocks of the layout that is asked for, and no frame is empty.
/// unsafe impl dunlin::frame::FrameAllocator for Malloc {
///     const GUARANTEED_ALIGN: usize = 16;
///
///     fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
///         let layout = Layout::from_size_align(size.max(1), 16).ok()?;
///         NonNull::new(unsafe { System.alloc(layout) })
///     }
///
///     unsafe fn deallocate(&self, block: NonNull<u8>, size: usize) {
///         let layout = Layout::from_size_align(size.max(1), 16).unwrap();
///         unsafe { System.dealloc(block.as_ptr(), layout) }
///     }
/// }
///
/// static MALLOC: Malloc = Malloc;
///
/// #[dunlin::coroutine(allocator = MALLOC, align = 4096)]
/// async fn on_a_page() {}
///
/// let frame = on_a_page();
/// assert_eq!(frame.as_ptr().addr() % 4096, 0);
/// assert_eq!(frame.layout().raw_size(), frame.layout().size() + 4096 - 16);
/// ```
pub unsafe trait FrameAllocator: Sync {
    /// The alignment of every block: a power of two.
    const GUARANTEED_ALIGN: usize;

    /// Returns a block of `size` bytes. On `None`, the caller calls [`handle_alloc_error`].
    fn allocate(&self, size: usize) -> Option<NonNull<u8>>;

    /// Takes a block back, on whichever thread its frame ended. A panic here aborts the process.
    ///
    /// # Safety
    ///
    /// `block` must come from `allocate(size)` on this allocator, and must not be used again.
    unsafe fn deallocate(&self, block: NonNull<u8>, size: usize);
}

/// Names a static allocator by a type, that of the closure `|| &STATIC`, so that no frame has to
/// store a pointer to it.
pub trait Source: Copy {
    type Allocator: FrameAllocator + 'static;

    fn allocator(self) -> &'static Self::Allocator;
}

impl<S: Fn() -> &'static A + Copy, A: FrameAllocator + 'static> Source for S {
    type Allocator = A;

    #[inline(always)]
    fn allocator(self) -> &'static A {
        self()
    }
}

/// Allocates a block and returns the place for the header in it.
#[inline(always)]
pub(super) fn place<S: Source>(source: S, plan: &Plan) -> FramePtr {
    const { assert!(size_of::<S>() == 0) };
    let Some(block) = source.allocator().allocate(plan.layout.raw_size()) else {
        exhausted(plan.layout.raw_size(), S::Allocator::GUARANTEED_ALIGN)
    };
    let Some(slot) = plan.raw_pointer else {
        // SAFETY: the block is as large and as aligned as the frame.
        return FramePtr::new(unsafe { block.add(plan.header) });
    };
    let padding = block.addr().get().wrapping_neg() & (plan.layout.align() - 1);
    // SAFETY: the padding is at most `align - GUARANTEED_ALIGN`, which `raw_size` allows for, and
    // the plan has an aligned slot for the pointer.
    unsafe {
        let start = block.add(padding);
        start.add(slot).cast().write(block);
        FramePtr::new(start.add(plan.header))
    }
}

/// Frees a frame's block.
///
/// # Safety
///
/// `frame` must come from `place::<S>` with this plan, and must not be used again.
#[inline(always)]
pub(super) unsafe fn free<S: Source>(frame: FramePtr, plan: &Plan) {
    // SAFETY: this undoes `place`, which also had a value of `S`; that type is `Copy` and has no
    // bytes, so the value can be read from anywhere.
    unsafe {
        let start = frame.bytes().sub(plan.header);
        let block = match plan.raw_pointer {
            Some(slot) => start.add(slot).cast().read(),
            None => start,
        };
        let source = NonNull::<S>::dangling().read();
        let guard = AbortOnUnwind;
        source.allocator().deallocate(block, plan.layout.raw_size());
        mem::forget(guard);
    }
}

/// After a panic in `deallocate`, nobody could tell whether the frame still needs freeing.
struct AbortOnUnwind;

impl Drop for AbortOnUnwind {
    fn drop(&mut self) {
        process::abort();
    }
}

/// Reports that `size` bytes could not be had.
#[cold]
pub(super) fn exhausted(size: usize, align: usize) -> ! {
    handle_alloc_error(Layout::from_size_align(size, align).expect("the size of a frame overflows"))
}
