//! Building, entering, inspecting and shutting down a runtime.
//!
//! ```
//! let runtime = dunlin::runtime::Builder::new().worker_threads(2).build()?;
//!
//! let task = runtime.spawn(async { dunlin::runtime::worker_index() });
//! let worker = runtime.block_on(task)?;
//! assert!(matches!(worker, Some(0 | 1)));
//! # Ok::<(), std::io::Error>(())
//! ```

mod affinity;
mod blocking;
mod builder;
mod context;
mod dump;
mod handle;
mod metrics;
mod owner;
mod start;

pub(crate) use blocking::block_in_place;
pub use builder::Builder;
#[cfg(feature = "green")]
pub(crate) use context::enter_depth;
pub use context::{EnterGuard, TryCurrentError};
pub(crate) use context::{current, is_in_block_on, try_current};
pub use dump::Dump;
pub use handle::Handle;
pub use metrics::{RuntimeMetrics, WorkerMetrics};
pub use owner::Runtime;

/// The index of the worker that is running the caller, worked out afresh at each call. It is `None`
/// on any other thread, such as the one in [`Runtime::block_on`].
///
/// A backup thread that covers for a stalled worker gives that worker's index.
#[inline]
pub fn worker_index() -> Option<usize> {
    crate::scheduler::current::worker_index()
}
