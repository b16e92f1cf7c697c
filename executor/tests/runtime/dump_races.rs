//! Dumps that meet a thread's exit, or the handovers of a runtime that runs one poll at a time.

use std::future::pending;
use std::thread;

use dunlin::runtime::{Builder, Runtime};
use dunlin::task;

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
