//! The manual's differences from tokio are real, and `tokio_pool(true)` cures those that it says.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use dunlin::runtime::{Builder, Handle, Runtime};
use dunlin::task::migrate_to;
use tokio::runtime::RuntimeFlavor;

use crate::places::{get_pool, pooled};
use crate::support::{DEADLINE, eventually};
use crate::{gate, millis, run, runtime};

#[track_caller]
fn assert_cured_by_tokio_pool(is_as_on_tokio: impl Fn(&Runtime) -> bool) {
    assert!(!is_as_on_tokio(&runtime(2)), "there is no such difference");
    assert!(is_as_on_tokio(&pooled(2)), "the pool does not cure it");
}

#[test]
fn the_first_spawns_share_a_thread() {
    assert_cured_by_tokio_pool(|runtime| {
        let ((gate, latch), (reports, report)) = (gate(), mpsc::channel());
        let tokio = run(runtime, async {
            tokio::spawn(async { gate.block() });
            tokio::spawn(async move { reports.send(()) });
            tokio::runtime::Handle::current()
        });
        latch.await_arrival();
        let patience = match tokio.runtime_flavor() {
            RuntimeFlavor::MultiThread => DEADLINE,
            _ => millis(100),
        };
        report.recv_timeout(patience).is_ok()
    });
}

#[test]
fn the_first_spawns_cannot_block_in_place() {
    let works = |runtime: &Runtime, call: fn()| {
        let spawn = async move { tokio::spawn(async move { call() }).await };
        run(runtime, spawn).is_ok()
    };
    assert_cured_by_tokio_pool(|it| works(it, || tokio::task::block_in_place(|| ())));
    let block_on = || dunlin::task::block_in_place(|| Handle::current().block_on(async {}));
    assert_cured_by_tokio_pool(|it| works(it, block_on));
}

#[test]
fn a_stored_handle_stays_a_reactor() {
    assert_cured_by_tokio_pool(|runtime| {
        run(runtime, async {
            let stored = tokio::runtime::Handle::current();
            get_pool().await;
            stored.runtime_flavor() == RuntimeFlavor::MultiThread
        })
    });
}

#[test]
fn each_reactor_has_its_own_limit_on_blocking_threads() {
    let has_one_limit = |tokio_pool| {
        let mut builder = Builder::new();
        builder.worker_threads(2).max_blocking_threads(1);
        let runtime = builder.tokio_pool(tokio_pool).build().unwrap();
        run(&runtime, async {
            let mut threads = Vec::new();
            for worker in 0..2 {
                migrate_to(worker).await;
                let job = tokio::task::spawn_blocking(|| thread::current().id());
                threads.push(job.await.unwrap());
            }
            threads[0] == threads[1]
        })
    };
    assert!(!has_one_limit(false) && has_one_limit(true));
}

#[test]
fn neither_runtime_knows_the_others_tasks() {
    let runtime = pooled(2);
    run(&runtime, async {
        assert_eq!(tokio::task::try_id(), None);
        let ours = tokio::spawn(async { dunlin::task::try_id() });
        assert_eq!(ours.await.unwrap(), None);
        tokio::spawn(pending::<()>());
    });
    eventually(|| runtime.metrics().num_alive_tasks() == 0);
}

#[test]
fn metrics_are_a_snapshot() {
    let runtime = runtime(1);
    let before = runtime.metrics();
    runtime.spawn(pending::<()>());
    let after = runtime.metrics();
    assert_eq!((before.num_alive_tasks(), after.num_alive_tasks()), (0, 1));
}

#[test]
fn some_calls_that_panic_on_tokio_do_not() {
    struct Faulty;

    impl Wake for Faulty {
        fn wake(self: Arc<Self>) {}
    }

    impl Drop for Faulty {
        fn drop(&mut self) {
            panic!("expected");
        }
    }

    dunlin::task_local!(static NUMBER: u32);
    let nested = || NUMBER.with(|outer| outer + NUMBER.sync_scope(2, || NUMBER.get()));
    assert_eq!(NUMBER.sync_scope(1, nested), 3);

    let (outer, inner) = (runtime(1), pooled(1));
    let of_inner = inner.spawn(pending::<()>());
    run(&outer, async { drop(inner) });
    assert!(of_inner.is_finished());

    let (mut task, waker) = (outer.spawn(pending::<()>()), Waker::from(Arc::new(Faulty)));
    let poll = Pin::new(&mut task).poll(&mut Context::from_waker(&waker));
    drop(waker);
    assert!(poll.is_pending() && catch_unwind(AssertUnwindSafe(|| drop(task))).is_ok());
}
