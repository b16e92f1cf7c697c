//! The accept loop, and the drain that follows it.

use std::io;
use std::panic::Location;
use std::pin::pin;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::connection::sealed::Handshake;
use super::connection::{self, Drain, Settings, until};
use super::{App, Listener, Socket};
use crate::job::{Origin, RequestSlot, Task};
use crate::scheduler::Scheduler;
use crate::sync::Arc;
use crate::tuning::RETRY;

/// How long to wait before trying again after an error that is not one client's own.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// The most connections that a drain still accepts. It is Linux's default limit on a backlog.
const MAX_BACKLOG: usize = 4096;

pub(super) struct Acceptor<A, H> {
    pub(super) app: A,
    pub(super) settings: Arc<Settings<H>>,
    pub(super) places: Option<std::sync::Arc<Semaphore>>,
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) caller: &'static Location<'static>,
}

impl<A, H> Acceptor<A, H> {
    pub(super) async fn run<L: Listener, Kind>(self, listener: L, signal: impl Future)
    where
        A: App<L::Address, Kind>,
        H: Handshake<L::Stream>,
    {
        let drain_timeout = self.settings.drain_timeout;
        let (sender, drain) = watch::channel(false);
        let mut serving = pin!(async {
            self.accept_all(listener, drain).await;
            sender.closed().await;
        });
        until(signal, serving.as_mut()).await;
        sender.send_replace(false);
        if timeout(drain_timeout.unwrap_or(Duration::MAX), serving)
            .await
            .is_err()
        {
            tracing::warn!(
                "the drain is out of time: closing connections whose requests are unfinished"
            );
            sender.send_replace(true);
        }
    }

    async fn accept_all<L: Listener, Kind>(mut self, mut listener: L, drain: Drain)
    where
        A: App<L::Address, Kind>,
        H: Handshake<L::Stream>,
    {
        let mut waiter = drain.clone();
        while let Some((accepted, place)) =
            until(waiter.changed(), accept(&mut listener, self.places.clone())).await
        {
            self.start(accepted, place, &drain).await;
        }
        for accepted in take_backlog(listener).await {
            self.start(accepted, None, &drain).await;
        }
    }

    async fn start<S, Address: std::fmt::Debug, Kind>(
        &mut self,
        (stream, peer): (S, Address),
        place: Option<OwnedSemaphorePermit>,
        drain: &Drain,
    ) where
        S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin + Send + 'static,
        A: App<Address, Kind>,
        H: Handshake<S>,
    {
        // A Unix client chooses its own address, which `Debug` escapes.
        let slot = RequestSlot::empty(format!("{peer:?}").into());
        match self.app.connect(peer).await {
            Ok(service) => {
                let (socket, settings) = (Socket::new(stream, place), self.settings.clone());
                let future = connection::serve(socket, service, settings, drain.clone());
                let origin = Origin::serving("http connection", self.caller, Some(slot));
                self.scheduler.spawn(Task { future }, origin);
            }
            Err(error) => tracing::warn!("no service for a connection: {error}"),
        }
    }
}

/// The next connection, once there is a place for it.
async fn accept<L: Listener>(
    listener: &mut L,
    places: Option<std::sync::Arc<Semaphore>>,
) -> ((L::Stream, L::Address), Option<OwnedSemaphorePermit>) {
    let place = match places {
        Some(places) => places.acquire_owned().await.ok(),
        None => None,
    };
    let mut is_failing = false;
    loop {
        let error = match listener.accept().await {
            Ok(accepted) => {
                if is_failing {
                    tracing::info!("accepting connections again");
                }
                return (accepted, place);
            }
            Err(error) => error,
        };
        if client_gave_up(&error) {
            tokio::task::yield_now().await;
        } else {
            if !std::mem::replace(&mut is_failing, true) {
                tracing::error!("cannot accept connections: {error}{}", limit_behind(&error));
            }
            sleep(PAUSE_AFTER_ERROR).await;
        }
    }
}

/// Closes the listener. Its waiting clients take themselves to be connected, and may have sent requests.
async fn take_backlog<L: Listener>(mut listener: L) -> Vec<(L::Stream, L::Address)> {
    // tokio polls for I/O before it fires a timer, so the listener then knows of them.
    sleep(RETRY).await;
    let attempts = (0..MAX_BACKLOG)
        .map_while(|_| tokio::task::unconstrained(listener.accept()).now_or_never());
    attempts.flatten().collect()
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
