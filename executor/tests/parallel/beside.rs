//! What the rest of a runtime gets while a computation has its workers.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use dunlin::parallel::join;
use dunlin::runtime::Runtime;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::support::{eventually, isolated};
use crate::{Caller, fib, for_each_caller, join_with_theft, run, runtime, spin_until};

/// Keeps threads in leaves of a computation until it is told to stop.
#[derive(Clone, Default)]
pub(crate) struct Hog(Arc<(AtomicUsize, AtomicBool)>);

impl Hog {
    pub(crate) fn compute(&self, threads: usize) {
        let leaf = || {
            self.0.0.fetch_add(1, SeqCst);
            spin_until(|| self.0.1.load(SeqCst));
        };
        match threads {
            1 => join(leaf, || ()),
            _ => join_with_theft(leaf, || self.compute(threads - 1)),
        };
    }

    /// How many have begun.
    pub(crate) fn threads(&self) -> usize {
        self.0.0.load(SeqCst)
    }

    pub(crate) fn await_threads(&self, threads: usize) {
        eventually(|| self.threads() == threads);
    }

    pub(crate) fn stop(&self) {
        self.0.1.store(true, SeqCst);
    }
}

async fn timers_sockets_and_tasks() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap())
        .await
        .unwrap();
    let (mut server, _) = listener.accept().await.unwrap();
    for round in 0..20 {
        sleep(Duration::from_millis(2)).await;
        client.write_u8(round).await.unwrap();
        assert_eq!(server.read_u8().await.unwrap(), round);
        dunlin::spawn(async {}).await.unwrap();
    }
}

fn stalls(runtime: &Runtime) -> u64 {
    runtime.metrics().workers().iter().map(|it| it.stalls).sum()
}

fn is_served_beside(caller: Caller, workers: usize) {
    let (runtime, hog) = (caller.runtime(workers), Hog::default());
    std::thread::scope(|scope| {
        let theirs = hog.clone();
        scope.spawn(|| caller.call(&runtime, move || theirs.compute(workers)));
        hog.await_threads(workers);
        run(&runtime, timers_sockets_and_tasks());
        assert!(!runtime.handle().dump().to_string().contains("blocked in"));
        hog.stop();
        assert_eq!(stalls(&runtime), 0);
    });
}

#[test]
fn events_are_served_beside_a_computation_on_every_worker() {
    for_each_caller(|caller| is_served_beside(caller, 2));
}

#[test]
fn events_are_served_beside_a_computation_on_the_only_worker() {
    for_each_caller(|caller| is_served_beside(caller, 1));
}

#[test]
fn events_are_served_beside_many_computations() {
    isolated(|| {
        let (runtime, hog) = (runtime(2), Hog::default());
        for hog in vec![hog.clone(); 12] {
            runtime.spawn(async move { hog.compute(1) });
        }
        hog.await_threads(12);
        run(&runtime, timers_sockets_and_tasks());
        hog.stop();
    });
}

#[test]
fn a_loop_of_short_joins_is_a_computation_too() {
    isolated(|| {
        let (runtime, is_over) = (runtime(1), Arc::new(AtomicBool::new(false)));
        let theirs = is_over.clone();
        runtime.spawn(async move {
            while !theirs.load(SeqCst) {
                assert_eq!(fib(2), 1);
            }
        });
        run(&runtime, timers_sockets_and_tasks());
        is_over.store(true, SeqCst);
        assert_eq!(stalls(&runtime), 0);
    });
}

#[test]
fn a_poll_that_blocks_after_a_join_is_a_stall() {
    let runtime = runtime(1);
    let handle = runtime.handle().clone();
    run(&runtime, async move {
        join(|| std::thread::sleep(Duration::from_millis(10)), || ());
        eventually(|| handle.metrics().workers()[0].stalls == 1);
    });
}

#[test]
fn a_worker_with_pinned_tasks_stays_free_for_them() {
    isolated(|| {
        let (runtime, hog, ticks) = (runtime(2), Hog::default(), Arc::new(AtomicUsize::new(0)));
        let (theirs, counted) = (hog.clone(), ticks.clone());
        runtime.spawn(async move {
            let (settled, home) = tokio::sync::oneshot::channel();
            dunlin::task::spawn_pinned(|| async move {
                settled
                    .send(dunlin::runtime::worker_index().unwrap())
                    .unwrap();
                loop {
                    sleep(Duration::from_millis(1)).await;
                    counted.fetch_add(1, SeqCst);
                }
            });
            dunlin::task::migrate_to(1 - home.await.unwrap()).await;
            theirs.compute(2);
        });
        hog.await_threads(2);
        let before = ticks.load(SeqCst);
        eventually(|| ticks.load(SeqCst) > before + 10);
        hog.stop();
    });
}

#[cfg(target_os = "linux")]
#[test]
fn the_runtime_sleeps_again_afterwards() {
    fn context_switches() -> u64 {
        let of_thread = |thread: std::io::Result<std::fs::DirEntry>| {
            let status = std::fs::read_to_string(thread.ok()?.path().join("status")).ok()?;
            let count = status
                .lines()
                .find_map(|it| it.strip_prefix("voluntary_ctxt_switches:"));
            count?
                .trim()
                .parse::<u64>()
                .ok()
                .filter(|_| status.contains("dunlin"))
        };
        std::fs::read_dir("/proc/self/task")
            .unwrap()
            .filter_map(of_thread)
            .sum()
    }

    for_each_caller(|caller| {
        let runtime = caller.runtime(2);
        caller.call(&runtime, || join_with_theft(|| fib(22), || fib(22)));
        eventually(|| {
            let before = context_switches();
            std::thread::sleep(Duration::from_millis(50));
            before > 0 && context_switches() == before
        });
    });
}
