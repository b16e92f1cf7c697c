//! Blocks an OS thread on a future or a fiber, for a stack that may not switch away.

use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

use super::abandon::is_shutdown;
use crate::bridge::budget;
use crate::scheduler::current;
use crate::sync::{Arc, Signal};
use crate::tls::Barrier;

/// How often a blocked thread looks whether tokio has stopped. A shutdown can wake only jobs.
const TICK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub(super) struct Sleeper(Signal);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.notify();
    }
}

impl Sleeper {
    /// Returns true at the next wake, or false within a tick once tokio has stopped.
    pub(super) fn sleep(&self) -> bool {
        while !self.0.take(Some(TICK)) {
            if is_shutdown(|it| it.tokio.is_stopping()) {
                return false;
            }
        }
        true
    }
}

/// Polls until `poll` is ready, and sleeps in between.
#[cold]
pub(super) fn block_on<T>(_: Barrier, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    let sleeper = Arc::new(Sleeper::default());
    let waker = Waker::from(Arc::clone(&sleeper));
    // Only the worker can refill tokio's budget, and the worker is what is being blocked.
    let poll = |cx: &mut Context<'_>| budget::unlimited(|| poll(cx));
    current::wait_in_place(&mut Context::from_waker(&waker), poll, || {
        _ = sleeper.sleep()
    })
}
