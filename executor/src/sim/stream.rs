//! The two ends of a simulated connection, and the handle that breaks it.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Sleep, sleep_until};

use super::pipe::{Lack, Pipe};
use crate::bridge::budget;
use crate::sync::{Arc, Mutex};

const MAX_LATENCY: Duration = Duration::from_millis(100);

/// Makes a connection that holds up to `capacity` bytes in each direction, as `tokio::io::duplex` does.
///
/// # Panics
///
/// If `capacity` is zero.
#[track_caller]
pub fn duplex(capacity: usize) -> (Stream, Stream) {
    assert!(capacity > 0, "the capacity of `sim::duplex` cannot be 0");
    let link = Link(Arc::new(Mutex::new(Connection {
        pipes: [Pipe::new(capacity), Pipe::new(capacity)],
        max_latency: MAX_LATENCY,
        is_paused: false,
        is_reset: false,
    })));
    let end = |link, side| Stream {
        link,
        side,
        timer: None,
    };
    (end(link.clone(), 0), end(link, 1))
}

/// One end of a simulated connection.
///
/// After a shutdown or a drop, the other end reads what was sent, and then the end of the stream.
/// After a drop, its writes fail with `BrokenPipe`.
pub struct Stream {
    link: Link,
    /// The pipe that it writes to. It reads the other.
    side: usize,
    timer: Option<Pin<Box<Sleep>>>,
}

/// Resets or pauses a connection, wherever its [`Stream`]s have gone. It keeps neither end open.
#[derive(Clone)]
pub struct Link(Arc<Mutex<Connection>>);

struct Connection {
    pipes: [Pipe; 2],
    max_latency: Duration,
    is_paused: bool,
    is_reset: bool,
}

impl Link {
    /// Loses whatever has not been read. From now on, reads and writes at both ends fail with
    /// `ConnectionReset`.
    pub fn reset(&self) {
        self.change(|it| it.is_reset = true);
    }

    /// Lets neither end read anything until [`resume`](Self::resume), not even the end of the stream.
    /// Writes go on until the capacity is full.
    pub fn pause(&self) {
        self.change(|it| it.is_paused = true);
    }

    /// Ends a pause.
    pub fn resume(&self) {
        self.change(|it| it.is_paused = false);
    }

    /// Sets the longest time that a seed can give later writes to arrive. The default is 100 ms.
    pub fn set_max_latency(&self, latency: Duration) {
        self.0.lock().max_latency = latency;
    }

    /// Wakes both ends afterwards, outside the lock.
    fn change(&self, change: impl FnOnce(&mut Connection)) {
        let mut connection = self.0.lock();
        change(&mut connection);
        let wakers = (connection.pipes.each_mut()).map(|it| [it.reader.take(), it.writer.take()]);
        drop(connection);
        wakers.into_iter().flatten().flatten().for_each(Waker::wake);
    }
}

impl Stream {
    /// A handle to this connection.
    pub fn link(&self) -> Link {
        self.link.clone()
    }

    fn read(&mut self, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        loop {
            let (waker, mut connection) = (cx.waker().clone(), self.link.0.lock());
            connection.check()?;
            let (is_paused, pipe) = (connection.is_paused, &mut connection.pipes[1 - self.side]);
            let lack = match buffer.remaining() {
                0 => return Poll::Ready(Ok(())),
                _ if is_paused => Lack::NothingSent,
                _ => {
                    let Err(lack) = pipe.read(buffer) else {
                        let writer = pipe.writer.take();
                        drop(connection);
                        writer.into_iter().for_each(Waker::wake);
                        return Poll::Ready(Ok(()));
                    };
                    lack
                }
            };
            let _dropped_after_the_lock = pipe.reader.replace(waker);
            drop(connection);
            let Lack::Until(arrival) = lack else {
                self.timer = None;
                return Poll::Pending;
            };
            let timer = self
                .timer
                .get_or_insert_with(|| Box::pin(sleep_until(arrival)));
            timer.as_mut().reset(arrival);
            ready!(timer.as_mut().poll(cx));
        }
    }

    fn write(&mut self, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let (waker, mut connection) = (cx.waker().clone(), self.link.0.lock());
        connection.check()?;
        let (max_latency, pipe) = (connection.max_latency, &mut connection.pipes[self.side]);
        let written = pipe.write(bytes, max_latency);
        let (reader, _dropped_after_the_lock) = match written {
            Poll::Ready(_) => (pipe.reader.take(), None),
            Poll::Pending => (None, pipe.writer.replace(waker)),
        };
        drop(connection);
        reader.into_iter().for_each(Waker::wake);
        written
    }
}

impl Connection {
    fn check(&self) -> io::Result<()> {
        if self.is_reset {
            return Err(io::ErrorKind::ConnectionReset.into());
        }
        Ok(())
    }
}

impl AsyncRead for Stream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // The timer is part of this operation, and must not be refused the budget's last unit.
        budget::spend(cx, |cx| budget::unlimited(|| self.read(cx, buffer)))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        budget::spend(cx, |cx| self.write(cx, bytes))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        (self.link).change(|it| it.pipes[self.side].is_write_closed = true);
        Poll::Ready(Ok(()))
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.link.change(|it| {
            it.pipes[self.side].is_write_closed = true;
            it.pipes[1 - self.side].is_read_closed = true;
        });
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl fmt::Debug for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Link").finish_non_exhaustive()
    }
}
