//! A current-thread runtime as something to drive and to count the tasks of: for `bridge/runtime.rs`.

use std::future::{pending, poll_fn};
use std::pin::pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::time::sleep;

use crate::support::{DEADLINE, Drops, isolated};
use crate::{both_flavours, current_thread};

/// What the serial scheduler does between jobs.
fn drive_once(runtime: &Runtime) {
    let mut has_yielded = false;
    runtime.block_on(poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }));
}

#[test]
fn num_alive_tasks_is_exact_at_once_and_leaves_out_blocking_jobs() {
    let runtime = current_thread();
    let (metrics, (release, released)) = (runtime.metrics(), mpsc::channel::<()>());
    runtime.spawn_blocking(move || released.recv_timeout(DEADLINE));
    assert_eq!(metrics.num_alive_tasks(), 0);
    runtime.handle().block_on(async {
        tokio::spawn(pending::<()>());
        assert_eq!(metrics.num_alive_tasks(), 1);
        tokio::spawn(async {});
        assert_eq!(metrics.num_alive_tasks(), 2);
    });
    drive_once(&runtime);
    assert_eq!(metrics.num_alive_tasks(), 1);
    drop(release);
}

#[test]
fn one_yield_in_block_on_runs_the_ready_tasks_and_none_runs_under_handle_block_on() {
    let runtime = current_thread();
    let task = runtime.spawn(async {});
    runtime.handle().block_on(tokio::task::yield_now());
    assert!(!task.is_finished());
    drive_once(&runtime);
    assert!(task.is_finished());
}

#[test]
fn one_yield_in_block_on_polls_the_drivers_without_sleeping() {
    isolated(|| {
        let runtime = current_thread();
        let _current = runtime.enter();
        let (mut timer, mut cx) = (
            pin!(sleep(Duration::from_millis(20))),
            Context::from_waker(Waker::noop()),
        );
        assert!(timer.as_mut().poll(&mut cx).is_pending());
        thread::sleep(Duration::from_millis(30));
        drive_once(&runtime);
        assert!(timer.poll(&mut cx).is_ready());
        // No event will come now.
        drive_once(&runtime);
    });
}

#[test]
fn the_park_and_unpark_hooks_come_in_pairs_with_its_tasks_outside() {
    let log = Arc::new(Mutex::new(String::new()));
    let note = |event| {
        let log = log.clone();
        move || log.lock().unwrap().push(event)
    };
    let mut builder = Builder::new_current_thread();
    builder
        .on_thread_park(note('('))
        .on_thread_unpark(note(')'));
    let (runtime, note_task) = (builder.enable_all().build().unwrap(), note('t'));
    let has_parked_twice = {
        let log = log.clone();
        move || log.lock().unwrap().matches('(').count() >= 2
    };
    let task = runtime.spawn(async move {
        for _ in (0..1000).take_while(|_| !has_parked_twice()) {
            sleep(Duration::from_millis(2)).await;
            note_task();
        }
    });
    runtime.block_on(task).unwrap();
    let log = log.lock().unwrap();
    assert!(log.matches("()").count() >= 2, "{log}");
    assert!(log.replace("()", "").chars().all(|it| it == 't'), "{log}");
}

#[test]
fn a_wake_of_block_ons_future_from_the_park_hook_ends_that_park() {
    isolated(|| {
        let waker = Arc::new(Mutex::new(None::<Waker>));
        let theirs = waker.clone();
        let mut builder = Builder::new_current_thread();
        builder.on_thread_park(move || theirs.lock().unwrap().iter().for_each(Waker::wake_by_ref));
        let runtime = builder.enable_all().build().unwrap();
        runtime.block_on(poll_fn(|cx| {
            match waker.lock().unwrap().replace(cx.waker().clone()) {
                None => Poll::Pending,
                Some(_) => Poll::Ready(()),
            }
        }));
    });
}

#[test]
fn it_can_be_driven_again_after_a_waker_has_panicked_in_it() {
    struct Faulty;

    impl std::task::Wake for Faulty {
        fn wake(self: Arc<Self>) {
            panic!("a faulty waker");
        }
    }

    isolated(|| {
        let runtime = current_thread();
        let _current = runtime.enter();
        let (mut timer, waker) = (
            pin!(sleep(Duration::from_millis(20))),
            Arc::new(Faulty).into(),
        );
        let poll = timer.as_mut().poll(&mut Context::from_waker(&waker));
        assert!(poll.is_pending());
        let park = std::panic::AssertUnwindSafe(|| runtime.block_on(pending::<()>()));
        std::panic::catch_unwind(park).unwrap_err();
        let task = runtime.spawn(sleep(Duration::from_millis(1)));
        runtime.block_on(task).unwrap();
    });
}

#[test]
fn a_spawn_on_a_stopped_runtime_is_finished_and_dropped_at_once() {
    for runtime in both_flavours() {
        let (handle, drops) = (runtime.handle().clone(), Drops::new());
        drop(runtime);
        let (for_task, for_job) = (drops.token(), drops.token());
        assert!(handle.spawn(async { drop(for_task) }).is_finished());
        assert!(handle.spawn_blocking(|| drop(for_job)).is_finished());
        assert_eq!(drops.count(), 2);
    }
}

#[test]
fn handle_block_on_works_with_a_budget_on_a_stopped_runtime() {
    for runtime in both_flavours() {
        let handle = runtime.handle().clone();
        drop(runtime);
        assert!(handle.block_on(async { tokio::task::coop::has_budget_remaining() }));
    }
}
