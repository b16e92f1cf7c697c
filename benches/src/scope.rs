//! Scoped tasks, beside the ways to do without them.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use dunlin::task::{scope, yield_now};
use std::future::pending;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;
use tokio::task::JoinSet;

/// For each run, so that the way into the runtime does not count.
const CHILDREN: usize = 10_000;

pub(crate) fn comparisons() -> Vec<Comparison> {
    let fan_out = |name, title, width: usize| {
        let figure = Figure::time_per("child").bar("tokio", 4.0);
        Comparison::new(name, title)
            .figure(
                figure
                    .bar("dunlin::spawn", 0.7)
                    .bar_for("with handles", "tokio", 4.0)
                    .bar_for("with handles", "dunlin::spawn", 0.7),
            )
            .subjects(2)
            .timed("dunlin", move |it| {
                repeat::<Dunlin, _>(it, width, into_places)
            })
            .timed("with handles", move |it| {
                repeat::<Dunlin, _>(it, width, through_handles)
            })
            .timed("tokio", move |it| {
                repeat::<Tokio, _>(it, width, in_join_set)
            })
            .timed("dunlin::spawn", move |it| {
                repeat::<Dunlin, _>(it, width, spawned)
            })
    };
    vec![
        fan_out(
            "scope/8",
            "8 children that read shared data, spawned and awaited; tokio has a `JoinSet`",
            8,
        ),
        fan_out("scope/1000", "the same with 1,000", 1000),
        Comparison::new(
            "scope/compute",
            "64 children that each compute for about 100 µs",
        )
        .figure(Figure::time_per("child").bar("join_all", 1.8))
        .timed("dunlin", |it| {
            Dunlin::workload(it, 64, || compute_in_scope(64))
        })
        .timed("join_all", |it| {
            Dunlin::workload(it, 64, || compute_in_join_all(64))
        }),
        cancel(
            "scope/cancel-1000",
            "leaving a scope with 1,000 children that wait",
            1000,
        ),
        cancel("scope/cancel-100000", "the same with 100,000", 100_000),
    ]
}

fn repeat<R: Runtime, F>(params: Params, width: usize, fan_out: fn(Arc<[usize]>) -> F) -> Workload
where
    F: Future<Output = usize> + Send + 'static,
{
    let (ones, rounds) = (
        Arc::<[usize]>::from(vec![1; width]),
        params.scaled(CHILDREN).div_ceil(width),
    );
    R::workload(params, rounds * width, move || {
        let ones = Arc::clone(&ones);
        async move {
            let mut sum = 0;
            for _ in 0..rounds {
                sum += fan_out(ones.clone()).await;
            }
            sum
        }
    })
}

#[dunlin::coroutine]
async fn into_places(numbers: Arc<[usize]>) -> usize {
    let mut copies = vec![0; numbers.len()];
    scope!(|scope| {
        for (number, copy) in numbers.iter().zip(&mut copies) {
            scope.spawn(async { *copy = *number });
        }
    });
    copies.iter().sum()
}

#[dunlin::coroutine]
async fn through_handles(numbers: Arc<[usize]>) -> usize {
    scope!(|scope| {
        let children = numbers.iter().map(|number| scope.spawn(async { *number }));
        let mut sum = 0;
        for child in Vec::from_iter(children) {
            sum += child.await.expect("it does not panic");
        }
        sum
    })
}

fn readers(numbers: &Arc<[usize]>) -> impl Iterator<Item = impl Future<Output = usize> + use<>> {
    (0..numbers.len()).map(|index| {
        let numbers = numbers.clone();
        async move { numbers[index] }
    })
}

async fn spawned(numbers: Arc<[usize]>) -> usize {
    Dunlin::spawn_and_sum(readers(&numbers)).await
}

async fn in_join_set(numbers: Arc<[usize]>) -> usize {
    let (mut set, mut sum) = (JoinSet::from_iter(readers(&numbers)), 0);
    while let Some(number) = set.join_next().await {
        sum += number.expect("it does not panic");
    }
    sum
}

async fn compute() -> usize {
    let step = |state: u64, _| (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    black_box((0..60_000).fold(black_box(1), step));
    1
}

#[dunlin::coroutine]
async fn compute_in_scope(children: usize) -> usize {
    let mut counts = vec![0; children];
    scope!(|scope| {
        for count in &mut counts {
            scope.spawn(async { *count = compute().await });
        }
    });
    counts.iter().sum()
}

async fn compute_in_join_all(children: usize) -> usize {
    let counts = futures_util::future::join_all((0..children).map(|_| compute()));
    counts.await.iter().sum()
}

/// The time until every child has been dropped.
fn cancel(name: &'static str, title: &'static str, children: usize) -> Comparison {
    static WAITING: AtomicUsize = AtomicUsize::new(0);

    async fn wait() {
        WAITING.fetch_add(1, Relaxed);
        pending().await
    }

    async fn await_all_waiting(children: usize) -> Instant {
        while WAITING.load(Relaxed) < children {
            yield_now().await;
        }
        Instant::now()
    }

    #[dunlin::coroutine]
    async fn leave_scope(children: usize) -> Instant {
        scope!(|scope| {
            (0..children).for_each(|_| _ = scope.spawn(wait()));
            return await_all_waiting(children).await;
        })
    }

    async fn shut_down_set(children: usize) -> Instant {
        let mut set = JoinSet::from_iter((0..children).map(|_| wait()));
        let start = await_all_waiting(children).await;
        set.shutdown().await;
        start
    }

    let for_each = move |start: Instant| [start.elapsed().as_nanos() as f64 / children as f64];
    Comparison::new(name, title)
        .figure(Figure::lower("time for each", "ns"))
        .probe("dunlin", move |it| {
            Dunlin::start(it).run(async move { for_each(leave_scope(children).await) })
        })
        .probe("tokio", move |it| {
            Tokio::start(it).run(async move { for_each(shut_down_set(children).await) })
        })
}
