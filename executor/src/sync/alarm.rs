//! Lets an observer sleep for as long as every thread that it watches does.
//!
//! The observer raises `dozing`, fences and looks at the threads again. A thread that wakes shows
//! that, fences and looks at `dozing`. So one of them sees the other.

use std::time::Duration;

use super::Signal;
use super::atomic::Ordering::{Relaxed, SeqCst};
use super::atomic::{AtomicBool, fence};

#[derive(Default)]
pub(crate) struct Alarm {
    dozing: AtomicBool,
    signal: Signal,
}

impl Alarm {
    /// For a thread that has just shown that it is awake.
    pub(crate) fn end_doze(&self) {
        fence(SeqCst);
        if self.dozing.load(Relaxed) {
            self.ring();
        }
    }

    /// Sleeps until `end_doze` or `ring` is called, if `all_asleep` still holds. It may also return
    /// for no reason.
    pub(crate) fn doze(&self, all_asleep: impl FnOnce() -> bool) {
        self.dozing.store(true, Relaxed);
        fence(SeqCst);
        if all_asleep() {
            self.signal.wait(None);
        }
        self.dozing.store(false, Relaxed);
    }

    /// Sleeps for up to `limit`, or until `ring` is called.
    pub(crate) fn nap(&self, limit: Duration) {
        self.signal.wait(Some(limit));
    }

    pub(crate) fn ring(&self) {
        self.signal.notify();
    }
}
