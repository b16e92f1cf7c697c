//! The metrics for a dashboard, on each flavour of runtime.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use dunlin::green::{self, Isolation};
use dunlin::runtime::{Builder, Runtime, RuntimeMetrics};
use dunlin::task::yield_now;

use crate::dumps::{Spawn, dump_where};
use crate::support::eventually;
use crate::{block_worker, gate, millis, run, runtime};

/// Calls `test` with a runtime of each flavour, which another thread drives meanwhile.
fn on_each_flavour(test: impl Fn(&Runtime)) {
    let mut host = tokio::runtime::Builder::new_multi_thread();
    let host = host
        .worker_threads(1)
        .max_blocking_threads(2)
        .enable_all()
        .build()
        .unwrap();
    let mut builders = [(); 5].map(|()| Builder::new());
    builders[0] = Builder::new_current_thread();
    builders[1].worker_threads(2);
    builders[2].worker_threads(2).seed(1);
    builders[3].worker_threads(2).tokio_pool(true);
    builders[4]
        .worker_threads(2)
        .tokio_handle(host.handle().clone());
    for (flavour, mut builder) in builders.into_iter().enumerate() {
        println!("flavour {flavour}");
        let runtime = builder.max_blocking_threads(2).build().unwrap();
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                runtime.block_on(async {
                    // Or a seeded run would take a slow test for a deadlock.
                    let _socket = tokio::net::UdpSocket::bind("127.0.0.1:0").await.unwrap();
                    _ = stopped.await;
                });
            });
            let _stop = stop;
            test(&runtime);
        });
    }
}

fn busy(runtime: &Runtime) -> Duration {
    runtime.metrics().workers().iter().map(|it| it.busy).sum()
}

fn await_more_busy_time(runtime: &Runtime) {
    let (start, mut last) = (busy(runtime), Duration::ZERO);
    eventually(|| {
        let now = busy(runtime);
        assert!(now >= std::mem::replace(&mut last, now));
        now > start + millis(20)
    });
}

#[test]
fn busy_time_grows_in_a_stuck_poll_and_stands_still_in_sleep() {
    on_each_flavour(|runtime| {
        let (gate, latch) = gate();
        runtime.spawn(async { gate.block() });
        latch.await_arrival();
        await_more_busy_time(runtime);
        drop(latch);
        eventually(|| {
            let before = busy(runtime);
            std::thread::sleep(millis(5));
            let metrics = runtime.metrics();
            let sleeps = |worker| metrics.worker_park_unpark_count(worker) % 2 == 1;
            busy(runtime) == before && (0..metrics.num_workers()).all(sleeps)
        });
    });
}

#[test]
fn busy_time_includes_green_threads() {
    on_each_flavour(|runtime| {
        let (gate, latch) = gate();
        Spawn::Pinned.on(runtime, || gate.block());
        latch.await_arrival();
        await_more_busy_time(runtime);
    });
}

#[test]
fn a_worker_that_only_polls_for_events_is_busy_and_does_not_park() {
    let (start, runtime, stop) = (Instant::now(), runtime(1), Arc::new(AtomicBool::new(false)));
    let ((gate, latch), is_stopped) = (gate(), stop.clone());
    runtime.spawn(async move {
        // Pinned, so that no backup can take it from the worker.
        dunlin::task::spawn_pinned(|| async move {
            let _ = gate.0.send(());
            while !is_stopped.load(SeqCst) {
                yield_now().await;
            }
        });
    });
    latch.await_arrival();
    let changes = runtime.metrics().worker_park_unpark_count(0);
    await_more_busy_time(&runtime);
    let metrics = runtime.metrics();
    assert_eq!(
        (metrics.worker_park_unpark_count(0), changes % 2),
        (changes, 0)
    );
    assert!(metrics.worker_total_busy_duration(0) <= start.elapsed());
    stop.store(true, SeqCst);
}

#[test]
fn busy_time_includes_tokios_tasks() {
    let (runtime, (gate, latch)) = (runtime(1), gate());
    run(&runtime, async {
        drop(tokio::spawn(async { gate.block() }))
    });
    latch.await_arrival();
    await_more_busy_time(&runtime);
}

#[test]
fn tokios_tasks_are_counted_wherever_they_are() {
    on_each_flavour(|runtime| {
        eventually(|| runtime.metrics().num_tokio_tasks() == 0);
        let tasks = run(runtime, async {
            let mut tasks = Vec::new();
            for _ in 0..5 {
                tasks.push(tokio::spawn(pending::<()>()));
                yield_now().await;
            }
            tasks
        });
        eventually(|| runtime.metrics().num_tokio_tasks() == 5);
        tasks.iter().for_each(|task| task.abort());
        eventually(|| runtime.metrics().num_tokio_tasks() == 0);
    });
}

#[test]
fn the_blocking_pool_shows_its_threads_and_its_queue() {
    let pool = |it: RuntimeMetrics| {
        (
            it.num_blocking_threads(),
            it.num_idle_blocking_threads(),
            it.blocking_queue_depth(),
        )
    };
    on_each_flavour(|runtime| {
        assert_eq!(pool(runtime.metrics()), (0, 0, 0));
        let latches = [(); 5].map(|()| {
            let (gate, latch) = gate();
            runtime.spawn_blocking(|| gate.block());
            latch
        });
        eventually(|| pool(runtime.metrics()) == (2, 0, 3));
        assert_eq!(runtime.metrics().num_alive_tasks(), 0);
        drop(latches);
        eventually(|| matches!(pool(runtime.metrics()), (threads, idle, 0) if threads == idle));
    });
}

#[test]
fn the_threads_of_tokios_own_blocking_jobs_count() {
    for is_pool_for_all in [false, true] {
        let runtime = Builder::new()
            .worker_threads(2)
            .tokio_pool(is_pool_for_all)
            .build()
            .unwrap();
        let (gate, _latch) = gate();
        run(&runtime, async {
            drop(tokio::task::spawn_blocking(|| gate.block()))
        });
        eventually(|| runtime.metrics().num_blocking_threads() == 1);
    }
}

#[test]
fn green_threads_are_counted_by_kind() {
    let kinds = |it: RuntimeMetrics| {
        let (pinned, migrating) = (
            it.num_pinned_green_threads(),
            it.num_migrating_green_threads(),
        );
        [
            pinned,
            migrating,
            it.num_isolated_green_threads(),
            it.num_alive_tasks(),
        ]
    };
    on_each_flavour(|runtime| {
        let spawns = [
            [Spawn::Pinned; 4].as_slice(),
            &[Spawn::Migrating; 3],
            &[Isolation::Switch, Isolation::OsThread].map(Spawn::Isolated),
        ]
        .concat();
        // A kind does not follow what the green thread does.
        let body = || green::pinned(|| green::wait(pending()));
        let threads = Vec::from_iter(spawns.iter().map(|spawn| spawn.on(runtime, body)));
        assert_eq!(kinds(runtime.metrics()), [4, 3, 2, 9]);
        dump_where(runtime, |dump| dump.matches(": waiting").count() == 3);
        assert_eq!(kinds(runtime.metrics()), [4, 3, 2, 9]);
        threads.iter().for_each(|thread| thread.abort());
        eventually(|| kinds(runtime.metrics()) == [0; 4]);
    });
}

#[test]
fn a_backup_counts_while_it_covers() {
    let runtime = runtime(1);
    let latch = block_worker(&runtime, 0);
    eventually(|| runtime.metrics().num_backup_threads() == 1);
    drop(latch);
    eventually(|| runtime.metrics().num_backup_threads() == 0);
}
