//! Computing beside I/O: `parallel::join`, rayon's iterators, and background priority.

#[path = "../support/mod.rs"]
mod support;

mod beside;
#[cfg(feature = "green")]
mod green;
#[cfg(feature = "rayon")]
mod iter;
mod join;
mod limits;
mod priority;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Instant;

use dunlin::parallel::join;
use dunlin::runtime::{Builder, Handle, Runtime};
use dunlin::task;
use support::DEADLINE;

fn runtime(workers: usize) -> Runtime {
    Builder::new().worker_threads(workers).build().unwrap()
}

/// Runs `future` as a task, and fails if it hangs.
#[track_caller]
fn run<T: Send + 'static>(
    runtime: &Runtime,
    future: impl Future<Output = T> + Send + 'static,
) -> T {
    let (result, receiver) = mpsc::channel();
    runtime.spawn(async move { result.send(future.await) });
    receiver
        .recv_timeout(DEADLINE)
        .expect("the task hung or panicked")
}

fn fib(n: u32) -> u64 {
    if n < 2 {
        return n.into();
    }
    let (a, b) = join(|| fib(n - 1), || fib(n - 2));
    a + b
}

/// Computes, with no join, until `condition` holds.
#[track_caller]
fn spin_until(condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < DEADLINE, "the condition never held");
        std::thread::yield_now();
    }
}

/// A join whose second closure is sure to be stolen: the first begins only after it has.
fn join_with_theft<RA: Send, RB: Send>(
    a: impl FnOnce() -> RA + Send,
    b: impl FnOnce() -> RB + Send,
) -> (RA, RB) {
    let is_stolen = AtomicBool::new(false);
    join(
        || {
            spin_until(|| is_stolen.load(SeqCst));
            a()
        },
        || {
            is_stolen.store(true, SeqCst);
            b()
        },
    )
}

/// The kinds of thread that can call a join.
#[derive(Clone, Copy, Debug)]
enum Caller {
    Task,
    PinnedTask,
    InPlace,
    BlockOn,
    BlockingJob,
    TokioTask,
    TokioTaskBesideHomes,
    #[cfg(feature = "green")]
    GreenThread,
}

impl Caller {
    const ALL: &[Self] = &[
        Self::Task,
        Self::PinnedTask,
        Self::InPlace,
        Self::BlockOn,
        Self::BlockingJob,
        Self::TokioTask,
        Self::TokioTaskBesideHomes,
        #[cfg(feature = "green")]
        Self::GreenThread,
    ];

    fn runtime(self, workers: usize) -> Runtime {
        let has_homes = matches!(self, Self::TokioTaskBesideHomes);
        Builder::new()
            .worker_threads(workers)
            .tokio_pool(has_homes)
            .build()
            .unwrap()
    }

    fn call<T: Send + 'static>(
        self,
        runtime: &Runtime,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        self.call_on(runtime.handle(), f)
    }

    fn call_on<T: Send + 'static>(
        self,
        handle: &Handle,
        f: impl FnOnce() -> T + Send + 'static,
    ) -> T {
        handle.block_on(self.start(f))
    }

    async fn start<T: Send + 'static>(self, f: impl FnOnce() -> T + Send + 'static) -> T {
        match self {
            Self::Task => task::spawn(async { f() }).await.unwrap(),
            Self::PinnedTask => task::spawn_pinned(|| async { f() }).await.unwrap(),
            Self::InPlace => task::spawn(async { task::block_in_place(f) })
                .await
                .unwrap(),
            Self::BlockOn => f(),
            Self::BlockingJob => task::spawn_blocking(f).await.unwrap(),
            Self::TokioTask | Self::TokioTaskBesideHomes => {
                tokio::spawn(async { f() }).await.unwrap()
            }
            #[cfg(feature = "green")]
            Self::GreenThread => {
                let small = dunlin::green::Builder::new().stack_size(64 << 10);
                // SAFETY: the tests lend nothing to a thread-local.
                unsafe { small.spawn(f) }.unwrap().await.unwrap()
            }
        }
    }
}

/// Runs `case` for each kind of caller, each in a child process.
#[track_caller]
fn for_each_caller(case: impl FnOnce(Caller)) {
    let ended = support::in_children(Caller::ALL, |&caller| case(caller));
    for (caller, ended) in Caller::ALL.iter().zip(ended) {
        assert!(
            ended.returned(),
            "{caller:?}: {}\n{}",
            ended.status,
            ended.stderr
        );
    }
}
