//! dunlin measured beside its peers.
//!
//! Each area module lists its [`Comparison`]s. The `compare` binary runs them all and prints
//! ratios; `cargo bench` runs the timed ones under criterion.

pub mod harness;

use harness::Comparison;

/// Every comparison, in the order of the report.
pub fn comparisons() -> Vec<Comparison> {
    let areas: &[fn() -> Vec<Comparison>] = &[
        // One line for each area.
    ];
    areas.iter().flat_map(|area| area()).collect()
}
