//! Green threads beside may's coroutines and OS threads.

mod isolated;
mod threads;

use self::threads::{Green, May, OsThreads, Threads};
use crate::harness::{Comparison, Figure, Params, Workload, process};
use crate::runtimes::{Dunlin, Runtime};
use dunlin::green;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;
use std::{future, thread};

pub(crate) fn comparisons() -> Vec<Comparison> {
    let against_may = |operation, ratio| {
        Figure::time_per(operation)
            .bar("may", ratio)
            .bar_for("dunlin-migrating", "may", ratio)
    };
    let mut all = vec![
        Comparison::new("green/yield", "200 green threads yield")
            .figure(against_may("yield", 1.5))
            .subjects(2)
            .timed("dunlin", yields::<Green<false>>)
            .timed("dunlin-migrating", yields::<Green<true>>)
            .timed("may", yields::<May>)
            .timed("threads", yields::<OsThreads>),
        Comparison::new("green/yield-2000", "2,000 green threads yield")
            .figure(against_may("yield", 1.2))
            .subjects(2)
            .timed("dunlin", tenfold(yields::<Green<false>>))
            .timed("dunlin-migrating", tenfold(yields::<Green<true>>))
            .timed("may", tenfold(yields::<May>)),
        Comparison::new("green/spawn", "a green thread spawns 500 and joins them")
            .figure(against_may("green thread", 5.0))
            .subjects(2)
            .timed("dunlin", spawn::<Green<false>>)
            .timed("dunlin-migrating", spawn::<Green<true>>)
            .timed("may", spawn::<May>)
            .timed("threads", spawn::<OsThreads>),
        Comparison::new(
            "green/spawn-5000",
            "a green thread spawns 5,000 and joins them",
        )
        .figure(Figure::time_per("green thread").bar("500 at a time", 0.5))
        .timed("dunlin", tenfold(spawn::<Green<false>>))
        .timed("500 at a time", spawn::<Green<false>>)
        .timed("may", tenfold(spawn::<May>)),
        Comparison::new(
            "green/spawn-yield",
            "a green thread spawns 500 that yield ten times, and joins them",
        )
        .figure(Figure::time_per("green thread"))
        .subjects(2)
        .timed("dunlin", spawn_and_yield::<Green<false>>)
        .timed("dunlin-migrating", spawn_and_yield::<Green<true>>)
        .timed("may", spawn_and_yield::<May>),
        // Neither peer can hold this many: each of their stacks takes two mappings.
        Comparison::new(
            "green/parked-memory",
            "a million green threads wait, each with a guard",
        )
        .figure(Figure::lower("resident memory each", "B").at_most(5.0 * 1024.0))
        .figure(Figure::lower("page tables each", "B"))
        .rounds(1)
        .probe("dunlin", parked_memory),
    ];
    all.extend(isolated::comparisons());
    all
}

fn tenfold(set_up: fn(Params) -> Workload) -> impl Fn(Params) -> Workload {
    move |params| {
        let size = 10.0 * params.size;
        set_up(Params { size, ..params })
    }
}

/// Spawns `count` threads from one and joins them. Each returns how many operations it did.
fn fan_out<T: Threads>(
    params: Params,
    count: usize,
    each: usize,
    body: impl FnOnce() -> usize + Copy + Send + 'static,
) -> Workload {
    let threads = T::start(params);
    let root = move || {
        let handles: Vec<_> = (0..count).map(|_| T::spawn(body)).collect();
        handles.into_iter().map(T::join).sum()
    };
    Workload::new(count * each, move || {
        assert_eq!(threads.run(root), count * each);
    })
}

fn yields<T: Threads>(params: Params) -> Workload {
    const YIELDS: usize = 1000;
    fan_out::<T>(params, params.scaled(200), YIELDS, || {
        (0..YIELDS).for_each(|_| T::yield_now());
        YIELDS
    })
}

fn spawn<T: Threads>(params: Params) -> Workload {
    fan_out::<T>(params, params.scaled(500), 1, || 1)
}

/// Unlike in `spawn`, many stacks are in use at once.
fn spawn_and_yield<T: Threads>(params: Params) -> Workload {
    fan_out::<T>(params, params.scaled(500), 1, || {
        (0..10).for_each(|_| T::yield_now());
        1
    })
}

fn parked_memory(params: Params) -> [f64; 2] {
    static PARKED: AtomicUsize = AtomicUsize::new(0);
    let count = params.scaled(1_000_000);
    let runtime = Dunlin::start(params);
    let measure = || [process::resident_bytes(), process::page_table_bytes()];

    let before = measure();
    runtime.run(async move {
        for _ in 0..count {
            Green::<false>::spawn(|| {
                PARKED.fetch_add(1, Relaxed);
                green::wait(future::pending())
            });
        }
    });
    while PARKED.load(Relaxed) < count {
        thread::sleep(Duration::from_millis(10));
    }
    let after = measure();
    // The sample's process is about to exit, and unwinding them all would only delay that.
    std::mem::forget(runtime);
    [0, 1].map(|figure| (after[figure] - before[figure]) / count as f64)
}
