//! A runtime for work that moves between OS threads.

// Floor 1
mod sync;

// Floor 2
pub mod tls;

// Floor 3
pub mod frame;

// Floor 4
#[cfg(feature = "runtime")]
mod job;

// Floor 5
#[cfg(feature = "runtime")]
mod reactor;
#[cfg(feature = "runtime")]
mod scheduler;

// Floor 6
#[cfg(feature = "runtime")]
pub mod runtime;

// Floor 7
#[cfg(feature = "runtime")]
pub mod fork;
#[cfg(feature = "green")]
pub mod green;
#[cfg(feature = "hyper")]
pub mod hyper;
#[cfg(feature = "runtime")]
pub mod task;

#[cfg(feature = "runtime")]
pub use task::spawn;
