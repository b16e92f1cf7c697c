//! The accept loop, and the task of one connection.

use std::convert::Infallible;
use std::future::{Pending, pending, poll_fn};
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::task::Poll;
use std::time::{Duration, Instant};
use std::{fmt, io};

use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use super::app::sealed::HttpService;
use super::listener::accept;
use super::liveness::Liveness;
use super::requests::{ShownService, StreamSpawner};
use super::stream::Gathering;
use super::{App, Listener};
use crate::bridge::budget;
use crate::job::{Origin, RequestSlot, Task};
use crate::runtime;
use crate::sync::Arc;

/// Serves `app` over HTTP/1 and HTTP/2, with upgrades, as `axum::serve` does.
///
/// Each connection is a dunlin task, and so is each HTTP/2 request. Stall warnings and dumps name
/// the request that such a task is serving. TCP connections have `TCP_NODELAY` set.
/// See the [module](super) for an example.
///
/// A client's fault ends only its own connection. When connections cannot be accepted, as at the
/// descriptor limit, the cause is logged through `tracing` and the server keeps trying. Dropping the
/// future closes the listener, and lets each connection finish the requests that it has begun.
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
    Serve {
        listener,
        app,
        signal: pending(),
        header_timeout: Some(Duration::from_secs(30)),
        caller: Location::caller(),
        kind: PhantomData,
    }
}

/// A server that starts when it is awaited. [`serve`] makes one.
#[must_use = "a server does nothing until it is awaited"]
pub struct Serve<L, A, Kind, Signal = Pending<()>> {
    listener: L,
    app: A,
    signal: Signal,
    header_timeout: Option<Duration>,
    caller: &'static Location<'static>,
    kind: PhantomData<fn() -> Kind>,
}

impl<L: Listener, A, Kind, Signal> Serve<L, A, Kind, Signal> {
    /// Once `signal` completes, closes the listener and the idle connections, and returns when the
    /// requests in flight have been answered.
    ///
    /// That wait has no limit of its own. Upgraded connections, such as WebSockets, belong to the
    /// application, and are not waited for.
    pub fn with_graceful_shutdown<F>(self, signal: F) -> Serve<L, A, Kind, F>
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let Self {
            listener,
            app,
            header_timeout,
            caller,
            kind,
            signal: _,
        } = self;
        Serve {
            listener,
            app,
            signal,
            header_timeout,
            caller,
            kind,
        }
    }

    /// Closes a connection that takes longer than this to send a request's whole head. The default
    /// is 30 seconds, and `None` waits for ever.
    ///
    /// The time starts when the connection opens, and again after each response, so it also closes
    /// silent and idle clients. An HTTP/2 client that has been silent this long is pinged, and has
    /// as long again to answer, or to take more of a response that waits for it. Bodies and handlers
    /// are not timed.
    ///
    /// ```
    /// # async fn example(listener: tokio::net::TcpListener, app: axum::Router) -> std::io::Result<()> {
    /// dunlin::hyper::serve(listener, app).header_timeout(std::time::Duration::from_secs(5)).await
    /// # }
    /// ```
    pub fn header_timeout(mut self, timeout: impl Into<Option<Duration>>) -> Self {
        // hyper panics on a deadline that the clock cannot represent.
        let representable = |timeout: &Duration| {
            Instant::now()
                .checked_add(timeout.saturating_mul(2))
                .is_some()
        };
        self.header_timeout = timeout.into().filter(representable);
        self
    }

    /// The address that the listener is bound to.
    pub fn local_addr(&self) -> io::Result<L::Address> {
        self.listener.address()
    }
}

impl<L, A, Kind, Signal> IntoFuture for Serve<L, A, Kind, Signal>
where
    L: Listener,
    A: App<L::Address, Kind>,
    Kind: 'static,
    Signal: Future<Output = ()> + Send + 'static,
{
    type Output = io::Result<()>;
    type IntoFuture = Pin<Box<dyn Future<Output = io::Result<()>> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        let Self {
            listener,
            app,
            signal,
            header_timeout,
            caller,
            kind: _,
        } = self;
        Box::pin(async move {
            // Each connection holds a receiver: it learns of the drain by it, and is awaited by it.
            let (drain, draining) = watch::channel(());
            let accepting = accept_all(listener, app, header_timeout, draining, caller);
            until(signal, accepting).await;
            drain.send_replace(());
            drain.closed().await;
            Ok(())
        })
    }
}

