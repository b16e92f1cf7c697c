//! The current-thread flavour and `LocalRuntime`, each compared with tokio's.

use std::cell::RefCell;
use std::future::pending;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use dunlin::runtime::{Builder, LocalRuntime};
use dunlin::task::{block_in_place, spawn_pinned};

use crate::support::{Drops, OnDrop, isolated, panic_message};
use crate::{gate, runtime, tokio_of};

/// The order of the polls of tasks that spawn, yield, wake themselves and await each other.
macro_rules! order_of_polls {
    ($runtime:expr, $krate:ident, $spawn:ident) => {{
        let log = Arc::new(Mutex::new(Vec::new()));
        let task = |name: usize| {
            let log = log.clone();
            async move {
                for step in 0..name % 5 {
                    log.lock().unwrap().push((name, step));
                    match (name + step) % 3 {
                        0 => $krate::task::yield_now().await,
                        1 => futures_util::future::poll_immediate(async {})
                            .await
                            .unwrap(),
                        _ => {
                            let log = log.clone();
                            let child = async move { log.lock().unwrap().push((name, 99)) };
                            $krate::task::$spawn(child).await.unwrap();
                        }
                    }
                }
            }
        };
        $runtime.block_on(async {
            for task in Vec::from_iter((0..20).map(|name| $krate::task::$spawn(task(name)))) {
                task.await.unwrap();
            }
        });
        std::mem::take(&mut *log.lock().unwrap())
    }};
}

#[test]
fn the_current_thread_flavour_polls_in_tokios_order() {
    let ours = Builder::new_current_thread().build().unwrap();
    let theirs = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    assert_eq!(
        order_of_polls!(ours, dunlin, spawn),
        order_of_polls!(theirs, tokio, spawn)
    );
}

#[test]
fn a_local_runtime_polls_in_tokios_order() {
    let theirs = tokio::runtime::LocalRuntime::new().unwrap();
    assert_eq!(
        order_of_polls!(LocalRuntime::new().unwrap(), dunlin, spawn_local),
        order_of_polls!(theirs, tokio, spawn_local)
    );
}

#[test]
fn local_tasks_and_others_share_one_queue() {
    let (runtime, log) = (LocalRuntime::new().unwrap(), Arc::new(Mutex::new(vec![])));
    let note = |name| {
        let log = log.clone();
        async move { log.lock().unwrap().push(name) }
    };
    runtime.block_on(async {
        dunlin::task::spawn_local(note(0));
        dunlin::spawn(note(1));
        dunlin::task::spawn_local(note(2));
        dunlin::spawn(note(3)).await.unwrap();
    });
    assert_eq!(*log.lock().unwrap(), [0, 1, 2, 3]);
}

#[test]
fn spawn_local_works_under_the_handles_block_on() {
    let (runtime, ran) = (LocalRuntime::new().unwrap(), Rc::new(RefCell::new(false)));
    let theirs = ran.clone();
    #[expect(
        clippy::async_yields_async,
        reason = "only the runtime's `block_on` runs tasks"
    )]
    let spawn = async { dunlin::task::spawn_local(async move { theirs.replace(true) }) };
    let task = runtime.handle().block_on(spawn);
    runtime.block_on(task).unwrap();
    assert!(ran.take());
}

#[test]
fn local_tasks_count_in_the_metrics_and_drop_with_the_runtime() {
    let (runtime, held) = (LocalRuntime::new().unwrap(), Rc::new(()));
    let theirs = held.clone();
    runtime.spawn_local(async move { (pending::<()>().await, theirs) });
    assert_eq!(runtime.metrics().num_alive_tasks(), 1);
    runtime.block_on(dunlin::task::yield_now());
    drop(runtime);
    assert_eq!(Rc::strong_count(&held), 1);
}

#[test]
fn a_destructor_can_spawn_locally_during_the_drop() {
    let stderr = isolated(|| {
        let (runtime, drops) = (LocalRuntime::new().unwrap(), Drops::new());
        let theirs = drops.clone();
        let guard = OnDrop(move || {
            let hold = |token| async { (pending::<()>().await, token) };
            dunlin::task::spawn_local(hold(theirs.token()));
            tokio::task::spawn_local(hold(theirs.token()));
        });
        runtime.spawn_local(async { (pending::<()>().await, guard) });
        drop(runtime);
        assert_eq!(drops.count(), 2);
    });
    assert_eq!(stderr, "");
}

#[test]
fn local_tasks_that_another_thread_wakes_during_the_drop_are_dropped() {
    for _ in 0..200 {
        let (runtime, held) = (LocalRuntime::new().unwrap(), Rc::new(()));
        let wakers = Arc::new(Mutex::new(Vec::new()));
        for (held, wakers) in vec![(held.clone(), wakers.clone()); 50] {
            runtime.spawn_local(std::future::poll_fn(move |cx| {
                let _held = &held;
                wakers.lock().unwrap().push(cx.waker().clone());
                std::task::Poll::<()>::Pending
            }));
        }
        // This gives the worker a home, which ends the shutdown.
        (runtime.block_on(async { dunlin::green::spawn_isolated(|| ()).await })).unwrap();
        let wakers = std::mem::take(&mut *wakers.lock().unwrap());
        std::thread::scope(|scope| {
            scope.spawn(|| wakers.iter().for_each(std::task::Waker::wake_by_ref));
            drop(runtime);
        });
        assert_eq!(Rc::strong_count(&held), 1);
    }
}

/// There, tokio's `worker_index` is that of the outer runtime.
#[test]
fn a_caller_inside_another_runtimes_block_in_place_waits_for_the_driver() {
    let (outer, inner) = (runtime(1), Builder::new_current_thread().build().unwrap());
    let (inner, (gate, latch)) = (Arc::new(inner), gate());
    let second = |future: futures_util::future::BoxFuture<'static, ()>| {
        let inner = inner.clone();
        tokio_of(&outer).spawn(async move { block_in_place(|| inner.block_on(future)) })
    };
    let [late] = inner.block_on(async {
        spawn_pinned(pending::<()>);
        spawn_pinned(|| async {}).await.unwrap();
        second(Box::pin(async {})).await.unwrap();
        let late = second(Box::pin(async {
            gate.block();
            pending::<()>().await;
        }));
        latch.await_arrival();
        [late]
    });
    drop(latch);
    let panic = outer.block_on(late).unwrap_err().into_panic();
    assert!(panic_message(panic).contains("pinned to the thread"));
}
