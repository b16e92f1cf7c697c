//! Closures that may borrow, run in parallel on the CPUs of the workers.
//!
//! ```
//! fn sort(keys: &mut [u32]) {
//!     if keys.len() <= 1024 {
//!         return keys.sort_unstable();
//!     }
//!     let (low, _median, high) = keys.select_nth_unstable(keys.len() / 2);
//!     dunlin::parallel::join(|| sort(low), || sort(high));
//! }
//!
//! #[dunlin::main]
//! async fn main() {
//!     let mut keys = Vec::from_iter((0..100_000).rev());
//!     sort(&mut keys);
//!     assert!(keys.is_sorted());
//! }
//! ```
//!
//! The first closure keeps its thread, and a backup serves that worker's timers, sockets and tasks
//! meanwhile. With the feature `rayon`, `OnWorkers` runs rayon's parallel iterators in this way. For
//! branches that await, see [`fork`](crate::fork).

pub use crate::compute::closures::join;
#[cfg(feature = "rayon")]
pub use crate::compute::iter::{OnWorkers, WorkerIter};
