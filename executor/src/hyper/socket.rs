//! What the server needs of tokio's sockets, beyond reading and writing.

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
#[cfg(unix)]
use tokio::net::UnixStream;

/// It is public only because the bounds of a sealed trait name it.
pub(super) mod sealed {
    use super::*;

    #[allow(
        unreachable_pub,
        reason = "Rust 1.94 overlooks the bounds of associated types"
    )]
    pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {
        /// How many written bytes the system has yet to send, or zero if it does not say.
        fn unsent(&self) -> u64 {
            0
        }
    }
}

use sealed::Stream;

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
