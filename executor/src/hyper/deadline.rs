//! A connection's one timer, which times only what the client owes.
//!
//! A request does not move the timer. That fires when it was first meant to, and is set again if the
//! client has delivered meanwhile.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tokio::time::Instant;

use super::activity::{Activity, Owed};
use super::socket::Output;
use super::timer::TaskSleep;

pub(super) const HEADER_TIMEOUT: Duration = Duration::from_secs(30);
/// For how many header timeouts an HTTP/1 client may send none of its body, or take none of a response.
/// It cannot be pinged, and may have reason to pause, as a player has whose buffer is full.
pub(super) const PAUSE_TIMEOUTS: u32 = 10;
/// How long a drain waits for a request that may be on its way. An HTTP/2 client that answers a ping
/// is not waited for, so one that does not can be given four times as long.
const DRAIN_GRACE: Duration = Duration::from_millis(250);

pin_project! {
    pub(super) struct Deadline {
        #[pin]
        timer: Option<TaskSleep>,
        wait: Wait,
        timeout: Option<Duration>,
    }
}

/// One wait for the client.
struct Wait {
    awaited: ((Owed, u64), bool),
    since: Instant,
    /// What had been sent at the last look, if more was waiting.
    sent: Option<u64>,
    has_had_backlog: bool,
}

impl Deadline {
    pub(super) fn new(timeout: Option<Duration>) -> Self {
        let wait = Wait::new(((Owed::Head, 0), false));
        Self {
            timer: timeout.map(|timeout| TaskSleep::until(wait.since + timeout)),
            wait,
            timeout,
        }
    }

    /// Gives what is overdue. Call it after each poll of the connection.
    #[inline]
    pub(super) fn poll(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        activity: &Activity,
        output: impl Fn() -> Output,
    ) -> Poll<Owed> {
        let mut this = self.project();
        let awaited @ ((owed, _), is_draining) = (activity.owed(), activity.is_draining());
        let mut must_look = false;
        if awaited != this.wait.awaited {
            *this.wait = Wait::new(awaited);
            let lacks_timer = this.timer.is_none() && this.timeout.is_some();
            // Over HTTP/2 the wait changes seldom, and between pings hyper's timer is the only one.
            must_look =
                is_draining || activity.is_http2.get() || lacks_timer && owed != Owed::Nothing;
        }
        loop {
            if !std::mem::take(&mut must_look) {
                let timer = this.timer.as_mut().as_pin_mut();
                ready!(timer.map_or(Poll::Pending, |timer| timer.poll(cx)));
            }
            let now = Instant::now();
            if owed != Owed::LastBesideTunnels {
                this.wait.look(now, activity, output());
            }
            let due = (this.wait.limit(activity, *this.timeout)).map(|it| this.wait.since + it);
            if due.is_some_and(|due| due <= now) {
                this.wait.since = now;
                return Poll::Ready(owed);
            }
            // No later wait may be due before the timer fires.
            let latest = match due {
                _ if is_draining => Some(now + DRAIN_GRACE),
                Some(_) => this.timeout.map(|timeout| now + timeout),
                None => None,
            };
            this.timer
                .set(due.into_iter().chain(latest).min().map(TaskSleep::until));
        }
    }
}

impl Wait {
    #[inline]
    fn new(awaited: ((Owed, u64), bool)) -> Self {
        Self {
            awaited,
            since: Instant::now(),
            sent: None,
            has_had_backlog: false,
        }
    }

    /// Bytes that went straight into the client's buffer say nothing of it. Those that had to wait do.
    fn look(&mut self, now: Instant, activity: &Activity, output: Output) {
        let has_backlog = output.has_unsent || activity.is_write_waiting.get();
        let before = std::mem::replace(&mut self.sent, has_backlog.then_some(output.sent));
        let may_be_taking = before.map_or(has_backlog, |before| output.sent > before);
        if may_be_taking || activity.is_handler_working() {
            self.since = now;
        }
        self.has_had_backlog |= has_backlog;
    }

    fn limit(&self, activity: &Activity, timeout: Option<Duration>) -> Option<Duration> {
        let pause = timeout.map(|timeout| timeout * PAUSE_TIMEOUTS);
        let for_pong = timeout.unwrap_or(HEADER_TIMEOUT);
        match self.awaited.0.0 {
            Owed::Nothing => None,
            // The ping is behind whatever the client has in its own buffer.
            Owed::Pong if self.has_had_backlog => Some(for_pong * 2),
            Owed::Pong => Some(for_pong),
            Owed::Body | Owed::Room => pause,
            Owed::Head | Owed::LastRequest if self.sent.is_some() => pause,
            Owed::Head => timeout,
            Owed::LastRequest if activity.is_http2.get() => Some(DRAIN_GRACE * 4),
            Owed::LastRequest => Some(DRAIN_GRACE),
            Owed::LastBesideTunnels => Some(DRAIN_GRACE * 4),
        }
    }
}
