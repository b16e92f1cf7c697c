//! The free functions that start tasks and blocking work.

use std::panic::Location;

use crate::job::{Id, JoinHandle, Origin, current_id};
use crate::runtime;

/// Runs `future` as a task, which any worker may resume. It starts even if nobody awaits the handle.
///
/// Where there is a tokio runtime and no dunlin one, the task runs on tokio's.
///
/// # Panics
///
/// If there is neither.
///
/// ```
/// #[dunlin::main]
/// async fn main() {
///     let tasks: Vec<_> = (0..4).map(|n| dunlin::spawn(async move { n * n })).collect();
///     let mut sum = 0;
///     for task in tasks {
///         sum += task.await.unwrap();
///     }
///     assert_eq!(sum, 14);
/// }
/// ```
#[inline]
#[track_caller]
pub fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + Send + 'static,
    F::Output: Send + 'static,
{
    runtime::spawn_future(None, future, Origin::new(None, Location::caller()), None)
}

/// Runs `function` on a thread where blocking is fine. Once it has started, it cannot be aborted.
///
/// # Panics
///
/// Where [`spawn`] does, or if the pool has no thread and the system refuses it one.
/// [`Builder::spawn_blocking`](super::Builder::spawn_blocking) returns an error for that.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// let exists = dunlin::task::spawn_blocking(|| std::fs::exists("."));
/// assert!(exists.await.unwrap().unwrap());
/// # }
/// ```
#[track_caller]
pub fn spawn_blocking<F, R>(function: F) -> JoinHandle<R>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    match runtime::spawn_function(None, function, Origin::new(None, Location::caller()), None) {
        Ok(handle) => handle,
        Err(error) => panic!("{error}"),
    }
}

/// Runs `function` here, while other threads take over this worker's tasks, timers and sockets.
///
/// Tasks that are pinned to the worker wait, as do other futures in the calling task. `function` may
/// call [`Handle::block_on`](runtime::Handle::block_on).
///
/// # Panics
///
/// On the thread that runs the tasks of a current-thread runtime.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// let task = dunlin::spawn(async {
///     let handle = dunlin::runtime::Handle::current();
///     dunlin::task::block_in_place(|| handle.block_on(async { 7 }))
/// });
/// assert_eq!(task.await.unwrap(), 7);
/// # }
/// ```
#[track_caller]
pub fn block_in_place<F, R>(function: F) -> R
where
    F: FnOnce() -> R,
{
    runtime::block_in_place(function)
}

/// The id of the task, green thread or blocking job that is running.
///
/// Its destructors see it too, and so does that of an output which no [`JoinHandle`] gave out.
///
/// # Panics
///
/// If there is none, as in `block_on` and in tasks from `tokio::spawn`.
#[track_caller]
pub fn id() -> Id {
    try_id().expect("`task::id` was called outside a dunlin task")
}

/// As [`id`], but `None` outside a task.
pub fn try_id() -> Option<Id> {
    current_id()
}
