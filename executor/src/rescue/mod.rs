//! Notices a thread that is stuck in a poll, and has others cover for it.
//!
//! The monitor samples each runner, `detect`, `computing` and `crowding` make a condition of the samples, and
//! `plan` makes orders of the conditions. Those are pure. The monitor then carries the orders out, with the
//! threads of `backup` and the means in `scheduler::backup`.

mod backup;
mod computing;
mod crowding;
mod detect;
mod monitor;
mod plan;
mod probe;
mod report;
mod watchdog;
mod watcher;

use std::io;

pub(crate) use monitor::start;
pub(crate) use probe::Probe;
pub(crate) use watchdog::Watchdog;

/// Starts a thread on which the application's code may run.
pub(crate) type Spawner = Box<dyn Fn(Box<dyn FnOnce() + Send>) -> io::Result<()> + Send>;
