//! dunlin measured beside its peers.
//!
//! Each area module lists its [`Comparison`]s. The `compare` binary runs them all and prints
//! ratios; `cargo bench` runs the timed ones under criterion.

mod burst;
mod compile_time;
mod fork;
mod frames;
mod green;
pub mod harness;
#[cfg(feature = "http")]
mod http;
mod latency;
mod parallel;
mod reactor;
mod runtimes;
mod scheduler;
mod serial;
mod stalls;
mod sweeps;
mod thread_local;

use harness::Comparison;

/// Every comparison, in the order of the report.
pub fn comparisons() -> Vec<Comparison> {
    let areas: &[fn() -> Vec<Comparison>] = &[
        scheduler::comparisons,
        burst::comparisons,
        reactor::comparisons,
        stalls::comparisons,
        latency::comparisons,
        serial::comparisons,
        fork::comparisons,
        parallel::comparisons,
        frames::comparisons,
        compile_time::comparisons,
        green::comparisons,
        thread_local::comparisons,
        #[cfg(feature = "http")]
        http::comparisons,
        sweeps::comparisons,
    ];
    areas.iter().flat_map(|area| area()).collect()
}
