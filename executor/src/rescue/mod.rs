//! Notices a thread that is stuck in a poll, and has others cover for it.
//!
//! The monitor samples each runner, `detect` and `computing` make a condition of the samples, and
//! `plan` makes decisions of the conditions. Those are pure. The monitor then carries the decisions out,
//! with `backup` and the means in `scheduler::backup`. `cores` does the same for tokio's threads.

mod backup;
mod computing;
mod cores;
mod detect;
mod green;
mod monitor;
mod plan;
mod stall;
mod watcher;

pub(crate) use detect::{Sample, StallTracker};
pub(crate) use monitor::start_monitor;
pub(crate) use stall::{Culprit, Report, Stall, Task};
