//! What a thread that runs jobs shows of itself to other threads.

use crate::job::{Polled, Priority};
use crate::sync::atomic::AtomicU8;
use crate::sync::atomic::Ordering::Relaxed;

/// A number that is changed without an atomic read-modify-write, so of two changes that race, one
/// may be lost.
///
/// It is std's even under loom. Tallies steer choices, but no wake or ownership rests on another
/// thread's view of one.
#[derive(Default)]
pub(crate) struct Tally(std::sync::atomic::AtomicU64);

impl Tally {
    #[inline]
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    #[inline]
    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    #[inline]
    pub(crate) fn add(&self, change: i64) {
        self.set(self.get().wrapping_add_signed(change));
    }

    /// Adds one, and returns the number before that.
    pub(super) fn advance(&self) -> u64 {
        let before = self.get();
        self.set(before.wrapping_add(1));
        before
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Asleep,
    /// Running dunlin's jobs, or looking for one.
    Jobs,
    /// Running a reactor's tasks and drivers.
    Reactor,
    /// The same for the reactor of another worker, the `victim`.
    OtherReactor,
}

/// Why a thread has announced that it blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wait {
    /// For a job that is going on, which a shutdown may disappoint.
    InPlace,
    /// For a job that is unwinding or being dropped, which could not survive a failed wait.
    CleanUp,
}

#[derive(Default)]
pub(crate) struct Vitals {
    pub(crate) polls: Tally,
    pub(crate) steals: Tally,
    pub(crate) moves: Tally,
    pub(crate) parks: Tally,
    pub(crate) polled: Polled,
    /// The last worker whose events it stole.
    pub(crate) victim: Tally,
    changes: Tally,
    wait: Tally,
    /// The last `turn` in which it polled a background job, and that in which it computes.
    background_in: Tally,
    computing_in: Tally,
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
        [Asleep, Jobs, Reactor, OtherReactor][usize::from(self.phase.load(Relaxed))]
    }

    /// A change from `Asleep` must be followed by `Alarm::end_doze` or `Alarm::snooze`.
    pub(super) fn set_phase(&self, phase: Phase) {
        self.changes.add(1);
        self.phase.store(phase as u8, Relaxed);
    }

    /// Tells one poll, or one drive of the reactor, from the next. It is never zero, and a wait
    /// inside a poll does not change it.
    fn turn(&self) -> u64 {
        (self.polls.get() + 1) << 2 | self.phase() as u64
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
        [None, Some(Wait::InPlace), Some(Wait::CleanUp)][self.wait.get() as usize]
    }

    pub(super) fn set_wait(&self, wait: Option<Wait>) {
        self.changes.add(1);
        self.wait.set(wait.map_or(0, |wait| wait as u64 + 1));
    }
}
