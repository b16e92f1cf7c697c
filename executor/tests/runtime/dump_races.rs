//! Dumps that meet a thread's exit, or the handovers of a runtime that runs one poll at a time.

use std::future::pending;
use std::sync::mpsc;
use std::thread;

use dunlin::runtime::{Builder, Runtime};
use dunlin::task;

use crate::support::DEADLINE;

/// Thread-locals are destroyed newest first, so the runtime outlives those that its polls have used.
#[test]
fn a_runtime_in_a_thread_local_can_be_dropped_after_an_unanswered_dump() {
    thread_local! {
        static RUNTIME: Runtime = Builder::new_current_thread().build().unwrap();
    }

    #[dunlin::coroutine]
    async fn idle() {
        pending::<()>().await;
    }

    let body = |runtime: &Runtime| {
        let task = runtime.spawn(idle());
        runtime.block_on(task::yield_now());
        runtime.handle().dump();
        task
    };
    let task = thread::spawn(move || RUNTIME.with(body)).join().unwrap();
    assert!(task.is_finished());
}

/// The task runs within the caller's park, and the others go on while it waits for their traces.
#[test]
fn a_seeded_run_goes_on_after_a_dump_in_a_tokio_task() {
    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        for seed in 0..4 {
            let runtime = Builder::new().worker_threads(2).seed(seed).build().unwrap();
            let handle = runtime.handle().clone();
            runtime.spawn(pending::<()>());
            let dump = runtime.block_on(async {
                tokio::time::sleep(crate::millis(5)).await;
                let dumper = tokio::spawn(async move {
                    tokio::time::sleep(crate::millis(5)).await;
                    handle.dump()
                });
                dumper.await.unwrap()
            });
            assert!(dump.to_string().contains("waiting"), "{dump}");
        }
        done.send(()).unwrap();
    });
    finished.recv_timeout(DEADLINE).unwrap();
}
