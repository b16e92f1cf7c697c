//! When a sleeping green thread is due, for a thread that covers for tokio's timer.

use std::cell::OnceCell;
use std::task::Waker;

use tokio::time::Instant;

use crate::sync::{Arc, Mutex};

/// One for each donor.
#[derive(Default)]
pub(super) struct AlarmClock(Mutex<Option<(Instant, Waker)>>);

crate::thread_local! {
    static DONORS: OnceCell<Arc<AlarmClock>> = const { OnceCell::new() };
}

impl AlarmClock {
    /// For a donor that is starting.
    pub(super) fn install(self: &Arc<Self>) {
        DONORS.with(|own| _ = own.set(self.clone()));
    }

    pub(super) fn take_if_due(&self, now: Instant) -> Option<Waker> {
        let due = self.0.lock().take_if(|(deadline, _)| *deadline <= now);
        due.map(|(_, waker)| waker)
    }
}

/// It is set until it is dropped. Off an isolated green thread it does nothing.
pub(in crate::green) struct Alarm(());

impl Alarm {
    pub(in crate::green) fn set(deadline: Instant, waker: &Waker) -> Self {
        replace(Some((deadline, waker.clone())));
        Self(())
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        replace(None);
    }
}

fn replace(mut setting: Option<(Instant, Waker)>) {
    _ = DONORS
        .try_with(|own| (own.get()).map(|it| std::mem::swap(&mut *it.0.lock(), &mut setting)));
}
