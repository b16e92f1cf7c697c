//! The executor, through its public interface.

#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod beside_tokio;
#[cfg(target_os = "linux")]
mod beside_tokio_machine;
mod beside_tokio_shutdown;
mod budget;
mod corners;
mod destructors;
mod differences;
mod dump_races;
mod dumps;
mod fairness;
mod fork;
mod hostile;
mod insight;
mod local_runtime;
#[cfg(target_os = "linux")]
mod machine;
mod metrics;
mod misuse;
mod moves;
mod overload;
mod places;
mod rescue;
mod shutdown;
mod stalls;
mod tasks;
#[cfg(feature = "timeline")]
mod timeline;
mod waits;
mod with_tokio;

use std::sync::mpsc;
use std::time::Duration;

use dunlin::runtime::{Builder, Runtime};
use support::DEADLINE;

fn runtime(workers: usize) -> Runtime {
    Builder::new().worker_threads(workers).build().unwrap()
}

/// Runs `future` as a task, and fails if it hangs.
#[track_caller]
fn run<T: Send + 'static>(
    runtime: &Runtime,
    future: impl Future<Output = T> + Send + 'static,
) -> T {
    let (result, receiver) = mpsc::channel();
    runtime.spawn(async move { result.send(future.await) });
    receiver
        .recv_timeout(DEADLINE)
        .expect("the task hung or panicked")
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Blocks a thread until the test lets it go, so that no test depends on how long things take.
struct Gate(mpsc::Sender<()>, mpsc::Receiver<()>);

/// The test's side of a `Gate`. Dropping it lets the thread go.
struct Latch(
    #[expect(dead_code, reason = "it is there to be dropped")] mpsc::Sender<()>,
    mpsc::Receiver<()>,
);

fn gate() -> (Gate, Latch) {
    let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
    (Gate(arrive, released), Latch(release, arrived))
}

impl Gate {
    fn block(self) {
        let _ = self.0.send(());
        let _ = self.1.recv_timeout(DEADLINE * 2);
    }
}

impl Latch {
    #[track_caller]
    fn await_arrival(&self) {
        self.1
            .recv_timeout(DEADLINE)
            .expect("no thread came to the gate");
    }
}

/// Blocks one of tokio's threads in a dunlin task, until the result is dropped.
#[track_caller]
fn block_in_task(runtime: &Runtime) -> Latch {
    let (gate, latch) = gate();
    runtime.spawn(async { gate.block() });
    latch.await_arrival();
    latch
}

/// As `block_in_task`, in one of tokio's tasks.
#[track_caller]
fn block_in_tokio_task(runtime: &Runtime) -> Latch {
    let (gate, latch) = gate();
    tokio_of(runtime).spawn(async { gate.block() });
    latch.await_arrival();
    latch
}

fn tokio_of(runtime: &Runtime) -> tokio::runtime::Handle {
    let _current = runtime.enter();
    tokio::runtime::Handle::current()
}

/// Blocks `worker` at its home, until the result is dropped.
#[track_caller]
fn block_worker(runtime: &Runtime, worker: usize) -> Latch {
    let (gate, latch) = gate();
    runtime.spawn(async move {
        dunlin::task::migrate_to(worker).await;
        gate.block();
    });
    latch.await_arrival();
    latch
}
