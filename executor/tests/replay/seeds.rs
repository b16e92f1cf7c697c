//! A seed fixes a run, and different seeds give different runs.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use dunlin::runtime::{Builder, worker_index};
use dunlin::task::{JoinSet, migrate_to, spawn_pinned, yield_now};
use dunlin::{fork, green};
use tokio::sync::{Mutex, mpsc, watch};
use tokio::time::{Instant, sleep};

use crate::{Log, millis, seeded};

/// Who ran, where and when.
type Trace = Vec<(u32, Option<usize>, Duration)>;

#[derive(Clone)]
struct Tracer(Log<(u32, Option<usize>, Duration)>, Instant);

impl Tracer {
    fn note(&self, who: u32) {
        green::pinned(|| self.0.push((who, worker_index(), self.1.elapsed())));
    }
}

#[dunlin::coroutine]
async fn tree(depth: u32, tracer: Tracer) {
    tracer.note(100 + depth);
    if depth > 0 {
        fork::join(tree(depth - 1, tracer.clone()), tree(depth - 1, tracer)).await;
    }
}

/// Every kind of work, and every kind of wake.
async fn everything() -> Trace {
    let tracer = Tracer(Log::new(), Instant::now());
    let (lock, (start, started)) = (Arc::new(Mutex::new(())), watch::channel(()));
    let (sender, mut receiver) = mpsc::channel(2);
    let mut set = JoinSet::new();
    for who in 0..6 {
        let (tracer, lock, sender) = (tracer.clone(), lock.clone(), sender.clone());
        let mut started = started.clone();
        let work = async move {
            started.changed().await.unwrap();
            for round in 0..3 {
                let _guard = lock.lock().await;
                tracer.note(who);
                sleep(millis(u64::from((who + round) % 3))).await;
                sender.send(who).await.unwrap();
                yield_now().await;
            }
        };
        match who {
            0 => _ = tokio::spawn(work),
            1 => _ = spawn_pinned(|| work),
            _ => _ = set.spawn(work),
        }
    }
    set.spawn(tree(4, tracer.clone()));
    let of_green = tracer.clone();
    let green = move || {
        for _ in 0..3 {
            of_green.note(50);
            green::sleep(millis(2));
        }
    };
    // SAFETY: it uses thread-locals only inside `pinned`.
    let green = unsafe { green::spawn_migrating(green) };
    sleep(millis(1)).await;
    start.send(()).unwrap();
    drop(sender);
    while let Some(who) = receiver.recv().await {
        tracer.note(200 + who);
    }
    set.join_all().await;
    green.await.unwrap();
    tracer.0.take()
}

#[test]
fn the_same_seed_gives_the_same_run_even_under_load() {
    let run = |seed| seeded(seed).block_on(everything());
    let calm = Vec::from_iter((0..40).map(run));
    let is_done = AtomicBool::new(false);
    let loaded = std::thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !is_done.load(SeqCst) {
                    std::hint::spin_loop()
                }
            });
        }
        let loaded = scope.spawn(|| Vec::from_iter((0..10).map(run))).join();
        is_done.store(true, SeqCst);
        loaded.unwrap()
    });
    assert_eq!(calm[..10], loaded);
    assert_eq!(calm, Vec::from_iter((0..40).map(run)));
    assert_eq!(HashSet::<&Trace>::from_iter(&calm).len(), calm.len());
}

#[test]
fn workers_are_real_threads_but_never_poll_at_once() {
    for seed in 0..5 {
        let runtime = Builder::new().seed(seed).worker_threads(3).build().unwrap();
        let (polling, threads) = (Arc::new(AtomicUsize::new(0)), Log::new());
        let mut set = JoinSet::new();
        for _ in 0..6 {
            let (polling, threads) = (polling.clone(), threads.clone());
            let work = async move {
                for _ in 0..10 {
                    assert_eq!(polling.fetch_add(1, SeqCst), 0);
                    threads.push((std::thread::current().id(), worker_index()));
                    std::thread::yield_now();
                    polling.fetch_sub(1, SeqCst);
                    yield_now().await;
                }
            };
            set.spawn_on(work, runtime.handle());
        }
        runtime.block_on(set.join_all());
        let threads = HashSet::<_>::from_iter(threads.take());
        assert_eq!(threads.len(), 3);
        assert!(threads.iter().all(|it| it.0 != std::thread::current().id()));
    }
}

