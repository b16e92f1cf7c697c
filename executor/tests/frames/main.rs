//! `#[coroutine]` and its frames, from the outside.
#![cfg(not(dunlin_loom))]

#[path = "../support/heap.rs"]
mod heap;
#[path = "../support/mod.rs"]
mod support;

mod addresses;
mod allocation;
mod arguments;
mod call_trees;
mod chain;
mod exits;
mod fragments;
mod harness;
mod hygiene;
#[cfg(feature = "runtime")]
mod moves;
mod signatures;
mod sizes;
#[cfg(feature = "runtime")]
mod tasks;
