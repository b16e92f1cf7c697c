//! std's I/O traits over tokio's.

use std::io::{self, BufRead, IoSlice, Read, Seek, SeekFrom, Write};
use std::pin::Pin;

use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, AsyncWrite,
    AsyncWriteExt,
};

use super::{pinned, wait};

/// Gives a tokio reader or writer std's [`Read`], [`BufRead`], [`Write`] and [`Seek`].
///
/// Each call [`wait`]s, so it holds up the green thread and not its worker, and it panics where
/// `wait` does. A synchronous library can then stream from a socket unchanged. For `BufRead` over
/// a type that has no buffer, put this in a [`std::io::BufReader`].
///
/// ```
/// use std::io::read_to_string;
///
/// use dunlin::green::{self, Blocking};
/// use tokio::io::AsyncWriteExt;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let (mut near, far) = tokio::io::duplex(4);
/// let reader = green::spawn_isolated(|| read_to_string(Blocking::new(far)));
/// near.write_all(b"four bytes at a time").await.unwrap();
/// drop(near);
/// assert_eq!(reader.await.unwrap().unwrap(), "four bytes at a time");
/// # });
/// ```
#[derive(Debug)]
pub struct Blocking<T> {
    io: T,
}

impl<T> Blocking<T> {
    /// Wraps `io`. One that is not `Unpin` goes in `Box::pin` first.
    pub fn new(io: T) -> Self {
        Self { io }
    }

    /// The wrapped value.
    pub fn get_ref(&self) -> &T {
        &self.io
    }

    /// The wrapped value, mutably.
    pub fn get_mut(&mut self) -> &mut T {
        &mut self.io
    }

    /// Unwraps the value.
    pub fn into_inner(self) -> T {
        self.io
    }
}

impl<T: AsyncWrite + Unpin> Blocking<T> {
    /// Flushes the writer and closes it, so that the peer reads to the end.
    ///
    /// # Errors
    ///
    /// Those of [`AsyncWrite::poll_shutdown`].
    pub fn shutdown(&mut self) -> io::Result<()> {
        wait(self.io.shutdown())
    }
}

impl<T: AsyncRead + Unpin> Read for Blocking<T> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        // As on a std socket, asking for nothing does not wait for something to arrive.
        if buf.is_empty() {
            return Ok(0);
        }
        wait(self.io.read(buf))
    }
}

impl<T: AsyncBufRead + Unpin> BufRead for Blocking<T> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        wait(self.io.fill_buf())
    }

    fn consume(&mut self, amount: usize) {
        pinned(|| Pin::new(&mut self.io).consume(amount));
    }
}

impl<T: AsyncWrite + Unpin> Write for Blocking<T> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        wait(self.io.write(buf))
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        wait(self.io.write_vectored(bufs))
    }

    fn flush(&mut self) -> io::Result<()> {
        wait(self.io.flush())
    }
}

impl<T: AsyncSeek + Unpin> Seek for Blocking<T> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        wait(self.io.seek(position))
    }
}
