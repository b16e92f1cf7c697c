//! What a runtime shows of itself: metrics, dumps and reports of stalls.

mod dump;
mod metrics;
mod stalls;

pub use dump::Dump;
pub use metrics::{RuntimeMetrics, WorkerMetrics};
pub(crate) use stalls::StallLog;

use crate::scheduler::{RunnerShared, Scheduler};
use crate::serial::AsSerial;
use crate::sync::Arc;

/// The backups that are covering for a worker, under either kind of scheduler.
fn backups(scheduler: &Arc<Scheduler>) -> Vec<Arc<RunnerShared>> {
    AsSerial::of(scheduler).map_or_else(|| scheduler.backups(), AsSerial::backups)
}
