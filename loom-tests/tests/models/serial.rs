//! The permit of a scheduler that runs one poll at a time, against wakes, spawns and a shutdown.

use std::future::pending;
use std::sync::Arc;

use dunlin::green;
use dunlin::runtime::{Builder, Runtime};
use dunlin::task::{JoinHandle, yield_now};
use dunlin_loom_tests::{Flag, Token, explore, explore_schedules, finish, race, saw};
use loom::cell::UnsafeCell;

fn current_thread() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

/// A task that has been polled, and what wakes it.
fn waiting_task(runtime: &Runtime) -> (JoinHandle<()>, impl FnOnce() + use<>) {
    let flag = Flag::default();
    let task = runtime.spawn(flag.clone().wait());
    runtime.block_on(yield_now());
    let waker = flag.waker();
    let wake = move || {
        flag.raise();
        waker.wake();
    };
    (task, wake)
}

#[test]
fn a_wake_from_outside_reaches_the_caller() {
    explore(2, &[], || {
        let runtime = current_thread();
        let (task, wake) = waiting_task(&runtime);
        race(move || runtime.block_on(task).unwrap(), wake);
    });
}

/// The thread that runs green threads hands the caller its park, with a wake of its own.
#[test]
fn a_wake_from_outside_ends_a_park_that_the_caller_has_yet_to_begin() {
    explore_schedules(2, &[], || {
        let runtime = current_thread();
        let (task, wake) = waiting_task(&runtime);
        let main = async {
            // SAFETY: it does nothing.
            drop(unsafe { green::spawn(|| ()) });
            task.await.unwrap();
        };
        let (runtime, ()) = race(move || (runtime.block_on(main), runtime).1, wake);
        finish(runtime);
    });
}

#[test]
fn a_spawn_from_outside_is_cancelled_or_refused() {
    explore(2, &[], || {
        let runtime = current_thread();
        let (handle, token) = (runtime.handle().clone(), Token::default());
        let endless = async move { _ = (token, pending::<()>().await) };
        let ((), task) = race(|| drop(runtime), move || handle.spawn(endless));
        assert!(task.is_finished());
    });
}

#[test]
fn a_second_caller_takes_over_from_the_first() {
    explore(2, &[], || {
        let runtime = Arc::new(current_thread());
        let call = |runtime: Arc<Runtime>| move || runtime.block_on(runtime.spawn(yield_now()));
        let (first, second) = race(call(runtime.clone()), call(runtime.clone()));
        first.and(second).unwrap();
    });
}

#[test]
fn polls_on_different_workers_are_ordered() {
    struct Unguarded(UnsafeCell<u32>);

    // SAFETY: it is not, unless one poll runs at a time. loom checks each access.
    unsafe impl Sync for Unguarded {}

    explore(1, &["worker 0", "worker 1"], || {
        let runtime = Builder::new().seed(0).shuffle(true).build().unwrap();
        let count = Arc::new(Unguarded(UnsafeCell::new(0)));
        let add = |count: Arc<Unguarded>| async move {
            for _ in 0..2 {
                saw(["worker 0", "worker 1"][dunlin::runtime::worker_index().unwrap()]);
                // SAFETY: as above.
                count.0.with_mut(|count| unsafe { *count += 1 });
                yield_now().await;
            }
        };
        let tasks = [(); 2].map(|()| runtime.spawn(add(count.clone())));
        for task in tasks {
            runtime.block_on(task).unwrap();
        }
    });
}
