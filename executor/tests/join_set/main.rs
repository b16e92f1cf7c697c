//! `JoinSet` behaves as tokio's does.

use std::cell::Cell;
use std::collections::HashMap;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Waker};

use dunlin::runtime::{Builder, Runtime};
use dunlin::task::{JoinSet, yield_now};
use tokio::sync::oneshot;

fn runtime(workers: usize) -> Runtime {
    Builder::new().worker_threads(workers).build().unwrap()
}

fn run(workers: usize, test: impl Future<Output = ()> + Send + 'static) {
    let runtime = runtime(workers);
    runtime.block_on(runtime.spawn(test)).unwrap();
}

#[test]
fn results_come_in_order_of_completion() {
    run(1, async {
        let mut set = JoinSet::new();
        let mut gates = HashMap::new();
        for n in 0..4 {
            let (open, gate) = oneshot::channel();
            gates.insert(
                n,
                (
                    open,
                    set.spawn(async move { gate.await.map(|()| n).unwrap() }),
                ),
            );
        }
        assert!(set.try_join_next().is_none());
        for n in [2, 0, 3, 1] {
            let (open, task) = gates.remove(&n).unwrap();
            open.send(()).unwrap();
            while !task.is_finished() {
                yield_now().await;
            }
        }
        assert_eq!(set.len(), 4);
        assert_eq!(set.try_join_next().unwrap().unwrap(), 2);
        assert_eq!(set.join_all().await, [0, 3, 1]);
    });
}

#[test]
fn every_result_arrives_once_with_its_id_while_slots_are_reused() {
    run(3, async {
        let mut set = JoinSet::new();
        let mut expected = HashMap::new();
        for n in 0..20_000 {
            expected.insert(set.spawn(async move { n }).id(), n);
            while set.len() > n % 50 {
                let (id, output) = set.join_next_with_id().await.unwrap().unwrap();
                assert_eq!(expected.remove(&id), Some(output));
            }
        }
        assert_eq!(set.len(), expected.len());
    });
}

#[test]
fn a_task_that_ends_before_it_is_inserted_is_joined() {
    let handle = runtime(1).handle().clone();
    let mut set = JoinSet::new();
    let id = set.spawn_on(async {}, &handle).id();
    let error = set.try_join_next_with_id().unwrap().unwrap_err();
    assert!(error.is_cancelled() && error.id() == id && set.is_empty());
}

#[test]
fn one_completion_among_many_costs_two_polls() {
    run(1, async {
        let mut set: JoinSet<u8> = (0..10_000).map(|_| pending()).collect();
        set.spawn(async { 7 });
        let mut polls = 0;
        let next = poll_fn(|cx| {
            polls += 1;
            set.poll_join_next(cx)
        });
        assert_eq!(next.await.unwrap().unwrap(), 7);
        assert_eq!(polls, 2);
    });
}

#[test]
fn an_abandoned_wait_loses_nothing_and_the_latest_waker_is_woken() {
    run(1, async {
        let mut set = JoinSet::new();
        set.spawn(async { 1 });
        assert!(
            set.poll_join_next(&mut Context::from_waker(Waker::noop()))
                .is_pending()
        );
        assert_eq!(set.join_next().await.unwrap().unwrap(), 1);
        assert!(set.join_next().await.is_none());
    });
}

#[test]
fn dropping_aborts_and_detaching_does_not() {
    run(2, async {
        let mut set = JoinSet::new();
        let (open, gate) = oneshot::channel::<()>();
        let (answer, answered) = oneshot::channel();
        set.spawn(async { answer.send(gate.await).unwrap() });
        set.detach_all();
        assert!(set.is_empty());

        let (alive, dropped) = oneshot::channel::<()>();
        set.spawn(async move {
            let _alive = alive;
            pending().await
        });
        open.send(()).unwrap();
        assert!(answered.await.unwrap().is_ok());
        assert!(
            set.try_join_next().is_none(),
            "the detached task is no member"
        );
        drop(set);
        assert!(dropped.await.is_err());
    });
}

#[test]
fn aborted_tasks_stay_in_the_set_until_they_are_joined() {
    run(2, async {
        let alive = Arc::new(());
        let hold = |alive: Arc<()>| async move {
            pending::<()>().await;
            drop(alive);
        };
        let mut set: JoinSet<()> = (0..10).map(|_| hold(alive.clone())).collect();
        set.abort_all();
        assert_eq!(set.len(), 10);
        assert!(set.join_next().await.unwrap().unwrap_err().is_cancelled());

        set.extend([hold(alive.clone())]);
        set.shutdown().await;
        assert_eq!((set.len(), Arc::strong_count(&alive)), (0, 1));
    });
}

#[test]
fn join_all_resumes_a_panic() {
    run(2, async {
        let mut set = JoinSet::<()>::new();
        set.spawn(pending());
        set.spawn(async { std::panic::panic_any(42) });
        let payload = dunlin::spawn(set.join_all())
            .await
            .unwrap_err()
            .into_panic();
        assert_eq!(payload.downcast_ref(), Some(&42));
    });
}

#[test]
fn closures_and_tasks_join_one_set_from_outside_the_runtime() {
    let runtime = runtime(1);
    let mut set = JoinSet::new();
    set.spawn_on(async { 1 }, runtime.handle());
    set.spawn_blocking_on(|| 2, runtime.handle());
    let outputs = runtime.block_on(async {
        set.spawn_blocking(|| 4);
        set.join_all().await
    });
    assert_eq!(outputs.iter().sum::<u8>(), 7);
}

#[test]
fn draining_a_large_finished_set_lets_other_tasks_run() {
    run(1, async {
        let mut set = JoinSet::new();
        let tasks: Vec<_> = (0..2000).map(|_| set.spawn(async {})).collect();
        while !tasks.iter().all(|task| task.is_finished()) {
            yield_now().await;
        }
        let ran = Arc::new(AtomicBool::new(false));
        let flag = ran.clone();
        dunlin::spawn(async move { flag.store(true, SeqCst) });
        set.join_all().await;
        assert!(ran.load(SeqCst));
    });
}

const _: () = {
    const fn has_the_auto_traits_of_tokios<T: Send + Sync + Unpin>() {}
    has_the_auto_traits_of_tokios::<JoinSet<(Cell<u8>, std::marker::PhantomPinned)>>();
};
