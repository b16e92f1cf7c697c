//! A worker's share of a thread on which tokio has tasks too.
//!
//! tokio polls each of its ready tasks once in a round, and the worker's slice is one of them. With
//! slices of a fixed length, a hundred of tokio's tasks would starve a hundred jobs, and could spawn
//! jobs faster than those end. So beside busy tasks of tokio's, a slice lasts for a round of its own.

use std::cell::Cell;
use std::time::Instant;

use super::Worker;
use crate::bridge;
use crate::scheduler::ring::CAPACITY;
use crate::tuning::SLICE;

#[derive(Default)]
pub(super) struct Share {
    /// When the last slice gave way to tokio, with jobs left.
    yielded_at: Cell<Option<Instant>>,
    /// The jobs that tokio's tasks have spawned since the last slice began.
    spawned: Cell<u32>,
    /// The count of polls before which this slice does not end.
    due: Cell<u64>,
    /// Whether they had spawned any before this slice.
    follows_spawns: Cell<bool>,
}

impl Share {
    pub(super) fn take_spawned(&self) -> u32 {
        self.spawned.take()
    }
}

impl Worker {
    pub(in crate::scheduler) fn note_spawn_between_slices(&self) {
        if bridge::is_in_task() {
            self.share.spawned.update(|jobs| jobs.saturating_add(1));
        }
    }

    pub(super) fn note_yield(&self, now: Instant) {
        self.share.yielded_at.set(Some(now));
    }

    pub(super) fn begin_share(&self, now: Instant) {
        let (runner, share) = (&self.runner, &self.share);
        let spawned = share.take_spawned() as usize;
        share.follows_spawns.set(spawned > 0);
        let tokios_turn = share.yielded_at.take().map(|then| now - then);
        let has_waited = tokios_turn.is_some_and(|length| length > SLICE);
        // After a long turn, a call costs more than it brings: `scheduler/beside-sleeps`.
        if tokios_turn.is_some() && !has_waited && self.queue.ring.len() > 0 {
            runner.scheduler.call_any_core(runner.index);
        }
        // As in tokio's own queue, no more than a ring's jobs come before the next look for I/O.
        let waiting = || CAPACITY.min(self.queue.ring.len() + runner.scheduler.shared.len());
        let polls = if has_waited || spawned > 0 {
            spawned + waiting()
        } else {
            0
        };
        share
            .due
            .set(runner.shared.stats.polls.get() + polls as u64);
    }

    /// For a worker that has run out of jobs in a slice: whether it should steal before tokio's turn.
    ///
    /// If it steals beside tasks that spawn, the p99 of `latency/children` is three times as long.
    pub(super) fn may_steal_first(&self) -> bool {
        let share = &self.share;
        !share.follows_spawns.get()
            && share.spawned.get() == 0
            && self.runner.scheduler.work_waits()
    }

    pub(super) fn has_had_share(&self) -> bool {
        self.runner.shared.stats.polls.get() >= self.share.due.get()
    }

    pub(super) fn forget_share(&self) {
        self.share.yielded_at.set(None);
        self.share.spawned.set(0);
    }
}
