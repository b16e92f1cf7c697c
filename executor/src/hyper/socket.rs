//! What the server needs of tokio's sockets, beyond reading and writing.

use std::io;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
#[cfg(unix)]
use tokio::net::{UnixListener, UnixStream};

/// These are public only because the bounds of a sealed trait name them.
pub(super) mod sealed {
    use super::*;

    pub trait Socket: Unpin + Send + 'static {
        /// Hands the socket over to the current tokio runtime. An error closes it.
        fn register_again(self) -> io::Result<Self>
        where
            Self: Sized;
    }

    #[allow(
        unreachable_pub,
        reason = "Rust 1.94 overlooks the bounds of associated types"
    )]
    pub trait Stream: Socket + AsyncRead + AsyncWrite {
        /// How many written bytes the system has yet to send, or zero if it does not say.
        fn unsent(&self) -> u64 {
            0
        }
    }
}

use sealed::{Socket, Stream};

macro_rules! sockets {
    ($($socket:ty),*) => {$(
        impl Socket for $socket {
            fn register_again(self) -> io::Result<Self> {
                Self::from_std(self.into_std()?)
            }
        }
    )*};
}

sockets!(TcpListener, TcpStream);
#[cfg(unix)]
sockets!(UnixListener, UnixStream);

impl Stream for TcpStream {
    #[cfg(target_os = "linux")]
    fn unsent(&self) -> u64 {
        use std::os::fd::AsRawFd;

        let mut bytes: libc::c_uint = 0;
        // SAFETY: the descriptor is open, and this request writes one `int`, or fails and writes none.
        unsafe { libc::ioctl(self.as_raw_fd(), libc::SIOCOUTQNSD as _, &raw mut bytes) };
        bytes.into()
    }
}

#[cfg(unix)]
impl Stream for UnixStream {}
