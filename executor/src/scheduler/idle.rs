//! Which workers sleep and which search, so that no wake is lost and few are wasted.
//!
//! A worker is *running*, *searching* for something to steal, or *asleep*. The invariant:
//!
//! > While a job waits in a ring or in the shared queue and a worker sleeps, some worker searches.
//!
//! Two sides keep it, each with a write, a `SeqCst` fence and a read:
//!
//! - A producer queues its job, fences, and reads the counts. If nobody searches, it summons a
//!   sleeper, who counts as searching from that moment.
//! - A worker that stops searching or goes to sleep changes the counts, fences, and looks at the
//!   queues again. If it sees a job, it acts as that job's producer.
//!
//! One of the two fences comes first, so either the producer sees the new counts or the worker sees
//! the job. While nobody sleeps, producers only read.

use crate::sync::Mutex;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicU32, fence};

const SEARCHING: u32 = 1;
const SLEEPING: u32 = 1 << 16;

pub(super) struct Idle {
    counts: AtomicU32,
    roster: Mutex<Roster>,
    max_searching: u32,
}

struct Roster {
    /// The last to fall asleep has the warmest cache, and is summoned first.
    asleep: Vec<usize>,
    summoned: Box<[bool]>,
}

impl Idle {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            counts: AtomicU32::new(0),
            roster: Mutex::new(Roster {
                asleep: Vec::with_capacity(workers),
                summoned: vec![false; workers].into(),
            }),
            max_searching: workers.div_ceil(2) as u32,
        }
    }

    /// Whether somebody sleeps and nobody searches. Without a fence, this is only a hint.
    #[inline]
    pub(super) fn lacks_searcher(&self) -> bool {
        let counts = self.counts.load(Relaxed);
        counts != 0 && counts.is_multiple_of(SLEEPING)
    }

    /// The producer's side. Returns the worker to wake, if one is needed.
    #[inline]
    #[must_use]
    pub(super) fn summon(&self) -> Option<usize> {
        fence(SeqCst);
        if self.lacks_searcher() {
            self.summon_sleeper()
        } else {
            None
        }
    }

    #[cold]
    fn summon_sleeper(&self) -> Option<usize> {
        let mut roster = self.roster.lock();
        if !self.lacks_searcher() {
            return None;
        }
        let worker = roster.asleep.pop()?;
        roster.summoned[worker] = true;
        self.counts.fetch_sub(SLEEPING - SEARCHING, Relaxed);
        Some(worker)
    }

    /// Refuses when half of the workers search already. The limit need not be exact.
    pub(super) fn try_start_search(&self) -> bool {
        let allowed = self.counts.load(Relaxed) % SLEEPING < self.max_searching;
        if allowed {
            self.counts.fetch_add(SEARCHING, Relaxed);
        }
        allowed
    }

    /// The caller must then look at the queues again.
    pub(super) fn end_search(&self) {
        self.counts.fetch_sub(SEARCHING, Relaxed);
        fence(SeqCst);
    }

    /// The caller must then look at the queues again.
    pub(super) fn lie_down(&self, worker: usize, was_searching: bool) {
        let mut roster = self.roster.lock();
        roster.asleep.push(worker);
        self.counts
            .fetch_add(SLEEPING - u32::from(was_searching) * SEARCHING, Relaxed);
        drop(roster);
        fence(SeqCst);
    }

    /// Takes a worker off the roster, if it is on it. Returns whether it was summoned, in which case
    /// the caller now has the duties of a searcher.
    #[must_use]
    pub(super) fn get_up(&self, worker: usize) -> bool {
        let mut roster = self.roster.lock();
        if let Some(position) = roster.asleep.iter().rposition(|&asleep| asleep == worker) {
            roster.asleep.remove(position);
            self.counts.fetch_sub(SLEEPING, Relaxed);
        }
        std::mem::take(&mut roster.summoned[worker])
    }
}
