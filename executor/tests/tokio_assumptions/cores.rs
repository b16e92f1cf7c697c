//! A multi-threaded runtime as the monitor sees it, for `bridge/{cores,spares,runtime}.rs`.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicIsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime, worker_index};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::support::{DEADLINE, eventually, isolated};

const THREADS: isize = 3;

/// A runtime, and how many of its workers are awake according to its hooks.
fn watched() -> (Runtime, impl Fn() -> isize) {
    let awake = Arc::new(AtomicIsize::new(THREADS));
    let add = |change| {
        let awake = awake.clone();
        move || _ = awake.fetch_add(change, SeqCst)
    };
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(THREADS as usize).enable_all();
    builder.on_thread_park(add(-1)).on_thread_unpark(add(1));
    (builder.build().unwrap(), move || awake.load(SeqCst))
}

#[test]
fn workers_start_awake_and_their_park_and_unpark_hooks_come_in_pairs() {
    let (runtime, awake) = watched();
    for _ in 0..20 {
        eventually(|| awake() == 0);
        let task = runtime.spawn(async {
            sleep(Duration::from_millis(1)).await;
            // This moves a worker to another thread.
            block_in_place(|| std::thread::sleep(Duration::from_millis(1)));
        });
        runtime.block_on(task).unwrap();
        assert!((0..=THREADS).contains(&awake()));
    }
    eventually(|| awake() == 0);
}

#[test]
fn a_spawn_has_a_parked_core_take_over_the_drivers() {
    let (runtime, awake) = watched();
    for _ in 0..5 {
        eventually(|| awake() == 0);
        let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        // The timer has it run on the worker that holds the drivers, while the others sleep.
        runtime.spawn(async move {
            sleep(Duration::from_millis(10)).await;
            arrive.send(()).unwrap();
            released.recv_timeout(DEADLINE * 2)
        });
        arrived.recv_timeout(DEADLINE).unwrap();
        eventually(|| awake() == 1);

        let (ring, rung) = mpsc::channel();
        let handle = runtime.handle().clone();
        std::thread::spawn(move || {
            handle.block_on(async { sleep(Duration::from_millis(1)).await });
            ring.send(())
        });
        runtime.spawn(async {});
        rung.recv_timeout(DEADLINE).unwrap();
        drop(release);
    }
}

#[test]
fn the_thread_hooks_cover_workers_blocking_jobs_and_block_in_place() {
    thread_local!(static HAS_STARTED: Cell<bool> = const { Cell::new(false) });

    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1);
    let runtime = (builder.on_thread_start(|| HAS_STARTED.set(true)).build()).unwrap();
    let task = runtime.spawn(async {
        let (report, reported) = mpsc::channel();
        tokio::spawn(async move { report.send(HAS_STARTED.get()) });
        let on_successor = block_in_place(|| reported.recv_timeout(DEADLINE).unwrap());
        let on_worker = HAS_STARTED.get();
        let in_job = tokio::task::spawn_blocking(|| HAS_STARTED.get()).await;
        [on_worker, on_successor, in_job.unwrap()]
    });
    assert_eq!(runtime.block_on(task).unwrap(), [true; 3]);
}

#[test]
fn a_refused_thread_fails_the_build_or_the_blocking_spawn_on_the_callers_thread() {
    isolated(|| {
        let mut builder = Builder::new_multi_thread();
        let built = catch_unwind(AssertUnwindSafe(|| {
            builder.thread_stack_size(1 << 60).build()
        }));
        assert!(!matches!(built, Ok(Ok(_))));

        let mut builder = Builder::new_current_thread();
        let runtime = builder.thread_stack_size(1 << 60).build().unwrap();
        catch_unwind(AssertUnwindSafe(|| runtime.spawn_blocking(|| ()))).unwrap_err();
    });
}

#[test]
fn block_in_place_gives_the_core_to_a_thread_that_calls_the_hooks() {
    let (parks, parked) = mpsc::channel();
    let mut builder = Builder::new_multi_thread();
    builder.on_thread_park(move || _ = parks.send((std::thread::current().id(), worker_index())));
    let runtime = builder.worker_threads(1).build().unwrap();
    let task = runtime.spawn(async move {
        let (this, mut parks) = (std::thread::current().id(), parked.into_iter());
        block_in_place(|| parks.find(|park| park.0 != this).unwrap().1)
    });
    assert_eq!(runtime.block_on(task).unwrap(), Some(0));
}

#[test]
fn a_busy_core_shows_progress_after_each_batch() {
    let mut builder = Builder::new_multi_thread();
    let runtime = builder.worker_threads(1).build().unwrap();
    let (metrics, mut seen) = (runtime.metrics(), Vec::new());
    let task = runtime.spawn(std::future::poll_fn(move |cx| {
        seen.push(metrics.worker_total_busy_duration(0));
        cx.waker().wake_by_ref();
        match seen.len() {
            1000 => std::task::Poll::Ready(std::mem::take(&mut seen)),
            _ => std::task::Poll::Pending,
        }
    }));
    let seen = runtime.block_on(task).unwrap();
    assert!(seen.chunk_by(|a, b| a == b).all(|batch| batch.len() <= 61));
}

#[test]
fn a_core_that_blocks_in_a_task_leaves_the_others_working() {
    let (runtime, awake) = watched();
    let releases = [(); THREADS as usize - 1].map(|()| {
        let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
        runtime.spawn(async move { (arrive.send(()), released.recv_timeout(DEADLINE * 2)) });
        arrived.recv_timeout(DEADLINE).unwrap();
        release
    });
    for _ in 0..20 {
        eventually(|| awake() == THREADS - 1);
        let task = runtime.spawn(async { sleep(Duration::from_millis(1)).await });
        eventually(|| task.is_finished());
    }
    drop(releases);
}
