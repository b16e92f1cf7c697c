//! A runtime that runs one poll at a time may be dropped in awkward places.

use std::future::pending;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::thread;

use dunlin::green;
use dunlin::runtime::{Builder, LocalRuntime, Runtime};
use dunlin::task::{LocalSet, spawn_local, yield_now};

use crate::support::{Drops, OnDrop, isolated};
use crate::{Log, current_thread, panic_of, seeded};

#[test]
fn a_runtime_may_live_in_a_thread_local() {
    thread_local! {
        static CURRENT: Runtime = current_thread();
        static SEEDED: Runtime = seeded(0);
        static LOCAL: LocalRuntime = LocalRuntime::new().unwrap();
        static SET: LocalSet = LocalSet::new();
    }
    isolated(|| {
        let drops = Drops::new();
        let endless = || {
            let token = drops.token();
            async { (token, pending::<()>().await) }
        };
        let start = || async {
            dunlin::spawn(endless());
            tokio::spawn(endless());
            yield_now().await;
        };
        let start_local = || async {
            spawn_local(endless());
            start().await;
        };
        let cases: [&(dyn Fn() + Sync); 4] = [
            &|| CURRENT.with(|it| it.block_on(start())),
            &|| SEEDED.with(|it| it.block_on(start())),
            &|| SET.with(|it| it.block_on(&current_thread(), start_local())),
            &|| LOCAL.with(|it| it.block_on(start_local())),
        ];
        for (case, dropped) in cases.into_iter().zip([2, 4, 7, 10]) {
            thread::scope(|scope| scope.spawn(case).join().unwrap());
            assert_eq!(drops.count(), dropped);
        }
    });
}

#[test]
fn a_tasks_destructor_cannot_suspend_the_green_thread_that_drops_its_runtime() {
    isolated(|| {
        let (inner, log) = (current_thread(), Log::new());
        let suspends = || {
            let log = log.clone();
            let guard = OnDrop(move || log.push(panic_of(green::yield_now)));
            async { (guard, pending::<()>().await).1 }
        };
        inner.block_on(async {
            dunlin::spawn(suspends());
            tokio::spawn(suspends());
        });
        let outer = Builder::new().worker_threads(2).shuffle(true).build();
        outer.unwrap().block_on(async {
            // SAFETY: it uses no thread-local of its own.
            let green = unsafe { green::spawn_migrating(|| inner.shutdown_background()) };
            green.await.unwrap();
        });
        let refusals = log.take();
        let is_refusal = |it: &String| it.contains("while it shuts a runtime down");
        assert!(
            refusals.len() == 2 && refusals.iter().all(is_refusal),
            "{refusals:?}"
        );
    });
}

#[test]
fn a_busy_block_on_does_not_hold_up_another_threads_shutdown() {
    isolated(|| {
        let (runtime, is_over) = (seeded(0), AtomicBool::new(false));
        let (handle, (started, has_started)) = (runtime.handle().clone(), mpsc::channel());
        let task = runtime.spawn(pending::<()>());
        let busy = async {
            started.send(()).unwrap();
            while !is_over.load(SeqCst) {
                yield_now().await;
            }
            task.await
        };
        thread::scope(|scope| {
            let caller = scope.spawn(|| handle.block_on(busy));
            has_started.recv().unwrap();
            drop(runtime);
            is_over.store(true, SeqCst);
            assert!(caller.join().unwrap().unwrap_err().is_cancelled());
        });
    });
}

#[test]
#[cfg(all(target_os = "linux", target_pointer_width = "64"))]
fn a_runtime_that_gets_no_thread_leaks_no_descriptor() {
    isolated(|| {
        let count_after_failure = || {
            let built = Builder::new().seed(0).thread_stack_size(1 << 60).build();
            assert!(built.is_err());
            std::fs::read_dir("/proc/self/fd").unwrap().count()
        };
        assert_eq!(count_after_failure(), count_after_failure());
    });
}
