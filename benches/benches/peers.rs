//! The timed comparisons under criterion, one group for each.

use criterion::{Criterion, SamplingMode};
use dunlin_benches::harness::Params;
use std::time::Duration;

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    for comparison in dunlin_benches::comparisons() {
        let mut group = criterion.benchmark_group(comparison.name());
        group.sampling_mode(SamplingMode::Flat);
        for contender in comparison
            .contenders()
            .iter()
            .filter(|each| each.is_timed() && each.allocator().is_none())
        {
            // Set up on first use, so that a contender that is filtered out starts no threads.
            let mut workload = None;
            group.bench_function(contender.name(), |bencher| {
                let workload = workload.get_or_insert_with(|| {
                    contender
                        .workload(comparison.params(Params::default()))
                        .expect("the contender is timed")
                });
                bencher.iter(|| workload.run());
            });
        }
        group.finish();
    }
    criterion.final_summary();
}
