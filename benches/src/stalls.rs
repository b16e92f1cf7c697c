//! What polls that block or compute for long do to the rest of a runtime.

use crate::harness::{Comparison, Figure, Params, process};
use crate::runtimes::{Dunlin, Runtime, Tokio, wake_self};
use std::future::pending;
use std::thread;
use std::time::{Duration, Instant};
use tokio::time::sleep;

pub(crate) fn comparisons() -> Vec<Comparison> {
    vec![
        Comparison::new(
            "stalls/ticks",
            "a 1 ms sleep in a loop, beside four tasks that block 7 ms at a time",
        )
        .figure(Figure::higher("ticks", "/s").bar("tokio", 1.0))
        .rounds(5)
        .probe("dunlin", ticks::<Dunlin>)
        .probe("tokio", ticks::<Tokio>),
        Comparison::new(
            "stalls/timer",
            "a 1 ms sleep in a loop, beside four tasks that block 50 ms at a time",
        )
        .figure(Figure::lower("p99 of the sleep", "ns").at_most(20e6))
        .rounds(5)
        .probe("dunlin", timer::<Dunlin>)
        .probe("tokio", timer::<Tokio>),
        Comparison::new(
            "stalls/child",
            "a task spawns a child that sleeps 1 ms, and blocks for 50 ms, beside a million idle tasks",
        )
        .figure(Figure::lower("longest delay", "ns").at_most(20e6))
        .rounds(3)
        .probe("dunlin", child::<Dunlin>)
        .probe("tokio", child::<Tokio>),
        Comparison::new(
            "stalls/cpus",
            "one worker, whose tasks compute for 50 ms each",
        )
        .figure(Figure::lower("CPU time in a second", "ns").at_most(1.1e9))
        .rounds(3)
        .probe("dunlin", cpus::<Dunlin>)
        .probe("tokio", cpus::<Tokio>),
        Comparison::new(
            "stalls/leaves",
            "a 1 ms sleep in a loop, beside a tree of forks whose leaves take 1 ms",
        )
        .figure(Figure::lower("p99 of the sleep", "ns").at_most(10e6))
        .rounds(3)
        .probe("dunlin", leaves),
    ]
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub(crate) fn compute(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {}
}

/// How long each sleep of a millisecond took, for a second, and shortest first.
pub(crate) async fn sleeps() -> Vec<Duration> {
    let (start, mut lengths) = (Instant::now(), Vec::new());
    while start.elapsed() < millis(1000) {
        let begun = Instant::now();
        sleep(millis(1)).await;
        lengths.push(begun.elapsed());
    }
    lengths.sort();
    lengths
}

pub(crate) fn p99(sorted: &[Duration]) -> [f64; 1] {
    [sorted[sorted.len() * 99 / 100].as_nanos() as f64]
}

fn sleeps_beside_blockers<R: Runtime>(params: Params, block: Duration) -> Vec<Duration> {
    R::start(params).run(async move {
        let blocker = |_| {
            R::spawn(async move {
                loop {
                    thread::sleep(block);
                    wake_self().await;
                }
            })
        };
        let _blockers: Vec<R::Task<()>> = (0..4).map(blocker).collect();
        sleeps().await
    })
}

fn ticks<R: Runtime>(params: Params) -> [f64; 1] {
    let lengths = sleeps_beside_blockers::<R>(params, millis(7));
    [lengths.len() as f64 / lengths.iter().sum::<Duration>().as_secs_f64()]
}

fn timer<R: Runtime>(params: Params) -> [f64; 1] {
    p99(&sleeps_beside_blockers::<R>(params, millis(50)))
}

fn child<R: Runtime>(params: Params) -> [f64; 1] {
    let longest = R::start(params).run(async move {
        let idle = (0..params.scaled(1_000_000)).map(|_| R::spawn(pending::<()>()));
        let _idle = Vec::from_iter(idle);
        sleep(millis(1000)).await;
        let mut longest = Duration::ZERO;
        for _ in 0..20 {
            let (start, timer) = (Instant::now(), sleep(millis(1)));
            let child = R::spawn(async move {
                timer.await;
                start.elapsed()
            });
            thread::sleep(millis(50));
            longest = longest.max(R::output(child.await));
            sleep(millis(7)).await;
        }
        longest
    });
    [longest.as_nanos() as f64]
}

fn cpus<R: Runtime>(params: Params) -> [f64; 1] {
    let runtime = R::start(Params {
        workers: 1,
        ..params
    });
    let (start, before) = (Instant::now(), process::cpu_time());
    let task = |_| async {
        compute(millis(50));
        1
    };
    assert_eq!(
        runtime.run(async move { R::spawn_and_sum((0..20).map(task)).await }),
        20
    );
    [(process::cpu_time() - before).as_nanos() as f64 / start.elapsed().as_secs_f64()]
}

fn leaves(params: Params) -> [f64; 1] {
    #[dunlin::coroutine]
    async fn tree(depth: u32) {
        match depth {
            0 => compute(millis(1)),
            _ => _ = dunlin::fork::join(tree(depth - 1), tree(depth - 1)).await,
        }
    }

    let lengths = Dunlin::start(params).run(async {
        dunlin::spawn(tree(20));
        sleeps().await
    });
    p99(&lengths)
}
