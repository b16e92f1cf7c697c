//! What a frame holds, and what it does not.

use std::hint::black_box;

use crate::harness::{on_a_stack_of, pause, poll, run};
use crate::heap::allocations;
use crate::support::isolated;

macro_rules! callee_and_caller {
    ($callee:ident, $caller:ident, #[$attribute:meta] $(, #[$inline:meta])?) => {
        #[$attribute]
        $(#[$inline])?
        async fn $callee<const N: usize>() -> u8 {
            let buffer = [1; N];
            pause().await;
            black_box(&buffer)[N - 1]
        }

        #[dunlin::coroutine]
        async fn $caller<const N: usize>() -> u8 {
            $callee::<N>().await
        }
    };
}

callee_and_caller!(callee, caller, #[dunlin::coroutine]);
callee_and_caller!(inlined, inlined_caller, #[dunlin::coroutine], #[inline(always)]);
callee_and_caller!(elided, elided_caller, #[dunlin::coroutine(elide)]);

#[test]
fn a_caller_does_not_grow_with_its_callee() {
    assert!(callee::<50_000>().layout().size() > 50_000);
    let small = caller::<1>().layout();
    assert!(small.size() <= 64, "{small:?}");
    assert_eq!(caller::<50_000>().layout(), small);
    assert_eq!(inlined_caller::<50_000>().layout(), small);
    assert_eq!(run(inlined_caller::<50_000>()), 1);
}

#[test]
fn an_elided_callee_lies_in_its_caller_and_allocates_nothing() {
    assert!((5000..5128).contains(&elided_caller::<5000>().layout().size()));
    assert_eq!(allocations(|| assert_eq!(run(elided::<5000>()), 1)), 0);
    assert_eq!(allocations(|| assert_eq!(run(callee::<5000>()), 1)), 1);
}

/// rustc lays these out in order, each from the last. From the other end it would go too deep.
mod nested {
    macro_rules! nest {
        ($($caller:ident)* => $($callee:ident)*) => {$(
            #[dunlin::coroutine(elide)]
            pub(super) async fn $caller(n: u64) -> u64 {
                $callee(n).await + 1
            }
        )*};
    }
    async fn innermost(n: u64) -> u64 {
        n
    }
    nest! {
        a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8 b9
        c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0 d1 d2 d3 d4 d5 d6 d7 d8 d9
        e0 e1 e2 e3 e4 e5 e6 e7 e8 e9 f0 f1 f2 f3 f4 f5 f6 f7 f8 f9
        =>
        innermost a0 a1 a2 a3 a4 a5 a6 a7 a8 a9 b0 b1 b2 b3 b4 b5 b6 b7 b8
        b9 c0 c1 c2 c3 c4 c5 c6 c7 c8 c9 d0 d1 d2 d3 d4 d5 d6 d7 d8
        d9 e0 e1 e2 e3 e4 e5 e6 e7 e8 e9 f0 f1 f2 f3 f4 f5 f6 f7 f8
    }
}

#[test]
fn elided_frames_that_follow_their_callees_nest_sixty_deep() {
    assert_eq!(run(nested::f9(0)), 60);
}

#[dunlin::coroutine]
async fn hold<T: PartialEq + Send + Sync>(value: T, expected: &T) -> bool {
    black_box(&value);
    pause().await;
    assert_eq!(black_box(&raw const value).addr() % align_of::<T>(), 0);
    value == *expected
}

#[dunlin::coroutine]
async fn copy<T: Clone + Sync>(value: &T) -> T {
    pause().await;
    value.clone()
}

#[dunlin::coroutine]
async fn relay<T: Send>(value: T) -> T {
    black_box(&value);
    pause().await;
    value
}

#[dunlin::coroutine]
async fn through_a_chain<T: Clone + Send + Sync>(value: &T) -> T {
    let copied = copy(value).await;
    relay(copied).await
}

fn assert_intact_and_stored_once<T: Clone + PartialEq + Send + Sync>(value: T) {
    // The state machine is a Rust type, so its size is a multiple of its alignment.
    let once = size_of::<T>()..=size_of::<T>() + 128 + (align_of::<T>() & !15);
    let (argument, result) = (hold(value.clone(), &value), copy(&value));
    let both = relay(value.clone());
    for layout in [argument.layout(), result.layout(), both.layout()] {
        assert!(once.contains(&layout.size()), "{layout:?}, {once:?}");
    }
    assert!(run(argument));
    assert!(run(result) == value && run(both) == value);
    assert!(run(through_a_chain(&value)) == value);
}

#[test]
fn large_and_over_aligned_arguments_and_results_are_intact_and_stored_once() {
    #[derive(Clone, PartialEq)]
    #[repr(align(4096))]
    struct Page(f64);
    #[derive(Clone, PartialEq)]
    struct Mixed(i16, Page);
    #[derive(Clone, PartialEq)]
    struct Odd(u64, [u8; 3001], u32);
    assert_eq!((size_of::<Mixed>(), size_of::<Odd>()), (8192, 3016));

    assert_intact_and_stored_once(Mixed(-3, Page(0.25)));
    assert_intact_and_stored_once(Odd(1, std::array::from_fn(|i| i as u8), 2));
    assert_intact_and_stored_once::<[u8; 10_000]>(std::array::from_fn(|i| i as u8));
    assert_intact_and_stored_once(String::from("small"));
    assert_intact_and_stored_once(u128::MAX - 1);
}

#[test]
fn a_large_argument_is_stored_once_in_any_position() {
    struct Large([u8; 10_000]);
    impl Large {
        #[dunlin::coroutine]
        async fn receiver(self) -> u8 {
            pause().await;
            black_box(&self).0[0]
        }
    }
    #[dunlin::coroutine]
    async fn after_a_pattern((a, _): (String, u8), large: Large, _: String) -> u8 {
        pause().await;
        black_box(&large).0[a.len()]
    }
    #[dunlin::coroutine(elide)]
    async fn elided(large: Large) -> u8 {
        pause().await;
        black_box(&large).0[0]
    }
    let large = || Large([1; 10_000]);
    assert!(large().receiver().layout().size() <= 10_128);
    let frame = after_a_pattern(Default::default(), large(), String::new());
    assert!(frame.layout().size() <= 10_256);
    assert!(size_of_val(&elided(large())) <= 10_128);
    assert_eq!(
        run(frame) + run(large().receiver()) + run(elided(large())),
        3
    );
}

pub(crate) const HUGE: usize = 16 << 20;

#[dunlin::coroutine]
pub(crate) async fn huge(fill: u8) -> u8 {
    // Unoptimised code builds the array on the stack before it wraps it.
    struct Wrapped([u8; HUGE]);
    let mut local = Wrapped([fill; HUGE]);
    black_box(&mut local).0[0] = 1;
    let one = callee::<1>().await;
    black_box(&local).0[0] + local.0[HUGE - 1] + one
}

#[test]
fn a_frame_of_16_mib_runs_and_is_cancelled_from_a_small_stack() {
    #[dunlin::coroutine]
    async fn outer() -> u8 {
        huge(5).await
    }
    isolated(|| {
        on_a_stack_of(128 << 10, || {
            assert!((HUGE..HUGE + 128).contains(&huge(0).layout().size()));
            assert_eq!(run(outer()), 7);
            assert!(poll(&mut outer()).is_pending());
        });
    });
}

#[test]
fn frames_of_any_size_start_on_a_small_stack() {
    isolated(|| {
        on_a_stack_of(64 << 10, || {
            assert_eq!(run(caller::<8000>()) + run(caller::<100_000>()), 2);
        });
    });
}
