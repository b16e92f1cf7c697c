//! A wake-up token for one thread. Under the fast switch, neither side touches a thread-local.

use std::time::Duration;

use super::switch::Futex;
use crate::sync::atomic::AtomicU32;
use crate::sync::atomic::Ordering::{Acquire, Release};

const EMPTY: u32 = 0;
const NOTIFIED: u32 = 1;

/// A notification that comes before the wait is kept, and the waiter then sees what came before the notification.
pub(super) struct FutexSignal {
    word: AtomicU32,
    futex: Futex,
}

impl FutexSignal {
    pub(super) fn new() -> Self {
        Self {
            word: AtomicU32::new(EMPTY),
            futex: Futex::default(),
        }
    }

    pub(super) fn notify(&self) {
        if self.word.swap(NOTIFIED, Release) == EMPTY {
            self.futex.wake(&self.word);
        }
    }

    /// Returns whether the limit has passed. It may return early for no reason.
    pub(super) fn wait(&self, limit: Option<Duration>) -> bool {
        let has_timed_out = self.futex.wait(&self.word, EMPTY, limit);
        self.word.swap(EMPTY, Acquire);
        has_timed_out
    }
}
