//! Keeps a paused clock still while a future that runs without the permit can run.
//!
//! Such a future is one of a second `block_on`, or one that a blocking call waits for. The hold
//! begins inside the wake, so the clock cannot jump before the future's thread has been scheduled.

use std::task::{Context, Poll, Wake, Waker};

use super::{AsSerial, Participant};
use crate::scheduler::{Role, Scheduler};
use crate::sync::{Arc, Mutex};

/// `None` if the runtime was not built for virtual time.
#[derive(Default)]
pub(crate) struct ClockHold(Option<Arc<Inner>>);

struct Inner {
    scheduler: Arc<Scheduler>,
    state: Mutex<(Status, Option<Waker>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Waiting,
    Woken,
    Polling,
    Ended,
}

impl AsSerial<'_> {
    /// For a future that this thread is about to poll, and to wait for.
    pub(crate) fn hold_clock(self) -> ClockHold {
        let hold = ClockHold(self.config().starts_paused.then(|| {
            Arc::new(Inner {
                scheduler: self.scheduler.clone(),
                state: Mutex::new((Status::Waiting, None)),
            })
        }));
        if let Some(it) = &hold.0 {
            it.change(|_| Status::Woken);
        }
        hold
    }
}

impl ClockHold {
    pub(crate) fn poll<T>(
        &self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let Some(inner) = &self.0 else {
            return poll(cx);
        };
        let waker = Some(cx.waker().clone());
        let _dropped_after_the_lock = std::mem::replace(&mut inner.state.lock().1, waker);
        inner.change(|_| Status::Polling);
        let result = poll(&mut Context::from_waker(&Waker::from(inner.clone())));
        if result.is_pending() {
            self.await_wake();
            inner.change(|status| match status {
                Status::Polling => Status::Waiting,
                _ => status,
            });
        }
        result
    }

    /// For a thread that blocks until the future's next wake.
    pub(crate) fn await_wake(&self) {
        if let Some(it) = &self.0 {
            it.set_thread_awaiting(true);
        }
    }
}

impl Drop for ClockHold {
    fn drop(&mut self) {
        if let Some(inner) = &self.0 {
            inner.set_thread_awaiting(false);
            inner.change(|_| Status::Ended);
        }
    }
}

impl Inner {
    fn change(&self, next: impl FnOnce(Status) -> Status) {
        let holds = |status| usize::from(matches!(status, Status::Woken | Status::Polling));
        let mut own = self.state.lock();
        let (before, after) = (own.0, next(own.0));
        own.0 = after;
        if holds(before) != holds(after) {
            let owner = AsSerial::of(&self.scheduler).expect("one made the hold");
            owner.edit(|state| {
                state.clock_holds = state.clock_holds + holds(after) - holds(before);
                state.notify(owner);
            });
        }
    }

    /// A participant that blocks holds the clock too, except while it waits for this future.
    fn set_thread_awaiting(&self, is_awaiting: bool) {
        Role::with(|role| {
            if let Role::Blocked(runner) = role
                && runner.serves(&self.scheduler)
            {
                Participant::of(runner).set_awaiting(is_awaiting);
            }
        });
    }
}

impl Wake for Inner {
    fn wake(self: Arc<Self>) {
        self.change(|status| match status {
            Status::Ended => status,
            _ => Status::Woken,
        });
        let waker = self.state.lock().1.clone();
        if let Some(waker) = waker {
            waker.wake();
        }
    }
}
