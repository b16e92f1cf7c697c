//! Frames in an arena of the program's own, through `FrameAllocator`.
//!
//! `cargo run --example arena` sorts with a recursive coroutine whose frames never touch the heap.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::Mutex;

use dunlin::frame::FrameAllocator;

const ALIGN: usize = 16;

/// A bump allocator. It takes its newest block back at once, which suits calls that nest, and the
/// others when no block is in use.
struct Arena<const SIZE: usize> {
    memory: Memory<SIZE>,
    usage: Mutex<Usage>,
}

#[repr(align(16))]
struct Memory<const SIZE: usize>(UnsafeCell<MaybeUninit<[u8; SIZE]>>);

// SAFETY: the arena never reads or writes the memory, and gives each byte to one frame at a time.
unsafe impl<const SIZE: usize> Sync for Memory<SIZE> {}

#[derive(Clone, Copy)]
struct Usage {
    top: usize,
    peak: usize,
    live: usize,
    total: usize,
}

impl<const SIZE: usize> Arena<SIZE> {
    const fn new() -> Self {
        Self {
            memory: Memory(UnsafeCell::new(MaybeUninit::uninit())),
            usage: Mutex::new(Usage {
                top: 0,
                peak: 0,
                live: 0,
                total: 0,
            }),
        }
    }

    fn at(&self, offset: usize) -> *mut u8 {
        self.memory.0.get().cast::<u8>().wrapping_add(offset)
    }

    fn usage(&self) -> Usage {
        *self.usage.lock().unwrap()
    }
}

// SAFETY: blocks start at multiples of 16 in memory that is aligned to 16, and all that are in use
// lie below `top`, apart from each other. The coroutine's `static` keeps the arena in place.
unsafe impl<const SIZE: usize> FrameAllocator for Arena<SIZE> {
    const GUARANTEED_ALIGN: usize = ALIGN;

    fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
        let mut usage = self.usage.lock().unwrap();
        let start = usage.top;
        let end = start.checked_add(size.checked_next_multiple_of(ALIGN)?)?;
        if end > SIZE {
            return None;
        }
        *usage = Usage {
            top: end,
            peak: usage.peak.max(end),
            live: usage.live + 1,
            total: usage.total + 1,
        };
        NonNull::new(self.at(start))
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, size: usize) {
        let mut usage = self.usage.lock().unwrap();
        let start = block.addr().get() - self.at(0).addr();
        usage.live -= 1;
        if usage.live == 0 {
            usage.top = 0;
        } else if start + size.next_multiple_of(ALIGN) == usage.top {
            usage.top = start;
        }
    }
}

static ARENA: Arena<{ 16 * 1024 }> = Arena::new();

/// The arena guarantees 16 bytes, so a frame that wants a cache line pads its own block.
#[dunlin::coroutine(allocator = ARENA, align = 64)]
async fn sort(items: &mut [u32]) {
    if items.len() <= 16 {
        return items.sort_unstable();
    }
    dunlin::task::yield_now().await;
    // Splitting at the median bounds the depth, and with it the arena's size.
    let (lower, _, upper) = items.select_nth_unstable(items.len() / 2);
    sort(lower).await;
    sort(upper).await;
}

#[dunlin::main]
async fn main() {
    let mut items: Vec<u32> = (0..100_000).map(|_| fastrand::u32(..)).collect();

    let frame = sort(&mut items);
    let layout = frame.layout();
    println!(
        "a frame takes {} bytes, aligned to {}, in a block of {}",
        layout.size(),
        layout.align(),
        layout.raw_size()
    );
    frame.await;
    assert!(items.is_sorted());

    let usage = ARENA.usage();
    assert_eq!(usage.live, 0);
    println!("{} frames shared {} bytes", usage.total, usage.peak);
}
