//! Each place where a future can be polled, for what must hold in all of them.

use std::future::pending;

use dunlin::runtime::{Builder, Runtime};
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::support::in_children;
use crate::{block_worker, run, runtime};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Task,
    PinnedTask,
    GreenThread,
    BlockOn,
    Backup,
    /// In the poll in which it has called `tokio::spawn` for the first time.
    TaskThatSpawns,
    TaskThatHasThePool,
    BlockOnThatHasThePool,
    TaskUnderTokioPool,
    TaskUnderTokioHandle,
    PoolTask,
    ReactorTask,
}

pub(crate) const EVERYWHERE: &[Place] = &[
    Place::Task,
    Place::PinnedTask,
    Place::GreenThread,
    Place::BlockOn,
    Place::Backup,
    Place::TaskThatSpawns,
    Place::TaskThatHasThePool,
    Place::BlockOnThatHasThePool,
    Place::TaskUnderTokioPool,
    Place::TaskUnderTokioHandle,
    Place::PoolTask,
    Place::ReactorTask,
];

/// Runs `body` in each place, each time in a child process.
#[track_caller]
pub(crate) fn everywhere<F>(body: fn(Place) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let endings = in_children(EVERYWHERE, |&place| place.run(body(place)));
    for (place, ended) in EVERYWHERE.iter().zip(endings) {
        assert!(ended.returned(), "in {place:?}: {}", ended.stderr);
    }
}

impl Place {
    fn run(self, body: impl Future<Output = ()> + Send + 'static) {
        let with_pool = |body| async {
            get_pool().await;
            body.await;
        };
        let in_task = |runtime: Runtime, body| runtime.block_on(runtime.spawn(body)).unwrap();
        match self {
            Self::Task => in_task(runtime(2), body),
            Self::PinnedTask => run(&runtime(2), async {
                dunlin::task::spawn_pinned(|| body).await.unwrap();
            }),
            Self::GreenThread => run(&runtime(2), async {
                // SAFETY: the thread holds nothing of a thread-local's across a suspension.
                let thread = unsafe { dunlin::green::spawn(|| dunlin::green::wait(body)) };
                thread.await.unwrap();
            }),
            Self::BlockOn => runtime(2).block_on(body),
            Self::Backup => {
                let runtime = runtime(1);
                let _stalled = block_worker(&runtime, 0);
                run(&runtime, body);
            }
            Self::TaskThatSpawns => run(&runtime(2), async {
                tokio::spawn(pending::<()>());
                body.await;
            }),
            Self::TaskThatHasThePool => run(&runtime(2), with_pool(body)),
            Self::BlockOnThatHasThePool => runtime(2).block_on(with_pool(body)),
            Self::TaskUnderTokioPool => in_task(pooled(2), body),
            Self::TaskUnderTokioHandle => {
                let host = tokio::runtime::Runtime::new().unwrap();
                let guest = Builder::new().tokio_handle(host.handle().clone()).build();
                in_task(guest.unwrap(), body);
            }
            Self::PoolTask => run(&pooled(2), async { tokio::spawn(body).await.unwrap() }),
            Self::ReactorTask => run(&runtime(1), async { tokio::spawn(body).await.unwrap() }),
        }
    }
}

/// A runtime with `tokio_pool(true)`.
pub(crate) fn pooled(workers: usize) -> Runtime {
    let mut builder = Builder::new();
    builder.worker_threads(workers).tokio_pool(true);
    builder.build().unwrap()
}

pub(crate) fn has_pool() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread
}

/// Gives the caller the pool, and leaves a task on a reactor.
pub(crate) async fn get_pool() {
    tokio::spawn(pending::<()>());
    dunlin::task::yield_now().await;
    assert!(has_pool());
}
