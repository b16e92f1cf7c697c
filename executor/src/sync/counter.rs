//! A counter for statistics and hints.

use std::sync::atomic::Ordering::Relaxed;

/// A number that is changed without an atomic read-modify-write, so of two changes that race, one
/// may be lost.
///
/// It is std's even under loom. Counters steer choices, but no wake or ownership rests on another
/// thread's view of one.
#[derive(Default)]
pub(crate) struct Counter(std::sync::atomic::AtomicU64);

impl Counter {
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

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut u64 {
        self.0.as_ptr()
    }

    /// Adds one, and returns the number before that.
    pub(crate) fn advance(&self) -> u64 {
        let before = self.get();
        self.set(before.wrapping_add(1));
        before
    }
}
