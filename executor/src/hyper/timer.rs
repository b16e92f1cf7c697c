//! Timers that cost a busy connection next to nothing.

use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use hyper::rt::Timer;
use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};

use super::activity::Activity;
use crate::bridge::budget;
use crate::sync::Arc;

/// hyper only sends the pings. It cannot judge an answer's delay: a ping may wait behind megabytes.
pub(super) const NO_PING_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pin_project! {
    /// A sleep for a connection's task. That keeps its waker, so only the first poll registers it.
    pub(super) struct TaskSleep {
        #[pin]
        sleep: Sleep,
        is_registered: bool,
    }
}

impl TaskSleep {
    pub(super) fn until(deadline: Instant) -> Self {
        Self {
            sleep: sleep_until(deadline),
            is_registered: false,
        }
    }
}

impl Future for TaskSleep {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        if std::mem::replace(this.is_registered, true) && !this.sleep.is_elapsed() {
            return Poll::Pending;
        }
        // Out of budget, it would not register.
        budget::unlimited(|| this.sleep.poll(cx))
    }
}

impl hyper::rt::Sleep for TaskSleep {}

/// hyper's timer for HTTP/2, which shows when a ping is unanswered: only then does hyper set it for
/// `NO_PING_TIMEOUT`. Silence would not tell, since hyper puts a ping off while a handler reads.
pub(super) struct PingTimer(pub(super) Arc<Activity>);

type HyperSleep = Pin<Box<dyn hyper::rt::Sleep>>;

impl Timer for PingTimer {
    fn sleep(&self, duration: Duration) -> HyperSleep {
        self.sleep_until(self.now() + duration)
    }

    fn sleep_until(&self, deadline: std::time::Instant) -> HyperSleep {
        (self.0.is_pinged).set(deadline > self.now() + NO_PING_TIMEOUT / 2);
        Box::pin(TaskSleep::until(deadline.into()))
    }

    fn now(&self) -> std::time::Instant {
        Instant::now().into_std()
    }
}
