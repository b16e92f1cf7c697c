//! The current-thread flavour and `LocalRuntime`, each compared with tokio's.

use std::cell::RefCell;
use std::future::pending;
use std::rc::Rc;
use std::sync::{Arc, Mutex};

use dunlin::runtime::{Builder, LocalRuntime};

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
