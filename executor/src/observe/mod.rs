//! What a runtime shows of itself: metrics, dumps, timelines, and reports of stalls and of failed seeds.

pub(crate) mod dump;
mod metrics;
mod seed_report;
mod stalls;
mod symbols;
#[cfg(feature = "timeline")]
pub(crate) mod timeline;

use std::fmt;

pub use dump::Dump;
pub use metrics::{RuntimeMetrics, WorkerMetrics};
pub(crate) use seed_report::{SHORT_RUN, SeedReport, last_steps, step_text};
pub(crate) use stalls::StallLog;
#[cfg(feature = "timeline")]
pub use timeline::Timeline;

use crate::scheduler::{RunnerShared, Scheduler};
use crate::serial::AsSerial;
use crate::sync::Arc;

/// The backups that are covering for a worker, under either kind of scheduler.
fn backups(scheduler: &Arc<Scheduler>) -> Vec<Arc<RunnerShared>> {
    AsSerial::of(scheduler).map_or_else(|| scheduler.backups(), AsSerial::backups)
}

/// A number and its noun.
struct Counted(usize, &'static str);

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(count, noun) = *self;
        write!(f, "{count} {noun}{}", if count == 1 { "" } else { "s" })
    }
}
