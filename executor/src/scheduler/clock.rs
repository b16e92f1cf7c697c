//! The scheduler's time, and how a hot path keeps it without reading the clock at every step.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use crate::sync::{LOOM, Mutex};
use crate::tuning::CLOCK_INTERVAL;

#[derive(Default)]
pub(crate) enum Clock {
    #[default]
    System,
    /// It moves only when it is read, and by this much, so that a run can be repeated.
    Counting(Mutex<Instant>, Duration),
}

impl Clock {
    pub(crate) fn counting(per_reading: Duration) -> Self {
        Self::Counting(Mutex::new(Instant::now()), per_reading)
    }

    pub(crate) fn now(&self) -> Instant {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            // loom replays each run, so there it stands still.
            Self::System if LOOM => *START,
            Self::System => Instant::now(),
            Self::Counting(now, per_reading) => {
                let mut now = now.lock();
                *now += *per_reading;
                *now
            }
        }
    }

    /// Returns at `deadline`. It is for waits that are shorter than a system call.
    pub(crate) fn spin_until(&self, deadline: Instant) {
        while !LOOM && self.now() < deadline {
            std::hint::spin_loop();
        }
    }
}

const SHORT_STRIDE: u32 = 2;

/// Counts steps, and says when to read the clock: after many short steps, or after one long one.
pub(super) struct StepCounter {
    left: Cell<u32>,
    stride: Cell<u32>,
    max_stride: u32,
    /// The reading comes before the stride's end, so a short gap does not show that steps are short.
    is_early: Cell<bool>,
    last_reading: Cell<Instant>,
}

impl StepCounter {
    pub(super) fn new(now: Instant, max_stride: u32) -> Self {
        Self {
            left: Cell::new(max_stride),
            stride: Cell::new(max_stride),
            max_stride,
            is_early: Cell::new(false),
            last_reading: Cell::new(now),
        }
    }

    /// Counts a step. If this returns true, call `adjust`.
    #[inline(always)]
    pub(super) fn step(&self) -> bool {
        let left = self.left.get().wrapping_sub(1);
        self.left.set(left);
        left == 0
    }

    /// Fits the number of steps until the next reading to how long the last ones took.
    pub(super) fn adjust(&self, now: Instant) {
        let (stride, gap) = (self.stride.get(), now - self.last_reading.get());
        let stride = match gap.as_nanos() / CLOCK_INTERVAL.as_nanos() {
            0 if self.is_early.get() => stride,
            0 => (stride * 2).min(self.max_stride),
            excess => (u128::from(stride) / excess).max(1) as u32,
        };
        self.restart(now, stride);
    }

    pub(super) fn restart(&self, now: Instant, stride: u32) {
        self.last_reading.set(now);
        self.stride.set(stride);
        self.left.set(stride);
        self.is_early.set(false);
    }

    /// For steps that may be far longer than the last ones: the stride has to grow anew.
    pub(super) fn shorten(&self) {
        self.stride.set(SHORT_STRIDE);
        self.left.set(SHORT_STRIDE);
        self.is_early.set(true);
    }

    /// Does not count the time up to `now` as time spent on steps.
    pub(super) fn skip_to(&self, now: Instant) {
        self.is_early.set(true);
        self.last_reading.set(now);
    }

    /// Makes the next step ask for a reading.
    pub(super) fn expire(&self) {
        self.left.set(1);
        self.is_early.set(true);
    }
}
