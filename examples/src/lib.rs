//! Programs that run on dunlin.

pub mod fork_join;
