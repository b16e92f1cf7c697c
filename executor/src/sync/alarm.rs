//! Lets an observer sleep for as long as every thread that it watches does.
//!
//! The observer raises `is_asleep`, fences and looks at the threads again. A thread that wakes shows
//! that, fences and looks at `is_asleep`. So one of them sees the other.

use std::time::Duration;

use super::Signal;
use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::{AtomicBool, fence};

#[derive(Default)]
pub(crate) struct Alarm {
    is_asleep: AtomicBool,
    signal: Signal,
}

impl Alarm {
    /// For a thread that has just shown that it is awake.
    pub(crate) fn note_awake(&self) {
        fence(SeqCst);
        if self.is_asleep.load(Relaxed) {
            self.wake();
        }
    }

    /// Sleeps until `note_awake` or `wake` is called, if `all_asleep` still holds. It may also return
    /// for no reason.
    pub(crate) fn sleep_while(&self, all_asleep: impl FnOnce() -> bool) {
        self.is_asleep.store(true, Relaxed);
        fence(SeqCst);
        if all_asleep() {
            self.signal.wait(None);
        }
        self.is_asleep.store(false, Relaxed);
    }

    /// Sleeps for up to `limit`, and returns whether `wake` has cut that short.
    pub(crate) fn sleep_for(&self, limit: Duration) -> bool {
        self.signal.take(Some(limit))
    }

    pub(crate) fn wake(&self) {
        self.signal.notify();
    }
}
