//! What a thread that runs jobs shows of itself to other threads.

use crate::job::{Polled, Priority};
use crate::sync::Tally;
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

/// Why a thread has announced that it blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// For a job that is going on, which a shutdown may disappoint.
    InPlace,
    /// For a job that is unwinding or being dropped, which could not survive a failed wait.
    CleanUp,
    /// For a turn on another thread, which a shutdown treats as a poll that blocks.
    #[allow(dead_code, reason = "only some features have such turns")]
    Turn,
}

#[derive(Default)]
pub(crate) struct Vitals {
    pub(crate) polls: Tally,
    pub(crate) steals: Tally,
    pub(crate) moves: Tally,
    pub(crate) polled: Polled,
    /// One more than the index of tokio's core that runs it, or ran it last. Zero for other threads.
    core: Tally,
    changes: Tally,
    wait: Tally,
    /// The last `turn` in which it polled a background job, and that in which it computes.
    background_in: Tally,
    computing_in: Tally,
    /// The last in which it emptied tokio's LIFO slot.
    flushed_in: Tally,
    /// How many parallel computations it has entered.
    pub(crate) computations: Tally,
    phase: AtomicU8,
}

impl Vitals {
    /// Grows whenever the thread gets anywhere.
    pub(crate) fn progress(&self) -> u64 {
        self.polls.get() + self.changes.get()
    }

    pub(crate) fn phase(&self) -> Phase {
        use Phase::*;
        [Asleep, Jobs, Tokio][usize::from(self.phase.load(Relaxed))]
    }

    /// A change from `Asleep` must be followed by `Alarm::end_doze`, unless a core has woken for it.
    pub(super) fn set_phase(&self, phase: Phase) {
        self.changes.add(1);
        self.phase.store(phase as u8, Relaxed);
    }

    /// Tells one poll, or one drive of tokio, from the next. It is never zero, and a wait
    /// inside a poll does not change it.
    fn turn(&self) -> u64 {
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
        let is_first = self.core().is_some() && self.flushed_in.get() != self.turn();
        self.flushed_in.set(self.turn());
        is_first
    }

    pub(super) fn note_background_poll(&self) {
        self.background_in.set(self.turn());
    }

    /// That of the job that is being polled.
    pub(super) fn priority(&self) -> Priority {
        match self.background_in.get() == self.turn() {
            true => Priority::Background,
            false => Priority::Normal,
        }
    }

    pub(crate) fn is_computing(&self) -> bool {
        self.computing_in.get() == self.turn()
    }

    /// Returns whether that is news.
    pub(super) fn begin_computing(&self) -> bool {
        let is_news = !self.is_computing();
        if is_news {
            self.computing_in.set(self.turn());
            self.computations.add(1);
        }
        is_news
    }

    pub(super) fn end_computing(&self) {
        self.computing_in.set(0);
    }

    pub(crate) fn wait(&self) -> Option<Wait> {
        [
            None,
            Some(Wait::InPlace),
            Some(Wait::CleanUp),
            Some(Wait::Turn),
        ][self.wait.get() as usize]
    }

    pub(super) fn set_wait(&self, wait: Option<Wait>) {
        self.changes.add(1);
        self.wait.set(wait.map_or(0, |wait| wait as u64 + 1));
    }
}
