//! Five classic fork-join programs.
//!
//! Each module has the parallel program as a coroutine, and exposes its sequential parts, so that
//! the benchmarks can drive the same work with other libraries.

pub mod fib;
pub mod queens;
pub mod skynet;
pub mod sort;
pub mod tree;
