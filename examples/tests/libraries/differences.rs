//! What the manual says about tokio's own task functions on dunlin.

use std::rc::Rc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::{LocalSet, spawn_blocking, spawn_local};

use crate::fixture::{run, runtime};

#[test]
fn tokios_blocking_jobs_can_wait_for_timers_and_spawn_on_dunlin() {
    run(async {
        let job = spawn_blocking(|| {
            Handle::current().block_on(tokio::time::sleep(Duration::from_millis(1)));
            dunlin::spawn(async { 7 })
        });
        assert_eq!(job.await.unwrap().await.unwrap(), 7);
    });
}

#[test]
fn tokios_task_locals_follow_a_task_that_moves() {
    tokio::task_local!(static REQUEST: u32);
    run(REQUEST.scope(7, async {
        for worker in 0..2 {
            dunlin::task::migrate_to(worker).await;
            tokio::task::yield_now().await;
            assert_eq!(REQUEST.get(), 7);
        }
    }));
}

#[test]
fn a_local_set_runs_in_block_on_and_in_a_pinned_task() {
    let local = async || {
        let set = LocalSet::new();
        *set.run_until(async { spawn_local(async { Rc::new(7) }).await.unwrap() })
            .await
    };
    assert_eq!(runtime().block_on(local()), 7);
    run(async move { assert_eq!(dunlin::task::spawn_pinned(local).await.unwrap(), 7) });
}
