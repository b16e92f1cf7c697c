//! Suspend points that ask something of the scheduler.

use std::future::poll_fn;
use std::panic::Location;
use std::task::{Poll, ready};

use crate::scheduler::current::{self, Immovable};

/// Lets the other ready tasks on this worker run first. If there is none, the worker polls for I/O.
pub async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|cx| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        current::yield_now(cx);
        Poll::Pending
    })
    .await;
}

/// Moves the task to `worker`, and returns there. The task may move again at its next suspend point.
///
/// # Panics
///
/// When awaited, if there is no such worker, if the task is pinned to another, in a green thread that
/// is unwinding, or outside a dunlin task. The future of `block_on` and of `#[dunlin::main]` is no
/// task: it stays on its own thread.
///
/// ```
/// # #[dunlin::main(worker_threads = 2)] async fn main() {
/// let task = dunlin::spawn(async {
///     dunlin::task::migrate_to(1).await;
///     dunlin::runtime::worker_index()
/// });
/// assert_eq!(task.await.unwrap(), Some(1));
/// # }
/// ```
#[track_caller]
pub fn migrate_to(worker: usize) -> impl Future<Output = ()> + Send + Unpin {
    let caller = Location::caller();
    poll_fn(move |cx| {
        let refuse = |cause: &str| panic!("`migrate_to({worker})` at {caller}: {cause}");
        if let Some(workers) = current::worker_count().filter(|&workers| worker >= workers) {
            return refuse(&format!(
                "the worker index is out of range, as the runtime has {workers} workers"
            ));
        }
        match ready!(current::poll_move(cx, worker)) {
            Ok(()) => Poll::Ready(()),
            Err(Immovable::Pinned) => refuse("the task is pinned to another worker"),
            Err(Immovable::Unwinding) => refuse("a green thread cannot move while it unwinds"),
            Err(Immovable::NoJob) => refuse("only a task can move: call it inside `dunlin::spawn`"),
        }
    })
}
