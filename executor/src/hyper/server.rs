//! A server's settings.

use std::future::{Pending, pending};
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, Location};
use std::pin::Pin;
use std::time::{Duration, Instant};
use std::{fmt, io};

use hyper_util::rt::TokioTimer;
use hyper_util::server::conn::auto;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Semaphore;

use super::accept::Acceptor;
use super::app::BoxError;
use super::connection::Settings;
use super::connection::sealed::{Handshake, NoHandshake};
use super::deadline::{HEADER_TIMEOUT, PAUSE_TIMEOUTS};
use super::timer::NO_PING_TIMEOUT;
use super::{App, Listener, Socket, StreamExecutor};
use crate::runtime;
use crate::sync::Arc;

/// Serves `app` over HTTP/1 and HTTP/2, with upgrades, as `axum::serve` does.
///
/// Each connection is a dunlin task, and so is each HTTP/2 request. Stall warnings and dumps name
/// the request that such a task is serving. A `TcpListener`'s connections have `TCP_NODELAY` set.
/// See the [module](super) for an example.
///
/// A client's fault ends only its own connection. When connections cannot be accepted, as at the
/// descriptor limit, the cause is logged through `tracing` and the server keeps trying. Dropping the
/// future closes the listener, and drains the connections that have been accepted.
///
/// # Errors
///
/// None. It returns a `Result` as `axum::serve` does.
///
/// # Panics
///
/// When it is awaited outside a dunlin runtime.
#[track_caller]
pub fn serve<L, A, Kind>(listener: L, app: A) -> Serve<L, A, Kind>
where
    L: Listener,
    A: App<L::Address, Kind>,
{
    let caller = Location::caller();
    let mut protocols = auto::Builder::new(StreamExecutor(caller));
    // hyper's own timer for heads would also run while a response is being taken.
    (protocols.http1().timer(TokioTimer::new())).header_read_timeout(None);
    // Extended CONNECT is how WebSockets run over HTTP/2.
    (protocols.http2().enable_connect_protocol()).keep_alive_timeout(NO_PING_TIMEOUT);
    let server = Serve {
        base: Base {
            listener,
            app,
            protocols: AssertUnwindSafe(protocols),
            header_timeout: None,
            drain_timeout: None,
            max_connections: None,
            caller,
            kind: PhantomData,
        },
        signal: pending(),
        handshake: NoHandshake,
    };
    server.header_timeout(HEADER_TIMEOUT)
}

/// A server that starts when it is awaited. [`serve`] makes one.
#[must_use = "a server does nothing until it is awaited"]
pub struct Serve<L, A, Kind, Signal = Pending<()>, H = NoHandshake> {
    base: Base<L, A, Kind>,
    signal: Signal,
    handshake: H,
}

/// The part whose type no setting changes.
struct Base<L, A, Kind> {
    listener: L,
    app: A,
    protocols: AssertUnwindSafe<auto::Builder<StreamExecutor>>,
    header_timeout: Option<Duration>,
    drain_timeout: Option<Duration>,
    max_connections: Option<usize>,
    caller: &'static Location<'static>,
    kind: PhantomData<fn() -> Kind>,
}

