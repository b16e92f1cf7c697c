//! The end of a runtime.

use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Poll, Waker};
use std::thread;

use dunlin::runtime::{Handle, Runtime};
use dunlin::task::block_in_place;
use tokio::net::TcpListener;
use tokio::sync::oneshot;

use crate::fork::fib;
use crate::support::{DEADLINE, Drops, Ended, OnDrop, eventually, in_children, isolated};
use crate::{block_worker, gate, millis, run, runtime};

/// A future that holds `value` and never ends.
async fn holding<T>(value: T) {
    let _value = value;
    pending().await
}

#[test]
fn dropping_the_runtime_cancels_every_task() {
    let (runtime, drops) = (runtime(2), Drops::new());
    let waiting: Vec<_> = (0..3000)
        .map(|_| runtime.spawn(holding(drops.token())))
        .collect();
    let token = drops.token();
    runtime.spawn(async move {
        let _token = token;
        loop {
            dunlin::task::yield_now().await
        }
    });
    let handle = runtime.handle().clone();
    drop(runtime);
    assert_eq!(drops.count(), 3001);

    let late = [
        handle.spawn(holding(drops.token())),
        handle.spawn_blocking(|| unreachable!()),
    ];
    assert_eq!(drops.count(), 3002);
    for task in waiting.into_iter().chain(late) {
        assert!(handle.block_on(task).unwrap_err().is_cancelled());
    }
}

#[test]
fn a_foreign_wake_during_and_after_the_drop_is_harmless() {
    for _ in 0..200 {
        let (runtime, drops) = (runtime(2), Drops::new());
        let (token, (wakers, waker)) = (drops.token(), mpsc::sync_channel::<Waker>(1));
        runtime.spawn(poll_fn(move |cx| {
            let _ = (&token, wakers.try_send(cx.waker().clone()));
            Poll::<()>::Pending
        }));
        let (waker, dropped) = (waker.recv().unwrap(), AtomicBool::new(false));
        thread::scope(|scope| {
            scope.spawn(|| {
                while !dropped.load(SeqCst) {
                    waker.wake_by_ref();
                    thread::yield_now();
                }
            });
            drop(runtime);
            dropped.store(true, SeqCst);
        });
        waker.wake();
        assert_eq!(drops.count(), 1);
    }
}

#[test]
fn a_destructor_may_wake_and_spawn_under_a_lock_that_other_destructors_take() {
    isolated(|| {
        for workers in [1, 2] {
            let runtime = runtime(workers);
            let lock = Arc::new(Mutex::new(()));
            let takes_lock = |lock: Arc<Mutex<()>>| OnDrop(move || drop(lock.lock()));
            let ((wake_b, woken), (handles, c)) = (oneshot::channel::<()>(), mpsc::channel());
            let (theirs, mut wake_b) = (lock.clone(), Some(wake_b));
            runtime.spawn(holding(OnDrop(move || {
                let _held = theirs.lock();
                drop(wake_b.take());
                handles
                    .send(dunlin::spawn(holding(takes_lock(theirs.clone()))))
                    .unwrap();
            })));
            let guard = takes_lock(lock);
            runtime.spawn(async move {
                let _guard = guard;
                let _ = woken.await;
                pending::<()>().await
            });
            run(&runtime, async {});

            let handle = runtime.handle().clone();
            drop(runtime);
            assert!(
                handle
                    .block_on(c.recv().unwrap())
                    .unwrap_err()
                    .is_cancelled()
            );
        }
    });
}

#[test]
fn a_poll_that_blocks_until_another_task_is_dropped_does_not_hang_the_drop() {
    isolated(|| {
        for workers in [1, 2] {
            let (runtime, (gate, latch)) = (runtime(workers), gate());
            runtime.spawn(async { gate.block() });
            latch.await_arrival();
            runtime.spawn(holding(latch));
            drop(runtime);
        }
    });
}

#[test]
fn shutdown_timeout_leaves_a_stuck_worker_what_it_uses_and_finishes_later() {
    let (runtime, (gate, latch)) = (runtime(2), gate());
    let (others, own) = (Drops::new(), Drops::new());
    let (token, (results, result)) = (own.token(), mpsc::channel());
    runtime.spawn(async move {
        let (_token, text) = (token, String::from("intact"));
        gate.block();
        let mut timer = Box::pin(tokio::time::sleep(DEADLINE));
        assert!(futures_util::poll!(&mut timer).is_pending());
        results.send((text, dunlin::spawn(async {}))).unwrap();
        timer.await;
    });
    latch.await_arrival();
    runtime.spawn(holding(others.token()));

    let handle = runtime.handle().clone();
    runtime.shutdown_timeout(millis(50));
    eventually(|| others.count() == 1);
    assert_eq!(own.count(), 0);

    drop(latch);
    let (text, child) = result.recv_timeout(DEADLINE).unwrap();
    assert_eq!(text, "intact");
    eventually(|| own.count() == 1 && child.is_finished());
    drop(handle);
}

#[test]
fn shutdown_timeout_returns_when_every_worker_is_stuck() {
    let runtime = runtime(1);
    let _latch = block_worker(&runtime, 0);
    let start = std::time::Instant::now();
    runtime.shutdown_timeout(millis(20));
    // Without the timeout, its first wait for the poll is this long.
    assert!(start.elapsed() < millis(1000));
}

#[test]
fn a_task_can_drop_its_own_runtime() {
    let (runtime, drops) = (runtime(1), Drops::new());
    let ((give, take), handle) = (oneshot::channel(), runtime.handle().clone());
    handle.spawn(holding(drops.token()));
    handle.spawn(async { drop(take.await) });
    give.send(runtime).unwrap();
    eventually(|| drops.count() == 1);
}

