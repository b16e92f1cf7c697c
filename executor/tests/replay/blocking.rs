//! Polls that block, and shutdowns, where one poll runs at a time.

use std::future::pending;
use std::sync::{Arc, Barrier, mpsc};

use dunlin::green;
use dunlin::runtime::{Builder, Handle};
use dunlin::task::{JoinSet, block_in_place, spawn_pinned, yield_now};
use tokio::net::TcpListener;

use crate::support::{Drops, OnDrop, eventually, isolated};
use crate::{millis, paused, secs, seeded};

#[test]
fn more_tasks_than_workers_can_wait_for_each_other_in_place() {
    let unseeded = Builder::new().worker_threads(2).start_paused(true).build();
    for runtime in [seeded(0), seeded(1), unseeded.unwrap()] {
        runtime.block_on(async {
            let barrier = Arc::new(Barrier::new(6));
            let wait = |barrier: Arc<Barrier>| async move { block_in_place(|| barrier.wait()) };
            let set = JoinSet::from_iter((0..5).map(|_| wait(barrier.clone())));
            let own = wait(barrier).await;
            let leaders = set.join_all().await.into_iter().chain([own]);
            assert_eq!(leaders.filter(|it| it.is_leader()).count(), 1);
        });
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_poll_that_blocks_unannounced_is_overtaken_and_named() {
    let stderr = isolated(|| {
        seeded(0).block_on(async {
            let waiter = dunlin::task::Builder::new().name("waiter").spawn(async {
                let (sender, receiver) = mpsc::channel();
                dunlin::spawn(async move { sender.send(7) });
                receiver.recv()
            });
            assert_eq!(waiter.unwrap().await.unwrap(), Ok(7));
        });
    });
    assert!(
        stderr.contains("\"waiter\" spawned at") && stderr.contains("may not replay"),
        "{stderr}"
    );
}

#[test]
fn a_shutdown_drops_each_kind_of_work_once_where_it_belongs() {
    for runtime in paused() {
        let drops = Drops::new();
        let hold = || {
            let token = drops.token();
            async move { _ = (token, pending::<()>().await) }
        };
        let (pinned, green) = (hold(), hold());
        runtime.block_on(async {
            dunlin::spawn(hold());
            tokio::spawn(hold());
            spawn_pinned(|| async {
                let home = std::thread::current().id();
                let _check = OnDrop(move || assert_eq!(std::thread::current().id(), home));
                pinned.await;
            });
            // SAFETY: it lends nothing to a thread-local.
            unsafe { green::spawn(|| green::wait(green)) };
            tokio::time::sleep(secs(1)).await;
        });
        let (unstarted, handle) = (runtime.spawn(hold()), runtime.handle().clone());
        drop(runtime);
        assert_eq!(drops.count(), 5);
        assert!(unstarted.is_finished() && handle.spawn(hold()).is_finished());
    }
}

#[test]
fn a_destructor_may_spawn_and_wait_during_the_shutdown() {
    for runtime in paused() {
        let drops = Drops::new();
        let (of_task, of_green) = (drops.clone(), drops.clone());
        runtime.block_on(async {
            dunlin::spawn(async move {
                let _spawns = OnDrop(|| {
                    let token = of_task.token();
                    dunlin::spawn(async move { drop(token) });
                });
                pending::<()>().await;
            });
            let body = move || {
                let _waits = OnDrop(|| {
                    green::wait(async { tokio::time::sleep(secs(100)).await });
                    drop(of_green.token());
                });
                green::wait(pending::<()>());
            };
            // SAFETY: it lends nothing to a thread-local.
            unsafe { green::spawn(body) };
            tokio::time::sleep(secs(1)).await;
        });
        drop(runtime);
        assert_eq!(drops.count(), 2);
    }
}

#[test]
fn a_shutdown_fails_a_wait_in_place_on_a_socket() {
    isolated(|| {
        let (runtime, (report, reported)) = (seeded(0), mpsc::channel());
        runtime.block_on(async {
            dunlin::spawn(async move {
                let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
                let accepted = block_in_place(|| Handle::current().block_on(listener.accept()));
                report.send(accepted.map(drop)).unwrap();
            });
            tokio::time::sleep(secs(1)).await;
        });
        drop(runtime);
        let error = reported.try_recv().unwrap().unwrap_err();
        assert!(dunlin::runtime::is_rt_shutdown_err(&error));
    });
}

#[test]
fn a_panic_that_drops_the_runtime_still_cancels_green_threads() {
    for runtime in paused() {
        let drops = Drops::new();
        let token = drops.token();
        let message = crate::panic_of(move || {
            runtime.block_on(async {
                // SAFETY: it lends nothing to a thread-local.
                unsafe { green::spawn(|| (token, green::wait(pending::<()>()))) };
                tokio::time::sleep(secs(1)).await;
                panic!("expected");
            })
        });
        assert_eq!((&*message, drops.count()), ("expected", 1));
    }
}

#[test]
fn a_runtime_can_be_shut_down_from_async_code_and_is_then_freed() {
    for runtime in paused() {
        let drops = Drops::new();
        let token = drops.token();
        runtime.spawn(async move { _ = (token, pending::<()>().await) });
        runtime.block_on(yield_now());
        crate::current_thread().block_on(async { runtime.shutdown_background() });
        eventually(|| drops.count() == 1);
    }
    for mut builder in [
        Builder::new_current_thread(),
        Builder::new().seed(0).clone(),
    ] {
        let drops = Drops::new();
        let token = drops.token();
        let runtime = builder.on_thread_start(move || _ = &token).build().unwrap();
        runtime.block_on(async { dunlin::spawn(tokio::time::sleep(millis(1))).await.unwrap() });
        drop((runtime, builder));
        assert_eq!(drops.count(), 1);
    }
}
