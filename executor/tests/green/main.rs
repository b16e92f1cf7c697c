//! Green threads, thread-locals and task-locals.

#[path = "../support/mod.rs"]
mod support;
