//! A wake-up token for one thread, which may be waiting in a future or on a condition variable.

use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::{Arc, Condvar, Mutex};

/// A notification that comes before the wait is kept, so none is lost.
#[derive(Default)]
pub(crate) struct Signal {
    state: Mutex<State>,
    raised: Condvar,
}

#[derive(Default)]
struct State {
    notified: bool,
    waker: Option<Waker>,
    blocked: usize,
}

impl Signal {
    /// Makes a system call only if the thread is really waiting.
    pub(crate) fn notify(&self) {
        self.notify_then(|| ());
    }

    /// Calls `unlock` once the notification is in place, and before a thread is woken for it.
    #[inline]
    pub(crate) fn notify_then(&self, unlock: impl FnOnce()) {
        let mut state = self.state.lock();
        state.notified = true;
        let (waker, blocked) = (state.waker.take(), state.blocked > 0);
        drop(state);
        if let Some(waker) = waker {
            waker.wake();
        }
        unlock();
        if blocked {
            self.raised.notify_one();
        }
    }

    /// Blocks until notified. With a limit, it may also return for no reason.
    pub(crate) fn wait(&self, limit: Option<Duration>) {
        self.take(limit);
    }

    /// As `wait`, and returns whether there was a notification.
    pub(crate) fn take(&self, limit: Option<Duration>) -> bool {
        let mut state = self.state.lock();
        state.blocked += 1;
        while !state.notified {
            state = self.raised.wait(state, limit);
            if limit.is_some() {
                break;
            }
        }
        state.blocked -= 1;
        std::mem::take(&mut state.notified)
    }

    pub(crate) fn poll(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        if std::mem::take(&mut state.notified) {
            return Poll::Ready(());
        }
        state.waker = Some(cx.waker().clone());
        Poll::Pending
    }
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.notify();
    }
}