impl<L: Listener, A, Kind, Signal, H> Serve<L, A, Kind, Signal, H> {
    /// Once `signal` completes, drains: closes the listener, answers every request that has arrived,
    /// and returns when the connections have closed.
    ///
    /// Clients in the listener's backlog are served too. An idle connection has 250 ms for a request
    /// that may be on its way, or a second if its client is HTTP/2 and answers no ping. Upgraded
    /// connections, such as WebSockets, belong to the application, and are not waited for. Only
    /// [`drain_timeout`](Self::drain_timeout) limits the wait for handlers and for transfers.
    pub fn with_graceful_shutdown<F>(self, signal: F) -> Serve<L, A, Kind, F, H>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        Serve {
            base: self.base,
            signal,
            handshake: self.handshake,
        }
    }

    /// Ends a drain after this long: the connections that are left are closed, their handlers are
    /// dropped, a warning is logged, and the server returns `Ok`. The default is no limit.
    ///
    /// ```
    /// # async fn example(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
    /// dunlin::hyper::serve(listener, app)
    ///     .with_graceful_shutdown(async { tokio::signal::ctrl_c().await.unwrap() })
    ///     .drain_timeout(std::time::Duration::from_secs(25))
    ///     .await
    /// # }
    /// ```
    pub fn drain_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        self.base.drain_timeout = timeout.into();
        self
    }

    /// Closes a connection that takes longer than this to send a request's whole head. The default
    /// is 30 seconds, and `None` waits for ever.
    ///
    /// The time starts when the connection opens, and again after each response, so it also closes
    /// silent and idle clients. An HTTP/2 client that has been silent this long is pinged, and has
    /// as long again to answer. An HTTP/1 client may pause for ten times as long in an upload or a
    /// download. Handlers are not timed, and nor is a transfer that goes on, however slowly.
    ///
    /// ```
    /// # async fn example(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
    /// dunlin::hyper::serve(listener, app).header_timeout(std::time::Duration::from_secs(5)).await
    /// # }
    /// ```
    pub fn header_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        let is_representable = |timeout: &Duration| {
            (Instant::now().checked_add(timeout.saturating_mul(2 * PAUSE_TIMEOUTS))).is_some()
        };
        let timeout = timeout.into().filter(is_representable);
        self.base.header_timeout = timeout;
        self.base.protocols.http2().keep_alive_interval(timeout);
        self
    }

    /// Stops accepting while this many connections are open, upgraded ones included. The default is
    /// no limit.
    ///
    /// Nobody is dropped: further clients wait in the listener's backlog. An idle one keeps its place
    /// until the header timeout, or over HTTP/2 for as long as it answers pings. A drain serves that backlog at once, whatever the limit.
    ///
    /// # Panics
    ///
    /// If `limit` is zero.
    #[track_caller]
    pub fn max_connections(mut self, limit: usize) -> Self {
        assert!(limit > 0, "`max_connections` must be at least 1");
        self.base.max_connections = Some(limit.min(Semaphore::MAX_PERMITS));
        self
    }

    /// Sets hyper's own options, on hyper-util's builder.
    ///
    /// [`header_timeout`](Self::header_timeout) sets HTTP/2's `keep_alive_interval`, so call that
    /// first if you want another.
    ///
    /// ```
    /// # async fn example(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
    /// dunlin::hyper::serve(listener, app)
    ///     .configure(|builder| {
    ///         builder.http1().max_headers(200);
    ///         builder.http2().max_concurrent_streams(1000);
    ///     })
    ///     .await
    /// # }
    /// ```
    pub fn configure(mut self, change: impl FnOnce(&mut auto::Builder<StreamExecutor>)) -> Self {
        change(&mut self.base.protocols);
        self
    }

    /// Has each connection go through `handshake` first, and speaks HTTP on the stream that it
    /// gives. For TLS, pass `move |socket| acceptor.accept(socket)`, with tokio-rustls's acceptor.
    ///
    /// It runs in the connection's own task, and counts towards the time for the first request's
    /// head. An error ends only that connection, and is logged at the level `DEBUG`.
    ///
    /// ```
    /// use tokio::io::{AsyncBufReadExt, BufReader};
    ///
    /// # async fn example(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
    /// dunlin::hyper::serve(listener, app)
    ///     .handshake(|socket| async {
    ///         // A proxy sends one line of its own.
    ///         let mut stream = BufReader::new(socket);
    ///         stream.read_line(&mut String::new()).await?;
    ///         std::io::Result::Ok(stream)
    ///     })
    ///     .await
    /// # }
    /// ```
    pub fn handshake<F, Shaking, Stream, Error>(self, handshake: F) -> Serve<L, A, Kind, Signal, F>
    where
        F: Fn(Socket<L::Stream>) -> Shaking + Send + Sync + 'static,
        Shaking: Future<Output = Result<Stream, Error>> + Send,
        Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        Error: Into<BoxError>,
    {
        Serve {
            base: self.base,
            signal: self.signal,
            handshake,
        }
    }

    /// The address that the listener is bound to.
    pub fn local_addr(&self) -> io::Result<L::Address> {
        self.base.listener.local_addr()
    }
}

impl<L, A, Kind, Signal, H> IntoFuture for Serve<L, A, Kind, Signal, H>
where
    L: Listener,
    A: App<L::Address, Kind>,
    Kind: 'static,
    Signal: Future<Output = ()> + Send + 'static,
    H: Handshake<L::Stream>,
{
    type Output = io::Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            let base = self.base;
            let acceptor = Acceptor {
                app: base.app,
                settings: Arc::new(Settings {
                    protocols: base.protocols.0,
                    header_timeout: base.header_timeout,
                    drain_timeout: base.drain_timeout,
                    handshake: self.handshake,
                }),
                places: base.max_connections.map(|it| Semaphore::new(it).into()),
                scheduler: runtime::current().into_owned(),
                caller: base.caller,
            };
            acceptor.run(base.listener, self.signal).await;
            Ok(())
        })
    }
}

impl<L: fmt::Debug, A, Kind, Signal, H> fmt::Debug for Serve<L, A, Kind, Signal, H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve")
            .field("listener", &self.base.listener)
            .field("header_timeout", &self.base.header_timeout)
            .field("drain_timeout", &self.base.drain_timeout)
            .field("max_connections", &self.base.max_connections)
            .finish_non_exhaustive()
    }
}
