//! What a thread that runs jobs shows of itself to other threads.

use crate::job::{Polled, Priority};
use crate::sync::Counter;
use crate::sync::atomic::AtomicU8;
use crate::sync::atomic::Ordering::Relaxed;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    /// No thread runs it, or its own sleeps.
    Asleep,
    /// Running dunlin's jobs, or looking for one.
    Jobs,
    /// Running tokio's tasks and drivers.
    Tokio,
}

#[derive(Default)]
pub(crate) struct Stats {
    pub(crate) polls: Counter,
    pub(crate) steals: Counter,
    pub(crate) moves: Counter,
    pub(crate) polled: Polled,
    /// One more than the index of tokio's core that runs it, or ran it last. Zero for other threads.
    core: Counter,
    changes: Counter,
    is_waiting: Counter,
    /// Not zero once its polls only cancel jobs.
    pub(crate) is_cancelling: Counter,
    /// The last `poll_id` in which it polled a background job, and that in which it computes.
    background_in: Counter,
    computing_in: Counter,
    /// The last in which it emptied tokio's LIFO slot.
    flushed_in: Counter,
    /// The last poll in which the monitor, which alone writes this, has seen it blocked.
    blocked_in: Counter,
    /// How many parallel computations it has entered.
    pub(crate) computations: Counter,
    phase: AtomicU8,
}

impl Stats {
    /// Grows whenever the thread gets anywhere.
    pub(crate) fn progress(&self) -> u64 {
        self.polls.get() + self.changes.get()
    }

    pub(crate) fn phase(&self) -> Phase {
        use Phase::*;
        [Asleep, Jobs, Tokio][usize::from(self.phase.load(Relaxed))]
    }

    /// A change from `Asleep` must be followed by `Alarm::note_awake`, unless a core has woken for it.
    pub(crate) fn set_phase(&self, phase: Phase) {
        self.changes.add(1);
        self.phase.store(phase as u8, Relaxed);
    }

    /// Tells one poll, or one drive of tokio, from the next. It is never zero, and a wait
    /// inside a poll does not change it.
    pub(super) fn poll_id(&self) -> u64 {
        (self.polls.get() + 1) << 2 | self.phase() as u64
    }

    pub(crate) fn core(&self) -> Option<usize> {
        (self.core.get() as usize).checked_sub(1)
    }

    pub(super) fn set_core(&self, core: Option<usize>) {
        self.core.set(core.map_or(0, |core| core as u64 + 1));
    }

    /// True once in each poll on a core.
    pub(super) fn is_first_flush(&self) -> bool {
        let is_first = self.core().is_some() && self.flushed_in.get() != self.poll_id();
        self.flushed_in.set(self.poll_id());
        is_first
    }

    pub(crate) fn note_if_blocked(&self, is_blocked: impl FnOnce() -> bool) {
        let poll = self.polls.get();
        if is_blocked() {
            self.blocked_in.set(poll);
        }
    }

    #[inline]
    pub(super) fn was_seen_blocked(&self) -> bool {
        self.blocked_in.get() == self.polls.get()
    }

    pub(super) fn note_background_poll(&self) {
        self.background_in.set(self.poll_id());
    }

    /// That of the job that is being polled.
    pub(super) fn priority(&self) -> Priority {
        if self.background_in.get() == self.poll_id() {
            Priority::Background
        } else {
            Priority::Normal
        }
    }

    pub(crate) fn is_computing(&self) -> bool {
        self.computing_in.get() == self.poll_id()
    }

    /// Returns whether that is news.
    pub(super) fn begin_computing(&self) -> bool {
        let is_news = !self.is_computing();
        if is_news {
            self.computing_in.set(self.poll_id());
            self.computations.add(1);
        }
        is_news
    }

    pub(super) fn end_computing(&self) {
        self.computing_in.set(0);
    }

    /// Whether it has announced that it blocks.
    pub(crate) fn is_waiting(&self) -> bool {
        self.is_waiting.get() != 0
    }

    pub(super) fn set_waiting(&self, is_waiting: bool) {
        self.changes.add(1);
        self.is_waiting.set(is_waiting.into());
    }
}
