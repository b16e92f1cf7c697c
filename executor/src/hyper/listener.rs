//! What accepts streams.

use std::fmt::Debug;
use std::future::pending;
use std::io;
use std::net::SocketAddr;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

/// What [`serve`](super::serve) can listen on: tokio's `TcpListener` and `UnixListener`, a channel
/// of streams, or a type of your own. For TLS, see [`Serve::handshake`](super::Serve::handshake).
///
/// A channel serves connections that are in memory:
///
/// ```
/// use axum::{Router, routing::get};
/// use tokio::io::{AsyncReadExt, AsyncWriteExt};
///
/// # #[dunlin::main] async fn main() -> std::io::Result<()> {
/// let (connect, listener) = tokio::sync::mpsc::unbounded_channel();
/// let app = Router::new().route("/", get(async || "hello"));
/// dunlin::spawn(dunlin::hyper::serve(listener, app).into_future());
///
/// let (mut client, server) = tokio::io::duplex(4096);
/// connect.send(server).unwrap();
/// client.write_all(b"GET / HTTP/1.0\r\n\r\n").await?;
/// let mut response = String::new();
/// client.read_to_string(&mut response).await?;
/// assert!(response.ends_with("hello"));
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    note = "expected tokio's `TcpListener` or `UnixListener`, the receiver of an `mpsc` channel of \
            streams, or a type that implements `dunlin::hyper::Listener`"
)]
pub trait Listener: Send + 'static {
    /// One connection.
    type Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static;
    /// What a make-service is given, and what stall reports and dumps show of a client.
    type Address: Debug + Send;

    /// The next connection, and its client's address.
    ///
    /// The future may be dropped, and must lose no connection then. It must not wait for one client,
    /// which would hold up the rest. After an error, the server logs that and tries again.
    fn accept(&mut self) -> impl Future<Output = io::Result<(Self::Stream, Self::Address)>> + Send
    where
        Self: Sized;

    /// The listener's own address.
    fn local_addr(&self) -> io::Result<Self::Address>;
}

impl Listener for TcpListener {
    type Stream = TcpStream;
    type Address = SocketAddr;

    async fn accept(&mut self) -> io::Result<(TcpStream, SocketAddr)> {
        let (stream, peer) = Self::accept(self).await?;
        // hyper gathers its own writes, so Nagle's algorithm could only delay them. This fails only
        // on a connection that is already broken, which its first read will find out.
        _ = stream.set_nodelay(true);
        Ok((stream, peer))
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Self::local_addr(self)
    }
}

#[cfg(unix)]
impl Listener for tokio::net::UnixListener {
    type Stream = tokio::net::UnixStream;
    type Address = tokio::net::unix::SocketAddr;

    async fn accept(&mut self) -> io::Result<(Self::Stream, Self::Address)> {
        Self::accept(self).await
    }

    fn local_addr(&self) -> io::Result<Self::Address> {
        Self::local_addr(self)
    }
}

macro_rules! listen_on_channel {
    ($($receiver:ident),*) => {$(
        /// The server goes on when the last sender has been dropped.
        impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Listener for mpsc::$receiver<S> {
            type Stream = S;
            type Address = ();

            async fn accept(&mut self) -> io::Result<(S, ())> {
                match self.recv().await {
                    Some(stream) => Ok((stream, ())),
                    None => pending().await,
                }
            }

            fn local_addr(&self) -> io::Result<()> {
                Ok(())
            }
        }
    )*};
}

listen_on_channel!(Receiver, UnboundedReceiver);
