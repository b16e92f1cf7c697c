//! Gets the accept loop out of a task from `tokio::spawn`, which others of its kind can hold up.

use std::future::{pending, poll_fn};
use std::io;
use std::panic::{Location, resume_unwind};
use std::pin::Pin;
use std::task::Poll;

use crate::job::{JoinHandle, Origin, Task};
use crate::runtime::Handle;
use crate::sync::{Arc, Mutex};

type Slot<F> = Mutex<Option<Pin<Box<F>>>>;

/// Awaits `accepting`, through a dunlin task if the caller is one of tokio's. Either way, dropping
/// this drops `accepting` at once, so that its address is free again.
pub(super) async fn outside_tokio_task<F>(
    accepting: F,
    caller: &'static Location<'static>,
) -> io::Error
where
    F: Future<Output = io::Error> + Send + 'static,
{
    if !is_in_tokio_task() {
        return accepting.await;
    }
    let slot = Arc::new(Mutex::new(Some(Box::pin(accepting))));
    let shared = slot.clone();
    let future = poll_fn(move |cx| match &mut *shared.lock() {
        Some(accepting) => accepting.as_mut().poll(cx),
        None => Poll::Pending,
    });
    let origin = Origin::new(Some("http listener"), caller);
    let task = Handle::current().spawn_work(Task { future }, origin);
    let mut delegate = Delegate { slot, task };
    match (&mut delegate.task).await.map_err(|it| it.try_into_panic()) {
        Ok(error) => error,
        Err(Ok(panic)) => resume_unwind(panic),
        // The runtime is shutting down, which is no error of the server's.
        Err(Err(_cancelled)) => pending().await,
    }
}

struct Delegate<F> {
    slot: Arc<Slot<F>>,
    task: JoinHandle<io::Error>,
}

impl<F> Drop for Delegate<F> {
    fn drop(&mut self) {
        self.task.abort();
        let _dropped_after_the_lock = self.slot.lock().take();
    }
}

/// Never inlined, because it reads tokio's thread-local on a stack that may have moved.
#[inline(never)]
fn is_in_tokio_task() -> bool {
    tokio::task::try_id().is_some()
}
