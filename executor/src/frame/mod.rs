//! Coroutine frames.

pub(crate) mod trace;
