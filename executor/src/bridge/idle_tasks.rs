//! Tasks that wait for a message, kept so that a slice needs a wake rather than a spawn.
//!
//! Any thread claims an idle task by putting its message in, and only the task makes itself idle again.
#![allow(unreachable_pub, reason = "the loom models use it")]

use std::sync::OnceLock;
use std::task::Waker;

use crate::sync::atomic::AtomicU64;
use crate::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use crate::sync::{Arc, UnsafeCell};

const MOST_KEPT: usize = 8;
const IDLE: u64 = 0;
/// The task has taken its message. Any greater value is a message.
const BUSY: u64 = 1;

/// A few tasks, each idle or in use.
#[derive(Default)]
pub struct IdleTasks([OnceLock<Arc<Inbox>>; MOST_KEPT]);

struct Inbox {
    message: AtomicU64,
    /// Written once, before the task is first idle.
    waker: UnsafeCell<Option<Waker>>,
}

// SAFETY: the waker is read only by a thread that has seen `IDLE`, and so after its one write.
unsafe impl Sync for Inbox {}

/// A task's own end.
pub struct Receiver {
    inbox: Arc<Inbox>,
    is_kept: bool,
    has_waker: bool,
}

impl IdleTasks {
    /// Gives `message`, which is above 1, to an idle task. If there is none, the caller must spawn a
    /// task for the result, in which the message waits.
    #[inline]
    #[must_use]
    pub fn send(&self, message: u64) -> Option<Receiver> {
        let claim = |inbox: &&Arc<Inbox>| {
            let fill = |now| (now == IDLE).then_some(message);
            // loom cannot see this Release: a stray poll may read the message before the wake.
            inbox.message.fetch_update(AcqRel, Relaxed, fill).is_ok()
        };
        let Some(inbox) = self.0.iter().map_while(OnceLock::get).find(claim) else {
            return Some(self.new_task(message));
        };
        // SAFETY: the task has been idle, so it will not write the waker again.
        let waker = inbox.waker.with(|waker| unsafe { (*waker).as_ref() });
        waker.expect("it has been idle").wake_by_ref();
        None
    }

    #[cold]
    fn new_task(&self, message: u64) -> Receiver {
        let inbox = Arc::new(Inbox {
            message: AtomicU64::new(message),
            waker: UnsafeCell::new(None),
        });
        Receiver {
            is_kept: self.0.iter().any(|place| place.set(inbox.clone()).is_ok()),
            has_waker: false,
            inbox,
        }
    }
}

impl Receiver {
    /// The message, if one waits.
    #[inline]
    pub fn take(&self) -> Option<u64> {
        // loom cannot see this Acquire: see `send`.
        let message = self.inbox.message.load(Acquire);
        (message > BUSY).then(|| self.put_back(BUSY))?;
        Some(message)
    }

    /// For a task that has taken a message: leaves one for its own next poll.
    #[inline]
    pub fn put_back(&self, message: u64) {
        self.inbox.message.store(message, Relaxed);
    }

    /// For a task that has answered its message. Returns false if it is not wanted again.
    #[inline]
    pub fn become_idle(&mut self, waker: &Waker) -> bool {
        if !std::mem::replace(&mut self.has_waker, true) {
            // SAFETY: the task has never been idle, so nobody reads the waker.
            (self.inbox.waker).with_mut(|place| unsafe { *place = Some(waker.clone()) });
        }
        self.inbox.message.store(IDLE, Release);
        self.is_kept
    }
}
