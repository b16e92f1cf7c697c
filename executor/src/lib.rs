//! A runtime for work that moves between OS threads.
//!
//! One work-stealing pool runs async tasks, coroutines, fork-join computations and green threads.
//! tokio's sockets, timers and channels work in all of them, with no set-up.
//!
//! | Module | For | Feature |
//! |---|---|---|
//! | [`frame`], [`macro@coroutine`] | `async fn`s with pooled heap frames of any size, alignment and depth | |
//! | [`tls`] | Thread-locals that stay right after a move | |
//! | `runtime`, `task` | The executor, with tokio's names | `runtime` (default) |
//! | `fork` | Dividing an async computation over the workers | `runtime` (default) |
//! | `parallel` | The same for closures that borrow, and for rayon's iterators | `runtime` (default), `rayon` |
//! | `green` | Blocking-style code that can wait on any future | `green` (default) |
//! | `hyper` | Serving HTTP with connections as dunlin tasks | `hyper` |
//!
//! The feature `test-util` adds virtual time, for tests.
//!
//! The manual is in the repository's `docs` folder.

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
mod rescue;

// Floor 7
#[cfg(feature = "runtime")]
pub mod runtime;

// Floor 8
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
pub mod parallel;
#[cfg(feature = "runtime")]
pub mod task;

#[cfg(feature = "runtime")]
pub use task::spawn;

/// Runs the manual's examples as tests.
#[cfg(doctest)]
mod manual {
    #[cfg(feature = "runtime")]
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[cfg(feature = "runtime")]
    #[doc = include_str!("../../docs/first-steps.md")]
    struct FirstSteps;
    #[cfg(feature = "runtime")]
    #[doc = include_str!("../../docs/fork-join.md")]
    struct ForkJoin;
    #[cfg(feature = "runtime")]
    #[doc = include_str!("../../docs/coroutines.md")]
    struct Coroutines;
    #[cfg(feature = "runtime")]
    #[doc = include_str!("../../docs/from-tokio.md")]
    struct FromTokio;
    #[cfg(feature = "test-util")]
    #[doc = include_str!("../../docs/testing.md")]
    struct Testing;
    #[cfg(feature = "green")]
    #[doc = include_str!("../../docs/green-threads.md")]
    struct GreenThreads;
    #[cfg(feature = "green")]
    #[doc = include_str!("../../docs/unsafe-green-threads.md")]
    struct UnsafeGreenThreads;
    #[cfg(feature = "green")]
    #[doc = include_str!("../../docs/thread-locals.md")]
    struct ThreadLocals;
    #[cfg(feature = "hyper")]
    #[doc = include_str!("../../docs/service.md")]
    struct Service;
}
