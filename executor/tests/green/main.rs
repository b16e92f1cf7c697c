//! Green threads, thread-locals and task-locals.
#![cfg(all(feature = "green", not(dunlin_loom)))]

#[path = "../support/mod.rs"]
mod support;

mod blocking;
mod cancellation;
mod frames;
mod misuse;
mod scope;
#[cfg(target_os = "linux")]
mod signals;
#[cfg(target_os = "linux")]
mod stacker;
#[cfg(target_os = "linux")]
mod stacks;
mod task_locals;
mod thread_locals;
mod threads;
mod unwinding;

use std::future::pending;
use std::sync::mpsc;

use dunlin::green;
use dunlin::runtime::{Builder, Runtime};
use dunlin::task::JoinHandle;

fn runtime(workers: usize) -> Runtime {
    Builder::new().worker_threads(workers).build().unwrap()
}

/// Two workers, and every resume lands on the other one where that is allowed.
fn shuffling() -> Runtime {
    let mut builder = Builder::new();
    builder.worker_threads(2).shuffle(true).build().unwrap()
}

/// Starts `body` with `green::spawn`.
#[track_caller]
fn staying<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let _entered = runtime.handle().enter();
    // SAFETY: no test suspends while it lends a borrow to a foreign thread-local.
    unsafe { green::spawn(body) }
}

/// Starts `body` with `green::spawn_migrating`.
#[track_caller]
fn migrating<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let _entered = runtime.handle().enter();
    // SAFETY: the tests that come here keep what is bound to a thread inside pinned regions.
    unsafe { green::spawn_migrating(body) }
}

/// Runs `future` to its end, and fails if that takes until the deadline.
#[track_caller]
fn finish<F: Future>(runtime: &Runtime, future: F) -> F::Output {
    let limited = async { tokio::time::timeout(support::DEADLINE, future).await };
    runtime.block_on(limited).expect("it never finished")
}

/// Runs `body` as the one green thread of a new runtime.
#[track_caller]
fn in_green<T: Send + 'static>(workers: usize, body: impl FnOnce() -> T + Send + 'static) -> T {
    let runtime = runtime(workers);
    finish(&runtime, staying(&runtime, body)).unwrap()
}

/// Lets a test know that green threads have got as far as an endless wait.
fn checkpoint() -> (Checkpoint, Arrivals) {
    let (sender, receiver) = mpsc::channel();
    (Checkpoint(sender), Arrivals(receiver))
}

#[derive(Clone)]
struct Checkpoint(mpsc::Sender<()>);

impl Checkpoint {
    fn pass(&self) {
        green::pinned(|| self.0.send(()).unwrap());
    }

    fn wait_for_ever(&self) {
        self.pass();
        green::wait(pending::<()>());
    }
}

struct Arrivals(mpsc::Receiver<()>);

impl Arrivals {
    #[track_caller]
    fn expect(&self, count: usize) {
        for _ in 0..count {
            self.0.recv_timeout(support::DEADLINE).unwrap();
        }
    }
}
