//! A join handle that takes its task along when it drops.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{AbortHandle, JoinError, JoinHandle};

/// A [`JoinHandle`] that aborts its task when dropped. It is awaited in the same way.
///
/// It stands in for tokio-util's type of this name, which takes only tokio's handles.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// use dunlin::task::AbortOnDropHandle;
///
/// let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
/// let task = AbortOnDropHandle::new(dunlin::spawn(async move {
///     let _held = sender;
///     std::future::pending::<()>().await
/// }));
/// drop(task);
/// assert!(receiver.await.is_err());
/// # }
/// ```
#[must_use = "the task is aborted as soon as this is dropped"]
pub struct AbortOnDropHandle<T>(Option<JoinHandle<T>>);

const ATTACHED: &str = "only `detach` takes the handle, and it consumes the wrapper";

impl<T> AbortOnDropHandle<T> {
    /// Ties the task's life to the result.
    pub fn new(handle: JoinHandle<T>) -> Self {
        Self(Some(handle))
    }

    /// As [`JoinHandle::abort`].
    pub fn abort(&self) {
        self.as_ref().abort();
    }

    /// As [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.as_ref().is_finished()
    }

    /// As [`JoinHandle::abort_handle`].
    #[must_use]
    pub fn abort_handle(&self) -> AbortHandle {
        self.as_ref().abort_handle()
    }

    /// Gives the plain handle back, and lets the task run on.
    pub fn detach(mut self) -> JoinHandle<T> {
        self.0.take().expect(ATTACHED)
    }
}

impl<T> AsRef<JoinHandle<T>> for AbortOnDropHandle<T> {
    fn as_ref(&self) -> &JoinHandle<T> {
        self.0.as_ref().expect(ATTACHED)
    }
}

impl<T> Future for AbortOnDropHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(self.0.as_mut().expect(ATTACHED)).poll(cx)
    }
}

impl<T> Drop for AbortOnDropHandle<T> {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}

impl<T> fmt::Debug for AbortOnDropHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AbortOnDropHandle")
            .field("id", &self.as_ref().id())
            .finish()
    }
}
