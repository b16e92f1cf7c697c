//! The stream that hyper reads and writes, above any TLS.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::activity::Activity;
use super::framing::PREFACE;
use crate::sync::Arc;

/// The most bytes that are copied together.
const SMALL: usize = 1024;

pub(super) struct Watched<S> {
    pub(super) stream: S,
    pub(super) activity: Arc<Activity>,
    /// hyper-util ignores its own `http1_only` and `http2_only` on a connection that can be upgraded.
    pub(super) allows_http1: bool,
    pub(super) allows_http2: bool,
    /// How much of HTTP/2's preface has been read and kept from hyper, which takes a part of it for
    /// a bad HTTP/1 request. `None` once the version is known.
    pub(super) held: Option<usize>,
}

impl<S: Unpin> Watched<S> {
    #[inline]
    fn output<T>(&mut self, call: impl FnOnce(Pin<&mut S>) -> Poll<T>) -> Poll<T> {
        let poll = call(Pin::new(&mut self.stream));
        self.activity.is_write_waiting.set(poll.is_pending());
        poll
    }

    #[inline]
    fn write(
        &mut self,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let poll = self.output(write);
        if let Poll::Ready(Ok(length)) = poll {
            self.activity.note_written(length);
        }
        poll
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Watched<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        while let Some(held) = self.held {
            // hyper's buffer is far longer.
            buffer.put_slice(&PREFACE[..held]);
            let poll = self.read(cx, buffer);
            let length = buffer.filled().len() - start;
            if !matches!(poll, Poll::Ready(Ok(()))) {
                buffer.set_filled(start);
                return poll;
            }
            if length == held || self.activity.is_http1.get() || self.activity.is_http2.get() {
                self.held = None;
                return poll;
            }
            buffer.set_filled(start);
            self.held = Some(length);
        }
        self.read(cx, buffer)
    }
}

impl<S: AsyncRead + Unpin> Watched<S> {
    fn read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        let activity = &self.activity;
        let poll = if activity.is_input_ended.get() {
            Poll::Ready(Ok(()))
        } else if activity.is_body_overdue.get() {
            let cause = "the client has stopped sending the request's body";
            Poll::Ready(Err(io::Error::new(io::ErrorKind::TimedOut, cause)))
        } else {
            Pin::new(&mut self.stream).poll_read(cx, buffer)
        };
        activity.note_read(poll.is_ready().then(|| &buffer.filled()[start..]));
        if activity.is_http1.get() && !self.allows_http1
            || activity.is_http2.get() && !self.allows_http2
        {
            return Poll::Ready(Err(io::Error::other("its version of HTTP is turned off")));
        }
        poll
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Watched<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, bytes))
    }

    /// hyper hands over a response's head and body as separate buffers. A vectored write takes the
    /// kernel's general path for files, which costs more than copying a few hundred bytes.
    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let mut space = [MaybeUninit::uninit(); SMALL];
        let mut gathered = ReadBuf::uninit(&mut space);
        for slice in slices {
            if slice.len() > gathered.remaining() {
                return self.write(|stream| stream.poll_write_vectored(cx, slices));
            }
            gathered.put_slice(slice);
        }
        self.poll_write(cx, gathered.filled())
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.output(|stream| stream.poll_shutdown(cx))
    }
}
