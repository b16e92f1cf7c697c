//! A recording of a runtime's polls, and its two views.
//!
//! | File | Its job |
//! |---|---|
//! | `table` | The text |
//! | `tracks` | What a viewer draws for each thread |
//! | `seed` | The same for the steps of a seeded run |
//! | `json` | The Trace Event format |
//! | `stalls` | Keeps the monitor's reports for a recording |

mod json;
pub(crate) mod seed;
pub(crate) mod stalls;
mod table;
mod tracks;

use std::time::Duration;
use std::{fmt, io};

use self::stalls::{StallSpan, Stalls};
use crate::scheduler::Scheduler;
use crate::scheduler::recorder::Recording;
use crate::sync::{Arc, BusyTime};

/// What a runtime did during `Handle::record`.
///
/// With `{}` it prints a table by spawn line, name and route, the busiest first. That is for people,
/// and its format may change.
pub struct Timeline {
    recording: Recording,
    stalls: Vec<StallSpan>,
    totals: Totals,
}

/// From the runtime's own counters, which a full buffer does not stop.
#[derive(Clone, Copy)]
struct Totals {
    steals: u64,
    moves: u64,
    parks: u64,
    /// For which tokio's cores were awake.
    on_cores: Duration,
}

impl Totals {
    fn of(scheduler: &Scheduler) -> Self {
        let (workers, cores) = (scheduler.workers.iter(), scheduler.tokio.cores.all.iter());
        let busy =
            (workers.clone().map(|it| &it.runner.busy)).chain(cores.clone().map(|it| &it.busy));
        Self {
            steals: workers.clone().map(|it| it.runner.stats.steals.get()).sum(),
            moves: workers.map(|it| it.runner.stats.moves.get()).sum(),
            parks: busy.map(|it| it.changes() / 2).sum(),
            on_cores: BusyTime::sum(cores.map(|it| &it.busy)).0,
        }
    }

    fn since(self, before: Self) -> Self {
        Self {
            steals: self.steals.saturating_sub(before.steals),
            moves: self.moves.saturating_sub(before.moves),
            parks: self.parks.saturating_sub(before.parks),
            on_cores: self.on_cores.saturating_sub(before.on_cores),
        }
    }
}

impl Timeline {
    pub(crate) fn record(scheduler: &Arc<Scheduler>, duration: Duration) -> Self {
        super::on_helper_thread("dunlin-record", |_| {
            let (mut recording, before) = scheduler.record(duration, || Totals::of(scheduler));
            let totals = Totals::of(scheduler).since(before);
            recording.logs.sort_unstable_by_key(|log| log.token);
            let stalls = Stalls::of(scheduler).during(&recording);
            Self {
                recording,
                stalls,
                totals,
            }
        })
    }

    /// Writes the Trace Event format, which Perfetto and Chromium's `about:tracing` open. Each thread
    /// has a track, and an arrow leads from each wake to its poll.
    ///
    /// # Errors
    ///
    /// Those of `writer`, which needs no buffer of its own.
    pub fn write_json(&self, writer: impl io::Write) -> io::Result<()> {
        json::write(writer, tracks::events(self))
    }

    /// When the first event was left out, if any was.
    fn full_since(&self) -> Option<u64> {
        (self.recording.logs.iter().filter_map(|log| log.full_since)).min()
    }
}

impl fmt::Debug for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = Duration::from_nanos(self.recording.end - self.recording.start);
        f.debug_struct("Timeline")
            .field("length", &length)
            .finish_non_exhaustive()
    }
}
