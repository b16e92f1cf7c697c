//! Closures that may borrow, run in parallel on the workers that also serve I/O.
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
//! A computation keeps the threads that it runs on, and backups serve their timers, sockets and
//! tasks meanwhile. With the feature `rayon`, `OnWorkers` runs rayon's parallel iterators in this
//! way. For branches that await, see [`fork`](crate::fork).

#[cfg(feature = "rayon")]
mod iter;
mod root;

use std::panic::Location;

#[cfg(feature = "rayon")]
pub use iter::{OnWorkers, WorkerIter};

use crate::scheduler::CurrentStrand;

/// Runs `a` and `b`, in parallel if a worker is free to take `b`, and returns their results.
///
/// It returns only when both have ended, so they may borrow. It can be called on any thread; with
/// no runtime, or a current-thread, seeded or paused one, it runs them in turn. While it waits for
/// `b`, it runs nothing but parts of `b`, so the caller may hold a lock.
///
/// `b` may begin only after `a` has ended, so `a` must not wait for it. If it is stolen, it does not
/// see the caller's thread-locals, task-locals or tracing span.
///
/// # Panics
///
/// If either closure does, once both have ended. If both do, with the panic of `a`.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// let text = String::from("to be or not to be");
/// let (words, spaces) = dunlin::parallel::join(
///     || text.split(' ').count(),
///     || text.matches(' ').count(),
/// );
/// assert_eq!((words, spaces), (6, 5));
/// # }
/// ```
#[inline]
#[track_caller]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    let site = Location::caller();
    CurrentStrand::with(
        #[inline(always)]
        |strand| CurrentStrand::join_or(strand, a, b, |a, b| join_slowly(a, b, site)),
    )
}

/// Erases the closures' types, so that the rest is compiled once.
#[cold]
#[inline(never)]
fn join_slowly<A, B, RA, RB>(a: A, b: B, site: &'static Location<'static>) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    let (mut a, mut b, mut first, mut second) = (Some(a), Some(b), None, None);
    let a = &mut || first = a.take().map(|a| a());
    let b = &mut || second = b.take().map(|b| b());
    CurrentStrand::with(|strand| match strand {
        Some(strand) => strand.join_slowly(a, b),
        None => root::join(a, b, site),
    });
    first.zip(second).expect("both closures have returned")
}
