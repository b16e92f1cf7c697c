//! std's I/O traits over tokio's.

use std::io::{self, BufRead, IoSlice, Read, Seek, SeekFrom, Write};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::{Either, select};
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncSeek, AsyncSeekExt, AsyncWrite,
    AsyncWriteExt,
};

use super::{pinned, timer, wait};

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
    read_timeout: Timeout,
    write_timeout: Timeout,
}

/// In nanoseconds, or zero for none. It is atomic because std sets it through a shared reference.
#[derive(Debug, Default)]
struct Timeout(AtomicU64);

impl Timeout {
    /// What a socket of std's gives.
    const KIND: io::ErrorKind = if cfg!(windows) {
        io::ErrorKind::TimedOut
    } else {
        io::ErrorKind::WouldBlock
    };

    fn set(&self, timeout: Option<Duration>) -> io::Result<()> {
        if timeout == Some(Duration::ZERO) {
            let message = "a timeout cannot be zero; use `None` to have none";
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let nanos = timeout.map_or(0, |it| it.as_nanos().try_into().unwrap_or(u64::MAX));
        self.0.store(nanos, Relaxed);
        Ok(())
    }

    fn get(&self) -> Option<Duration> {
        Some(Duration::from_nanos(self.0.load(Relaxed))).filter(|it| !it.is_zero())
    }

    #[inline]
    fn wait<R>(&self, call: impl Future<Output = io::Result<R>>) -> io::Result<R> {
        let Some(timeout) = self.get() else {
            return wait(call);
        };
        wait(async {
            // The call comes first, so one that is ready sets no timer.
            match select(pin!(call), pin!(timer::sleep(timeout))).await {
                Either::Left((result, _)) => result,
                Either::Right(_) => Err(Self::KIND.into()),
            }
        })
    }
}

impl<T> Blocking<T> {
    /// Wraps `io`. One that is not `Unpin` goes in `Box::pin` first.
    pub fn new(io: T) -> Self {
        Self {
            io,
            read_timeout: Timeout::default(),
            write_timeout: Timeout::default(),
        }
    }

    /// Limits the time that each read waits, as [`std::net::TcpStream::set_read_timeout`] does.
    ///
    /// A read that runs out of time fails with the kind that it has there:
    /// [`WouldBlock`](io::ErrorKind::WouldBlock), or on Windows [`TimedOut`](io::ErrorKind::TimedOut).
    /// It has taken nothing, and the next read may succeed.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](io::ErrorKind::InvalidInput) for a timeout of zero.
    ///
    /// ```
    /// use std::io::Read;
    /// use std::time::Duration;
    ///
    /// use dunlin::green::{self, Blocking};
    ///
    /// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
    /// let (_silent, far) = tokio::io::duplex(4);
    /// let mut stream = Blocking::new(far);
    /// stream.set_read_timeout(Some(Duration::from_millis(5))).unwrap();
    /// let reader = green::spawn_isolated(move || stream.read(&mut [0]));
    /// assert!(reader.await.unwrap().is_err());
    /// # });
    /// ```
    pub fn set_read_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.read_timeout.set(timeout)
    }

    /// As [`set_read_timeout`](Self::set_read_timeout), for each write, flush and shutdown.
    ///
    /// # Errors
    ///
    /// [`InvalidInput`](io::ErrorKind::InvalidInput) for a timeout of zero.
    pub fn set_write_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.write_timeout.set(timeout)
    }

    /// The timeout of reads.
    ///
    /// # Errors
    ///
    /// None: the signature is std's.
    pub fn read_timeout(&self) -> io::Result<Option<Duration>> {
        Ok(self.read_timeout.get())
    }

    /// The timeout of writes.
    ///
    /// # Errors
    ///
    /// None: the signature is std's.
    pub fn write_timeout(&self) -> io::Result<Option<Duration>> {
        Ok(self.write_timeout.get())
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
        self.write_timeout.wait(self.io.shutdown())
    }
}

impl<T: AsyncRead + Unpin> Read for Blocking<T> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        // As on a std socket, asking for nothing does not wait for something to arrive.
        if buf.is_empty() {
            return Ok(0);
        }
        self.read_timeout.wait(self.io.read(buf))
    }
}

impl<T: AsyncBufRead + Unpin> BufRead for Blocking<T> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.read_timeout.wait(self.io.fill_buf())
    }

    fn consume(&mut self, amount: usize) {
        pinned(|| Pin::new(&mut self.io).consume(amount));
    }
}

impl<T: AsyncWrite + Unpin> Write for Blocking<T> {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        self.write_timeout.wait(self.io.write(buf))
    }

    fn write_vectored(&mut self, bufs: &[IoSlice<'_>]) -> io::Result<usize> {
        self.write_timeout.wait(self.io.write_vectored(bufs))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.write_timeout.wait(self.io.flush())
    }
}

impl<T: AsyncSeek + Unpin> Seek for Blocking<T> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        wait(self.io.seek(position))
    }
}
