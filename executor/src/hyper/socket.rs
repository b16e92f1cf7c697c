//! A connection as the listener gave it, beneath any TLS.

use std::any::Any;
use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;

use crate::sync::{Arc, Mutex};

/// A listener's stream, as a [handshake](super::Serve::handshake) gets it.
///
/// Through it, the server sees whether the client still takes what is sent.
pub struct Socket<S>(Arc<Mutex<State<S>>>);

struct State<S> {
    stream: S,
    written: u64,
    /// Its place under `max_connections`, which it keeps after an upgrade too.
    _place: Option<OwnedSemaphorePermit>,
}

/// How far the client has got with what was written.
#[derive(Clone, Copy)]
pub(super) struct Output {
    pub(super) sent: u64,
    /// Whether the system holds more.
    pub(super) has_unsent: bool,
}

impl<S: 'static> Socket<S> {
    pub(super) fn new(stream: S, place: Option<OwnedSemaphorePermit>) -> Self {
        Self(Arc::new(Mutex::new(State {
            stream,
            written: 0,
            _place: place,
        })))
    }

    /// Calls `look` with the listener's own stream, as for its addresses or options.
    pub fn with_stream<R>(&mut self, look: impl FnOnce(&mut S) -> R) -> R {
        look(&mut self.0.lock().stream)
    }

    pub(super) fn share(&self) -> Self {
        Self(self.0.clone())
    }

    pub(super) fn owners(&self) -> usize {
        Arc::strong_count(&self.0)
    }

    pub(super) fn output(&self) -> Output {
        let state = self.0.lock();
        let unsent = unsent(&state.stream);
        Output {
            sent: state.written.saturating_sub(unsent),
            has_unsent: unsent > 0,
        }
    }
}

/// How many written bytes the system has yet to send. It may hold megabytes, which a slow client
/// takes for minutes before another write can go on.
#[cfg(target_os = "linux")]
fn unsent(stream: &dyn Any) -> u64 {
    use std::os::fd::AsRawFd;

    let mut bytes: libc::c_uint = 0;
    if let Some(stream) = stream.downcast_ref::<tokio::net::TcpStream>() {
        // SAFETY: the descriptor is open, and this request writes one `int`, or fails and writes none.
        unsafe { libc::ioctl(stream.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut bytes) };
    }
    bytes.into()
}

#[cfg(not(target_os = "linux"))]
fn unsent(_: &dyn Any) -> u64 {
    0
}

impl<S: AsyncWrite + Unpin> Socket<S> {
    #[inline]
    fn write_with(
        &self,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let mut state = self.0.lock();
        let poll = write(Pin::new(&mut state.stream));
        if let Poll::Ready(Ok(length)) = poll {
            state.written += length as u64;
        }
        poll
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.0.lock().stream.is_write_vectored()
    }

    fn poll_flush(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_flush(cx)
    }

    fn poll_shutdown(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0.lock().stream).poll_shutdown(cx)
    }
}

impl<S: fmt::Debug> fmt::Debug for Socket<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Socket")
            .field(&self.0.lock().stream)
            .finish()
    }
}
