//! What other work gets while `parallel::join` has the CPUs, and the reverse. The peer is tokio,
//! whose tasks hand each computation to a rayon pool and await it.

use crate::fork::rayon_pool;
use crate::harness::{Comparison, Figure, Params};
use crate::parallel::{OnDunlin, OnRayon, fib};
use crate::runtimes::{Dunlin, Runtime, Tokio, wake_self};
use crate::stalls::{compute, p99, sleeps};
use dunlin::task::{Builder, Priority};
use rayon::ThreadPool;
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) fn comparisons() -> Vec<Comparison> {
    vec![
        Comparison::new(
            "parallel/behind-100",
            "an empty task, spawned after 100 that each compute `fib(33)` in joins",
        )
        .figure(Figure::lower("its wait", "ns").at_most(50e6))
        .rounds(5)
        .probe("dunlin", wait_behind_joins::<Dunlin>)
        .probe("tokio+rayon", wait_behind_joins::<Tokio>),
        Comparison::new(
            "parallel/ticker",
            "a 1 ms sleep in a loop, beside one task for each worker that computes `fib(30)` again and again",
        )
        .figure(Figure::lower("p99 of the sleep", "ns"))
        .rounds(5)
        .probe("dunlin", sleeps_beside_joins::<Dunlin>)
        .probe("tokio+rayon", sleeps_beside_joins::<Tokio>),
        Comparison::new(
            "parallel/foreground",
            "`fib(38)` in joins, beside 100 tasks that compute in slices of 200 µs, in dunlin's background",
        )
        .figure(Figure::lower("its time", "ns"))
        .rounds(5)
        .probe("dunlin", joins_beside_slices::<Dunlin>)
        .probe("tokio+rayon", joins_beside_slices::<Tokio>),
        Comparison::new(
            "parallel/short-beside-long",
            "`fib(20)` every millisecond, beside endless `fib(38)`s on each worker, all in joins",
        )
        .figure(Figure::lower("p99 of its time", "ns"))
        .rounds(5)
        .probe("dunlin", short_beside_long::<Dunlin>)
        .probe("tokio+rayon", short_beside_long::<Tokio>),
        Comparison::new(
            "parallel/sleeping",
            "32 tasks whose joins, or `spawn_blocking`s, block 2 ms and compute 400 µs",
        )
        .figure(Figure::higher("joins", "/s"))
        .rounds(5)
        .probe("dunlin", |params| {
            jobs_per_second::<Dunlin, _>(params, || async { dunlin::parallel::join(block_and_compute, || ()).0 })
        })
        .probe("tokio", |params| {
            let job = || async { tokio::task::spawn_blocking(block_and_compute).await.expect("it does not panic") };
            jobs_per_second::<Tokio, _>(params, job)
        }),
    ]
}

trait Computes: Runtime {
    fn fib(pool: Arc<ThreadPool>, n: u32) -> impl Future<Output = u64> + Send;

    fn spawn_background(future: impl Future<Output = ()> + Send + 'static);
}

impl Computes for Dunlin {
    async fn fib(_: Arc<ThreadPool>, n: u32) -> u64 {
        fib::<OnDunlin>(black_box(n))
    }

    fn spawn_background(future: impl Future<Output = ()> + Send + 'static) {
        drop(Builder::new().priority(Priority::Background).spawn(future));
    }
}

impl Computes for Tokio {
    async fn fib(pool: Arc<ThreadPool>, n: u32) -> u64 {
        let (sender, result) = tokio::sync::oneshot::channel();
        pool.spawn(move || _ = sender.send(fib::<OnRayon>(black_box(n))));
        result.await.expect("the computation does not panic")
    }

    fn spawn_background(future: impl Future<Output = ()> + Send + 'static) {
        tokio::spawn(future);
    }
}

/// The runtime is leaked, because a shutdown would wait for the computations.
fn run<R: Computes, F>(params: Params, body: impl FnOnce(Arc<ThreadPool>) -> F) -> [f64; 1]
where
    F: Future<Output = [f64; 1]> + Send + 'static,
{
    Box::leak(Box::new(R::start(params))).run(body(Arc::new(rayon_pool(params))))
}

fn wait_behind_joins<R: Computes>(params: Params) -> [f64; 1] {
    run::<R, _>(params, |pool| async move {
        let _joins = Vec::from_iter((0..100).map(|_| R::spawn(R::fib(pool.clone(), 33))));
        // tokio runs the task that was spawned last before the others.
        let start = Instant::now();
        let (empty, _last) = (R::spawn(async move { start.elapsed() }), R::spawn(async {}));
        [R::output::<Duration>(empty.await).as_nanos() as f64]
    })
}

fn sleeps_beside_joins<R: Computes>(params: Params) -> [f64; 1] {
    run::<R, _>(params, |pool| async move {
        let _series = compute_on_each_worker::<R>(params, &pool, 30);
        p99(&sleeps().await)
    })
}

fn compute_on_each_worker<R: Computes>(
    params: Params,
    pool: &Arc<ThreadPool>,
    n: u32,
) -> Vec<R::Task<()>> {
    let series = |pool: Arc<ThreadPool>| async move {
        loop {
            black_box(R::fib(pool.clone(), n).await);
            wake_self().await;
        }
    };
    Vec::from_iter((0..params.workers).map(|_| R::spawn(series(pool.clone()))))
}

fn short_beside_long<R: Computes>(params: Params) -> [f64; 1] {
    run::<R, _>(params, |pool| async move {
        let _series = compute_on_each_worker::<R>(params, &pool, 38);
        let (begun, mut times) = (Instant::now(), Vec::new());
        while begun.elapsed() < Duration::from_secs(1) {
            tokio::time::sleep(Duration::from_millis(1)).await;
            let start = Instant::now();
            black_box(R::fib(pool.clone(), 20).await);
            times.push(start.elapsed());
        }
        times.sort();
        p99(&times)
    })
}

fn block_and_compute() {
    std::thread::sleep(Duration::from_millis(2));
    compute(Duration::from_micros(400));
}

fn jobs_per_second<R: Computes, F>(params: Params, job: fn() -> F) -> [f64; 1]
where
    F: Future<Output = ()> + Send + 'static,
{
    run::<R, _>(params, |_| async move {
        let start = Instant::now();
        let series = move || async move {
            for _ in 0..50 {
                job().await;
                wake_self().await;
            }
        };
        for task in Vec::from_iter((0..32).map(|_| R::spawn(series()))) {
            R::output::<()>(task.await);
        }
        [32.0 * 50.0 / start.elapsed().as_secs_f64()]
    })
}

fn joins_beside_slices<R: Computes>(params: Params) -> [f64; 1] {
    run::<R, _>(params, |pool| async move {
        for _ in 0..100 {
            R::spawn_background(async {
                loop {
                    compute(Duration::from_micros(200));
                    wake_self().await;
                }
            });
        }
        let start = Instant::now();
        black_box(R::fib(pool, 38).await);
        [start.elapsed().as_nanos() as f64]
    })
}
