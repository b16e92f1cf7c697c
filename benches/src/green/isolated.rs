//! Isolated green threads beside OS threads, which is what safe synchronous code uses otherwise.

use super::threads::{BlockingPool, Isolated, May, Messaging, OsThreads};
use super::{fan_out, spawn, yields};
use crate::harness::{Comparison, Figure, Params, Workload, process};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

pub(super) fn comparisons() -> Vec<Comparison> {
    macro_rules! all {
        ($comparison:expr, $method:ident, $work:ident $(, $count:literal)?) => {
            $comparison
                .$method("dunlin", $work::<Isolated $(, $count)?>)
                .$method("threads", $work::<OsThreads $(, $count)?>)
                .$method("may", $work::<May $(, $count)?>)
                .$method("spawn_blocking", $work::<BlockingPool $(, $count)?>)
        };
    }
    let timed = |name, title, operation, bar| {
        Comparison::new(name, title).figure(Figure::time_per(operation).bar("threads", bar))
    };
    let spawn_warm = timed(
        "isolated/spawn",
        "an isolated green thread spawns 500 and joins them, again and again",
        "thread",
        90.0,
    );
    let spawn_cold = timed(
        "isolated/spawn-cold",
        "the first 500 of a process start, are sent a message each, and are joined",
        "thread",
        0.8,
    );
    let yielding = timed(
        "isolated/yield",
        "200 isolated green threads yield",
        "yield",
        18.0,
    );
    let one_pair = timed(
        "isolated/ping-pong-1",
        "two isolated green threads exchange messages",
        "round trip",
        36.0,
    );
    let many_pairs = timed(
        "isolated/ping-pong-100",
        "100 pairs of isolated green threads exchange messages",
        "round trip",
        10.0,
    );
    let blocking = timed(
        "isolated/blocking",
        "200 isolated green threads each block for 1 ms and yield, 50 times",
        "call",
        0.5,
    );
    let memory = Comparison::new("isolated/parked-memory", "5,000 wait for a message")
        .figure(Figure::lower("memory each, the kernel's included", "B").bar("threads", 0.8))
        .rounds(3);
    vec![
        all!(spawn_warm, timed, spawn),
        all!(spawn_cold, probe, first_spawns),
        all!(yielding, timed, yields),
        all!(one_pair, timed, ping_pong, 1),
        all!(many_pairs, timed, ping_pong, 100),
        (blocking.timed("dunlin", block::<Isolated>)).timed("threads", block::<OsThreads>),
        all!(memory, probe, parked_memory),
    ]
}

/// Starts `count` threads that each call `started` and wait for a message. Returns what ends them.
fn start_waiting<T: Messaging>(count: usize, started: fn()) -> impl FnOnce() -> usize {
    let start = |_| {
        let (sender, mut receiver) = T::channel();
        let body = move || {
            started();
            T::receive(&mut receiver)
        };
        (sender, T::spawn(body))
    };
    let (senders, handles): (Vec<_>, Vec<_>) = (0..count).map(start).unzip();
    move || {
        senders.iter().for_each(|sender| T::send(sender, 1));
        handles.into_iter().map(T::join).sum()
    }
}

/// All are alive at once, so that no pool can serve one with another's thread.
fn first_spawns<T: Messaging>(params: Params) -> [f64; 1] {
    let (threads, count) = (T::start(params), params.scaled(500));
    let start = Instant::now();
    assert_eq!(
        threads.run(move || start_waiting::<T>(count, || ())()),
        count
    );
    [start.elapsed().as_nanos() as f64 / count as f64]
}

fn ping_pong<T: Messaging, const PAIRS: usize>(params: Params) -> Workload {
    const TRIPS: usize = 1000;
    let (threads, pairs) = (T::start(params), params.scaled(PAIRS));
    let start_pair = |_| {
        let ((ping, mut pinged), (pong, mut ponged)) = (T::channel(), T::channel());
        let server = T::spawn(move || {
            (0..TRIPS).for_each(|_| T::send(&pong, T::receive(&mut pinged) + 1));
            0
        });
        let client = T::spawn(move || {
            (0..TRIPS).fold(0, |count, _| {
                T::send(&ping, count);
                T::receive(&mut ponged)
            })
        });
        [server, client]
    };
    let root = move || {
        let handles = Vec::from_iter((0..pairs).flat_map(start_pair));
        handles.into_iter().map(T::join).sum()
    };
    Workload::new(pairs * TRIPS, move || {
        assert_eq!(threads.run(root), pairs * TRIPS);
    })
}

fn block<T: Messaging>(params: Params) -> Workload {
    const CALLS: usize = 50;
    fan_out::<T>(params, params.scaled(200), CALLS, || {
        for _ in 0..CALLS {
            thread::sleep(Duration::from_millis(1));
            T::yield_now();
        }
        CALLS
    })
}

fn parked_memory<T: Messaging>(params: Params) -> [f64; 1] {
    static PARKED: AtomicUsize = AtomicUsize::new(0);
    let (threads, count) = (T::start(params), params.scaled(5000));
    let measure = || {
        thread::sleep(Duration::from_millis(300));
        process::resident_bytes() + process::page_table_bytes() + kernel_bytes()
    };
    let before = measure();
    threads.run(move || {
        std::mem::forget(start_waiting::<T>(count, || {
            _ = PARKED.fetch_add(1, Relaxed)
        }));
        0
    });
    while PARKED.load(Relaxed) < count {
        thread::sleep(Duration::from_millis(10));
    }
    let each = (measure() - before) / count as f64;
    // The sample's process is about to exit, and a shutdown would wait for them.
    std::mem::forget(threads);
    [each]
}

/// The kernel's stacks and its structures for threads and mappings. Linux counts them only for the
/// whole machine.
fn kernel_bytes() -> f64 {
    let figures = std::fs::read_to_string("/proc/meminfo").expect("memory figures need /proc");
    let kibibytes = |key| {
        let line = figures.lines().find_map(|line| line.strip_prefix(key));
        let number = line.and_then(|line| line.trim_end_matches("kB").trim().parse::<f64>().ok());
        number.unwrap_or_else(|| panic!("/proc/meminfo has no {key}"))
    };
    (kibibytes("KernelStack:") + kibibytes("SUnreclaim:")) * 1024.0
}
