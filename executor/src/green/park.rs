//! Blocks an OS thread on a future or a fiber, for a stack that may not switch away.

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::bridge::budget;
use crate::runtime;
use crate::scheduler::{context, current};
use crate::sync::{Arc, Signal};
use crate::tls::Barrier;
use crate::tuning::TICK;

/// Sleeps until `signal` is notified or tokio stops. No timer works after that, so it then sleeps for
/// a tick at most. Returns whether it was notified.
pub(super) fn sleep(signal: &Arc<Signal>) -> bool {
    let scheduler = context::scheduler();
    let mut stopping = pin!(scheduler.as_ref().map(|it| it.tokio.stopping()));
    let waker = Waker::from(signal.clone());
    let has_stopped = (stopping.as_mut().as_pin_mut())
        .is_some_and(|it| it.poll(&mut Context::from_waker(&waker)).is_ready());
    signal.take(has_stopped.then_some(TICK))
}

/// Polls until `poll` is ready, and sleeps in between.
#[cold]
pub(super) fn block_on<T>(_: Barrier, mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>) -> T {
    runtime::poll_on_this_thread(
        // Only the worker can refill tokio's budget, and the worker is what is being blocked.
        |cx| budget::unlimited(|| poll(cx)),
        // What the future waits for may be this worker's own timer, socket or task.
        |signal, hold| {
            current::while_blocked(|| {
                hold.await_wake();
                sleep(signal);
            });
        },
    )
}
