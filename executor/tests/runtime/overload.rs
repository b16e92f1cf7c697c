//! Rescue and fairness when a second thing goes wrong during the first.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread::{self, ThreadId};

use dunlin::fork::join;
use dunlin::runtime::{Handle, Runtime};
use dunlin::task::{block_in_place, spawn_pinned, yield_now};
use tokio::time::sleep;

use crate::support::{DEADLINE, eventually, isolated};
use crate::{block_in_task, block_in_tokio_task, block_worker, gate, millis, run, runtime};

fn stalls(runtime: &Runtime) -> u64 {
    let metrics = runtime.metrics();
    metrics.workers().iter().map(|worker| worker.stalls).sum()
}

#[test]
fn slow_tasks_that_keep_coming_from_outside_starve_nobody() {
    const YIELDS: usize = 20;

    /// Has another thread spawn its successor, then takes long, but too short for a stall.
    fn relay(handle: &Handle, worker: ThreadId, polls: Arc<AtomicUsize>) {
        let next = handle.clone();
        let task = async move {
            if polls.fetch_add(usize::from(thread::current().id() == worker), Relaxed) < 500 {
                relay(&next, worker, polls);
                thread::sleep(millis(4));
            }
        };
        thread::scope(|scope| drop(scope.spawn(|| drop(handle.spawn(task)))));
    }

    let bystander = || async {
        let polls = Arc::new(AtomicUsize::new(0));
        relay(&Handle::current(), thread::current().id(), polls.clone());
        for _ in 0..YIELDS {
            yield_now().await;
        }
        polls.load(Relaxed)
    };
    let polls = run(&runtime(1), async move { spawn_pinned(bystander).await });
    let polls = polls.unwrap();
    assert!(polls <= 2 * YIELDS, "it waited for {polls} polls");
}

#[test]
fn more_tasks_than_backups_can_block_in_place_together() {
    const TASKS: usize = 60;
    isolated(|| {
        let (runtime, barrier) = (runtime(1), Arc::new(Barrier::new(TASKS)));
        let spawn = |_| {
            let barrier = barrier.clone();
            runtime.spawn(async move { block_in_place(|| barrier.wait().is_leader()) })
        };
        let tasks = Vec::from_iter((0..TASKS).map(spawn));
        let is_leader = tasks
            .into_iter()
            .map(|task| runtime.block_on(task).unwrap());
        assert_eq!(is_leader.map(usize::from).sum::<usize>(), 1);
        // A loaded machine may stall a few polls by itself.
        assert!(stalls(&runtime) < TASKS as u64 / 2);
    });
}

#[test]
fn timers_fire_though_the_last_stalls_rescuer_is_still_stuck() {
    let runtime = runtime(1);
    let (in_first, in_slow) = (block_in_task(&runtime), block_in_tokio_task(&runtime));
    eventually(|| stalls(&runtime) >= 1);

    drop(in_first);
    let _second = block_worker(&runtime, 0);
    eventually(|| stalls(&runtime) >= 2);
    thread::sleep(millis(50));
    drop(in_slow);
    run(&runtime, async { sleep(millis(1)).await });
}

#[test]
fn a_subscriber_that_blocks_does_not_stop_the_rescue() {
    static OUTPUT: Mutex<()> = Mutex::new(());

    isolated(|| {
        let writer = || {
            drop(OUTPUT.lock());
            io::sink()
        };
        tracing_subscriber::fmt().with_writer(writer).init();
        let (runtime, _full_pipe) = (runtime(1), OUTPUT.lock());
        runtime.spawn(async { tracing::info!("this waits for the pipe too") });
        eventually(|| stalls(&runtime) > 0);
        run(&runtime, async { sleep(millis(1)).await });
    });
}

#[test]
fn a_pinned_task_that_has_not_started_takes_whichever_worker_comes_back() {
    for back in 0..2 {
        let runtime = runtime(2);
        let mut latches = vec![block_worker(&runtime, 0), block_worker(&runtime, 1)];
        let (starts, started) = mpsc::channel();
        run(&runtime, async {
            spawn_pinned(move || async move { starts.send(dunlin::runtime::worker_index()) });
            yield_now().await;
        });
        latches.remove(back);
        assert_eq!(started.recv_timeout(DEADLINE), Ok(Some(back)));
    }
}

#[test]
fn a_computation_that_began_on_a_backup_goes_to_the_workers_when_they_come_back() {
    let runtime = crate::places::pooled(1);
    let worker = run(&runtime, async { thread::current().id() });
    let latch = block_worker(&runtime, 0);
    let (gate, began) = gate();
    let computation = runtime.spawn(async move {
        gate.block();
        let start = std::time::Instant::now();
        let leaf = move || async move { thread::current().id() == worker };
        while start.elapsed() < DEADLINE {
            if join(leaf(), leaf()).await.1 {
                return true;
            }
        }
        false
    });
    began.await_arrival();
    drop((began, latch));
    assert!(runtime.block_on(computation).unwrap());
}

#[test]
fn timers_fire_for_more_tasks_in_block_in_place_than_there_are_blocking_threads() {
    isolated(|| {
        let mut builder = dunlin::runtime::Builder::new();
        let runtime = builder
            .worker_threads(2)
            .max_blocking_threads(2)
            .build()
            .unwrap();
        let nap = || Handle::current().block_on(async { sleep(millis(20)).await });
        let tasks = [(); 20].map(|()| runtime.spawn(async move { block_in_place(nap) }));
        tasks
            .into_iter()
            .for_each(|task| runtime.block_on(task).unwrap());
    });
}

#[test]
fn a_home_starts_though_the_function_for_its_name_panics() {
    let mut builder = dunlin::runtime::Builder::new();
    builder.thread_name_fn(|| {
        assert_ne!(thread::current().name(), Some("dunlin-monitor"));
        "named".into()
    });
    let runtime = builder.worker_threads(1).build().unwrap();
    run(&runtime, async { spawn_pinned(|| async {}).await }).unwrap();
}
