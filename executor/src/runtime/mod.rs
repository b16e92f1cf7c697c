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

mod blocking;
mod builder;
mod carrier;
mod enter;
mod environment;
mod handle;
mod id;
mod local;
mod owner;
mod seeds;
mod spawner;
mod start;
mod tokio_threads;

#[cfg(feature = "timeline")]
pub use crate::observe::Timeline;
pub use crate::observe::{Dump, RuntimeMetrics, WorkerMetrics};
pub(crate) use blocking::{block_in_place, block_until, poll_on_this_thread, spawn_function};
pub use builder::Builder;
pub(crate) use enter::current;
pub use enter::{EnterGuard, TryCurrentError};
pub(crate) use environment::stack_size as default_stack_size;
pub use handle::Handle;
pub(crate) use handle::spawn_future;
pub use id::Id;
pub use local::{LocalOptions, LocalRuntime};
pub(crate) use local::{SetCount, spawn_local};
pub use owner::Runtime;
#[doc(hidden)]
pub use seeds::{__OtherOutcome, __Outcome, __Seeds, __run_seeds};
pub(crate) use spawner::Spawner;
#[doc(no_inline)]
pub use tokio::runtime::{RuntimeFlavor, is_rt_shutdown_err};

/// The parts of a [`Dump`].
pub mod dump {
    pub use crate::observe::Dump;
    pub use crate::observe::dump::tasks::{State, Task, Tasks, Trace};
}

/// The index of the worker that is running the caller, worked out afresh at each call. It is `None`
/// on any other thread, such as the one in [`Runtime::block_on`] of a multi-threaded runtime.
///
/// A backup thread that covers for a stalled worker gives that worker's index.
#[inline]
pub fn worker_index() -> Option<usize> {
    crate::scheduler::current::worker_index()
}
