//! Coroutines beside the usual ways to box a future, all in one task of the same runtime.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime};
use futures_lite::future::{poll_once, yield_now};
use std::cell::Cell;
use std::future::poll_fn;
use std::hint::black_box;
use std::pin::Pin;
use std::task::Poll;

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub(crate) fn comparisons() -> Vec<Comparison> {
    let within_a_tenth = 1.0 / 1.1;
    vec![
        Comparison::new("frames/fib", "Recursive `fib`, every call a coroutine")
            .figure(Figure::time_per("call").bar("Box::pin", 2.5))
            .timed("dunlin", |params| fib(params, fib_frames))
            .timed("Box::pin", |params| fib(params, fib_boxed))
            .timed("async-recursion", |params| fib(params, fib_recursion)),
        Comparison::new("frames/deep-resume", "Resuming a leaf 10,000 frames deep")
            .figure(Figure::time_per("resume").bar("Box::pin", 100.0))
            .timed("dunlin", |params| resume(params, nest_frames))
            .timed("Box::pin", |params| resume(params, nest_boxed))
            .timed("async-recursion", |params| resume(params, nest_recursion)),
        Comparison::new("frames/dyn-call", "A call through `dyn Trait`")
            .figure(Figure::time_per("call").bar("async-trait", 1.5))
            .timed("dunlin", |params| repeat(params, call_dyn_frames))
            .timed("async-trait", |params| repeat(params, call_dyn_boxed)),
        Comparison::new("frames/elide", "A call of an `elide` coroutine")
            .figure(Figure::time_per("call").bar("async fn", within_a_tenth))
            .timed("dunlin", |params| repeat(params, call_elided))
            .timed("async fn", |params| repeat(params, call_plain)),
        Comparison::new(
            "frames/elide-struct",
            "A call of an `elide` coroutine that takes a struct",
        )
        .figure(Figure::time_per("call").bar("async fn", within_a_tenth))
        .timed("dunlin", |params| repeat(params, call_elided_with_struct))
        .timed("async fn", |params| repeat(params, call_plain_with_struct)),
        Comparison::new("frames/address", "`address!` between suspend points")
            .figure(Figure::time_per("access").bar("std", within_a_tenth))
            .timed("dunlin", |params| repeat(params, count_by_address))
            .timed("std", |params| repeat(params, count_by_std)),
        Comparison::new(
            "frames/side-exit",
            "A side exit, or a boxed tail call in a loop",
        )
        .figure(Figure::time_per("exit"))
        .timed("dunlin", |params| repeat(params, |n| exit_frames(n, 0)))
        .timed("Box::pin", |params| repeat(params, exit_trampoline)),
    ]
}

/// `run(n)` does `n` operations and returns `n`.
fn repeat<F>(params: Params, run: fn(usize) -> F) -> Workload
where
    F: Future<Output = usize> + Send + 'static,
{
    let operations = params.scaled(1_000_000);
    Dunlin::workload(params, operations, move || run(black_box(operations)))
}

fn fib<F: Future<Output = u64> + Send + 'static>(params: Params, fib: fn(u64) -> F) -> Workload {
    const CALLS: usize = 242_785;
    let rounds = params.scaled(2);
    Dunlin::workload(params, rounds * CALLS, move || async move {
        for _ in 0..rounds {
            assert_eq!(fib(black_box(25)).await, 75_025);
        }
        rounds * CALLS
    })
}

#[dunlin::coroutine]
async fn fib_frames(n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    fib_frames(n - 1).await + fib_frames(n - 2).await
}

async fn fib_boxed(n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    Box::pin(fib_boxed(n - 1)).await + Box::pin(fib_boxed(n - 2)).await
}

#[async_recursion::async_recursion]
async fn fib_recursion(n: u64) -> u64 {
    if n < 2 {
        return n;
    }
    fib_recursion(n - 1).await + fib_recursion(n - 2).await
}

/// Builds the chain once, and times only its resumes.
fn resume<F: Future<Output = u32> + Unpin + 'static>(
    params: Params,
    nest: fn(u32) -> F,
) -> Workload {
    let runtime = dunlin::runtime::Runtime::new().expect("dunlin starts");
    let mut chain = nest(10_000);
    let resumes = params.scaled(200);
    Workload::new(resumes, move || {
        let before = LEAF_POLLS.get();
        runtime.block_on(async {
            for _ in 0..resumes {
                assert!(poll_once(&mut chain).await.is_none());
            }
        });
        assert_eq!(LEAF_POLLS.get() - before, resumes);
    })
}

std::thread_local!(static LEAF_POLLS: Cell<usize> = const { Cell::new(0) });

fn leaf() -> impl Future<Output = u32> {
    poll_fn(|_| {
        LEAF_POLLS.set(LEAF_POLLS.get() + 1);
        Poll::Pending
    })
}