#[test]
fn pinned_tasks_stay_and_moves_arrive() {
    for seed in 0..30 {
        seeded(seed).block_on(async {
            let pinned = spawn_pinned(|| async {
                let home = std::thread::current().id();
                for _ in 0..5 {
                    yield_now().await;
                    assert_eq!(std::thread::current().id(), home);
                }
            });
            let mover = dunlin::spawn(async {
                for worker in [1, 0, 0, 1] {
                    migrate_to(worker).await;
                    assert_eq!(worker_index(), Some(worker));
                }
            });
            pinned.await.unwrap();
            mover.await.unwrap();
        });
    }
}

#[test]
fn shuffle_moves_every_resume() {
    let runtime = Builder::new().seed(3).shuffle(true).build().unwrap();
    let task = runtime.spawn(async {
        for _ in 0..20 {
            let before = worker_index();
            yield_now().await;
            assert_ne!(worker_index(), before);
        }
    });
    runtime.block_on(task).unwrap();
}

#[test]
fn some_seeds_steal_a_fork_and_others_do_not() {
    let is_stolen = |seed| {
        let runtime = seeded(seed);
        let ids = || async { dunlin::task::id() };
        let task = runtime.spawn(async move { fork::join(ids(), ids()).await });
        let (first, second) = runtime.block_on(task).unwrap();
        first != second
    };
    assert_eq!(HashSet::<_>::from_iter((0..100).map(is_stolen)).len(), 2);
}

#[test]
fn a_large_tree_of_forks_makes_few_tasks() {
    #[dunlin::coroutine]
    async fn fib(n: u32) -> u64 {
        if n < 2 {
            return n.into();
        }
        let (a, b) = fork::join(fib(n - 1), fib(n - 2)).await;
        a + b
    }

    for seed in 0..5 {
        let runtime = seeded(seed);
        assert_eq!(runtime.block_on(runtime.spawn(fib(22))).unwrap(), 17_711);
        let polls: u64 = runtime.metrics().workers().iter().map(|it| it.polls).sum();
        assert!(polls < 3000, "{polls} polls for 28,656 forks");
    }
}

#[test]
fn one_task_can_lag_for_many_steps() {
    let lag = |seed| {
        seeded(seed).block_on(async {
            let steps = Arc::new(AtomicUsize::new(0));
            let of_runner = steps.clone();
            dunlin::spawn(async move {
                while of_runner.fetch_add(1, SeqCst) < 50 {
                    yield_now().await;
                }
            });
            dunlin::spawn(async move { steps.load(SeqCst) })
                .await
                .unwrap()
        })
    };
    assert!((0..200).any(|seed| lag(seed) >= 15));
}

#[test]
fn nothing_runs_outside_block_on() {
    let runtime = seeded(0);
    let task = runtime.spawn(async {});
    std::thread::sleep(millis(20));
    assert!(!task.is_finished());
    runtime.handle().block_on(task).unwrap();
}

#[test]
fn tokios_tasks_keep_their_order_however_the_threads_are_woken() {
    // tokio alternates between two queues by a count that each wake of its driver advances.
    async fn spawn_in_rounds(log: Log<u32>) {
        for _ in 0..8 {
            sleep(millis(1)).await;
            let parents = [0, 1, 2].map(|who| {
                let log = log.clone();
                tokio::spawn(async move {
                    log.push(who);
                    tokio::spawn(async move { log.push(100 + who) }).await
                })
            });
            for parent in parents {
                parent.await.unwrap().unwrap();
            }
        }
    }
    let order = |seed| {
        let log = Log::new();
        let runtime = Builder::new().worker_threads(1).seed(seed).build().unwrap();
        let work = spawn_in_rounds(log.clone());
        runtime.block_on(async { dunlin::spawn(work).await.unwrap() });
        log.take()
    };
    std::thread::scope(|scope| {
        for first in [0, 1000, 2000, 3000] {
            scope.spawn(move || {
                (first..first + 100)
                    .for_each(|seed| assert_eq!(order(seed), order(seed), "{seed}"));
            });
        }
    });
}

#[cfg(target_os = "linux")]
#[test]
fn no_poll_sees_its_thread_confined_to_one_cpu() {
    let cpus = || std::thread::available_parallelism().unwrap();
    let all = cpus();
    for seed in 0..20 {
        let mut builder = Builder::new();
        let (seen, of_hook) = (Log::new(), Log::new());
        let hook = of_hook.clone();
        builder
            .seed(seed)
            .on_thread_start(move || hook.push(cpus()));
        builder.build().unwrap().block_on(async {
            for _ in 0..10 {
                seen.push(dunlin::spawn(async move { cpus() }).await.unwrap());
                seen.push(cpus());
            }
        });
        seen.push(cpus());
        assert_eq!(
            HashSet::from_iter(seen.take().into_iter().chain(of_hook.take())),
            HashSet::from([all])
        );
    }
}
