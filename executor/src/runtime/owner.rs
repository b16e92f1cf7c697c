//! The value whose life is the runtime's.

use std::io;
use std::time::Duration;

use super::{Builder, EnterGuard, Handle, RuntimeMetrics, context};
use crate::job::JoinHandle;

/// A pool of workers, with tokio's I/O and timers.
///
/// Dropping it stops all polling, cancels every task, and then stops tokio. The drop waits
/// for that, and for polls and blocking jobs in progress, unless it happens on one of the runtime's
/// own threads. To bound the wait, use [`shutdown_timeout`](Self::shutdown_timeout).
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    /// How long the drop may wait.
    patience: Option<Duration>,
}

impl Runtime {
    /// Starts a runtime with the defaults of [`Builder`].
    pub fn new() -> io::Result<Self> {
        Builder::new().build()
    }

    pub(super) fn owning(handle: Handle) -> Self {
        Self {
            handle,
            patience: None,
        }
    }

    /// A handle that other threads can spawn through.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// See [`Handle::block_on`].
    #[inline]
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.handle.block_on(future)
    }

    /// See [`Handle::spawn`].
    #[inline]
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        self.handle.spawn(future)
    }

    /// See [`Handle::spawn_blocking`].
    #[track_caller]
    pub fn spawn_blocking<F, R>(&self, function: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.handle.spawn_blocking(function)
    }

    /// See [`Handle::enter`].
    pub fn enter(&self) -> EnterGuard<'_> {
        self.handle.enter()
    }

    /// See [`Handle::metrics`].
    pub fn metrics(&self) -> RuntimeMetrics {
        self.handle.metrics()
    }

    /// Shuts down as a drop does, but waits no longer than `timeout`.
    ///
    /// If a worker is still stuck in a poll by then, its task, the tasks that are pinned to it, the
    /// reactors and the sleeping threads all stay. The shutdown goes on in the background when that
    /// poll returns.
    ///
    /// The call marks each live task as cancelled before it returns, however short `timeout` is.
    ///
    /// ```
    /// use std::time::Duration;
    ///
    /// let runtime = dunlin::runtime::Runtime::new()?;
    /// runtime.spawn_blocking(|| std::thread::sleep(Duration::from_secs(3600)));
    /// runtime.shutdown_timeout(Duration::from_millis(50));
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn shutdown_timeout(mut self, timeout: Duration) {
        self.patience = Some(timeout);
    }

    /// Begins the shutdown and returns at once.
    pub fn shutdown_background(self) {
        self.shutdown_timeout(Duration::ZERO);
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.handle.scheduler().shut_down(self.patience);
        context::unregister_guest(&self.handle);
    }
}
