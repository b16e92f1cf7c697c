//! The task of one connection.

use std::future::poll_fn;
use std::pin::pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use hyper_util::rt::TokioIo;
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::sync::watch;
use tokio::time::sleep;

use self::sealed::Handshake;
use super::activity::{Activity, Owed};
use super::app::BoxError;
use super::app::sealed::HttpService;
use super::deadline::Deadline;
use super::requests::Followed;
use super::stream::Watched;
use super::timer::PingTimer;
use super::{Socket, StreamExecutor};
use crate::sync::Arc;

/// They are public only because the bounds of public items name them.
pub(super) mod sealed {
    use super::*;

    pub trait Handshake<S>: Send + Sync + 'static {
        type Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static;

        fn run(
            &self,
            socket: Socket<S>,
        ) -> impl Future<Output = Result<Self::Stream, BoxError>> + Send;
    }

    #[derive(Debug)]
    pub struct NoHandshake;

    impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Handshake<S> for NoHandshake {
        type Stream = Socket<S>;

        async fn run(&self, socket: Socket<S>) -> Result<Socket<S>, BoxError> {
            Ok(socket)
        }
    }

    impl<S: Send, H, F, T, E> Handshake<S> for H
    where
        H: Fn(Socket<S>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<T, E>> + Send,
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
        E: Into<BoxError>,
    {
        type Stream = T;

        async fn run(&self, socket: Socket<S>) -> Result<T, BoxError> {
            self(socket).await.map_err(Into::into)
        }
    }
}

/// What a server's connections share.
pub(super) struct Settings<H> {
    pub(super) protocols: auto::Builder<StreamExecutor>,
    pub(super) header_timeout: Option<Duration>,
    pub(super) drain_timeout: Option<Duration>,
    pub(super) handshake: H,
}

/// A connection learns of the drain by this, and the drain waits until it is dropped. The drain begins
/// at the first change, or when the sender goes. The value says that it is out of time.
pub(super) type Drain = watch::Receiver<bool>;

#[derive(PartialEq)]
enum End {
    Closed,
    /// Only tunnels are left, which belong to the application.
    Upgraded,
}

pub(super) async fn serve<S, H>(
    socket: Socket<S>,
    service: impl HttpService,
    settings: Arc<Settings<H>>,
    mut drain: Drain,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    H: Handshake<S>,
{
    let (activity, shared) = (Arc::<Activity>::default(), socket.shared());
    let mut work = pin!(speak_http(socket, service, &settings, &activity));
    let mut deadline = pin!(Deadline::new(settings.header_timeout));
    let mut run = |cx: &mut Context<'_>| {
        while work.as_mut().poll(cx).is_pending() {
            match ready!(deadline.as_mut().poll(cx, &activity, || shared.output())) {
                // A handler that is not waiting for the body goes on.
                Owed::Body => activity.is_body_overdue.set(true),
                Owed::LastBesideTunnels => return Poll::Ready(End::Upgraded),
                owed => {
                    tracing::debug!("closing a connection whose client owes: {owed:?}");
                    // One more poll, in which TLS can say that it closes.
                    activity.is_input_ended.set(true);
                    _ = work.as_mut().poll(cx);
                    break;
                }
            }
        }
        Poll::Ready(End::Closed)
    };
    if until(has_begun(&drain), poll_fn(&mut run)).await.is_some() {
        return;
    }
    activity.set_draining(true);
    let out_of_time = is_out_of_time(&mut drain, settings.drain_timeout);
    if until(out_of_time, poll_fn(&mut run)).await == Some(End::Upgraded) {
        drop(drain);
        activity.set_draining(false);
        poll_fn(run).await;
    }
}

async fn speak_http<S, H>(
    socket: Socket<S>,
    service: impl HttpService,
    settings: &Settings<H>,
    activity: &Arc<Activity>,
) where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    H: Handshake<S>,
{
    let shared = socket.shared();
    let result: Result<(), BoxError> = async {
        let stream = {
            let mut handshake = pin!(settings.handshake.run(socket));
            poll_fn(|cx| {
                let poll = handshake.as_mut().poll(cx);
                // A drain waits for a handshake that has been answered, as for a head that has begun.
                (activity.is_in_head).set(poll.is_pending() && shared.output().sent > 0);
                poll
            })
            .await?
        };
        let mut protocols = settings.protocols.clone();
        protocols.http2().timer(PingTimer(activity.clone()));
        let stream = TokioIo::new(Watched {
            stream,
            activity: activity.clone(),
            allows_http1: protocols.is_http1_available(),
            allows_http2: protocols.is_http2_available(),
            held: Some(0),
        });
        let service = Followed {
            service: TowerToHyperService::new(service),
            activity: activity.clone(),
        };
        let mut connection = pin!(protocols.serve_connection_with_upgrades(stream, service));
        let mut has_told_client = false;
        poll_fn(|cx| {
            let poll = connection.as_mut().poll(cx);
            // Over HTTP/1, hyper would close with requests unread, so the last response tells instead.
            if poll.is_ready()
                || has_told_client
                || !activity.is_draining()
                || !activity.is_http2.get()
            {
                return poll;
            }
            has_told_client = true;
            connection.as_mut().graceful_shutdown();
            connection.as_mut().poll(cx)
        })
        .await
    }
    .await;
    if let Err(error) = &result {
        tracing::debug!("connection ended: {error}");
    }
    // After an upgrade, the application has it.
    if result.is_ok()
        && activity.is_draining()
        && !activity.is_input_ended.get()
        && let Some(socket) = shared.take_back()
    {
        activity.is_closing.set(true);
        Box::pin(await_close(socket)).await;
    }
}

/// Input to a closed socket resets the connection, and the client loses what it has not yet read.
async fn await_close(mut socket: impl AsyncRead + AsyncWrite + Unpin) {
    _ = socket.shutdown().await;
    _ = tokio::io::copy(&mut socket, &mut tokio::io::sink()).await;
}

/// Polling `changed` takes a lock that connections share. The caller is a whole task, so its waker
/// never changes: the first poll registers it, and the later ones need only read a flag.
async fn has_begun(drain: &Drain) {
    let mut waiter = drain.clone();
    let mut changed = pin!(waiter.changed());
    let mut is_registered = false;
    poll_fn(|cx| match drain.has_changed() {
        Ok(false) if std::mem::replace(&mut is_registered, true) => Poll::Pending,
        _ => changed.as_mut().poll(cx).map(drop),
    })
    .await;
}

async fn is_out_of_time(drain: &mut Drain, timeout: Option<Duration>) {
    // If the server has been dropped, nobody else keeps the time.
    if drain.wait_for(|&is_out| is_out).await.is_err() {
        Box::pin(sleep(timeout.unwrap_or(Duration::MAX))).await;
    }
}

/// The output of `work`, or `None` if `signal` comes first.
pub(super) async fn until<F: Future>(signal: impl Future, work: F) -> Option<F::Output> {
    let (mut signal, mut work) = (pin!(signal), pin!(work));
    // The signal goes first, so that it is seen although the work spends the whole budget.
    poll_fn(|cx| match signal.as_mut().poll(cx) {
        Poll::Ready(_) => Poll::Ready(None),
        Poll::Pending => work.as_mut().poll(cx).map(Some),
    })
    .await
}
