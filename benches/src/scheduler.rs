//! Spawning, waking and idling, beside tokio and smol's executor.

use crate::harness::{Comparison, Figure, Params, Workload, process};
use crate::runtimes::{Dunlin, Runtime, Smol, Tokio, wake_self};
use crate::stalls::compute;
use std::hint::black_box;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{future, thread};
use tokio::sync::mpsc;

const SLEEP: Duration = Duration::from_millis(2);

pub(crate) fn comparisons() -> Vec<Comparison> {
    vec![
        Comparison::new(
            "scheduler/spawn",
            "a task spawns 10,000 empty tasks and joins them",
        )
        .figure(Figure::time_per("task").bar("tokio", 15.0).bar("smol", 1.2))
        .timed("dunlin", spawn::<Dunlin>)
        .timed("tokio", spawn::<Tokio>)
        .timed("tokio+mimalloc", spawn::<Tokio>)
        .with_allocator("libmimalloc.so")
        .timed("smol", spawn::<Smol>),
        Comparison::new(
            "scheduler/yield",
            "200 tasks wake themselves and return `Pending`",
        )
        .figure(Figure::time_per("yield").bar("tokio", 3.0).bar("smol", 1.2))
        .timed("dunlin", yields::<Dunlin>)
        .timed("tokio", yields::<Tokio>)
        .timed("smol", yields::<Smol>),
        Comparison::new(
            "scheduler/ping-pong",
            "100 pairs in ping-pong over tokio's channels",
        )
        .figure(
            Figure::time_per("round trip")
                .bar("tokio", 1.2)
                .bar("smol", 1.2),
        )
        .timed("dunlin", ping_pong::<Dunlin>)
        .timed("tokio", ping_pong::<Tokio>)
        .timed("smol", ping_pong::<Smol>),
        Comparison::new(
            "scheduler/beside-yields",
            "batches of 64 tasks that compute for 20 µs, beside 8 of tokio's that keep yielding",
        )
        .figure(Figure::time_per("task").bar("tokio", 0.9))
        .probe("dunlin", |params| {
            batches::<Dunlin>(params, 8, Duration::ZERO)
        })
        .probe("tokio", |params| {
            batches::<Tokio>(params, 8, Duration::ZERO)
        }),
        Comparison::new(
            "scheduler/beside-sleeps",
            "the same, beside 2 of tokio's that block for 2 ms between yields",
        )
        .figure(Figure::time_per("task"))
        .probe("dunlin", |params| batches::<Dunlin>(params, 2, SLEEP))
        .probe("tokio", |params| batches::<Tokio>(params, 2, SLEEP)),
        Comparison::new(
            "scheduler/idle-memory",
            "a million tasks that wait for ever",
        )
        .figure(Figure::lower("memory per task", "B").at_most(96.0))
        .rounds(3)
        .probe("dunlin", idle_memory::<Dunlin>)
        .probe("tokio", idle_memory::<Tokio>)
        .probe("smol", idle_memory::<Smol>),
        // The limit leaves room for the measuring thread's own sleep and wake.
        Comparison::new("scheduler/idle-cpu", "half a second with nothing to do")
            .figure(Figure::lower("processor time", "ns").at_most(250_000.0))
            .rounds(3)
            .probe("dunlin", idle_cpu::<Dunlin>),
        Comparison::new(
            "scheduler/ticker-cpu",
            "nothing to do but a tick every 10 ms",
        )
        .figure(Figure::lower("CPU per tick", "ns").bar("tokio", 1.0 / 1.5))
        .probe("dunlin", ticker_cpu::<Dunlin>)
        .probe("tokio", ticker_cpu::<Tokio>),
    ]
}

pub(crate) fn spawn<R: Runtime>(params: Params) -> Workload {
    spawn_among::<R>(params, 10_000)
}

pub(crate) fn spawn_among<R: Runtime>(params: Params, tasks: usize) -> Workload {
    let tasks = params.scaled(tasks);
    R::workload(params, tasks, move || async move {
        let handles: Vec<_> = (0..tasks).map(|_| R::spawn(async {})).collect();
        let mut joined = 0;
        for handle in handles {
            R::output::<()>(handle.await);
            joined += 1;
        }
        joined
    })
}

