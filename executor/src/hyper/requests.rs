//! Shows each request on the task that serves it, from its head until its response has been sent.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::service::Service;
use hyper::{Request, Response};
use pin_project_lite::pin_project;

use crate::job::{Origin, RequestSlot, Running};
use crate::runtime;

fn with_slot<R>(act: impl FnOnce(&RequestSlot) -> R) -> Option<R> {
    Running::with(|running| running?.origin().request_slot().map(act))
}

/// Ends the request of the task that drops it.
struct InFlight;

impl Drop for InFlight {
    fn drop(&mut self) {
        with_slot(RequestSlot::end);
    }
}

pub(super) struct ShownService<S>(pub(super) S);

impl<S, B> Service<Request<Incoming>> for ShownService<S>
where
    S: Service<Request<Incoming>, Response = Response<B>>,
{
    type Response = Response<Shown<B>>;
    type Error = S::Error;
    type Future = Shown<S::Future>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        with_slot(|slot| slot.begin(request.method().as_str(), request.uri().path()));
        Shown {
            in_flight: Some(InFlight),
            inner: self.0.call(request),
        }
    }
}

pin_project! {
    /// A handler's future, and then its response's body.
    pub(super) struct Shown<T> {
        // First, so that a destructor which blocks still counts as part of the request.
        #[pin]
        inner: T,
        in_flight: Option<InFlight>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for Shown<F> {
    type Output = Result<Response<Shown<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let response = ready!(this.inner.poll(cx))?;
        let in_flight = this.in_flight.take();
        Poll::Ready(Ok(response.map(|inner| Shown { inner, in_flight })))
    }
}

impl<B: Body> Body for Shown<B> {
    type Data = B::Data;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        self.project().inner.poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Spawns HTTP/2's streams at the line of `serve`. hyper does that right after it has called the
/// service, so the request that the connection shows is the new stream's.
#[derive(Clone, Copy)]
pub(super) struct StreamSpawner(pub(super) &'static Location<'static>);

impl<F> hyper::rt::Executor<F> for StreamSpawner
where
    F: Future<Output: Send> + Send + 'static,
{
    fn execute(&self, future: F) {
        let origin = Origin::serving("http stream", self.0, with_slot(RequestSlot::take));
        runtime::spawn_future(None, future, origin, None);
    }
}
