//! Futures that fork, within the polls of a runner.

mod all;
mod branch;
mod pair;

pub use all::{JoinAll, join_all};
pub use pair::join;