impl<L: fmt::Debug, A, Kind, Signal> fmt::Debug for Serve<L, A, Kind, Signal> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serve")
            .field("listener", &self.listener)
            .field("header_timeout", &self.header_timeout)
            .finish_non_exhaustive()
    }
}

type Protocols = Arc<auto::Builder<StreamSpawner>>;

/// hyper only sends the pings. `Liveness` decides when the answer is overdue.
const NO_PING_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 60 * 60);

fn protocols(header_timeout: Option<Duration>, caller: &'static Location<'static>) -> Protocols {
    let mut builder = auto::Builder::new(StreamSpawner(caller));
    builder
        .http1()
        .timer(TokioTimer::new())
        .header_read_timeout(header_timeout);
    // Extended CONNECT is how WebSockets run over HTTP/2.
    builder
        .http2()
        .timer(TokioTimer::new())
        .enable_connect_protocol();
    if let Some(timeout) = header_timeout {
        builder
            .http2()
            .keep_alive_interval(timeout)
            .keep_alive_timeout(NO_PING_TIMEOUT);
    }
    Arc::new(builder)
}

async fn accept_all<L: Listener, Kind>(
    listener: L,
    mut app: impl App<L::Address, Kind>,
    header_timeout: Option<Duration>,
    draining: watch::Receiver<()>,
    caller: &'static Location<'static>,
) -> Infallible {
    let (scheduler, protocols) = (
        runtime::current().into_owned(),
        protocols(header_timeout, caller),
    );
    loop {
        let (stream, peer) = accept(&listener).await;
        let slot = RequestSlot::empty(L::describe(&peer).into());
        match app.connect(peer).await {
            Ok(service) => {
                let stream = Liveness::new(stream, header_timeout);
                let future = connection(stream, service, protocols.clone(), draining.clone());
                let origin = Origin::serving("http connection", caller, Some(slot));
                scheduler.spawn(Task { future }, origin);
            }
            Err(error) => tracing::warn!("no service for a connection: {error}"),
        }
    }
}

async fn connection(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    service: impl HttpService,
    protocols: Protocols,
    draining: watch::Receiver<()>,
) {
    let (stream, service) = (
        TokioIo::new(Gathering(stream)),
        ShownService(TowerToHyperService::new(service)),
    );
    let mut connection = pin!(protocols.serve_connection_with_upgrades(stream, service));
    let result = match until(drain_begun(&draining), connection.as_mut()).await {
        Some(result) => result,
        None => {
            connection.as_mut().graceful_shutdown();
            connection.await
        }
    };
    if let Err(error) = result {
        tracing::debug!("connection ended: {error}");
    }
}

/// Polling `changed` takes a lock that connections share. A connection is a whole task, so its
/// waker never changes: the first poll registers it, and the later ones need only read a flag.
async fn drain_begun(draining: &watch::Receiver<()>) {
    let mut waiter = draining.clone();
    let mut changed = pin!(waiter.changed());
    let mut is_registered = false;
    poll_fn(|cx| match draining.has_changed() {
        Ok(false) if std::mem::replace(&mut is_registered, true) => Poll::Pending,
        _ => changed.as_mut().poll(cx).map(drop),
    })
    .await;
}

/// The output of `work`, or `None` if `signal` comes first.
async fn until<F: Future>(signal: impl Future, work: F) -> Option<F::Output> {
    // Work that spends the whole budget at each poll must not keep the signal from being seen.
    let (mut signal, mut work) = (pin!(signal), pin!(work));
    // The work goes first, so that a request which has already arrived is begun before a drain.
    poll_fn(|cx| match work.as_mut().poll(cx) {
        Poll::Ready(output) => Poll::Ready(Some(output)),
        Poll::Pending => budget::unlimited(|| signal.as_mut().poll(cx)).map(|_| None),
    })
    .await
}
