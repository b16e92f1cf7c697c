//! In the place of the fast switch, where it is not known to be right. Every turn runs on its donor.

use std::time::{Duration, Instant};

use crate::sync::atomic::{AtomicU32, Ordering::Relaxed};
use crate::sync::{Condvar, LOOM, Mutex};

pub(super) fn is_available() -> bool {
    false
}

#[derive(Clone, Copy)]
pub(in crate::green) struct ThreadPointer(std::convert::Infallible);

impl ThreadPointer {
    pub(super) fn current(self) -> Self {
        self
    }

    pub(super) fn address(self) -> usize {
        match self.0 {}
    }

    pub(super) unsafe fn from_address(_: usize) -> Self {
        unreachable!("none has an address")
    }

    pub(super) unsafe fn call<R>(self, _: impl FnOnce() -> R) -> R {
        match self.0 {}
    }
}

pub(super) enum Lender {}

impl Lender {
    pub(super) fn prepare() -> Option<Self> {
        None
    }

    pub(super) fn thread_pointer(&self) -> ThreadPointer {
        match *self {}
    }

    pub(super) fn with_signals<R>(&self, _: impl FnOnce() -> R) -> R {
        match *self {}
    }
}

/// What Linux's futex does for one word. It may use thread-locals, since nobody borrows those here.
#[derive(Default)]
pub(super) struct Futex(Mutex<()>, Condvar);

impl Futex {
    pub(super) fn wake(&self, _: &AtomicU32) {
        drop(self.0.lock());
        self.1.notify_one();
    }

    /// Sleeps if `word` is `expected`, and returns whether the limit has passed.
    pub(super) fn wait(&self, word: &AtomicU32, expected: u32, limit: Option<Duration>) -> bool {
        // Under loom no time passes, so only a wait of no length runs out.
        if limit == Some(Duration::ZERO) {
            return true;
        }
        let (start, guard) = (Instant::now(), self.0.lock());
        if word.load(Relaxed) == expected {
            drop(self.1.wait(guard, limit));
        }
        !LOOM && limit.is_some_and(|limit| start.elapsed() >= limit)
    }
}

/// Here a green thread never leaves its donor, which keeps this for it.
#[derive(Clone, Copy)]
pub(super) struct FloatEnv;

impl FloatEnv {
    pub(super) fn current() -> Self {
        Self
    }

    pub(super) fn enter(self) -> Self {
        self
    }

    pub(super) fn leave(self) -> Self {
        self
    }
}