#[test]
fn a_runtime_can_be_dropped_inside_tokio() {
    let drops = Drops::new();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        runtime(2).spawn(holding(drops.token()));
    });
    assert_eq!(drops.count(), 1);
}

#[test]
fn the_drivers_stop_after_the_tasks() {
    isolated(|| {
        for (blocked, holder) in [(0, 1), (1, 0)] {
            let (runtime, (gate, latch)) = (runtime(2), gate());
            let order = Arc::new(Mutex::new(Vec::new()));
            let note = |what| {
                let order = order.clone();
                OnDrop(move || order.lock().unwrap().push(what))
            };
            run(&runtime, async move {
                dunlin::task::migrate_to(blocked).await;
                tokio::task::spawn_blocking(|| gate.block());
            });
            latch.await_arrival();
            let of_tokio = note("tokio");
            run(&runtime, async move {
                dunlin::task::migrate_to(holder).await;
                tokio::spawn(holding((latch, of_tokio)));
            });
            runtime.spawn(holding(note("dunlin")));
            drop(runtime);
            assert_eq!(*order.lock().unwrap(), ["dunlin", "tokio"]);
        }
    });
}

#[test]
fn a_computation_is_cancelled_wherever_it_runs() {
    type Start = fn(&Runtime);
    let places: [Start; 5] = [
        // On a backup.
        |runtime| drop(runtime.spawn(fib(90))),
        |runtime| drop(runtime.spawn(async { tokio::spawn(fib(90)).await })),
        |runtime| {
            runtime.spawn(async { block_in_place(|| Handle::current().block_on(fib(90))) });
        },
        |runtime| drop(runtime.spawn_blocking(|| Handle::current().block_on(fib(90)))),
        // It begins only once the shutdown has.
        |runtime| {
            runtime.spawn_blocking(|| {
                let runtime = Handle::current();
                while runtime.block_on(runtime.spawn(async {})).is_ok() {}
                runtime.block_on(fib(90))
            });
        },
    ];
    let ended = in_children(&places, |start| {
        let (runtime, (gate, latch)) = (runtime(1), gate());
        runtime.spawn(async { gate.block() });
        latch.await_arrival();
        start(&runtime);
        thread::sleep(millis(100));
        runtime.spawn(holding(latch));
        drop(runtime);
    });
    assert!(ended.iter().all(Ended::returned), "{ended:#?}");
}

#[test]
fn waits_in_place_on_a_socket_fail_and_the_drop_returns() {
    type InPlace = fn(Pin<Box<dyn Future<Output = ()> + Send>>);
    let ways: [InPlace; 3] = [
        |wait| block_in_place(|| Handle::current().block_on(wait)),
        |wait| tokio::task::block_in_place(|| Handle::current().block_on(wait)),
        |wait| tokio::task::block_in_place(|| tokio::runtime::Handle::current().block_on(wait)),
    ];
    let cases = ways.map(|way| [(way, 1, 1), (way, 2, 1), (way, 2, 5)]);
    let ended = in_children(cases.as_flattened(), |&(in_place, workers, tasks)| {
        let (runtime, (events, event)) = (runtime(workers), mpsc::channel());
        for _ in 0..tasks {
            let events = events.clone();
            runtime.spawn(async move {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                in_place(Box::pin(async move {
                    events.send("waits").unwrap();
                    listener.accept().await.unwrap_err();
                    events.send("failed").unwrap();
                }));
            });
        }
        assert!(event.iter().take(tasks).all(|event| event == "waits"));
        drop(runtime);
        assert_eq!(Vec::from_iter(event.try_iter()), vec!["failed"; tasks]);
    });
    assert!(ended.iter().all(Ended::returned), "{ended:#?}");
}

#[test]
fn a_destructor_may_wait_in_place_on_a_timer() {
    isolated(|| {
        for workers in [1, 2] {
            let (runtime, (reports, report)) = (runtime(workers), mpsc::channel());
            runtime.spawn(holding(OnDrop(move || {
                block_in_place(|| Handle::current().block_on(tokio::time::sleep(millis(30))));
                reports.send(()).unwrap();
            })));
            drop(runtime);
            assert_eq!(report.try_recv(), Ok(()));
        }
    });
}

#[test]
fn a_wait_in_place_fails_only_after_every_destructor_has_had_its_timer() {
    /// The shutdown takes a while to find so many, and meanwhile the workers look as if done.
    const IDLE_TASKS: usize = 100_000;

    let ended = in_children(&[1, 2], |&workers| {
        let (runtime, polled, (events, event)) = (runtime(workers), Drops::new(), mpsc::channel());
        for _ in 0..IDLE_TASKS {
            let token = polled.token();
            runtime.spawn(async move {
                drop(token);
                pending::<()>().await;
            });
        }
        let theirs = events.clone();
        runtime.spawn(holding(OnDrop(move || {
            block_in_place(|| Handle::current().block_on(tokio::time::sleep(millis(5))));
            theirs.send("slept").unwrap();
        })));
        eventually(|| polled.count() == IDLE_TASKS);
        runtime.spawn(async move {
            let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
            block_in_place(|| {
                events.send("waits").unwrap();
                Handle::current().block_on(listener.accept()).unwrap_err();
                events.send("failed").unwrap();
            });
        });
        assert_eq!(event.recv_timeout(DEADLINE), Ok("waits"));
        drop(runtime);
        assert_eq!(Vec::from_iter(event.try_iter()), ["slept", "failed"]);
    });
    assert!(ended.iter().all(Ended::returned), "{ended:#?}");
}
