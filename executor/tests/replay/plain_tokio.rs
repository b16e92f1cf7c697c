//! A library that uses dunlin works for an application that has only tokio.

use std::future::{pending, poll_fn};
use std::sync::{Arc, Barrier, Mutex};
use std::task::Poll;

use dunlin::task::{self, JoinSet};
use futures_util::FutureExt;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep};

use crate::support::Drops;
use crate::{millis, secs};

async fn library() {
    let task = dunlin::spawn(async {
        sleep(millis(1)).await;
        task::yield_now().await;
        assert!(tokio::task::try_id().is_some());
        task::id()
    });
    assert_eq!(task.id(), task.await.unwrap());
    let mut set = JoinSet::from_iter((0..100).map(|n| async move { n }));
    set.spawn_blocking(|| 50);
    assert_eq!(set.join_all().await.iter().sum::<u32>(), 5000);
    let endless = dunlin::spawn(pending::<()>());
    endless.abort();
    assert!(endless.await.unwrap_err().is_cancelled());
    assert!(
        dunlin::spawn(async { panic!("expected") })
            .await
            .unwrap_err()
            .is_panic()
    );
    let in_place = dunlin::spawn(async { task::block_in_place(|| 7) });
    assert_eq!(in_place.await.unwrap(), 7);
    assert!(dunlin::runtime::Handle::try_current().is_err());
}

#[tokio::test]
async fn on_the_current_thread_flavour() {
    library().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn on_the_multi_thread_flavour() {
    library().await;
    tokio::spawn(library()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn in_virtual_time() {
    let start = Instant::now();
    dunlin::spawn(sleep(secs(3000))).await.unwrap();
    assert_eq!(start.elapsed(), secs(3000));
    let alive = tokio::runtime::Handle::current()
        .metrics()
        .num_alive_tasks();
    assert_eq!(alive, 0);
}

#[test]
fn tasks_block_in_place_side_by_side() {
    let runtime = Builder::new_multi_thread()
        .worker_threads(1)
        .build()
        .unwrap();
    let barrier = Arc::new(Barrier::new(4));
    let wait = |barrier: Arc<Barrier>| async move { task::block_in_place(|| barrier.wait()) };
    let all = async {
        JoinSet::from_iter((0..4).map(|_| wait(barrier.clone())))
            .join_all()
            .await
    };
    assert_eq!(runtime.block_on(all).len(), 4);
}

#[test]
fn tokios_shutdown_cancels_them() {
    let (runtime, drops) = (Runtime::new().unwrap(), Drops::new());
    let handle = runtime.handle().clone();
    let spawn = || {
        let (_current, token) = (handle.enter(), drops.token());
        dunlin::spawn(async move { _ = (token, pending::<()>().await) })
    };
    let mut tasks = Vec::from_iter((0..100).map(|_| spawn()));
    drop(runtime);
    tasks.push(spawn());
    assert_eq!(drops.count(), 101);
    let errors = crate::current_thread().block_on(futures_util::future::join_all(tasks));
    assert!(errors.into_iter().all(|it| it.unwrap_err().is_cancelled()));
}

#[test]
fn an_abort_from_any_thread_reaches_a_task_that_waits() {
    let runtime = Runtime::new().unwrap();
    let _current = runtime.enter();
    for polls in 0..3 {
        let (polled, was_polled) = std::sync::mpsc::channel();
        let task = dunlin::spawn(async move {
            for _ in 0..polls {
                task::yield_now().await;
            }
            polled.send(()).unwrap();
            pending::<()>().await;
        });
        was_polled.recv().unwrap();
        task.abort_handle().abort();
        assert!(runtime.block_on(task).unwrap_err().is_cancelled());
    }
}

#[tokio::test]
async fn an_abort_in_a_poll_that_spends_the_budget_leaves_some_to_destructors() {
    let (send_handle, own_handle) = tokio::sync::oneshot::channel::<task::AbortHandle>();
    let (report, mut reports) = tokio::sync::mpsc::channel(1);
    let task = dunlin::spawn(async move {
        let _reports = scopeguard::guard((), |()| _ = report.send(()).now_or_never());
        own_handle.await.unwrap().abort();
        loop {
            tokio::task::consume_budget().await;
        }
    });
    send_handle.send(task.abort_handle()).unwrap();
    assert!(task.await.unwrap_err().is_cancelled());
    assert_eq!(reports.recv().await, Some(()));
}

#[test]
fn their_polls_come_in_the_order_of_tokios_own() {
    async fn steps(name: u8, order: Arc<Mutex<Vec<u8>>>) {
        for step in 0..4 {
            order.lock().unwrap().push(name);
            if (name + step).is_multiple_of(2) {
                task::yield_now().await;
            } else {
                wake_and_wait().await;
            }
        }
    }
    fn wake_and_wait() -> impl Future<Output = ()> {
        let mut has_waited = false;
        poll_fn(move |cx| {
            if std::mem::replace(&mut has_waited, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
    }
    let order = |spawn: fn(u8, Arc<Mutex<Vec<u8>>>)| {
        let order = Arc::<Mutex<Vec<u8>>>::default();
        let runtime = Builder::new_current_thread().build().unwrap();
        runtime.block_on(async {
            (0..3).for_each(|name| spawn(name, order.clone()));
            while Arc::strong_count(&order) > 1 {
                tokio::task::yield_now().await;
            }
        });
        Arc::into_inner(order).unwrap().into_inner().unwrap()
    };
    assert_eq!(
        order(|name, order| drop(dunlin::spawn(steps(name, order)))),
        order(|name, order| drop(tokio::spawn(steps(name, order)))),
    );
}
