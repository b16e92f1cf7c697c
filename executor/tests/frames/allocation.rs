//! Alignment, allocators and the pool.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::{Mutex, mpsc};
use std::thread;

use dunlin::Frame;
use dunlin::frame::FrameAllocator;

use crate::harness::{on_a_stack_of, pause, poll, run};
use crate::heap::{allocations, growth};
use crate::support::{Drops, OnDrop, in_child, isolated};

/// Gives blocks that are aligned to 16 and never to 32, and checks what comes back.
struct Exactly16(Mutex<BTreeMap<usize, usize>>);

impl Exactly16 {
    const CANARY: u8 = 0xA5;

    const fn new() -> Self {
        Self(Mutex::new(BTreeMap::new()))
    }

    fn outer(size: usize) -> Layout {
        Layout::from_size_align(16 + size + 1, 65_536).unwrap()
    }

    /// The address and size of each block in use.
    fn live(&self) -> Vec<(usize, usize)> {
        self.0.lock().unwrap().clone().into_iter().collect()
    }
}

// SAFETY: each block lies 16 bytes into a larger allocation of its own.
unsafe impl FrameAllocator for Exactly16 {
    const GUARANTEED_ALIGN: usize = 16;

    fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
        // SAFETY: the layout is not empty, and has room for the offset and the canary.
        let block = unsafe {
            let block = NonNull::new(alloc::alloc(Self::outer(size)))?.add(16);
            block.add(size).write(Self::CANARY);
            block
        };
        self.0.lock().unwrap().insert(block.addr().get(), size);
        Some(block)
    }

    unsafe fn deallocate(&self, block: NonNull<u8>, size: usize) {
        let allocated = self.0.lock().unwrap().remove(&block.addr().get());
        assert_eq!(allocated, Some(size), "a free must match its allocation");
        // SAFETY: this undoes `allocate`.
        unsafe {
            assert_eq!(block.add(size).read(), Self::CANARY);
            alloc::dealloc(block.as_ptr().sub(16), Self::outer(size));
        }
    }
}

fn assert_aligned<T>(value: &T) {
    assert_eq!(
        black_box(std::ptr::from_ref(value)).addr() % align_of::<T>(),
        0
    );
}

/// Checks a frame against the only block of `allocator`.
fn assert_placed<T>(frame: &Frame<'_, T>, align: usize, allocator: &Exactly16) {
    let (layout, start) = (frame.layout(), frame.as_ptr().addr());
    assert_eq!((layout.align(), start % align), (align, 0));
    assert_eq!(layout.raw_size(), layout.size() + align.saturating_sub(16));
    let [(block, size)] = allocator.live()[..] else {
        panic!("one frame is one block");
    };
    assert_eq!(size, layout.raw_size());
    assert!(block <= start && start + layout.size() <= block + size);
}

