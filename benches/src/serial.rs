//! Runtimes that run one poll at a time, and dunlin's tasks on plain tokio.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime, Tokio, wake_self};
use crate::scheduler::{ping_pong, spawn, yields};
use dunlin::task::{JoinError, JoinHandle, yield_now};
use std::iter;
use std::sync::Arc;
use tokio::sync::Mutex;

pub(crate) fn comparisons() -> Vec<Comparison> {
    let current_thread = |name, title, figure, ours: fn(_) -> _, theirs: fn(_) -> _| {
        Comparison::new(name, title)
            .figure(figure)
            .timed("dunlin", ours)
            .timed("tokio", theirs)
    };
    vec![
        current_thread(
            "current-thread/spawn",
            "`scheduler/spawn` on each side's current-thread flavour",
            Figure::time_per("task"),
            spawn::<OneThread<Dunlin>>,
            spawn::<OneThread<Tokio>>,
        ),
        current_thread(
            "current-thread/yield",
            "`scheduler/yield` on that flavour",
            Figure::time_per("yield").bar("tokio", 0.95),
            yields::<OneThread<Dunlin>>,
            yields::<OneThread<Tokio>>,
        ),
        current_thread(
            "current-thread/ping-pong",
            "`scheduler/ping-pong` on that flavour",
            Figure::time_per("round trip").bar("tokio", 0.95),
            ping_pong::<OneThread<Dunlin>>,
            ping_pong::<OneThread<Tokio>>,
        ),
        current_thread(
            "current-thread/mutex",
            "100 tasks on that flavour take turns at a tokio `Mutex`, and yield while they hold it",
            Figure::time_per("lock").bar("tokio", 0.95),
            mutex::<OneThread<Dunlin>>,
            mutex::<OneThread<Tokio>>,
        ),
        Comparison::new(
            "on-tokio/spawn",
            "`scheduler/spawn` on plain tokio, with `dunlin::spawn` and with `tokio::spawn`",
        )
        .figure(Figure::time_per("task"))
        .timed("dunlin", spawn::<OnTokio>)
        .timed("tokio", spawn::<Tokio>),
        Comparison::new("on-tokio/ping-pong", "`scheduler/ping-pong` in the same way")
            .figure(Figure::time_per("round trip"))
            .timed("dunlin", ping_pong::<OnTokio>)
            .timed("tokio", ping_pong::<Tokio>),
        Comparison::new(
            "seeds/small-test",
            "a runtime is built for a seed, runs four tasks through twenty suspensions, and is dropped",
        )
        .figure(Figure::time_per("seed").at_most(250e3))
        .timed("dunlin", seeds),
    ]
}

fn mutex<R: Runtime>(params: Params) -> Workload {
    const LOCKS: usize = 200;
    let tasks = params.scaled(100);
    let task = |mutex: Arc<Mutex<()>>| async move {
        for _ in 0..LOCKS {
            let _guard = mutex.lock().await;
            // On one thread, nobody else would find the lock taken otherwise.
            wake_self().await;
        }
        LOCKS
    };
    R::workload(params, tasks * LOCKS, move || async move {
        R::spawn_and_sum(iter::repeat_n(Arc::default(), tasks).map(task)).await
    })
}

fn seeds(params: Params) -> Workload {
    let mut seeds = 0..;
    Workload::new(1, move || {
        let mut builder = dunlin::runtime::Builder::new();
        builder.worker_threads(params.workers);
        let runtime = builder.seed(seeds.next().unwrap_or(0)).build();
        let task = |_| async {
            for _ in 0..5 {
                yield_now().await;
            }
            1
        };
        let test = async { Dunlin::spawn_and_sum((0..4).map(task)).await };
        assert_eq!(runtime.expect("dunlin starts").block_on(test), 4);
    })
}

/// The current-thread flavour of `R`.
struct OneThread<R>(R);

trait HasCurrentThread: Runtime {
    fn current_thread() -> Self;
}

impl HasCurrentThread for Dunlin {
    fn current_thread() -> Self {
        let runtime = dunlin::runtime::Builder::new_current_thread().build();
        Self(runtime.expect("dunlin starts"))
    }
}

impl HasCurrentThread for Tokio {
    fn current_thread() -> Self {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        Self(builder.enable_all().build().expect("tokio starts"))
    }
}

impl<R: HasCurrentThread> Runtime for OneThread<R> {
    type Task<T: Send + 'static> = R::Task<T>;

    fn start(_: Params) -> Self {
        Self(R::current_thread())
    }

    fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> R::Task<F::Output> {
        R::spawn(future)
    }

    fn output<T: Send + 'static>(joined: <R::Task<T> as Future>::Output) -> T {
        R::output(joined)
    }

    fn run<F: Future<Output: Send> + Send + 'static>(&self, future: F) -> F::Output {
        self.0.run(future)
    }
}

/// `dunlin::spawn` with no dunlin runtime.
struct OnTokio(Tokio);

impl Runtime for OnTokio {
    type Task<T: Send + 'static> = JoinHandle<T>;

    fn start(params: Params) -> Self {
        Self(Tokio::start(params))
    }

    fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> JoinHandle<F::Output> {
        dunlin::spawn(future)
    }

    fn output<T: Send + 'static>(joined: Result<T, JoinError>) -> T {
        Dunlin::output(joined)
    }

    fn run<F: Future<Output: Send> + Send + 'static>(&self, future: F) -> F::Output {
        self.0.run(future)
    }
}
