//! Keeps the latest of the monitor's reports, since a stall can begin before a recording does.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, Instant};

use crate::rescue::{Report, Stall};
use crate::scheduler::recorder::{self, Recording};
use crate::scheduler::{Extension, ExtensionSlot, Scheduler};
use crate::sync::Mutex;
use crate::tuning::TICK;

const MOST_STALLS: usize = 1024;

#[derive(Default)]
pub(crate) struct Stalls(Mutex<VecDeque<Entry>>);

struct Entry {
    stall: Stall,
    start: Instant,
    end: Option<Instant>,
}

/// By the recorder's clock, and within the recording.
pub(super) struct StallSpan {
    pub(super) stall: Stall,
    /// The system's number for it, or else the worker's.
    pub(super) thread: u64,
    pub(super) start: u64,
    pub(super) end: u64,
    /// All of it, so far.
    pub(super) length: Duration,
    pub(super) has_ended: bool,
}

impl Extension for Stalls {
    fn close(&self) {}
}

impl Stalls {
    pub(crate) fn of(scheduler: &Scheduler) -> &Self {
        (scheduler.extensions).get(ExtensionSlot::Stalls, Self::default)
    }

    pub(crate) fn note(&self, report: &Report) {
        let (now, mut entries) = (Instant::now(), self.0.lock());
        let ago = |length| now.checked_sub(length).unwrap_or(now);
        match report {
            Report::Began(stall) => {
                if entries.len() >= MOST_STALLS
                    && let Some(oldest) = entries.iter().position(|it| it.end.is_some())
                {
                    entries.remove(oldest);
                }
                entries.push_back(Entry {
                    stall: stall.clone(),
                    // None is reported sooner.
                    start: ago(3 * TICK),
                    end: None,
                });
            }
            Report::Ended(stall, length) => {
                if let Some(entry) = entries
                    .iter_mut()
                    .rfind(|it| it.stall.number == stall.number)
                {
                    (entry.start, entry.end) = (ago(*length), Some(now));
                }
            }
            Report::NoThread(_) => {}
        }
    }

    pub(super) fn during(&self, recording: &Recording) -> Vec<StallSpan> {
        let (now, nanos) = (Instant::now(), recorder::now());
        let convert = |time: Instant| {
            let time = nanos.saturating_sub(now.saturating_duration_since(time).as_nanos() as u64);
            time.clamp(recording.start, recording.end)
        };
        let mut last_ends = HashMap::new();
        let span = |entry: &Entry| {
            let thread = entry.stall.thread.unwrap_or(entry.stall.worker as u64);
            let end = entry.end.unwrap_or(now);
            // The monitor sees each end a little late.
            let last_end = last_ends.insert(thread, convert(end)).unwrap_or(0);
            StallSpan {
                stall: entry.stall.clone(),
                thread,
                start: convert(entry.start).max(last_end),
                end: convert(end),
                length: end.saturating_duration_since(entry.start),
                has_ended: entry.end.is_some(),
            }
        };
        (self
            .0
            .lock()
            .iter()
            .map(span)
            .filter(|it| it.start < it.end))
        .collect()
    }
}
