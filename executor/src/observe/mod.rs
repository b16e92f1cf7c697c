//! What a runtime shows of itself: metrics, dumps, timelines, and reports of stalls and of failed seeds.

pub(crate) mod dump;
mod metrics;
mod seed_report;
mod stalls;
mod symbols;
#[cfg(feature = "timeline")]
pub(crate) mod timeline;

use std::{fmt, panic, thread};

pub use dump::Dump;
pub use metrics::{RuntimeMetrics, WorkerMetrics};
pub(crate) use seed_report::{SHORT_RUN, SeedReport, last_steps, step_text};
pub(crate) use stalls::StallLog;
#[cfg(feature = "timeline")]
pub use timeline::Timeline;

use crate::scheduler::threads::HELPER_STACK_SIZE;
use crate::scheduler::{RunnerShared, Scheduler, current};
use crate::serial::AsSerial;
use crate::sync::Arc;

/// The backups that are covering for a worker, under either kind of scheduler.
fn backups(scheduler: &Arc<Scheduler>) -> Vec<Arc<RunnerShared>> {
    AsSerial::of(scheduler).map_or_else(|| scheduler.backups(), AsSerial::backups)
}

/// Blocks while `look` runs on a new thread, since the caller's stack may be a green thread's, and
/// small. If there is no thread to be had, it runs here, and is told `false`.
fn on_helper_thread<R: Send>(name: &str, look: impl Fn(bool) -> R + Sync) -> R {
    // Not `block_in_place`, which tokio refuses inside a `LocalSet`.
    current::while_blocked(|| {
        thread::scope(|scope| {
            let builder = thread::Builder::new().name(name.to_owned());
            match (builder.stack_size(HELPER_STACK_SIZE)).spawn_scoped(scope, || look(true)) {
                Ok(thread) => thread.join().unwrap_or_else(|it| panic::resume_unwind(it)),
                Err(_) => look(false),
            }
        })
    })
}

/// A number and its noun.
struct Counted(usize, &'static str);

impl fmt::Display for Counted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self(count, noun) = *self;
        write!(f, "{count} {noun}{}", if count == 1 { "" } else { "s" })
    }
}
