//! Closes an HTTP/2 connection whose client gives no sign of life.
//!
//! hyper pings a quiet client, but cannot judge the answer's delay: in a slow download, the ping
//! waits behind megabytes. The socket sees more. A client is alive while it sends anything, or
//! takes bytes that had to wait for it.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep};

use super::socket::sealed::Stream;

/// The ping goes out after the first, and the second is for its answer.
const SILENT_PERIODS: u8 = 2;

pub(super) struct Liveness<S> {
    stream: S,
    /// The length of a period, until the first write tells whether the protocol needs a `watch`.
    period: Option<Duration>,
    watch: Option<Watch>,
}

struct Watch {
    period: Duration,
    period_end: Pin<Box<Sleep>>,
    silent_periods: u8,
    written: u64,
    is_write_waiting: bool,
    /// How much had been sent when this period began, if more was waiting then.
    sent_of_backlog: Option<u64>,
}

impl<S: Stream> Liveness<S> {
    /// With no `period`, or under HTTP/1, it closes nothing.
    pub(super) fn new(stream: S, period: Option<Duration>) -> Self {
        Self {
            stream,
            period,
            watch: None,
        }
    }

    fn poll_write_with(
        &mut self,
        first_byte: Option<&u8>,
        cx: &mut Context<'_>,
        write: impl FnOnce(Pin<&mut S>, &mut Context<'_>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        // An HTTP/1 server begins with "HTTP/", and an HTTP/2 server with a short frame's length.
        if let (Some(period), Some(0)) = (self.period.take(), first_byte) {
            self.watch = Some(Watch::new(period));
        }
        let poll = write(Pin::new(&mut self.stream), cx)?;
        if let Some(watch) = &mut self.watch {
            watch.is_write_waiting = poll.is_pending();
            match poll {
                Poll::Ready(bytes) => watch.written += bytes as u64,
                Poll::Pending => watch.check(&self.stream, cx)?,
            }
        }
        poll.map(Ok)
    }
}

impl Watch {
    fn new(period: Duration) -> Self {
        Self {
            period,
            period_end: Box::pin(sleep(period)),
            silent_periods: 0,
            written: 0,
            is_write_waiting: false,
            sent_of_backlog: None,
        }
    }

    fn begin_period(&mut self, silent_periods: u8, sent_of_backlog: Option<u64>) {
        (self.silent_periods, self.sent_of_backlog) = (silent_periods, sent_of_backlog);
        self.period_end.as_mut().reset(Instant::now() + self.period);
    }

    /// For a task that is about to wait: fails, or has it woken at the end of the period.
    fn check<S: Stream>(&mut self, stream: &S, cx: &mut Context<'_>) -> io::Result<()> {
        while self.silent_periods < SILENT_PERIODS {
            if self.period_end.as_mut().poll(cx).is_pending() {
                return Ok(());
            }
            let unsent = stream.unsent();
            let sent = self.written.saturating_sub(unsent);
            let silent_periods = match self.sent_of_backlog {
                Some(before) if sent > before => 0,
                _ => self.silent_periods + 1,
            };
            let has_backlog = unsent > 0 || self.is_write_waiting;
            self.begin_period(silent_periods, has_backlog.then_some(sent));
        }
        let cause = "the client neither answers a ping nor takes what is sent";
        Err(io::Error::new(io::ErrorKind::TimedOut, cause))
    }
}

impl<S: Stream> AsyncRead for Liveness<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { stream, watch, .. } = &mut *self;
        let poll = Pin::new(&mut *stream).poll_read(cx, buffer)?;
        match (watch, poll) {
            (Some(watch), Poll::Ready(())) => watch.begin_period(0, None),
            (Some(watch), Poll::Pending) => watch.check(stream, cx)?,
            (None, _) => {}
        }
        poll.map(Ok)
    }
}

impl<S: Stream> AsyncWrite for Liveness<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_with(bytes.first(), cx, |it, cx| it.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let first_byte = slices.iter().find_map(|slice| slice.first());
        self.poll_write_with(first_byte, cx, |it, cx| it.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
    }
}
