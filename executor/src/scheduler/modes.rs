//! What makes a spawn or a wake leave its fast path, in one word, so that one test covers all.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// Like a `Counter`, it only steers choices.
pub(crate) struct Modes(AtomicU8);

#[derive(Clone, Copy)]
pub(crate) enum Mode {
    /// There has been a background job.
    Priorities = 1,
    Shuffle = 2,
    Serial = 4,
    Recording = 8,
}

impl Modes {
    pub(super) fn new(shuffle: bool, is_serial: bool) -> Self {
        let bit = |mode: Mode, is_on| if is_on { mode as u8 } else { 0 };
        Self((bit(Mode::Shuffle, shuffle) | bit(Mode::Serial, is_serial)).into())
    }

    #[inline(always)]
    pub(crate) fn any<const N: usize>(&self, modes: [Mode; N]) -> bool {
        self.0.load(Relaxed) & modes.into_iter().fold(0, |bits, mode| bits | mode as u8) != 0
    }

    pub(super) fn set(&self, mode: Mode, is_on: bool) {
        if is_on {
            self.0.fetch_or(mode as u8, Relaxed);
        } else {
            self.0.fetch_and(!(mode as u8), Relaxed);
        }
    }
}
