//! A runner's time away from jobs: giving tokio a turn, sleeping, and waking others.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

use super::Phase;
use super::runner::Runner;
use crate::sync::atomic::fence;
use crate::tuning::{HINT_INTERVAL, SLICE, TRIM_INTERVAL};

#[derive(Clone, Copy, PartialEq, Eq)]
enum SliceEnd {
    /// It is on a thread of dunlin's own.
    Never,
    Unset,
    At(Instant),
    Now,
}

/// For a thread that is about to sleep: gives its cached frames back, now and then.
pub(super) fn trim_frames(now: Instant) {
    crate::thread_local! {
        static DUE: Cell<Option<Instant>> = const { Cell::new(None) };
    }
    let due = DUE.get();
    if due <= Some(now) {
        DUE.set(Some(now + TRIM_INTERVAL));
        if due.is_some() {
            crate::frame::trim_pool();
        }
    }
}

pub(super) struct Parker {
    is_searching: Cell<bool>,
    slice: Cell<SliceEnd>,
    hint_due: Cell<Instant>,
}

impl Parker {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            is_searching: Cell::new(false),
            slice: Cell::new(SliceEnd::Never),
            hint_due: Cell::new(now),
        }
    }

    pub(super) fn is_searching(&self) -> bool {
        self.is_searching.get()
    }

    /// The first call in a slice starts its clock. Most slices poll one job, and never ask.
    pub(super) fn is_slice_over(&self, now: Instant) -> bool {
        match self.slice.get() {
            SliceEnd::Never => false,
            SliceEnd::Unset => {
                self.slice.set(SliceEnd::At(now + SLICE));
                false
            }
            SliceEnd::At(end) => now >= end,
            SliceEnd::Now => true,
        }
    }

    /// Whether the clock has not been read since the slice began.
    pub(super) fn is_slice_new(&self) -> bool {
        self.slice.get() == SliceEnd::Unset
    }

    pub(super) fn must_end_slice(&self) -> bool {
        self.slice.get() == SliceEnd::Now
    }

    /// Returns whether there is a slice to end.
    pub(super) fn end_slice(&self) -> bool {
        let is_slice = self.slice.get() != SliceEnd::Never;
        if is_slice {
            self.slice.set(SliceEnd::Now);
        }
        is_slice
    }
}

impl Runner {
    pub(super) fn try_start_search(&self) -> bool {
        let may = self.parker.is_searching() || self.scheduler.sleepers.try_start_search();
        self.parker.is_searching.set(may);
        may
    }

    #[inline(always)]
    pub(super) fn end_search(&self) {
        if self.parker.is_searching() {
            self.parker.is_searching.set(false);
            self.scheduler.end_search();
        }
    }

    /// For a thread of dunlin's own that takes up jobs again. Returns the time.
    pub(crate) fn restart_time_limits(&self) -> Instant {
        let now = self.now();
        self.parker.slice.set(SliceEnd::Never);
        self.renew_time_limits(now);
        now
    }

    /// The same for a slice, if it can without reading the clock.
    #[inline]
    pub(super) fn begin_slice(&self) {
        self.parker.slice.set(SliceEnd::Unset);
        self.restart_forks();
        if self.shared.hint_spent.get() != 0 {
            self.renew_hint(self.now());
        }
    }

    /// For a thread of dunlin's own: sleeps in `sleep` until there may be a job. That must return
    /// once the signal is notified.
    pub(super) fn park(&self, sleep: impl FnOnce()) {
        let (scheduler, parker) = (&self.scheduler, &self.parker);
        scheduler.add_sleeper(&self.shared, parker.is_searching.take(), self.is_backup);
        trim_frames(self.now());
        sleep();
        (parker.is_searching).set(scheduler.sleepers.remove(&self.shared));
    }

    pub(crate) fn sleep(&self, limit: Option<Duration>) {
        self.while_asleep(|| self.shared.signal.wait(limit));
    }

    pub(super) fn while_asleep(&self, wait: impl FnOnce()) {
        self.fall_asleep();
        wait();
        self.wake_up(Phase::Jobs);
    }

    /// For a thread of dunlin's own. One of tokio's shows this through its core.
    pub(crate) fn wake_up(&self, phase: Phase) {
        self.shared.busy.start();
        self.shared.stats.set_phase(phase);
        self.scheduler.alarm.note_awake();
    }

    pub(crate) fn fall_asleep(&self) {
        self.restore_thread();
        self.shared.stats.set_phase(Phase::Asleep);
        self.scheduler.note_sleep(&self.shared.busy, false);
        self.shared.busy.stop();
    }

    /// Whether `notify` would wake anybody. Without a fence, this is only a hint.
    #[inline(always)]
    pub(super) fn wants_help(&self) -> bool {
        let sleepers = &self.scheduler.sleepers;
        sleepers.lack_searcher()
            && !self.worker.has_called.load(Relaxed)
            && (sleepers.has_parked_thread(false) || self.shared.stats.core().is_none())
    }

    /// As `Scheduler::notify`, for a job in this worker's queues. It writes nothing that is shared.
    #[inline(always)]
    pub(super) fn notify(&self) {
        fence(SeqCst);
        if self.wants_help() {
            self.scheduler.wake_searcher(Some(self.index));
        }
    }

    /// Wakes a sleeper for work that this runner will probably get to first: its run-next job, or a
    /// forked branch. Waking costs more than most such work, so after one hint there are no more
    /// until a thief has got something or a millisecond has passed. Should the runner block in the
    /// meantime, `Scheduler::wake_helper_for` makes up for it.
    #[inline(always)]
    pub(super) fn hint(&self) {
        if self.shared.hint_spent.get() == 0 && self.wants_help() {
            self.spend_hint();
        }
    }

    #[cold]
    fn spend_hint(&self) {
        self.shared.hint_spent.set(1);
        self.parker.hint_due.set(self.now() + HINT_INTERVAL);
        self.notify();
    }

    pub(super) fn renew_hint(&self, now: Instant) {
        if self.shared.hint_spent.get() != 0 && now >= self.parker.hint_due.get() {
            self.shared.hint_spent.set(0);
        }
    }
}
