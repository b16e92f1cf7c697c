//! Notices a thread that is stuck in a poll, and has others cover for it.
//!
//! The monitor samples each runner, `detect`, `computing` and `crowding` make a condition of the samples, and
//! `plan` makes orders of the conditions. Those are pure. The monitor then carries the orders out, with the
//! threads of `backup` and the means in `scheduler::backup`.

mod backup;
mod computing;
mod crowding;
mod detect;
mod fold;
mod monitor;
mod plan;
mod pool;
mod probe;
mod report;
mod stall;
mod watchdog;
mod watcher;

use std::io;

pub(crate) use monitor::start;
pub(crate) use pool::PoolThreads;
pub(crate) use probe::Probe;
pub(crate) use watchdog::Watchdog;

/// Starts a thread on which the application's code may run.
pub(crate) type Spawner = Box<dyn Fn(Box<dyn FnOnce() + Send>) -> io::Result<()> + Send>;
