//! Accepting connections, also through a shortage of descriptors.

use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream};

use super::socket::sealed::Stream;

/// What [`serve`](super::serve) can listen on: tokio's `TcpListener` or `UnixListener`.
///
/// The trait is sealed. For TLS or another transport, accept connections in a loop of your own, and
/// serve each with hyper and [`Executor`](super::Executor).
pub trait Listener: sealed::Accept {}

impl<L: sealed::Accept> Listener for L {}

pub(super) mod sealed {
    use super::*;

    pub trait Accept: Send + Sync + 'static {
        type Stream: Stream;
        type Address: Send;

        fn poll_stream(
            &self,
            cx: &mut Context<'_>,
        ) -> Poll<io::Result<(Self::Stream, Self::Address)>>;

        fn address(&self) -> io::Result<Self::Address>;

        /// For the log.
        fn describe(peer: &Self::Address) -> String
        where
            Self: Sized;
    }

    impl Accept for TcpListener {
        type Stream = TcpStream;
        type Address = std::net::SocketAddr;

        fn poll_stream(
            &self,
            cx: &mut Context<'_>,
        ) -> Poll<io::Result<(TcpStream, Self::Address)>> {
            // hyper gathers its own writes, so Nagle's algorithm could only delay them. This fails
            // only on a connection that is already broken, which its first read will find out.
            self.poll_accept(cx).map_ok(|(stream, peer)| {
                let _ = stream.set_nodelay(true);
                (stream, peer)
            })
        }

        fn address(&self) -> io::Result<Self::Address> {
            self.local_addr()
        }

        fn describe(peer: &Self::Address) -> String {
            peer.to_string()
        }
    }

    #[cfg(unix)]
    impl Accept for tokio::net::UnixListener {
        type Stream = tokio::net::UnixStream;
        type Address = tokio::net::unix::SocketAddr;

        fn poll_stream(
            &self,
            cx: &mut Context<'_>,
        ) -> Poll<io::Result<(Self::Stream, Self::Address)>> {
            self.poll_accept(cx)
        }

        fn address(&self) -> io::Result<Self::Address> {
            self.local_addr()
        }

        /// A client chooses its own address, which this escapes.
        fn describe(peer: &Self::Address) -> String {
            format!("{peer:?}")
        }
    }
}

/// How long to wait before trying again after an error that is not one client's own.
const RETRY: Duration = Duration::from_millis(50);

/// The next connection.
pub(super) async fn accept<L: Listener>(listener: &L) -> (L::Stream, L::Address) {
    let mut failing = false;
    loop {
        match poll_fn(|cx| listener.poll_stream(cx)).await {
            Ok(accepted) => {
                if failing {
                    tracing::info!("accepting connections again");
                }
                return accepted;
            }
            Err(error) if client_gave_up(&error) => {}
            Err(error) => {
                if !failing {
                    tracing::error!("cannot accept connections: {error}{}", limit_behind(&error));
                }
                failing = true;
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

fn client_gave_up(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, ConnectionRefused, ConnectionReset};
    matches!(
        error.kind(),
        ConnectionAborted | ConnectionRefused | ConnectionReset
    )
}

fn limit_behind(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        #[cfg(unix)]
        Some(libc::EMFILE) => {
            "; the process is at its descriptor limit (RLIMIT_NOFILE, `ulimit -n`)"
        }
        #[cfg(unix)]
        Some(libc::ENFILE) => "; the system is at its limit of open files (`fs.file-max` on Linux)",
        #[cfg(target_os = "linux")]
        Some(libc::ENOSPC) => "; the user is at the limit `fs.epoll.max_user_watches`",
        _ => "",
    }
}
