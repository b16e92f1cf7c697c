//! Notices a thread that is stuck in a poll, and has others cover for it.
//!
//! The monitor samples each runner, `detect` and `computing` make a condition of the samples, and
//! `plan` makes orders of the conditions. Those are pure. The monitor then carries the orders out,
//! with `backup` and the means in `scheduler::backup`. `cores` does the same for tokio's threads.

mod backup;
mod computing;
mod cores;
mod detect;
mod fold;
mod green;
mod monitor;
mod plan;
mod report;
mod stall;
mod watchdog;
mod watcher;

use std::io;

pub(crate) use monitor::start;
pub(crate) use watchdog::Watchdog;

/// Starts a thread on which the application's code may run.
pub(crate) type Spawner = Box<dyn Fn(Box<dyn FnOnce() + Send>) -> io::Result<()> + Send>;
