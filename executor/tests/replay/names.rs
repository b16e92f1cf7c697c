//! The settings and questions that came from tokio do what they do there.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use dunlin::runtime::{Builder, Handle};
use dunlin::task::{LocalSet, consume_budget, spawn_blocking};

use crate::support::eventually;
use crate::{current_thread, millis};

#[test]
fn ids_tell_runtimes_and_sets_apart() {
    let (one, other) = (current_thread(), current_thread());
    assert_eq!(
        one.block_on(async { Handle::current().id() }),
        one.handle().id()
    );
    assert_ne!(one.handle().id(), other.handle().id());
    assert_ne!(LocalSet::new().id(), other.handle().id());
    assert!(Handle::try_current().unwrap_err().is_missing_context());
}

#[test]
fn each_thread_gets_a_name_of_its_own() {
    let count = AtomicUsize::new(0);
    let mut builder = Builder::new_multi_thread();
    builder.thread_name_fn(move || format!("thread-{}", count.fetch_add(1, SeqCst)));
    let runtime = builder.worker_threads(1).enable_all().build().unwrap();
    let name = || std::thread::current().name().unwrap().to_owned();
    let names = runtime.block_on(async {
        (
            dunlin::spawn(async move { name() }).await,
            spawn_blocking(name).await,
        )
    });
    let (of_task, of_job) = (names.0.unwrap(), names.1.unwrap());
    assert!(of_task.starts_with("thread-") && of_job.starts_with("thread-"));
    assert_ne!(of_task, of_job);
}

#[test]
fn a_park_hook_can_spawn() {
    for mut builder in [
        Builder::new_current_thread(),
        Builder::new().worker_threads(1).clone(),
    ] {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let (sender, unparks) = (Mutex::new(Some(sender)), Arc::new(AtomicUsize::new(0)));
        let counter = unparks.clone();
        builder.on_thread_unpark(move || _ = counter.fetch_add(1, SeqCst));
        builder.on_thread_park(move || {
            if let Some(sender) = sender.lock().unwrap().take() {
                dunlin::spawn(async { sender.send(7) });
            }
        });
        let runtime = builder.build().unwrap();
        assert_eq!(runtime.block_on(receiver), Ok(7));
        assert!(runtime.metrics().worker_park_count(0) > 0);
        assert!(unparks.load(SeqCst) > 0);
    }
}

#[test]
fn idle_blocking_threads_leave_after_their_keep_alive() {
    let stops = Arc::new(AtomicUsize::new(0));
    let (mut builder, counter) = (Builder::new_current_thread(), stops.clone());
    builder.on_thread_stop(move || _ = counter.fetch_add(1, SeqCst));
    let runtime = builder.thread_keep_alive(millis(1)).build().unwrap();
    let start = std::time::Instant::now();
    runtime.block_on(runtime.spawn_blocking(|| ())).unwrap();
    eventually(|| stops.load(SeqCst) == 1);
    assert!(start.elapsed() < crate::secs(5), "the default is 10 s");
}

#[test]
fn the_event_interval_bounds_the_polls_before_the_callers_next() {
    let polls_before_caller = |interval| {
        let runtime = Builder::new_current_thread()
            .event_interval(interval)
            .build()
            .unwrap();
        let tasks = Vec::from_iter((0..100).map(|_| runtime.spawn(async {})));
        runtime.block_on(dunlin::task::yield_now());
        tasks.iter().filter(|task| task.is_finished()).count()
    };
    assert_eq!([1, 7].map(polls_before_caller), [1, 7]);
}

#[test]
fn consume_budget_yields_in_the_end() {
    current_thread().block_on(async {
        let other = dunlin::spawn(async {});
        let mut spent = 0;
        while !other.is_finished() {
            consume_budget().await;
            spent += 1;
        }
        assert_eq!(spent, 129);
    });
}
