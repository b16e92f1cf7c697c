//! Isolated green threads. One suite runs on the fast switch and on OS threads.
#![cfg(all(feature = "green", not(dunlin_loom)))]
#![allow(clippy::duplicate_mod, reason = "the suite is compiled for each way")]

#[path = "../support/mod.rs"]
mod support;

mod choice;
#[cfg(target_os = "linux")]
mod machine;
#[path = "suite/mod.rs"]
mod os_thread;
#[path = "suite/mod.rs"]
mod switch;

use dunlin::runtime::{Builder, Runtime};

fn runtime(workers: usize) -> Runtime {
    Builder::new().worker_threads(workers).build().unwrap()
}

/// Two workers, and every resume lands on the other one.
fn shuffling() -> Runtime {
    let mut builder = Builder::new();
    builder.worker_threads(2).shuffle(true).build().unwrap()
}

/// Runs `future` to its end, and fails if that takes until the deadline.
#[track_caller]
fn finish<F: Future>(runtime: &Runtime, future: F) -> F::Output {
    let limited = async { tokio::time::timeout(support::DEADLINE, future).await };
    runtime.block_on(limited).expect("it never finished")
}