#[test]
fn contents_of_any_alignment_are_aligned_on_an_allocator_that_gives_16() {
    static ALLOCATOR: Exactly16 = Exactly16::new();

    #[dunlin::coroutine(allocator = ALLOCATOR)]
    async fn local<T: Default + Send>(odd: [u8; 3]) -> u8 {
        let (before, value, after) = ([1u8; 7], T::default(), 2u16);
        pause().await;
        assert_aligned(&value);
        odd[2] + black_box(&before)[6] + *black_box(&after) as u8
    }

    #[dunlin::coroutine(allocator = ALLOCATOR)]
    async fn argument<T: Send>(before: u8, value: T, after: [u8; 5]) -> (u8, T) {
        assert_aligned(&value);
        pause().await;
        assert_aligned(&value);
        (before + after[4], value)
    }

    #[dunlin::coroutine(allocator = ALLOCATOR)]
    async fn result<T: Default>() -> T {
        pause().await;
        T::default()
    }

    #[dunlin::coroutine]
    async fn pooled<T: Default + Send>() -> T {
        let value = result::<T>().await;
        pause().await;
        assert_aligned(&value);
        value
    }

    fn check<T: Default + PartialEq + Send>() {
        let align = align_of::<T>();
        let frame = local::<T>([4; 3]);
        assert_placed(&frame, align, &ALLOCATOR);
        assert_eq!(run(frame), 7);

        let frame = argument(1, T::default(), [2; 5]);
        assert_placed(&frame, align, &ALLOCATOR);
        assert!(run(frame) == (3, T::default()));

        assert_placed(&result::<T>(), align, &ALLOCATOR);
        assert!(poll(&mut local::<T>([0; 3])).is_pending());
        assert_eq!(pooled::<T>().as_ptr().addr() % align, 0);
        assert!(run(pooled::<T>()) == T::default());
        assert_eq!(ALLOCATOR.live(), []);
    }

    macro_rules! check {
        ($($align:literal)*) => {$({
            #[derive(PartialEq)]
            #[repr(align($align))]
            struct Full(u64);
            impl Default for Full {
                fn default() -> Self {
                    Self(0x0123_4567_89ab_cdef)
                }
            }
            #[derive(Default, PartialEq)]
            #[repr(align($align))]
            struct Empty;
            check::<Full>();
            check::<Empty>();
        })*};
    }
    // The test's own copies of the values need the room.
    on_a_stack_of(32 << 20, || {
        check!(32 64 512 4096 65536);
    });
}

#[test]
fn only_a_frame_that_needs_more_alignment_pays_for_it() {
    static ALLOCATOR: Exactly16 = Exactly16::new();
    #[dunlin::coroutine(allocator = ALLOCATOR)]
    async fn natural() {}
    #[dunlin::coroutine(allocator = ALLOCATOR, align = 16)]
    async fn guaranteed() {}
    #[dunlin::coroutine(allocator = ALLOCATOR, align = 0x1000)]
    async fn padded() {}
    #[dunlin::coroutine(align = 1)]
    async fn weaker(_: u64) {}
    #[dunlin::coroutine(elide, align = 128)]
    async fn elided() {}

    assert_placed(&guaranteed(), 16, &ALLOCATOR);
    assert_placed(&padded(), 4096, &ALLOCATOR);
    let size = natural().layout().size();
    assert_eq!(guaranteed().layout().raw_size(), size);
    assert_eq!(padded().layout().size(), size + size_of::<usize>());
    assert_eq!(weaker(0).layout().align(), align_of::<u64>());
    assert_eq!(align_of_val(&elided()), 128);
}

#[test]
fn locals_lie_in_the_frame_which_stays_put_and_keeps_its_layout() {
    #[dunlin::coroutine(align = 64)]
    async fn locate() -> usize {
        let local = [0u8; 100];
        pause().await;
        black_box(&local).as_ptr().addr()
    }
    let mut frame = locate();
    let (start, layout) = (frame.as_ptr().addr(), frame.layout());
    assert!(poll(&mut frame).is_pending());
    assert_eq!(frame.as_ptr().addr(), start);
    let local = run(&mut frame);
    assert!(start <= local && local + 100 <= start + layout.size());
    assert_eq!((frame.layout(), frame.as_ptr().addr() % 64), (layout, 0));
    assert!(format!("{frame:?}").contains("::locate\", finished: true"));
}

#[test]
fn an_allocator_that_fails_leads_to_handle_alloc_error() {
    struct Empty;
    // SAFETY: it gives no block.
    unsafe impl FrameAllocator for Empty {
        const GUARANTEED_ALIGN: usize = 16;
        fn allocate(&self, _: usize) -> Option<NonNull<u8>> {
            None
        }
        unsafe fn deallocate(&self, _: NonNull<u8>, _: usize) {}
    }
    static EMPTY: Empty = Empty;
    #[dunlin::coroutine(allocator = EMPTY)]
    async fn starved() {}

    let ended = in_child(|| drop(starved()));
    assert!(!ended.returned());
    assert!(ended.stderr.contains("memory allocation of"), "{ended:?}");
}

