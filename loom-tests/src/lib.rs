//! What the loom models of dunlin share. The models are in `tests/`, and run with
//!
//! ```text
//! RUSTFLAGS="--cfg dunlin_loom" cargo test --release
//! ```
//!
//! Without that cfg dunlin has real atomics, and there is nothing here.
#![cfg(dunlin_loom)]

mod explore;
mod props;

pub use explore::{explore, explore_schedules, race, saw};
pub use props::{Flag, Gate, OnDrop, Token, block_on_a_job_in_the_ring, finish, parked, runtime};
