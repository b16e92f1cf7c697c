//! Ordinary calls from unusual places, and with unusual arguments.

use std::any::Any;
use std::cell::RefCell;
use std::future::pending;
use std::hint::black_box;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use dunlin::fork::join;
use dunlin::runtime::{Builder, Handle};
use dunlin::task::{self, JoinHandle, JoinSet};

use crate::support::{DEADLINE, Drops, OnDrop, eventually, isolated};
use crate::{block_worker, gate, run, runtime};

#[test]
fn a_large_future_is_spawned_within_a_workers_stack() {
    async fn large() -> u8 {
        let buffer = [7; 200 << 10];
        task::yield_now().await;
        black_box(&buffer)[0]
    }

    let ways: [fn() -> JoinHandle<u8>; 5] = [
        || dunlin::spawn(large()),
        || Handle::current().spawn(large()),
        || task::Builder::new().spawn(large()).unwrap(),
        || {
            task::Builder::new()
                .spawn_on(large(), &Handle::current())
                .unwrap()
        },
        || task::spawn_pinned(large),
    ];
    isolated(|| {
        let runtime = runtime(1);
        for spawn in ways {
            assert_eq!(run(&runtime, async move { spawn().await.unwrap() }), 7);
        }
    });
}

#[test]
fn a_thread_locals_destructor_can_spawn_after_the_shutdown() {
    thread_local! {
        static LAST: RefCell<Option<Box<dyn Any>>> = const { RefCell::new(None) };
    }

    isolated(|| {
        let drops = Drops::new();
        let counted = drops.clone();
        let thread = thread::spawn(move || {
            // Used before tokio's thread-locals are, and so destroyed after them.
            LAST.set(None);
            let runtime = runtime(1);
            let handle = runtime.handle().clone();
            LAST.set(Some(Box::new(OnDrop(move || {
                let (first, second) = (counted.token(), counted.token());
                handle.spawn(async { drop(first) });
                handle.spawn_blocking(|| drop(second));
            }))));
            runtime.block_on(async {});
        });
        thread.join().unwrap();
        assert_eq!(drops.count(), 2);
    });
}

#[test]
fn a_parent_whose_branch_the_shutdown_took_first_is_cancelled_too() {
    let (runtime, drops, (gate, latch)) = (runtime(2), Drops::new(), gate());
    let (token, (starts, started)) = (drops.token(), mpsc::channel());
    let parent = runtime.spawn(join(async { gate.block() }, async move {
        let _token = token;
        starts.send(()).unwrap();
        pending::<()>().await;
    }));
    latch.await_arrival();
    started.recv_timeout(DEADLINE).unwrap();
    let handle = runtime.handle().clone();
    runtime.shutdown_background();
    eventually(|| drops.count() == 1 && handle.metrics().num_alive_tasks() == 1);
    drop(latch);
    let error = handle.block_on(parent).unwrap_err();
    assert!(error.is_cancelled(), "{error}");
}

#[test]
fn a_dump_can_be_taken_inside_a_local_set() {
    let runtime = runtime(1);
    runtime.spawn(pending::<()>());
    let dump = async { runtime.handle().dump().to_string() };
    let dump = runtime.block_on(tokio::task::LocalSet::new().run_until(dump));
    assert!(dump.contains(file!()), "{dump}");
}

#[test]
fn the_hook_sees_each_panic_in_a_set_that_is_dropped_however_early_it_came() {
    const TASKS: usize = 3000;
    let panics = Arc::new(AtomicUsize::new(0));
    let seen = panics.clone();
    let runtime = Builder::new()
        .worker_threads(2)
        .on_unjoined_panic(move |_| _ = seen.fetch_add(1, Relaxed))
        .build()
        .unwrap();
    for _ in 0..TASKS {
        let mut set = JoinSet::<()>::new();
        let task = set.spawn_on(async { resume_unwind(Box::new(())) }, runtime.handle());
        while !task.is_finished() {
            thread::yield_now();
        }
    }
    assert_eq!(panics.load(Relaxed), TASKS);
}

#[test]
fn wakers_hooks_and_payloads_that_panic_harm_no_worker() {
    struct Bomb;

    impl Wake for Bomb {
        fn wake(self: Arc<Self>) {
            // Dropping it while this unwinds would abort, on any executor.
            std::mem::forget(self);
            resume_unwind(Box::new(Bomb));
        }
    }

    impl Drop for Bomb {
        fn drop(&mut self) {
            resume_unwind(Box::new(()));
        }
    }

    isolated(|| {
        let runtime = Builder::new()
            .worker_threads(1)
            .on_thread_start(|| resume_unwind(Box::new(Bomb)))
            .on_thread_stop(|| resume_unwind(Box::new(Bomb)))
            .on_unjoined_panic(drop)
            .build()
            .unwrap();
        let latch = block_worker(&runtime, 0);
        let mut joined = runtime.spawn(task::migrate_to(0));
        let waker = Waker::from(Arc::new(Bomb));
        let poll = Pin::new(&mut joined).poll(&mut Context::from_waker(&waker));
        assert!(poll.is_pending());
        runtime.spawn(async { Bomb });
        runtime.spawn(async { resume_unwind(Box::new(Bomb)) });
        drop(latch);
        eventually(|| joined.is_finished());
        run(&runtime, task::migrate_to(0));
        std::mem::forget(waker);
    });
}
