//! A current-thread runtime that stays on its thread, so that its tasks need not be `Send`.

use std::io;
use std::panic::{Location, RefUnwindSafe, UnwindSafe};
use std::time::Duration;

use tokio::task::LocalSet;

use super::{Builder, EnterGuard, Handle, Runtime, RuntimeMetrics, carrier};
use crate::job::{JoinHandle, Origin};

/// A current-thread [`Runtime`] in which `task::spawn_local` works with no `LocalSet`.
///
/// ```
/// let runtime = dunlin::runtime::LocalRuntime::new()?;
/// let shared = std::rc::Rc::new(7);
/// let task = runtime.spawn_local(async move { *shared });
/// assert_eq!(runtime.block_on(task)?, 7);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Debug)]
pub struct LocalRuntime {
    tasks: LocalSet,
    runtime: Runtime,
}

impl UnwindSafe for LocalRuntime {}
impl RefUnwindSafe for LocalRuntime {}

/// The options of [`Builder::build_local`], of which there are none.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct LocalOptions {}

impl Builder {
    /// Starts a [`LocalRuntime`].
    ///
    /// # Errors
    ///
    /// As [`build`](Self::build).
    ///
    /// # Panics
    ///
    /// Unless the builder came from [`new_current_thread`](Self::new_current_thread).
    #[track_caller]
    pub fn build_local(&mut self, _: LocalOptions) -> io::Result<LocalRuntime> {
        assert!(
            self.is_current_thread,
            "`build_local` needs a builder from `new_current_thread`"
        );
        Ok(LocalRuntime {
            tasks: LocalSet::new(),
            runtime: self.build()?,
        })
    }
}

impl LocalRuntime {
    /// Starts one with the defaults of [`Builder::new_current_thread`].
    pub fn new() -> io::Result<Self> {
        Builder::new_current_thread().build_local(LocalOptions::default())
    }

    /// See [`Runtime::handle`].
    pub fn handle(&self) -> &Handle {
        self.runtime.handle()
    }

    /// As `task::spawn_local`, on this runtime.
    #[track_caller]
    pub fn spawn_local<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + 'static,
        F::Output: 'static,
    {
        let (_current, origin) = (self.enter(), Origin::new(None, Location::caller()));
        carrier::spawn_local(future, origin, Some(&self.tasks))
    }

    /// See [`Handle::spawn_blocking`].
    #[track_caller]
    pub fn spawn_blocking<F, R>(&self, function: F) -> JoinHandle<R>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        self.runtime.spawn_blocking(function)
    }

    /// See [`Runtime::block_on`].
    #[track_caller]
    pub fn block_on<F: Future>(&self, future: F) -> F::Output {
        let _for_other_tasks = self.tasks.enter();
        self.runtime.block_on(self.tasks.run_until(future))
    }

    /// As [`Handle::enter`], and lets the caller use `task::spawn_local`.
    pub fn enter(&self) -> EnterGuard<'_> {
        self.runtime.enter().with_local(self.tasks.enter())
    }

    /// See [`Handle::metrics`].
    pub fn metrics(&self) -> RuntimeMetrics {
        self.runtime.metrics()
    }

    /// See [`Runtime::shutdown_timeout`].
    pub fn shutdown_timeout(mut self, timeout: Duration) {
        self.runtime.limit_patience(timeout);
    }

    /// See [`Runtime::shutdown_background`].
    pub fn shutdown_background(self) {
        self.shutdown_timeout(Duration::ZERO);
    }
}

impl Drop for LocalRuntime {
    fn drop(&mut self) {
        // Their destructors may spawn.
        let _current = self.runtime.enter();
        drop(std::mem::take(&mut self.tasks));
    }
}
