//! Seeded runs, virtual time, the current-thread flavour, and tasks that tokio schedules.
#![cfg(all(feature = "test-util", feature = "green", not(dunlin_loom)))]

#[path = "../support/mod.rs"]
mod support;

mod attributes;
mod blocking;
mod current_thread;
mod deadlock;
mod libraries;
mod local;
mod names;
mod plain_tokio;
mod planted;
mod reports;
mod seeds;
mod shutdown;
mod sim;
mod unjoined;
mod virtual_time;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin::runtime::{Builder, Runtime};

fn seeded(seed: u64) -> Runtime {
    Builder::new().seed(seed).build().unwrap()
}

fn current_thread() -> Runtime {
    Builder::new_current_thread().build().unwrap()
}

/// One runtime of each kind that starts with its clock paused.
fn paused() -> Vec<Runtime> {
    let mut runtimes = Vec::from_iter((0..4).map(seeded));
    let builders = [
        Builder::new_current_thread(),
        Builder::new_current_thread().seed(1).clone(),
        Builder::new().worker_threads(1).clone(),
        Builder::new().worker_threads(3).shuffle(true).clone(),
    ];
    runtimes.extend(builders.map(|mut it| it.start_paused(true).build().unwrap()));
    runtimes
}

const fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[track_caller]
fn panic_of<R>(mistake: impl FnOnce() -> R) -> String {
    let payload = catch_unwind(AssertUnwindSafe(mistake)).err();
    support::panic_message(payload.expect("no panic"))
}

struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T> Log<T> {
    fn new() -> Self {
        Self(Arc::default())
    }

    fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    fn take(&self) -> Vec<T> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
