//! Whether one of a reactor's own tasks keeps it from serving events, and who wants to know.
//!
//! A watcher leaves its waker and then reads the flag. `begin` sets the flag and then takes the
//! wakers, under the same lock. So the watcher sees the flag, or is woken.
#![allow(dead_code, reason = "only some features watch")]

use std::task::Waker;

use slab::Slab;

use crate::job::ignore_panic;
use crate::sync::atomic::{AtomicBool, Ordering::Relaxed};
use crate::sync::{Arc, Mutex};

#[derive(Default)]
pub(crate) struct Hold {
    is_on: AtomicBool,
    watchers: Mutex<Slab<Waker>>,
}

impl Hold {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.is_on.load(Relaxed)
    }

    /// Has `waker` woken whenever a hold begins, until the result is dropped.
    pub(crate) fn watch(self: &Arc<Self>, waker: &Waker) -> HoldWatch {
        let listed = waker.clone();
        HoldWatch {
            key: self.watchers.lock().insert(listed),
            hold: self.clone(),
            waker: waker.clone(),
        }
    }

    pub(crate) fn begin(&self) {
        if !self.is_on.swap(true, Relaxed) {
            let wakers = Vec::from_iter(self.watchers.lock().iter().map(|(_, it)| it.clone()));
            wakers.into_iter().for_each(|it| ignore_panic(|| it.wake()));
        }
    }

    pub(super) fn end(&self) {
        // Every socket reads this line of memory, so it is not written in vain.
        if self.is_on() {
            self.is_on.store(false, Relaxed);
        }
    }
}

pub(crate) struct HoldWatch {
    hold: Arc<Hold>,
    key: usize,
    /// A copy, so that a poll can compare its waker without the lock.
    pub(crate) waker: Waker,
}

impl Drop for HoldWatch {
    fn drop(&mut self) {
        let _dropped_after_the_lock = self.hold.watchers.lock().remove(self.key);
    }
}
