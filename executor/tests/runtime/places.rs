//! Each place where a future can be polled, for what must hold in all of them.

use dunlin::runtime::{Builder, Runtime};

use crate::support::in_children;
use crate::{block_in_task, block_worker, run, runtime};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Place {
    Task,
    PinnedTask,
    GreenThread,
    BlockOn,
    Backup,
    /// On a thread of its own, for tokio has no core to spare.
    BackupThread,
    TaskUnderTokioPool,
    TaskUnderTokioHandle,
    TokioTask,
    TokioTaskUnderTokioPool,
}

pub(crate) const EVERYWHERE: &[Place] = &[
    Place::Task,
    Place::PinnedTask,
    Place::GreenThread,
    Place::BlockOn,
    Place::Backup,
    Place::BackupThread,
    Place::TaskUnderTokioPool,
    Place::TaskUnderTokioHandle,
    Place::TokioTask,
    Place::TokioTaskUnderTokioPool,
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
            Self::BackupThread => {
                let runtime = pooled(1);
                let _stalled = block_in_task(&runtime);
                run(&runtime, body);
            }
            Self::TaskUnderTokioPool => in_task(pooled(2), body),
            Self::TaskUnderTokioHandle => {
                let host = tokio::runtime::Runtime::new().unwrap();
                let guest = Builder::new().tokio_handle(host.handle().clone()).build();
                in_task(guest.unwrap(), body);
            }
            Self::TokioTaskUnderTokioPool => {
                run(&pooled(2), async { tokio::spawn(body).await.unwrap() })
            }
            Self::TokioTask => run(&runtime(1), async { tokio::spawn(body).await.unwrap() }),
        }
    }
}

/// A runtime with `tokio_pool(true)`.
pub(crate) fn pooled(workers: usize) -> Runtime {
    let mut builder = Builder::new();
    builder.worker_threads(workers).tokio_pool(true);
    builder.build().unwrap()
}
