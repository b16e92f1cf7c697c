//! What a worker shows of itself to the monitor, to metrics and to dumps.
//!
//! The monitor sleeps while every worker does. It raises `dozing`, fences and looks at the phases
//! again; a worker that wakes changes its phase, fences and looks at `dozing`. So one of them sees
//! the other.

use std::time::Duration;

use crate::reactor::Signal;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicU8, fence};

/// A number that one thread writes, so that counting needs no atomic read-modify-write.
#[derive(Default)]
pub(crate) struct Tally(Statistic);

// Statistics decide nothing, so loom need not explore them.
type Statistic = std::sync::atomic::AtomicU64;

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Asleep,
    /// Running dunlin's jobs, or looking for one.
    Jobs,
    /// Running tokio's tasks and drivers.
    Reactor,
}

#[derive(Default)]
pub(crate) struct Vitals {
    pub(crate) polls: Tally,
    pub(crate) steals: Tally,
    pub(crate) moves: Tally,
    pub(crate) parks: Tally,
    /// Written by the monitor.
    pub(crate) stalls: Tally,
    /// The address of the job that is being polled, or zero.
    pub(crate) running: Tally,
    /// Not zero while the thread is inside `block_in_place`.
    pub(crate) blocking: Tally,
    /// One while the worker is stuck. Written by the monitor.
    pub(crate) stuck: Tally,
    /// Live jobs that are pinned to the worker, and those of them that are in its pinned queue.
    pub(super) pinned: Tally,
    pub(super) pinned_ready: Tally,
    phase_changes: Tally,
    phase: AtomicU8,
}

impl Vitals {
    pub(crate) fn phase(&self) -> Phase {
        [Phase::Asleep, Phase::Jobs, Phase::Reactor][usize::from(self.phase.load(Relaxed))]
    }

    /// Grows whenever the worker gets anywhere.
    pub(crate) fn progress(&self) -> u64 {
        self.polls.get() + self.phase_changes.get()
    }

    /// For a change from `Asleep`, use `Alarm::worker_woke`.
    pub(super) fn set_phase(&self, phase: Phase) {
        self.phase_changes.add(1);
        self.phase.store(phase as u8, Relaxed);
    }
}

/// What the monitor sleeps on.
#[derive(Default)]
pub(crate) struct Alarm {
    dozing: AtomicBool,
    signal: Signal,
}

impl Alarm {
    pub(super) fn worker_woke(&self, vitals: &Vitals, phase: Phase) {
        vitals.set_phase(phase);
        fence(SeqCst);
        if self.dozing.load(Relaxed) {
            self.signal.notify();
        }
    }

    /// Sleeps until a worker wakes or `ring` is called, unless a worker is awake already.
    pub(crate) fn doze<'a>(&self, mut workers: impl Iterator<Item = &'a Vitals>) {
        self.dozing.store(true, Relaxed);
        fence(SeqCst);
        if workers.all(|vitals| vitals.phase() == Phase::Asleep) {
            self.signal.wait(None);
        }
        self.dozing.store(false, Relaxed);
    }

    /// Sleeps for up to `tick`, or until `ring` is called.
    pub(crate) fn nap(&self, tick: Duration) {
        self.signal.wait(Some(tick));
    }

    pub(crate) fn ring(&self) {
        self.signal.notify();
    }
}
