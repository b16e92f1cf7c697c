//! Tasks that stay on the thread that spawned them.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::{JoinHandle, LocalEnterGuard};
use crate::job::Origin;
use crate::runtime::{self, Runtime};

/// Runs `future`, which need not be `Send`, as a task of the current [`LocalSet`] or
/// [`LocalRuntime`](runtime::LocalRuntime). tokio's own `LocalSet` will do too.
///
/// # Panics
///
/// If there is none.
#[track_caller]
pub fn spawn_local<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future + 'static,
    F::Output: 'static,
{
    runtime::spawn_local(future, Origin::new(None, Location::caller()), None)
}

/// Tasks that run on one thread, while the set is polled. Dropping it drops them.
///
/// It is tokio's `LocalSet` with dunlin's handles, so libraries can call `tokio::task::spawn_local`
/// in it. Its tasks are the set's and not a runtime's: metrics and dumps leave them out.
///
/// ```
/// use std::rc::Rc;
///
/// # #[dunlin::main] async fn main() {
/// let shared = Rc::new(7);
/// let work = async { dunlin::task::spawn_local(async move { *shared }).await };
/// assert_eq!(dunlin::task::LocalSet::new().run_until(work).await.unwrap(), 7);
/// # }
/// ```
#[derive(Debug)]
pub struct LocalSet {
    pub(super) tasks: tokio::task::LocalSet,
    id: runtime::Id,
    _count: runtime::SetCount,
}

impl LocalSet {
    /// An empty set.
    pub fn new() -> Self {
        Self {
            tasks: tokio::task::LocalSet::new(),
            id: runtime::Id::next(),
            _count: runtime::SetCount::new(),
        }
    }

    /// Makes this the set of [`spawn_local`] until the guard is dropped.
    pub fn enter(&self) -> LocalEnterGuard {
        self.tasks.enter()
    }

    /// As [`spawn_local`], in this set. The task starts once the set is polled.
    #[track_caller]
    pub fn spawn_local<F>(&self, future: F) -> JoinHandle<F::Output>
    where
        F: Future + 'static,
        F::Output: 'static,
    {
        let origin = Origin::new(None, Location::caller());
        runtime::spawn_local(future, origin, Some(&self.tasks))
    }

    /// Runs `future` to its end, and the set's tasks meanwhile.
    pub async fn run_until<F: Future>(&self, future: F) -> F::Output {
        self.tasks.run_until(future).await
    }

    /// [`run_until`](Self::run_until) inside [`Runtime::block_on`].
    #[track_caller]
    pub fn block_on<F: Future>(&self, runtime: &Runtime, future: F) -> F::Output {
        runtime.block_on(self.run_until(future))
    }

    /// Tells this set from every other, and from every runtime.
    pub fn id(&self) -> runtime::Id {
        self.id
    }
}

/// Runs the tasks until none is left.
impl Future for LocalSet {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        Pin::new(&mut self.tasks).poll(cx)
    }
}

impl Default for LocalSet {
    fn default() -> Self {
        Self::new()
    }
}
