//! The value whose life is the runtime's.

use std::io;
use std::time::Duration;

use super::{Builder, EnterGuard, Handle, RuntimeMetrics, seeds};
use crate::compute::closures;
use crate::job::JoinHandle;
use crate::scheduler::context;
use crate::serial::AsSerial;
use crate::tls::stack;

/// A pool of workers, with tokio's I/O and timers.
///
/// Dropping it stops all polling, cancels every task and green thread, and then stops tokio. A green
/// thread that cannot end is abandoned after two seconds. The drop waits for all that, and for polls
/// and blocking jobs in progress, unless it happens on one of the runtime's own threads. To bound the
/// wait, use [`shutdown_timeout`](Self::shutdown_timeout).
#[derive(Debug)]
pub struct Runtime {
    handle: Handle,
    /// How long the drop may wait.
    timeout: Option<Duration>,
}

impl Runtime {
    /// Starts a runtime with the defaults of [`Builder`].
    pub fn new() -> io::Result<Self> {
        Builder::new().build()
    }

    pub(super) fn owning(handle: Handle) -> Self {
        Self {
            handle,
            timeout: None,
        }
    }

    /// A handle that other threads can spawn through.
    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// As [`Handle::block_on`]. In a current-thread runtime, this thread also runs the tasks
    /// meanwhile, unless another call does that already.
    ///
    /// # Panics
    ///
    /// Where [`Handle::block_on`] does, and in a current-thread runtime that has tasks from
    /// `task::spawn_pinned` on another thread.
    #[inline]
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        self.handle.block_on_as(true, future)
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
    /// The shutdown goes on in the background. If a worker is stuck in a poll, its task, the tasks
    /// that are pinned to it and the sleeping threads all stay until that returns.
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
        self.limit_patience(timeout);
    }

    pub(super) fn limit_patience(&mut self, timeout: Duration) {
        self.timeout = Some(timeout);
    }

    /// Begins the shutdown and returns at once.
    pub fn shutdown_background(self) {
        self.shutdown_timeout(Duration::ZERO);
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        let serial = AsSerial::of(&self.handle.0);
        // First, for the shutdown may hang.
        serial.into_iter().for_each(seeds::before_shutdown);
        // A current-thread runtime drops its tasks here, and their destructors may spawn.
        let is_awaited = closures::is_in_join_of(&self.handle.0);
        let shut_down = || self.handle.0.shut_down(self.timeout, is_awaited);
        let reason = &stack::NoSuspending("while it shuts a runtime down");
        stack::forbidding(reason, || context::with_current(&self.handle.0, shut_down));
        context::deregister(&self.handle.0);
        serial.into_iter().for_each(seeds::after_shutdown);
    }
}
