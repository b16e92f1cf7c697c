//! A runtime for work that moves between OS threads.

// The attribute macros name this crate in the same way inside it as outside.
extern crate self as dunlin;

// Floor 1
mod sync;

// Floor 2
pub mod tls;

// Floor 3
mod attributes;
pub mod frame;
pub use attributes::coroutine;
#[cfg(feature = "runtime")]
pub use attributes::{main, test};
pub use frame::{Frame, LocalFrame};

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
#[cfg(all(dunlin_loom, feature = "runtime"))]
#[doc(hidden)]
pub mod __loom;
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

/// Runs the manual's examples as tests.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "runtime")]
    #[doc = include_str!("../../docs/coroutines.md")]
    struct Coroutines;
    #[cfg(feature = "runtime")]
    #[doc = include_str!("../../docs/from-tokio.md")]
    struct FromTokio;
    #[cfg(feature = "green")]
    #[doc = include_str!("../../docs/green-threads.md")]
    struct GreenThreads;
    #[cfg(feature = "green")]
    #[doc = include_str!("../../docs/thread-locals.md")]
    struct ThreadLocals;
    #[cfg(feature = "hyper")]
    #[doc = include_str!("../../docs/service.md")]
    struct Service;
}
