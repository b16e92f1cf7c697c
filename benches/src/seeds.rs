//! How fast a test runs under seeds.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime};
use dunlin::task::yield_now;

pub(crate) fn comparisons() -> Vec<Comparison> {
    vec![
        Comparison::new(
            "seeds/small-test",
            "a runtime is built for a seed, runs four tasks through twenty suspensions, and is dropped",
        )
        .figure(Figure::time_per("seed").at_most(250e3))
        .timed("dunlin", seeds),
    ]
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
