//! The memory that stays resident after a burst of tasks, of which a few live on.

use crate::harness::{Comparison, Figure, Params, process};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use std::future;
use std::hint::black_box;

pub(crate) fn comparisons() -> Vec<Comparison> {
    vec![
        Comparison::new(
            "scheduler/burst-memory",
            "four bursts of a million tasks, of which one in 1,000 lives on",
        )
        .figure(Figure::lower("memory kept for each burst", "B").at_most(8e6))
        .rounds(3)
        .probe("dunlin", kept::<Dunlin>)
        .probe("tokio", kept::<Tokio>),
    ]
}

fn kept<R: Runtime>(params: Params) -> [f64; 1] {
    const BURSTS: usize = 4;
    const SURVIVOR_EVERY: usize = 1000;
    let tasks = params.scaled(1_000_000);
    let runtime = R::start(params);
    // The handles are the application's memory, so their pages are touched beforehand.
    let mut handles: Vec<Option<R::Task<()>>> = (0..tasks).map(|_| black_box(None)).collect();
    let before = process::resident_bytes();
    for _ in 0..BURSTS {
        handles = runtime.run(async move {
            for (index, handle) in handles.iter_mut().enumerate() {
                let survives = index % SURVIVOR_EVERY == 0;
                let task = R::spawn(async move {
                    if survives {
                        future::pending::<()>().await;
                    }
                });
                *handle = (!survives).then_some(task);
            }
            for task in handles.iter_mut().filter_map(Option::take) {
                R::output::<()>(task.await);
            }
            handles
        });
    }
    [(process::resident_bytes() - before) / BURSTS as f64]
}
