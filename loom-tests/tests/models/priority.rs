//! Background jobs on a whole runtime, against workers that go to sleep or shut down.

use std::task::Poll;

use dunlin::task::{Builder, Priority, yield_now};
use dunlin_loom_tests::{Flag, Token, explore_schedules, finish, parked, race, runtime, saw};

fn background() -> Builder<'static> {
    Builder::new().priority(Priority::Background)
}

#[test]
fn a_spawn_and_a_yield_are_not_lost() {
    explore_schedules(1, &[], || {
        let runtime = runtime(2);
        let task = background().spawn_on(yield_now(), runtime.handle());
        runtime.block_on(task.unwrap()).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_wake_from_outside_is_not_lost() {
    explore_schedules(2, &[], || {
        let flag = Flag::default();
        let (runtime, task) = parked(|| {
            let runtime = runtime(1);
            let task = background().spawn_on(flag.clone().wait(), runtime.handle());
            (runtime, task.unwrap())
        });
        let waker = flag.waker();
        // The worker is on its way back to sleep when the second wake comes.
        waker.wake_by_ref();
        flag.raise();
        waker.wake();
        runtime.block_on(task).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_spawn_beside_a_shutdown_is_run_or_dropped() {
    explore_schedules(2, &["refused", "queued"], || {
        let runtime = parked(|| runtime(1));
        let (handle, token) = (runtime.handle().clone(), Token::default());
        let endless = std::future::poll_fn(move |_| {
            token.touch();
            Poll::<()>::Pending
        });
        let spawn = move || {
            let task = background().spawn_on(endless, &handle).unwrap();
            saw(if task.is_finished() {
                "refused"
            } else {
                "queued"
            });
            task
        };
        assert!(race(spawn, || drop(runtime)).0.is_finished());
    });
}
