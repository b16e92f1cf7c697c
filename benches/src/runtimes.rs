//! dunlin, tokio and smol's executor behind one interface, so that each runs the same futures.

use crate::harness::{Params, Workload};
use std::future::poll_fn;
use std::task::Poll;
use std::thread;
use tokio::sync::oneshot;
use tokio::task::JoinError;

/// A multi-threaded runtime in its ordinary set-up.
pub(crate) trait Runtime: Sized + 'static {
    /// The runtime's own join handle, so that no wrapper adds to its cost.
    type Task<T: Send + 'static>: Future + Send + 'static;

    fn start(params: Params) -> Self;

    /// Spawns from inside a task.
    fn spawn<F>(future: F) -> Self::Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static;

    /// The task's output, from what its handle gives.
    fn output<T: Send + 'static>(joined: <Self::Task<T> as Future>::Output) -> T;

    /// Runs `future` as a task, while the calling thread sleeps.
    fn run<F>(&self, future: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static;

    /// Spawns every future, and then sums their outputs.
    fn spawn_and_sum<F>(
        futures: impl Iterator<Item = F> + Send,
    ) -> impl Future<Output = usize> + Send
    where
        F: Future<Output = usize> + Send + 'static,
    {
        let tasks: Vec<_> = futures.map(Self::spawn).collect();
        async {
            let mut sum = 0;
            for task in tasks {
                sum += Self::output::<usize>(task.await);
            }
            sum
        }
    }

    /// A workload whose root task returns the number of operations that were really done.
    fn workload<F>(params: Params, operations: usize, root: impl Fn() -> F + 'static) -> Workload
    where
        F: Future<Output = usize> + Send + 'static,
    {
        let runtime = Self::start(params);
        Workload::new(operations, move || {
            assert_eq!(runtime.run(root()), operations)
        })
    }
}

pub(crate) struct Dunlin(pub(crate) dunlin::runtime::Runtime);

impl Runtime for Dunlin {
    type Task<T: Send + 'static> = dunlin::task::JoinHandle<T>;

    fn start(params: Params) -> Self {
        let runtime = dunlin::runtime::Builder::new()
            .worker_threads(params.workers)
            .build();
        Self(runtime.expect("dunlin starts"))
    }

    fn spawn<F>(future: F) -> Self::Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        dunlin::spawn(future)
    }

    fn output<T: Send + 'static>(joined: Result<T, dunlin::task::JoinError>) -> T {
        joined.expect("the task finishes")
    }

    fn run<F>(&self, future: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        Self::output(self.0.block_on(self.0.spawn(future)))
    }
}

pub(crate) struct Tokio(pub(crate) tokio::runtime::Runtime);

impl Runtime for Tokio {
    type Task<T: Send + 'static> = tokio::task::JoinHandle<T>;

    fn start(params: Params) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        Self(
            builder
                .worker_threads(params.workers)
                .enable_all()
                .build()
                .expect("tokio starts"),
        )
    }

    fn spawn<F>(future: F) -> Self::Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        tokio::spawn(future)
    }

    fn output<T: Send + 'static>(joined: Result<T, JoinError>) -> T {
        joined.expect("the task finishes")
    }

    fn run<F>(&self, future: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        Self::output(self.0.block_on(self.0.spawn(future)))
    }
}

/// One global executor with a thread for each worker, as `smol::spawn` has.
pub(crate) struct Smol {
    _stop_on_drop: Vec<oneshot::Sender<()>>,
}

static SMOL: async_executor::Executor<'_> = async_executor::Executor::new();

impl Runtime for Smol {
    type Task<T: Send + 'static> = async_executor::Task<T>;

    fn start(params: Params) -> Self {
        let start_worker = |_| {
            let (stop, stopped) = oneshot::channel();
            thread::spawn(|| futures_lite::future::block_on(SMOL.run(stopped)));
            stop
        };
        Self {
            _stop_on_drop: (0..params.workers).map(start_worker).collect(),
        }
    }

    fn spawn<F>(future: F) -> Self::Task<F::Output>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        SMOL.spawn(future)
    }

    fn output<T: Send + 'static>(joined: T) -> T {
        joined
    }

    fn run<F>(&self, future: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        futures_lite::future::block_on(SMOL.spawn(future))
    }
}

/// Wakes its task and returns `Pending`, once: a yield that favours no runtime.
pub(crate) fn wake_self() -> impl Future<Output = ()> {
    let mut woken = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut woken, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
}
