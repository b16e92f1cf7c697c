//! The manual's differences from tokio are real.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

use crate::places::pooled;
use crate::support::eventually;
use crate::{run, runtime, tokio_of};

#[test]
fn tokio_counts_the_spare_cores_among_its_workers() {
    assert_eq!(tokio_of(&runtime(2)).metrics().num_workers(), 6);
}

#[test]
fn neither_runtime_knows_the_others_tasks() {
    let runtime = runtime(2);
    run(&runtime, async {
        let ours = tokio::spawn(async { dunlin::task::try_id() });
        assert_eq!(ours.await.unwrap(), None);
        tokio::spawn(pending::<()>());
    });
    eventually(|| runtime.metrics().num_alive_tasks() == 0);
    assert_eq!(run(&pooled(1), async { tokio::task::try_id() }), None);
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
