//! Shows a shutdown the turns that are running on donors.
//!
//! A runtime that is shutting down drives its timers and sockets only while a poll is stuck, and
//! stops tokio early only for a stuck poll. A turn that is away is no poll, so a job waits for its
//! turn within one. That is needed of one job at a time: if all did, they could take every thread.

use std::mem;
use std::task::Waker;

use crate::sync::Mutex;

/// One watch for each way in which the monitor treats a stuck poll.
#[derive(Default)]
pub(super) struct Watches {
    /// For turns that are going on, whose waits a shutdown may disappoint.
    pub(super) running: Watch,
    /// For turns that are unwinding, which could not survive a failed wait.
    pub(super) unwinding: Watch,
}

/// `Some` while a job keeps it, with the wakers of those that would.
#[derive(Default)]
pub(super) struct Watch(Mutex<Option<Vec<Waker>>>);

impl Watch {
    /// Calls `wait`, unless another job is in such a call. Then `waker` is woken when that ends.
    pub(super) fn keep(&self, waker: &Waker, wait: impl FnOnce()) {
        let mut state = self.0.lock();
        if let Some(others) = &mut *state {
            return others.push(waker.clone());
        }
        *state = Some(Vec::new());
        drop(state);
        wait();
        let others = mem::take(&mut *self.0.lock());
        others.into_iter().flatten().for_each(Waker::wake);
    }
}
