//! What dunlin relies on and tokio does not promise, with one test for each assumption.
//!
//! These use tokio alone, so a failure means that tokio has changed. `scripts/newest-tokio` runs
//! them against its newest release.

#[path = "../support/mod.rs"]
mod support;

mod budget;
mod context;
mod cores;
mod current_thread;
mod slices;

use tokio::runtime::{Builder, Runtime};

fn current_thread() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

fn multi_thread() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).enable_all().build().unwrap()
}

fn both_flavours() -> [Runtime; 2] {
    [current_thread(), multi_thread()]
}
