//! `#[coroutine]` and its frames, from the outside.
#![cfg(not(dunlin_loom))]

#[path = "../support/mod.rs"]
mod support;

mod harness;
mod signatures;
