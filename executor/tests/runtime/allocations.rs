//! What tasks and forks take from the global allocator. Each test has a process to itself.
#![cfg_attr(dunlin_unpooled, allow(unused))]

#[path = "../support/heap.rs"]
mod heap;

use std::future::pending;

pub(crate) use self::heap::{allocations_so_far as allocations, live_bytes};
use crate::support::{eventually, isolated};
use crate::{run, runtime};

/// How far the process's memory rose during `work`.
pub(crate) fn peak_of(work: impl FnOnce()) -> usize {
    heap::growth(work).at_peak
}

fn allocations_per_spawn<F: Future<Output = ()> + Send + 'static>(make: fn() -> F) -> f64 {
    const TASKS: usize = 10_000;
    run(&runtime(2), async move {
        let (mut tasks, before) = (Vec::with_capacity(TASKS), allocations());
        tasks.extend((0..TASKS).map(|_| dunlin::spawn(make())));
        (allocations() - before) as f64 / TASKS as f64
    })
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn a_spawn_allocates_once_at_most_and_a_frame_no_more() {
    #[dunlin::coroutine]
    async fn frame() {}

    isolated(|| {
        assert!(allocations_per_spawn(|| async {}) < 0.01);
        assert!(allocations_per_spawn(frame) < 1.01);
        let large = || {
            let bytes = [0_u8; 20_000];
            async move {
                std::hint::black_box(&bytes);
            }
        };
        assert!(allocations_per_spawn(large) < 1.01);
    });
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn an_idle_task_is_small_and_its_memory_comes_back() {
    const TASKS: usize = 300_000;
    isolated(|| {
        let (runtime, mut tasks) = (runtime(2), Vec::with_capacity(TASKS));
        let before = live_bytes();
        tasks.extend((0..TASKS).map(|_| runtime.spawn(pending::<()>())));
        eventually(|| live_bytes() - before <= 72 * TASKS);
        tasks.drain(..).for_each(|task| task.abort());
        eventually(|| live_bytes() - before <= 2 << 20);
    });
}

#[test]
fn tasks_that_await_each_others_handles_leak_nothing() {
    let deadlock = || {
        let runtime = runtime(2);
        let spawn = || {
            let (give, take) = tokio::sync::oneshot::channel::<dunlin::task::JoinHandle<()>>();
            (
                give,
                runtime.spawn(async { drop(take.await.unwrap().await) }),
            )
        };
        let ((to_a, a), (to_b, b)) = (spawn(), spawn());
        to_a.send(b).unwrap();
        to_b.send(a).unwrap();
        runtime.handle().dump();
    };
    isolated(|| {
        deadlock();
        // The test harness allocates on its own thread after it has started this one.
        std::thread::sleep(crate::millis(300));
        let before = live_bytes();
        (0..100).for_each(|_| deadlock());
        eventually(|| live_bytes() < before + 100);
    });
}