#[test]
fn an_allocator_that_panics_in_deallocate_aborts_before_a_second_free() {
    struct Faulty(Exactly16);
    // SAFETY: the blocks are those of `Exactly16`.
    unsafe impl FrameAllocator for Faulty {
        const GUARANTEED_ALIGN: usize = 16;
        fn allocate(&self, size: usize) -> Option<NonNull<u8>> {
            self.0.allocate(size)
        }
        unsafe fn deallocate(&self, _: NonNull<u8>, _: usize) {
            panic!("refused");
        }
    }
    static FAULTY: Faulty = Faulty(Exactly16::new());
    #[dunlin::coroutine(allocator = FAULTY)]
    async fn doomed() {}

    let ended = in_child(|| drop(std::panic::catch_unwind(|| run(doomed()))));
    assert!(!ended.returned());
    assert_eq!(ended.stderr.matches("refused").count(), 1, "{ended:?}");
}

#[test]
fn a_leaked_frame_keeps_its_memory_and_drops_nothing() {
    static ALLOCATOR: Exactly16 = Exactly16::new();
    #[dunlin::coroutine(allocator = ALLOCATOR)]
    async fn nest(depth: u32, drops: &Drops) {
        let _token = drops.token();
        match depth {
            0 => pause().await,
            _ => nest(depth - 1, drops).await,
        }
    }
    let drops = Drops::new();
    let mut frame = nest(2, &drops);
    assert!(poll(&mut frame).is_pending());
    std::mem::forget(frame);
    run(nest(1, &drops));
    assert_eq!((ALLOCATOR.live().len(), drops.count()), (3, 2));
}

#[dunlin::coroutine]
async fn fib(n: u32) -> u32 {
    if n < 2 {
        n
    } else {
        fib(n - 1).await + fib(n - 2).await
    }
}

#[test]
#[cfg_attr(dunlin_unpooled, ignore = "there is no pool")]
fn a_warm_pool_serves_calls_without_allocating() {
    run(fib(15));
    run(fib(15));
    assert_eq!(allocations(|| assert_eq!(run(fib(15)), 610)), 0);
}

#[test]
fn pools_stay_bounded_when_frames_are_freed_on_another_thread() {
    isolated(|| {
        let (sender, receiver) = mpsc::sync_channel::<Vec<Frame<'_, u32>>>(1);
        let grown = growth(|| {
            let consumer = thread::spawn(move || receiver.iter().flatten().map(run).sum::<u32>());
            for _ in 0..500 {
                sender.send((0..1000).map(|_| fib(1)).collect()).unwrap();
            }
            drop(sender);
            assert_eq!(consumer.join().unwrap(), 500_000);
        });
        assert!(grown.at_peak < 1 << 20, "{grown:?}");
    });
}

#[test]
fn pools_give_memory_back_after_a_burst_and_when_their_thread_exits() {
    let burst = || drop(Vec::from_iter((0..200_000).map(fib)));
    isolated(|| {
        let grown = growth(burst);
        assert!(
            grown.at_peak > 8 << 20 && grown.at_end <= 64 << 10,
            "{grown:?}"
        );
        let grown = growth(|| thread::spawn(burst).join().unwrap());
        assert!(grown.at_end < 4096, "{grown:?}");
    });
}

#[test]
fn frames_work_in_the_destructors_of_thread_locals() {
    thread_local! {
        static EARLY: OnDrop<fn()> = const { OnDrop(work) };
        static LATE: OnDrop<fn()> = const { OnDrop(work) };
    }
    fn work() {
        assert_eq!(run(crate::chain::below(200, fib(10))), 55);
        assert_eq!(run(crate::sizes::huge(1)), 3);
    }
    // Whichever order the destructors run in, one of them comes after the pool's.
    let thread = || {
        EARLY.with(|_| ());
        work();
        LATE.with(|_| ());
    };
    isolated(|| {
        let grown = growth(|| thread::spawn(thread).join().unwrap());
        assert!(grown.at_peak > 16 << 20 && grown.at_end < 4096, "{grown:?}");
    });
}
