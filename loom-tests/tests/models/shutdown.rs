//! Shutdown against spawns, wakes and polls. A token that is not dropped exactly once fails a model.

use std::future::pending;

use dunlin::task::spawn_pinned;
use dunlin::tls::thread_id;
use dunlin_loom_tests::{
    Flag, Gate, OnDrop, Token, explore, explore_schedules, parked, race, runtime, saw,
};
use loom::future::block_on;

fn endless() -> impl Future<Output = ()> + Send + 'static {
    let token = Token::default();
    async move {
        saw("polled");
        token.touch();
        pending().await
    }
}

#[test]
fn a_task_is_dropped_before_the_shutdown_returns() {
    fn model(workers: usize) {
        let runtime = runtime(workers);
        let task = runtime.spawn(endless());
        drop(runtime);
        assert!(task.is_finished());
    }
    explore(2, &["polled"], || model(1));
    explore_schedules(1, &["polled"], || model(2));
}

#[test]
fn a_spawn_from_outside_is_queued_or_refused() {
    explore(2, &["polled"], || {
        let runtime = parked(|| runtime(1));
        let handle = runtime.handle().clone();
        let ((), task) = race(|| drop(runtime), move || handle.spawn(endless()));
        assert!(task.is_finished());
    });
}

#[test]
fn a_foreign_wake_is_harmless_during_the_shutdown_and_after_it() {
    explore(1, &[], || {
        let (flag, token) = (Flag::default(), Token::default());
        let runtime = parked(|| {
            let (runtime, raised) = (runtime(1), flag.clone().wait());
            runtime.spawn(async move {
                raised.await;
                token.touch();
            });
            runtime
        });
        let waker = flag.waker();
        let wake = move || {
            waker.wake_by_ref();
            waker
        };
        race(|| drop(runtime), wake).1.wake();
    });
}

#[test]
fn a_task_that_a_destructor_spawns_is_cancelled() {
    explore_schedules(1, &[], || {
        let (sender, receiver) = std::sync::mpsc::channel();
        let runtime = parked(|| {
            let runtime = runtime(2);
            let spawner = OnDrop(move || sender.send(dunlin::spawn(endless())).unwrap());
            runtime.spawn(async move {
                let _held = spawner;
                pending::<()>().await;
            });
            runtime
        });
        drop(runtime);
        let late = receiver.try_recv().unwrap();
        assert!(late.is_finished() && block_on(late).unwrap_err().is_cancelled());
    });
}

#[test]
fn a_pinned_task_is_dropped_on_its_worker() {
    explore(1, &["dropped"], || {
        let runtime = parked(|| {
            let runtime = runtime(2);
            let current = runtime.enter();
            spawn_pinned(|| async {
                let home = thread_id();
                let _held = OnDrop(|| {
                    saw("dropped");
                    assert_eq!(thread_id(), home);
                });
                endless().await;
            });
            drop(current);
            runtime
        });
        drop(runtime);
    });
}

#[test]
fn a_worker_that_misses_the_deadline_cancels_what_it_spawned() {
    explore_schedules(1, &[], || {
        let gate = Gate::default();
        let runtime = parked(|| {
            let (runtime, gate) = (runtime(2), gate.clone());
            runtime.spawn(async move {
                gate.pass();
                dunlin::spawn(endless());
                endless().await;
            });
            runtime
        });
        gate.open();
        runtime.shutdown_background();
    });
}

#[test]
fn a_task_can_drop_its_own_runtime() {
    explore(1, &[], || {
        let runtime = parked(|| runtime(2));
        let handle = runtime.handle().clone();
        handle.spawn(async move {
            drop(runtime);
            endless().await;
        });
    });
}