/// The time for each task, while `others` of tokio's tasks each block for `pause` and yield.
fn batches<R: Runtime>(params: Params, others: usize, pause: Duration) -> [f64; 1] {
    const BATCH: usize = 64;
    let batches = params.scaled(200);
    let task = |_| async {
        compute(Duration::from_micros(20));
        1
    };
    [R::start(params).run(async move {
        for _ in 0..others {
            tokio::spawn(async move {
                loop {
                    thread::sleep(pause);
                    tokio::task::yield_now().await;
                }
            });
        }
        let start = Instant::now();
        for _ in 0..batches {
            assert_eq!(R::spawn_and_sum((0..BATCH).map(task)).await, BATCH);
        }
        start.elapsed().as_nanos() as f64 / (batches * BATCH) as f64
    })]
}

pub(crate) fn yields<R: Runtime>(params: Params) -> Workload {
    yields_among::<R>(params, 200)
}

pub(crate) fn yields_among<R: Runtime>(params: Params, tasks: usize) -> Workload {
    let (tasks, yields) = (params.scaled(tasks), (200_000 / tasks).max(20));
    let task = move |_| async move {
        for _ in 0..yields {
            wake_self().await;
        }
        yields
    };
    R::workload(params, tasks * yields, move || async move {
        R::spawn_and_sum((0..tasks).map(task)).await
    })
}

pub(crate) fn ping_pong<R: Runtime>(params: Params) -> Workload {
    ping_pong_among::<R>(params, 200)
}

pub(crate) fn ping_pong_among<R: Runtime>(params: Params, tasks: usize) -> Workload {
    let (pairs, round_trips) = (params.scaled(tasks / 2), (100_000 / tasks).max(10));
    let pair = move |_| async move {
        let (ping, mut pings) = mpsc::channel(1);
        let (pong, mut pongs) = mpsc::channel(1);
        let partner = R::spawn(async move {
            while let Some(count) = pings.recv().await {
                pong.send(count + 1).await.expect("the pinger listens");
            }
        });
        let mut count: usize = 0;
        for _ in 0..round_trips {
            ping.send(count).await.expect("the partner listens");
            count = pongs.recv().await.expect("the partner answers");
        }
        drop(ping);
        R::output::<()>(partner.await);
        count
    };
    R::workload(params, pairs * round_trips, move || async move {
        R::spawn_and_sum((0..pairs).map(pair)).await
    })
}

fn idle_memory<R: Runtime>(params: Params) -> [f64; 1] {
    static STARTED: AtomicUsize = AtomicUsize::new(0);
    let tasks = params.scaled(1_000_000);
    let runtime = R::start(params);
    // The handles are the application's memory, so their pages are touched beforehand.
    let mut handles: Vec<Option<R::Task<()>>> = (0..tasks).map(|_| black_box(None)).collect();
    let before = process::resident_bytes();
    let _handles = runtime.run(async move {
        handles.fill_with(|| {
            Some(R::spawn(async {
                STARTED.fetch_add(1, Relaxed);
                future::pending::<()>().await;
            }))
        });
        while STARTED.load(Relaxed) < tasks {
            wake_self().await;
        }
        handles
    });
    [(process::resident_bytes() - before) / tasks as f64]
}

fn idle_cpu<R: Runtime>(params: Params) -> [f64; 1] {
    let runtime = R::start(params);
    runtime.run(async { R::spawn_and_sum((0..1000).map(|_| async { 1 })).await });
    thread::sleep(Duration::from_millis(200));
    let before = process::cpu_time();
    thread::sleep(Duration::from_millis(500));
    [(process::cpu_time() - before).as_nanos() as f64]
}

fn ticker_cpu<R: Runtime>(params: Params) -> [f64; 1] {
    const TICKS: u32 = 100;
    let used = R::start(params).run(async {
        tokio::time::sleep(Duration::from_millis(50)).await;
        let mut interval = tokio::time::interval(Duration::from_millis(10));
        interval.tick().await;
        let before = process::cpu_time();
        for _ in 0..TICKS {
            interval.tick().await;
        }
        process::cpu_time() - before
    });
    [(used / TICKS).as_nanos() as f64]
}
