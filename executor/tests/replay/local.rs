//! Tasks that are not `Send`.

use std::cell::Cell;
use std::future::{pending, poll_fn};
use std::rc::Rc;
use std::sync::mpsc;
use std::task::Poll;
use std::thread;

use dunlin::runtime::{Builder, LocalRuntime, Runtime};
use dunlin::task::{JoinSet, LocalSet, migrate_to, spawn_local, spawn_pinned, yield_now};

use crate::support::{Drops, OnDrop};
use crate::{current_thread, millis, panic_of, seeded};

async fn use_local_tasks() {
    let (home, count) = (thread::current().id(), Rc::new(Cell::new(0)));
    let mut set = JoinSet::new();
    for _ in 0..10 {
        let count = count.clone();
        set.spawn_local(async move {
            tokio::time::sleep(millis(1)).await;
            dunlin::spawn(yield_now()).await.unwrap();
            count.set(count.get() + 1);
            (Rc::new(dunlin::task::id()), thread::current().id())
        });
    }
    while let Some(joined) = set.join_next_with_id().await {
        let (id, (own_id, thread)) = joined.unwrap();
        assert_eq!((id, thread), (*own_id, home));
    }
    assert_eq!(
        tokio::task::spawn_local(async move { count.get() })
            .await
            .unwrap(),
        10
    );
    let endless = spawn_local(pending::<()>());
    let abort = endless.abort_handle();
    thread::spawn(move || abort.abort());
    assert!(endless.await.unwrap_err().is_cancelled());
}

#[test]
fn a_local_set_works_under_every_runtime() {
    for runtime in [Runtime::new().unwrap(), current_thread(), seeded(0)] {
        LocalSet::new().block_on(&runtime, use_local_tasks());
        let in_task = || async { LocalSet::new().run_until(use_local_tasks()).await };
        runtime.block_on(async { spawn_pinned(in_task).await.unwrap() });
    }
    let tokio = tokio::runtime::Runtime::new().unwrap();
    tokio::task::LocalSet::new().block_on(&tokio, use_local_tasks());
    LocalRuntime::new().unwrap().block_on(use_local_tasks());
}

#[test]
fn dropping_a_set_drops_its_tasks_on_its_thread_despite_foreign_wakes() {
    let (runtime, drops, home) = (current_thread(), Drops::new(), thread::current().id());
    let (wakers, to_wake) = mpsc::channel::<std::task::Waker>();
    let waking = thread::spawn(|| to_wake.into_iter().for_each(|waker| waker.wake()));
    for round in 1..=500 {
        let (set, wakers, token) = (LocalSet::new(), wakers.clone(), drops.token());
        let check = OnDrop(move || assert_eq!((thread::current().id(), &token).0, home));
        let task = set.spawn_local(poll_fn(move |cx| {
            let _ = (&check, wakers.send(cx.waker().clone()));
            Poll::<()>::Pending
        }));
        set.block_on(&runtime, yield_now());
        drop(set);
        assert_eq!(drops.count(), round);
        assert!(runtime.block_on(task).unwrap_err().is_cancelled());
    }
    drop(wakers);
    waking.join().unwrap();
}

#[test]
fn a_set_outlives_its_runtime_and_ends_with_its_last_task() {
    let set = LocalSet::new();
    let (sender, receiver) = tokio::sync::oneshot::channel();
    let task = set.spawn_local(receiver);
    set.block_on(&current_thread(), yield_now());
    sender.send(7).unwrap();
    current_thread().block_on(set);
    assert_eq!(current_thread().block_on(task).unwrap(), Ok(7));
}

#[test]
fn a_local_tasks_panic_reaches_its_handle_or_the_hook() {
    let (report, reported) = mpsc::channel();
    let mut builder = Builder::new_current_thread();
    let runtime = builder
        .on_unjoined_panic(move |it| report.send(it).unwrap())
        .build();
    LocalSet::new().block_on(&runtime.unwrap(), async {
        drop(spawn_local(async { panic!("unjoined") }));
        assert!(
            spawn_local(async { panic!("joined") })
                .await
                .unwrap_err()
                .is_panic()
        );
    });
    let reports = Vec::from_iter(reported.try_iter().map(|error| error.to_string()));
    assert!(
        matches!(&*reports, [only] if only.contains("unjoined")),
        "{reports:?}"
    );
}

#[test]
fn misuse_is_refused() {
    let drops = Drops::new();
    let token = drops.token();
    let message =
        panic_of(|| current_thread().block_on(async { drop(spawn_local(async { token })) }));
    assert!(
        message.contains("LocalSet") && drops.count() == 1,
        "{message}"
    );

    let runtime = Builder::new().worker_threads(2).build().unwrap();
    let moves = || async {
        let other = 1 - dunlin::runtime::worker_index().unwrap();
        let set = LocalSet::new();
        set.run_until(set.spawn_local(migrate_to(other))).await
    };
    let error = runtime.block_on(async { spawn_pinned(moves).await.unwrap() });
    assert!(error.unwrap_err().to_string().contains("pinned"));
}
