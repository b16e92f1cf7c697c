//! dunlin measured beside its peers.
//!
//! Each area module lists its [`Comparison`]s. The `compare` binary runs them all and prints
//! ratios; `cargo bench` runs the timed ones under criterion.

mod beside_joins;
mod burst;
mod compile_time;
mod fork;
mod frames;
mod green;
pub mod harness;
#[cfg(feature = "http")]
mod http;
mod interfaces;
mod io;
mod latency;
#[cfg(feature = "http")]
mod libraries;
mod observe;
mod parallel;
mod runtimes;
mod scheduler;
mod scope;
mod seeds;
mod stalls;
mod sweeps;
mod thread_local;

use harness::Comparison;

/// Every comparison, in the order of the report.
pub fn comparisons() -> Vec<Comparison> {
    let areas: &[fn() -> Vec<Comparison>] = &[
        scheduler::comparisons,
        burst::comparisons,
        io::comparisons,
        stalls::comparisons,
        latency::comparisons,
        seeds::comparisons,
        observe::comparisons,
        scope::comparisons,
        fork::comparisons,
        parallel::comparisons,
        beside_joins::comparisons,
        frames::comparisons,
        compile_time::comparisons,
        green::comparisons,
        thread_local::comparisons,
        #[cfg(feature = "http")]
        http::comparisons,
        #[cfg(feature = "http")]
        libraries::comparisons,
        interfaces::comparisons,
        sweeps::comparisons,
    ];
    areas.iter().flat_map(|area| area()).collect()
}
