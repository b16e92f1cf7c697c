//! Dumps and other blocking calls that meet a thread's exit, or a serial runtime's handovers.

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

/// Both of this thread's calls of `block_on` sleep on one parker of tokio's.
#[test]
fn a_second_caller_takes_over_though_the_first_left_during_its_nested_block_on() {
    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        let runtime = Builder::new().worker_threads(2).seed(0).build().unwrap();
        let (arrive, arrived) = mpsc::channel();
        let (dismiss, dismissed) = tokio::sync::oneshot::channel();
        thread::scope(|scope| {
            let first = scope.spawn(|| {
                runtime.block_on(async move {
                    arrive.send(()).unwrap();
                    dismissed.await.unwrap();
                });
            });
            arrived.recv().unwrap();
            let nested = async {
                dismiss.send(()).unwrap();
                first.join().unwrap();
                // It parks once, and so takes the wake that the first caller has left.
                task::yield_now().await;
            };
            runtime.block_on(async {
                task::block_in_place(|| runtime.handle().block_on(nested));
                dunlin::spawn(async {}).await.unwrap();
            });
        });
        done.send(()).unwrap();
    });
    finished.recv_timeout(DEADLINE).unwrap();
}
