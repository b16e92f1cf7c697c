//! Defining, running and reporting comparisons.
//!
//! The first contender is the subject, and the others are its peers:
//!
//! ```
//! use dunlin_benches::harness::{Comparison, Figure, Workload};
//! use std::hint::black_box;
//!
//! let comparison = Comparison::new("example/sum", "Summing a thousand numbers")
//!     .figure(Figure::time_per("number").bar("iterator", 2.0))
//!     .timed("formula", |params| {
//!         let n = params.scaled(1000);
//!         Workload::new(n, move || black_box(n) * (n - 1) / 2)
//!     })
//!     .timed("iterator", |params| {
//!         let n = params.scaled(1000);
//!         Workload::new(n, move || (0..n).map(black_box).sum::<usize>())
//!     });
//! assert_eq!(comparison.contenders().len(), 2);
//! ```
//!
//! Every sample is taken in a fresh process, so a contender may set global state, and a probe may
//! read the process's memory through [`process`].

mod chart;
mod comparison;
mod curves;
mod matrix;
pub mod process;
pub mod report;
mod row;
pub mod run;

pub use comparison::{Comparison, Contender, Figure, Params, Point, Workload};
pub use row::Row;
