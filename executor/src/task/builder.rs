//! Spawns with a name or a priority.

use std::io;
use std::panic::Location;

use super::LocalSet;
use crate::job::{JoinHandle, Origin, Priority};
use crate::runtime::{self, Handle};

/// Names a task, for dumps and stall reports, or sets its priority.
///
/// Its methods return `io::Result`, as tokio's do. Only a blocking job can fail to start, for want
/// of a thread.
///
/// ```
/// # #[dunlin::main] async fn main() -> std::io::Result<()> {
/// let task = dunlin::task::Builder::new().name("indexer").spawn(async { 7 })?;
/// assert_eq!(task.await?, 7);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Default)]
pub struct Builder<'a> {
    name: Option<&'a str>,
    priority: Option<Priority>,
}

impl<'a> Builder<'a> {
    /// A builder with no name set.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the name. The task keeps a copy.
    #[must_use]
    pub fn name(&self, name: &'a str) -> Self {
        Self {
            name: Some(name),
            ..*self
        }
    }

    /// Sets the priority, which the task would otherwise inherit from the work that spawns it.
    ///
    /// A blocking job has a thread of its own, so it only passes its priority on. A task that tokio
    /// schedules has none: a local one, or one under plain tokio.
    #[must_use]
    pub fn priority(&self, priority: Priority) -> Self {
        Self {
            priority: Some(priority),
            ..*self
        }
    }

    /// As [`spawn`](super::spawn).
    #[track_caller]
    pub fn spawn<F>(self, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        Ok(runtime::spawn_future(
            None,
            future,
            self.origin(),
            self.priority,
        ))
    }

    /// As [`Handle::spawn`].
    #[track_caller]
    pub fn spawn_on<F>(self, future: F, handle: &Handle) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + Send + 'static,
        F::Output: Send + 'static,
    {
        Ok(runtime::spawn_future(
            Some(&handle.0),
            future,
            self.origin(),
            self.priority,
        ))
    }

    /// As [`spawn_local`](super::spawn_local).
    #[track_caller]
    pub fn spawn_local<F>(self, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + 'static,
        F::Output: 'static,
    {
        Ok(runtime::spawn_local(future, self.origin(), None))
    }

    /// As [`LocalSet::spawn_local`].
    #[track_caller]
    pub fn spawn_local_on<F>(self, future: F, set: &LocalSet) -> io::Result<JoinHandle<F::Output>>
    where
        F: Future + 'static,
        F::Output: 'static,
    {
        Ok(runtime::spawn_local(
            future,
            self.origin(),
            Some(&set.tasks),
        ))
    }

    /// As [`spawn_blocking`](super::spawn_blocking).
    #[track_caller]
    pub fn spawn_blocking<F, R>(self, function: F) -> io::Result<JoinHandle<R>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        runtime::spawn_function(None, function, self.origin(), self.priority)
    }

    /// As [`Handle::spawn_blocking`].
    #[track_caller]
    pub fn spawn_blocking_on<F, R>(self, function: F, handle: &Handle) -> io::Result<JoinHandle<R>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        runtime::spawn_function(Some(&handle.0), function, self.origin(), self.priority)
    }

    #[track_caller]
    fn origin(&self) -> Origin {
        Origin::new(self.name, Location::caller())
    }
}
