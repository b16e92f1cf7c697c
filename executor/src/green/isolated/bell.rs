//! A wake-up token for one thread. Under the fast switch, neither side touches a thread-local.

use std::time::Duration;

use super::switch::Futex;
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{Acquire, Release};

const SILENT: u32 = 0;
const RUNG: u32 = 1;

/// A ring that comes before the wait is kept, and the waiter then sees what came before the ring.
pub(super) struct Bell {
    word: AtomicU32,
    futex: Futex,
}

impl Bell {
    pub(super) fn new() -> Self {
        Self {
            word: AtomicU32::new(SILENT),
            futex: Futex::default(),
        }
    }

    pub(super) fn ring(&self) {
        if self.word.swap(RUNG, Release) == SILENT {
            self.futex.wake(&self.word);
        }
    }

    /// Returns whether the limit has passed. It may return early for no reason.
    pub(super) fn wait(&self, limit: Option<Duration>) -> bool {
        let has_timed_out = self.futex.wait(&self.word, SILENT, limit);
        self.word.swap(SILENT, Acquire);
        has_timed_out
    }
}
