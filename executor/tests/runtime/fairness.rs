//! No ready task starves. The bounds are those that the manual gives.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use dunlin::runtime::Runtime;
use dunlin::task::{spawn_pinned, yield_now};
use tokio::sync::Notify;

use crate::support::eventually;
use crate::{millis, run, runtime};

/// Nine polls, and as many again on a backup, should the worker seem to block.
const LOCAL_BOUND: u64 = 2 * 9 + 1;
const OUTSIDE_BOUND: u64 = 65;

type Polls = Arc<AtomicU64>;

fn count(polls: &Polls) {
    polls.fetch_add(1, SeqCst);
}

fn assert_bystanders_run(runtime: &Runtime, polls: &Polls) {
    eventually(|| polls.load(SeqCst) > 1000);
    for _ in 0..20 {
        let seen = polls.clone();
        let bystander = runtime.spawn(async move {
            let started = seen.load(SeqCst);
            yield_now().await;
            (started, seen.load(SeqCst) - started)
        });
        let queued = polls.load(SeqCst);
        let (started, while_local) = runtime.block_on(bystander).unwrap();
        assert!(
            started.saturating_sub(queued) <= OUTSIDE_BOUND,
            "{}",
            started - queued
        );
        assert!(while_local <= LOCAL_BOUND, "{while_local}");
    }
    run(runtime, async { tokio::time::sleep(millis(1)).await });
    run(runtime, async { tokio::spawn(async {}).await.unwrap() });
    run(runtime, async { spawn_pinned(yield_now).await.unwrap() });
}

#[test]
fn two_tasks_that_wake_each_other_starve_nobody() {
    let (runtime, polls) = (runtime(1), Polls::default());
    let bells = Arc::new([Notify::new(), Notify::new()]);
    bells[0].notify_one();
    for side in 0..2 {
        let (bells, polls) = (bells.clone(), polls.clone());
        runtime.spawn(async move {
            loop {
                bells[side].notified().await;
                count(&polls);
                bells[1 - side].notify_one();
            }
        });
    }
    assert_bystanders_run(&runtime, &polls);
}

#[test]
fn tasks_that_each_spawn_their_successor_starve_nobody() {
    fn succeed(polls: Polls) {
        dunlin::spawn(async move {
            count(&polls);
            succeed(polls);
        });
    }

    let (runtime, polls) = (runtime(1), Polls::default());
    runtime.block_on(async { succeed(polls.clone()) });
    assert_bystanders_run(&runtime, &polls);
}

#[test]
fn a_pinned_task_that_yields_for_ever_starves_nobody() {
    let (runtime, polls) = (runtime(1), Polls::default());
    let seen = polls.clone();
    runtime.block_on(async {
        spawn_pinned(|| async move {
            loop {
                count(&seen);
                yield_now().await;
            }
        });
    });
    assert_bystanders_run(&runtime, &polls);
}

#[test]
fn tokio_tasks_that_yield_for_ever_starve_nobody() {
    let runtime = runtime(1);
    run(&runtime, async {
        for _ in 0..3 {
            tokio::spawn(async {
                loop {
                    tokio::task::yield_now().await
                }
            });
        }
    });
    assert_eq!(
        run(&runtime, async {
            tokio::time::sleep(millis(5)).await;
            7
        }),
        7
    );
}

#[test]
fn the_shared_queue_is_served_while_the_ring_stays_full() {
    let runtime = runtime(1);
    run(&runtime, async {
        for _ in 0..2000 {
            dunlin::spawn(async {
                loop {
                    yield_now().await
                }
            });
        }
    });
    assert_eq!(
        run(&runtime, async {
            yield_now().await;
            7
        }),
        7
    );
}
