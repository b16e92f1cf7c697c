//! What the manual says about tokio's own task functions on dunlin.

use std::rc::Rc;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{LocalSet, block_in_place, spawn_blocking, spawn_local};

use crate::fixture::{builder, run, run_on, runtime};

#[test]
fn tokios_block_in_place_panics_only_in_the_tokio_tasks_of_a_first_poll() {
    run(async {
        assert_eq!(block_in_place(|| 1), 1);
        let tokios = tokio::spawn(async { block_in_place(|| 2) });
        let dunlins = tokio::spawn(async { dunlin::task::block_in_place(|| 3) });
        dunlin::task::yield_now().await;
        let later = tokio::spawn(async { block_in_place(|| 4) });

        let panic = tokios.await.unwrap_err();
        assert!(panic.to_string().contains("block_in_place"), "{panic}");
        assert_eq!((dunlins.await.unwrap(), later.await.unwrap()), (3, 4));
    });
}

#[test]
fn with_the_pool_tokio_is_multi_threaded_from_the_first_poll() {
    run_on(builder(2, true).build().unwrap(), async {
        let tokio = Handle::current();
        assert_eq!(tokio.runtime_flavor(), RuntimeFlavor::MultiThread);
        assert_eq!(tokio.metrics().num_workers(), 2);
        let first = tokio::spawn(async { block_in_place(|| 1) });
        assert_eq!(first.await.unwrap(), 1);
    });
}

#[test]
fn tokio_describes_one_reactor_and_knows_no_dunlin_task() {
    run(async {
        assert_eq!(
            Handle::current().runtime_flavor(),
            RuntimeFlavor::CurrentThread
        );
        assert_eq!(Handle::current().metrics().num_workers(), 1);
        assert_eq!(tokio::task::try_id(), None);
        assert_eq!(
            tokio::spawn(async { dunlin::task::try_id() })
                .await
                .unwrap(),
            None
        );
    });
}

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
