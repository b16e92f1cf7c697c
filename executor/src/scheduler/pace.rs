//! Keeps time on a hot path without reading the clock at every step.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::sync::LOOM;

/// The aim for the time between two readings.
const READING_GAP: Duration = Duration::from_micros(40);

/// A point in time. Under loom, which replays each run, time stands still.
#[derive(Clone, Copy)]
pub(super) struct Moment(Instant);

impl Moment {
    pub(super) fn now() -> Self {
        Self(Instant::now())
    }

    pub(super) fn since(self, earlier: Self) -> Duration {
        if LOOM {
            Duration::ZERO
        } else {
            self.0 - earlier.0
        }
    }

    /// Spins until `gap` after this moment. It is for gaps that are shorter than a system call.
    pub(super) fn spin_for(self, gap: Duration) {
        while !LOOM && self.0.elapsed() < gap {
            std::hint::spin_loop();
        }
    }
}

/// Counts steps, and says when to read the clock: after many short steps, or after one long one.
pub(super) struct Pacer {
    left: Cell<u32>,
    stride: Cell<u32>,
    max_stride: u32,
    last_reading: Cell<Moment>,
}

impl Pacer {
    pub(super) fn new(max_stride: u32) -> Self {
        Self {
            left: Cell::new(max_stride),
            stride: Cell::new(max_stride),
            max_stride,
            last_reading: Cell::new(Moment::now()),
        }
    }

    /// Counts a step. If this returns true, call `read`.
    #[inline(always)]
    pub(super) fn step(&self) -> bool {
        let left = self.left.get().wrapping_sub(1);
        self.left.set(left);
        left == 0
    }

    /// Differs between any two steps that are close in time.
    #[inline(always)]
    pub(super) fn stamp(&self) -> u32 {
        self.left.get()
    }

    pub(super) fn read(&self) -> Moment {
        let now = Moment::now();
        let (stride, gap) = (self.stride.get(), now.since(self.last_reading.get()));
        let stride = match gap.as_nanos() / READING_GAP.as_nanos() {
            0 => (stride * 2).min(self.max_stride),
            excess => (u128::from(stride) / excess).max(1) as u32,
        };
        self.restart(now, stride);
        now
    }

    pub(super) fn restart(&self, now: Moment, stride: u32) {
        self.last_reading.set(now);
        self.stride.set(stride);
        self.left.set(stride);
    }

    /// Does not count the time up to `now` as time spent on steps.
    pub(super) fn skip_to(&self, now: Moment) {
        self.last_reading.set(now);
    }

    /// Makes the next step ask for a reading.
    pub(super) fn expire(&self) {
        self.left.set(1);
    }
}