#[dunlin::coroutine]
async fn nest_frames(depth: u32) -> u32 {
    match depth {
        0 => leaf().await,
        _ => 1 + nest_frames(depth - 1).await,
    }
}

fn nest_boxed(depth: u32) -> Boxed<u32> {
    async fn nest(depth: u32) -> u32 {
        match depth {
            0 => leaf().await,
            _ => 1 + Box::pin(nest(depth - 1)).await,
        }
    }
    Box::pin(nest(depth))
}

#[async_recursion::async_recursion]
async fn nest_recursion(depth: u32) -> u32 {
    match depth {
        0 => leaf().await,
        _ => 1 + nest_recursion(depth - 1).await,
    }
}

struct Step(usize);

trait AddFrames: Sync {
    #[dunlin::coroutine]
    async fn add(&self, total: usize) -> usize;
}

impl AddFrames for Step {
    #[dunlin::coroutine]
    async fn add(&self, total: usize) -> usize {
        total + self.0
    }
}

#[async_trait::async_trait]
trait AddBoxed: Sync {
    async fn add(&self, total: usize) -> usize;
}

#[async_trait::async_trait]
impl AddBoxed for Step {
    async fn add(&self, total: usize) -> usize {
        total + self.0
    }
}

async fn call_dyn_frames(calls: usize) -> usize {
    let mut total = 0;
    for _ in 0..calls {
        total = black_box::<&dyn AddFrames>(&Step(1)).add(total).await;
    }
    total
}

async fn call_dyn_boxed(calls: usize) -> usize {
    let mut total = 0;
    for _ in 0..calls {
        total = black_box::<&dyn AddBoxed>(&Step(1)).add(total).await;
    }
    total
}

/// Defines a callee that could suspend and reads its step from `$argument`, and a loop that calls it.
macro_rules! calls {
    ($caller:ident, $callee:ident, $argument:ty $(, #[$attribute:meta])?) => {
        $(#[$attribute])?
        async fn $callee(total: usize, argument: $argument) -> usize {
            let step = usize::from(argument);
            if step == 0 {
                yield_now().await;
            }
            total + step
        }

        #[dunlin::coroutine]
        async fn $caller(calls: usize) -> usize {
            let mut total = 0;
            for _ in 0..calls {
                total = $callee(total, black_box(1usize).into()).await;
            }
            total
        }
    };
}

struct Stride {
    length: usize,
    count: usize,
}

impl From<usize> for Stride {
    fn from(length: usize) -> Self {
        let count = black_box(1);
        Self { length, count }
    }
}

impl From<Stride> for usize {
    fn from(stride: Stride) -> Self {
        stride.length * stride.count
    }
}

calls!(call_elided, add_elided, usize, #[dunlin::coroutine(elide)]);
calls!(call_plain, add_plain, usize);
calls!(call_elided_with_struct, stride_elided, Stride, #[dunlin::coroutine(elide)]);
calls!(call_plain_with_struct, stride_plain, Stride);

/// Repeats a statement in a long loop. The speed of a short one depends on where it lies in memory.
macro_rules! unrolled {
    ($times:expr, $statement:expr) => {
        for _ in 0..$times / 16 {
            for _ in 0..16 {
                $statement;
            }
        }
        for _ in 0..$times % 16 {
            $statement;
        }
    };
}

dunlin::thread_local!(static OURS: Cell<usize> = const { Cell::new(0) });
std::thread_local!(static STDS: Cell<usize> = const { Cell::new(0) });

#[dunlin::coroutine]
async fn count_by_address(accesses: usize) -> usize {
    let count = dunlin::tls::address!(OURS);
    yield_now().await;
    // Both counters escape, or the optimiser might keep one of them in a register.
    black_box(count).set(0);
    unrolled!(accesses, count.set(count.get() + black_box(1)));
    count.get()
}

#[dunlin::coroutine]
async fn count_by_std(accesses: usize) -> usize {
    yield_now().await;
    STDS.with(|count| black_box(count).set(0));
    unrolled!(
        accesses,
        STDS.with(|count| count.set(count.get() + black_box(1)))
    );
    STDS.get()
}

#[dunlin::coroutine]
async fn exit_frames(left: usize, taken: usize) -> usize {
    dunlin::guard!(left == 0, exit_frames(left - 1, taken + 1));
    taken
}

async fn exit_trampoline(exits: usize) -> usize {
    enum Next {
        Done(usize),
        Call(Boxed<Next>),
    }
    fn step(left: usize, taken: usize) -> Boxed<Next> {
        Box::pin(async move {
            match left {
                0 => Next::Done(taken),
                _ => Next::Call(step(left - 1, taken + 1)),
            }
        })
    }
    let mut call = step(exits, 0);
    loop {
        match call.await {
            Next::Done(taken) => return taken,
            Next::Call(next) => call = next,
        }
    }
}
