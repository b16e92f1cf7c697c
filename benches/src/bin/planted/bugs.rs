//! The planted bugs. This file is compiled once for each side, whose names come from `super::api`.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::api::sync::{Mutex, Notify, RwLock, Semaphore, mpsc};
use super::api::{AtomicU32, spawn, yield_now};
use crate::Bug;

macro_rules! bugs {
    ($($function:ident: $title:literal,)*) => {
        pub(crate) const BUGS: &[Bug] = &[$(($title, || Box::pin($function()))),*];
    };
}

bugs! {
    overdraft: "Check, then act, with a `Mutex`",
    spawn_order: "A child is assumed to start before a later one",
    lost_notification: "`notify_waiters` comes before the wait",
    lock_order: "Two locks are taken in both orders",
    lost_update: "A counter is read and written around a send",
    double_initialisation: "A read lock is given up for a write lock",
    torn_transfer: "An abort lands between a debit and a credit",
    lost_message: "A consumer stops at a flag, with a message on its way",
    stale_slot: "A reader stalls while a ring of 16 wraps",
    three_switches: "Three tasks must interleave in one way",
    stale_cache: "Extra: a task is overtaken between two locks",
    within_a_poll: "Extra: two atomics race, with no await between",
    thread_local: "Extra: a std thread-local is used across an await",
}

/// Runs `count` copies of `task`, and waits for all.
async fn each<S, F>(count: u32, shared: &Arc<S>, task: impl Fn(u32, Arc<S>) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    for task in Vec::from_iter((0..count).map(|index| spawn(task(index, shared.clone())))) {
        task.await.unwrap();
    }
}

async fn work(steps: u32) {
    for _ in 0..steps {
        yield_now().await;
    }
}

async fn overdraft() {
    let balance = Arc::new(Mutex::new(100));
    each(2, &balance, async |_, balance| {
        if *balance.lock().await >= 100 {
            *balance.lock().await -= 100;
        }
    })
    .await;
    assert_eq!(*balance.lock().await, 0);
}

async fn spawn_order() {
    let log = Arc::new(Mutex::new(Vec::new()));
    each(2, &log, async |index, log| {
        work(4 * index).await;
        log.lock().await.push(index);
    })
    .await;
    assert_eq!(*log.lock().await, [0, 1]);
}

async fn lost_notification() {
    each(
        2,
        &Arc::new((Mutex::new(false), Notify::new())),
        async |index, shared| {
            let (is_ready, notify) = &*shared;
            if index == 0 {
                *is_ready.lock().await = true;
                notify.notify_waiters();
            } else if !*is_ready.lock().await {
                work(1).await;
                notify.notified().await;
            }
        },
    )
    .await;
}

async fn lock_order() {
    each(
        2,
        &Arc::new([Mutex::new(()), Mutex::new(())]),
        async |index, locks| {
            let _first = locks[index as usize].lock().await;
            let _second = locks[1 - index as usize].lock().await;
        },
    )
    .await;
}

async fn lost_update() {
    let (log, _entries) = mpsc::channel(8);
    let shared = Arc::new((AtomicU32::new(0), log));
    each(2, &shared, async |_, shared| {
        let count = shared.0.load(SeqCst);
        shared.1.send(count).await.unwrap();
        shared.0.store(count + 1, SeqCst);
    })
    .await;
    assert_eq!(shared.0.load(SeqCst), 2);
}

async fn double_initialisation() {
    let connections = Arc::new(RwLock::new(0));
    each(3, &connections, async |index, connections| {
        work(2 * index).await;
        if *connections.read().await == 0 {
            *connections.write().await += 1;
        }
    })
    .await;
    assert_eq!(*connections.read().await, 1);
}

async fn torn_transfer() {
    let accounts = Arc::new([Mutex::new(100), Mutex::new(0)]);
    let of_transfer = accounts.clone();
    let transfer = spawn(async move {
        *of_transfer[0].lock().await -= 10;
        *of_transfer[1].lock().await += 10;
    });
    work(3).await;
    transfer.abort();
    _ = transfer.await;
    assert_eq!(*accounts[0].lock().await + *accounts[1].lock().await, 100);
}

async fn lost_message() {
    let ((sender, mut receiver), is_done) = (mpsc::channel(4), Arc::new(Mutex::new(false)));
    let of_producer = is_done.clone();
    let producer = spawn(async move {
        work(2).await;
        sender.send(()).await.unwrap();
        *of_producer.lock().await = true;
    });
    // Bounded, since PCT is unfair by design.
    for _ in 0..6 {
        if receiver.try_recv().is_ok() {
            break;
        }
        assert!(!*is_done.lock().await);
        work(1).await;
    }
    producer.await.unwrap();
}

async fn stale_slot() {
    each(
        2,
        &Arc::new((Mutex::new(0), Semaphore::new(1))),
        async |index, shared| {
            let (head, disk) = &*shared;
            if index == 0 {
                for _ in 0..24 {
                    *head.lock().await += 1;
                    work(1).await;
                }
            } else {
                let slot = *head.lock().await;
                drop(disk.acquire().await);
                assert!(*head.lock().await - slot < 16);
            }
        },
    )
    .await;
}

async fn three_switches() {
    let log = Arc::new(Mutex::new(Vec::new()));
    each(3, &log, async |index, log| {
        for _ in 0..2 {
            log.lock().await.push(index);
            work(1).await;
        }
    })
    .await;
    assert_ne!(*log.lock().await, [0, 1, 2, 2, 1, 0]);
}

async fn stale_cache() {
    let shared = Arc::new([Mutex::new(1), Mutex::new(0)]);
    each(2, &shared, async |index, shared| {
        let [store, cache] = &*shared;
        if index == 0 {
            let value = *store.lock().await;
            *cache.lock().await = value;
        } else {
            *store.lock().await = 2;
            *cache.lock().await = 0;
        }
    })
    .await;
    assert_ne!(*shared[1].lock().await, 1);
}

async fn within_a_poll() {
    let count = Arc::new(AtomicU32::new(0));
    each(2, &count, async |_, count| {
        count.store(count.load(SeqCst) + 1, SeqCst)
    })
    .await;
    assert_eq!(count.load(SeqCst), 2);
}

async fn thread_local() {
    std::thread_local!(static USER: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    each(1, &Arc::new(()), async |_, _| {
        USER.set(7);
        work(1).await;
        assert_eq!(USER.get(), 7);
    })
    .await;
}
