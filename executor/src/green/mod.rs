//! Green threads: blocking-style code, on a stack of its own, that can wait on any future.
//!
//! A green thread is scheduled as a task is, and has the same [`JoinHandle`](crate::task::JoinHandle).
//! It is for code that cannot be `async`: a synchronous parser that reads from a socket, or children
//! that borrow their parent's locals.
//!
//! ```
//! use std::time::Duration;
//!
//! use dunlin::green;
//!
//! # dunlin::runtime::Runtime::new().unwrap().block_on(async {
//! let body = || {
//!     green::sleep(Duration::from_millis(1));
//!     green::wait(dunlin::spawn(async { 6 * 7 })).unwrap()
//! };
//! assert_eq!(green::spawn_isolated(body).await.unwrap(), 42);
//! # });
//! ```
//!
//! [`spawn_isolated`] is safe, and costs an OS thread's memory. [`spawn`] and [`spawn_migrating`]
//! cost a few KiB, and are `unsafe` because they share their worker's thread-locals.
//!
//! Aborting a green thread, or dropping its runtime, unwinds its stack from the point where it is
//! suspended. The panic hook is not called, and [`uninterruptible`] holds the unwind back. Under
//! `panic = "abort"`, one that has started runs on after an abort, and is leaked at shutdown.

mod abandon;
mod blocking;
mod branch;
mod builder;
mod cancel;
mod children;
mod fiber;
pub(crate) mod isolated;
mod late;
mod park;
mod scope;
mod size;
mod suspend;
mod thread;
mod timer;
mod turn;

pub use blocking::Blocking;
pub use builder::{Builder, spawn, spawn_isolated, spawn_migrating};
pub use cancel::uninterruptible;
pub use isolated::{Isolation, isolation, on_own_thread};
pub use scope::{Scope, ScopedJoinHandle, scope};
pub use suspend::{is_current, pinned, sleep, wait, yield_now};
