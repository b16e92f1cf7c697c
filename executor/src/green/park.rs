//! Blocks an OS thread on a future, for a stack that may not switch away.

use std::task::{Context, Poll, Wake, Waker};

use crate::bridge::budget;
use crate::scheduler::current;
use crate::sync::Arc;
use crate::sync::Signal;
use crate::tls::Barrier;

#[derive(Default)]
struct Sleeper(Signal);

impl Wake for Sleeper {
    fn wake(self: Arc<Self>) {
        self.0.notify();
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
        sleeper.0.wait(None)
    })
}
