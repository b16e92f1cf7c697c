//! A connection as the listener gave it, beneath any TLS.

use std::any::Any;
use std::ffi::c_int;
use std::fmt;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::OwnedSemaphorePermit;

use crate::sync::{Arc, Counter, Mutex};

/// A listener's stream, as a [handshake](super::Serve::handshake) gets it.
///
/// Through it, the server sees whether the client still takes what is sent.
pub struct Socket<S> {
    /// Only the drop takes it, and passes it to `shared`.
    stream: Option<S>,
    shared: Arc<Shared<S>>,
}

/// What the connection's task keeps of a socket.
pub(super) struct Shared<S> {
    written: Counter,
    /// No read or write takes this lock.
    state: Mutex<State<S>>,
    /// Its place under `max_connections`, which it keeps after an upgrade too.
    _place: Option<OwnedSemaphorePermit>,
}

struct State<S> {
    /// That of the stream, wherever that is, if it is TCP.
    descriptor: Option<c_int>,
    returned: Option<S>,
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
        let state = State {
            descriptor: descriptor(&stream),
            returned: None,
        };
        let shared = Arc::new(Shared {
            written: Counter::default(),
            state: Mutex::new(state),
            _place: place,
        });
        let stream = Some(stream);
        Self { stream, shared }
    }

    /// Calls `look` with the listener's own stream, as for its addresses or options.
    pub fn with_stream<R>(&mut self, look: impl FnOnce(&mut S) -> R) -> R {
        // It may replace the stream, and close the old one.
        self.shared.state.lock().descriptor = None;
        let result = look(self.stream());
        self.shared.state.lock().descriptor = descriptor(self.stream());
        result
    }

    pub(super) fn shared(&self) -> Arc<Shared<S>> {
        self.shared.clone()
    }
}

impl<S> Socket<S> {
    #[inline]
    fn stream(&mut self) -> &mut S {
        self.stream.as_mut().expect("only the drop takes it")
    }
}

impl<S> Drop for Socket<S> {
    fn drop(&mut self) {
        self.shared.state.lock().returned = self.stream.take();
    }
}

impl<S> Shared<S> {
    /// The stream, if the socket has been dropped.
    pub(super) fn take_back(self: &Arc<Self>) -> Option<Socket<S>> {
        let stream = Some(self.state.lock().returned.take()?);
        let shared = self.clone();
        Some(Socket { stream, shared })
    }

    pub(super) fn output(&self) -> Output {
        let state = self.state.lock();
        // SAFETY: the stream is in its socket or in `state`, and cannot be replaced under this lock.
        let unsent = state.descriptor.map_or(0, |it| unsafe { unsent(it) });
        Output {
            sent: self.written.get().saturating_sub(unsent),
            has_unsent: unsent > 0,
        }
    }
}

#[cfg(target_os = "linux")]
fn descriptor<S: Any>(stream: &S) -> Option<c_int> {
    let tcp = (stream as &dyn Any).downcast_ref::<tokio::net::TcpStream>();
    tcp.map(std::os::fd::AsRawFd::as_raw_fd)
}

#[cfg(not(target_os = "linux"))]
fn descriptor<S: Any>(_: &S) -> Option<c_int> {
    None
}

/// How many written bytes the system has yet to send. It may hold megabytes, which a slow client
/// takes for minutes before another write can go on.
///
/// # Safety
///
/// The descriptor is that of an open socket.
#[cfg(target_os = "linux")]
unsafe fn unsent(descriptor: c_int) -> u64 {
    let mut bytes: libc::c_uint = 0;
    // SAFETY: on a socket this request writes one `int`, or fails and writes none.
    unsafe { libc::ioctl(descriptor, libc::SIOCOUTQNSD as _, &raw mut bytes) };
    bytes.into()
}

#[cfg(not(target_os = "linux"))]
unsafe fn unsent(_: c_int) -> u64 {
    0
}

impl<S: AsyncWrite + Unpin> Socket<S> {
    #[inline]
    fn write_with(
        &mut self,
        write: impl FnOnce(Pin<&mut S>) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        let poll = write(Pin::new(self.stream()));
        if let Poll::Ready(Ok(length)) = poll {
            self.shared.written.add(length as i64);
        }
        poll
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Socket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(self.stream()).poll_read(cx, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Socket<S> {
    fn poll_write(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write_with(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.as_ref().is_some_and(S::is_write_vectored)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream()).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(self.stream()).poll_shutdown(cx)
    }
}

impl<S: fmt::Debug> fmt::Debug for Socket<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut tuple = f.debug_tuple("Socket");
        self.stream.iter().for_each(|it| _ = tuple.field(it));
        tuple.finish()
    }
}
