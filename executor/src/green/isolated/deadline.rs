//! When a sleeping green thread is due, for a thread that covers for tokio's timer.

use std::cell::Cell;
use std::ptr;
use std::task::Waker;

use tokio::time::Instant;

use crate::sync::Mutex;

/// One for each donor.
#[derive(Default)]
pub(super) struct DeadlineSlot(Mutex<Option<(Instant, Waker)>>);

crate::thread_local! {
    /// It has no destructor, which would cost each donor an allocator's cache.
    static DONORS: Cell<*const DeadlineSlot> = const { Cell::new(ptr::null()) };
}

impl DeadlineSlot {
    /// For a donor: makes this its own while it is in `serve`, which must not unwind.
    pub(super) fn during<R>(&self, serve: impl FnOnce() -> R) -> R {
        DONORS.set(self);
        let result = serve();
        DONORS.set(ptr::null());
        result
    }

    pub(super) fn take_if_due(&self, now: Instant) -> Option<Waker> {
        let due = self.0.lock().take_if(|(deadline, _)| *deadline <= now);
        due.map(|(_, waker)| waker)
    }
}

/// It is set until it is dropped. Off an isolated green thread it does nothing.
pub(in crate::green) struct Deadline(());

impl Deadline {
    pub(in crate::green) fn set(deadline: Instant, waker: &Waker) -> Self {
        replace(Some((deadline, waker.clone())));
        Self(())
    }
}

impl Drop for Deadline {
    fn drop(&mut self) {
        replace(None);
    }
}

fn replace(mut setting: Option<(Instant, Waker)>) {
    // SAFETY: it is set only during a borrow, in which the donor serves whoever uses its thread-locals.
    if let Some(clock) = unsafe { DONORS.try_with(Cell::get).unwrap_or(ptr::null()).as_ref() } {
        std::mem::swap(&mut *clock.0.lock(), &mut setting);
    }
}
