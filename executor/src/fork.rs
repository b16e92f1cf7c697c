//! Fork-join: divide a computation over the workers, at close to the cost of calling it.
//!
//! ```
//! #[dunlin::coroutine]
//! async fn fib(n: u32) -> u64 {
//!     if n < 2 {
//!         return n.into();
//!     }
//!     let (a, b) = dunlin::fork::join(fib(n - 1), fib(n - 2)).await;
//!     a + b
//! }
//!
//! #[dunlin::main]
//! async fn main() {
//!     assert_eq!(fib(20).await, 6765);
//! }
//! ```
//!
//! A fork polls its first branch at once, and meanwhile offers the rest to idle workers. A branch
//! becomes a task only if it is stolen, or if the branch before it has to wait for something. Such
//! a branch does not see its parent's task-locals or tracing span.
//!
//! - Dropping a join cancels its branches. One that has become a task may drop a little later.
//! - A panic in one branch cancels the others, and resumes in the parent.
//! - A computation yields at a fork or between branches about every 250 µs, so timers, I/O and other tasks go on.
//! - Outside a dunlin runtime, the branches run concurrently on the caller's executor.

pub use crate::compute::futures::{JoinAll, join, join_all};
