//! A runtime for work that moves between OS threads.
//!
//! One work-stealing pool runs async tasks, coroutines, fork-join computations and green threads.
//! tokio's sockets, timers and channels work in all of them, with no set-up.
//!
//! ```
//! # #[cfg(feature = "green")] {
//! use dunlin::{green, parallel};
//! use std::time::Duration;
//!
//! #[dunlin::main]
//! async fn main() {
//!     // A task, as on tokio.
//!     let numbers = dunlin::spawn(async {
//!         tokio::time::sleep(Duration::from_millis(1)).await;
//!         Vec::from_iter(1..=1000_u64)
//!     });
//!     // A green thread: synchronous code that can wait on any future.
//!     let total = green::spawn_isolated(|| {
//!         let numbers = green::wait(numbers).unwrap();
//!         let (low, high) = numbers.split_at(500);
//!         // A computation that borrows, on any CPU that is free.
//!         let sum = |half: &[u64]| half.iter().sum::<u64>();
//!         let (low, high) = parallel::join(|| sum(low), || sum(high));
//!         low + high
//!     });
//!     assert_eq!(total.await.unwrap(), 500_500);
//! }
//! # main() }
//! ```
//!
//! **The [manual] begins with [First steps](manual::first_steps), or with
//! [Moving from tokio](manual::from_tokio).**
//!
//! | Module | For | Feature | In the manual |
//! |---|---|---|---|
//! | `runtime`, `task` | The executor, with tokio's names, and tasks that borrow | `runtime` (default) | [First steps](manual::first_steps), [Scoped tasks](manual::scoped_tasks) |
//! | `green` | Blocking-style code that can wait on any future | `green` (default) | [Green threads](manual::green_threads) |
//! | `fork` | Dividing an async computation over the workers | `runtime` (default) | [Fork-join](manual::fork_join#futures) |
//! | `parallel` | The same for closures that borrow, and for rayon's iterators | `runtime` (default), `rayon` | [Fork-join](manual::fork_join#closures) |
//! | `hyper` | Serving HTTP with connections as dunlin tasks | `hyper` | [Serving HTTP](manual::http) |
//! | `sim` | Connections and random numbers that a test's seed decides | `test-util` | [Testing](manual::testing) |
//! | [`frame`], [`macro@coroutine`] | `async fn`s with pooled heap frames of any size, alignment and depth | | [Coroutines](manual::coroutines) |
//! | [`tls`] | Thread-locals that stay right after a move | | [Thread-locals](manual::thread_locals) |
//!
//! The feature `test-util` also adds virtual time, and `timeline` adds [recordings](manual::slow#timelines).

// Labels each item with the features that it needs.
#![cfg_attr(docsrs, feature(doc_cfg))]
// The lower floors serve every feature.
#![cfg_attr(
    any(
        not(all(feature = "green", feature = "hyper", feature = "test-util")),
        dunlin_loom
    ),
    allow(dead_code, unused_imports)
)]

// The attribute macros name this crate in the same way inside it as outside.
extern crate self as dunlin;

// Floor 1
mod sync;
#[cfg(feature = "runtime")]
mod tuning;

// Floor 2
pub mod tls;

// Floor 3
mod attributes;
pub mod frame;
mod stacks;
pub use attributes::coroutine;
#[cfg(feature = "runtime")]
pub use attributes::{main, test};
pub use frame::{Frame, LocalFrame};

// Floor 4
#[cfg(feature = "runtime")]
mod bridge;
#[cfg(feature = "runtime")]
mod job;

// Floor 5
#[cfg(feature = "runtime")]
mod scheduler;

// Floor 6
#[cfg(feature = "runtime")]
mod compute;
#[cfg(feature = "runtime")]
mod rescue;
#[cfg(feature = "runtime")]
mod serial;

// Floor 7
#[cfg(feature = "runtime")]
mod observe;

// Floor 8
#[cfg(feature = "runtime")]
pub mod runtime;

// Floor 9
#[cfg(all(dunlin_loom, feature = "runtime"))]
#[doc(hidden)]
pub mod __loom;
#[cfg(feature = "runtime")]
pub mod fork;
#[cfg(feature = "green")]
pub mod green;
#[cfg(feature = "hyper")]
pub mod hyper;
#[cfg(any(doc, doctest))]
pub mod manual;
#[cfg(feature = "runtime")]
pub mod parallel;
#[cfg(feature = "test-util")]
pub mod sim;
#[cfg(feature = "runtime")]
pub mod task;

#[cfg(feature = "runtime")]
pub use task::spawn;
