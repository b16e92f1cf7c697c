//! Both joins. Each leaves its second branch on the owner's stack, and offers it to thieves.
//!
//! A stolen future becomes a task, and a worker polls it. A stolen closure cannot yield, so it runs
//! on a compute thread.

pub(crate) mod closures;
pub(crate) mod futures;
#[cfg(feature = "rayon")]
pub(crate) mod iter;
