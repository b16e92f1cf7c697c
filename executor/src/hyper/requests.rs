//! Follows each request from its head until its response has been written: for the connection's
//! timer, and for the stall reports and dumps that name it.

use std::io::IoSlice;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use hyper::body::{Body, Buf, Frame, Incoming, SizeHint};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::service::Service;
use hyper::{Method, Request, Response, StatusCode, Version};
use pin_project_lite::pin_project;

use super::activity::{Activity, Token};
use crate::job::{Origin, RequestSlot, Running};
use crate::runtime;
use crate::scheduler::recorder;
use crate::sync::Arc;

fn with_slot<R>(act: impl FnOnce(&RequestSlot) -> R) -> Option<R> {
    Running::with(|running| running?.origin().request_slot().map(act))
}

/// Ends the request of the task that drops it.
struct InFlight {
    unanswered: Token,
    version: Version,
}

impl Drop for InFlight {
    fn drop(&mut self) {
        with_slot(RequestSlot::end);
    }
}

pub(super) struct Followed<S> {
    pub(super) service: S,
    pub(super) activity: Arc<Activity>,
}

impl<S, B> Service<Request<Incoming>> for Followed<S>
where
    S: Service<Request<Incoming>, Response = Response<B>>,
{
    type Response = Response<FollowedBody<B>>;
    type Error = S::Error;
    type Future = Handler<S::Future>;

    #[inline]
    fn call(&self, request: Request<Incoming>) -> Self::Future {
        let (activity, version) = (self.activity.clone(), request.version());
        recorder::note_new_request();
        with_slot(|slot| slot.begin(request.method().as_str(), request.uri().path()));
        activity.note_request(request.body().size_hint().exact());
        let is_whole_stream = version == Version::HTTP_2 && request.body().is_end_stream();
        Handler {
            in_flight: Some(InFlight {
                unanswered: activity.unanswered.clone(),
                version,
            }),
            working: is_whole_stream.then(|| activity.working.clone()),
            is_connect: request.method() == Method::CONNECT,
            activity,
            future: self.service.call(request),
        }
    }
}

pin_project! {
    pub(super) struct Handler<F> {
        // First, so that a destructor which blocks still counts as part of the request.
        #[pin]
        future: F,
        in_flight: Option<InFlight>,
        working: Option<Token>,
        is_connect: bool,
        activity: Arc<Activity>,
    }
}

impl<F: Future<Output = Result<Response<B>, E>>, B, E> Future for Handler<F> {
    type Output = Result<Response<FollowedBody<B>>, E>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let mut response = ready!(this.future.poll(cx))?;
        let in_flight = this.in_flight.take().expect("polled after its end");
        *this.working = None;
        let status = response.status();
        if status == StatusCode::SWITCHING_PROTOCOLS || *this.is_connect && status.is_success() {
            this.activity.has_upgraded.set(true);
        } else if in_flight.version != Version::HTTP_2 && this.activity.is_last_response() {
            (response.headers_mut()).insert(CONNECTION, HeaderValue::from_static("close"));
            // Or hyper would tell an HTTP/1.0 client to keep the connection all the same.
            *response.version_mut() = in_flight.version;
        }
        Poll::Ready(Ok(response.map(|body| FollowedBody { body, in_flight })))
    }
}

pin_project! {
    pub(super) struct FollowedBody<B> {
        #[pin]
        body: B,
        in_flight: InFlight,
    }
}

impl<B: Body> Body for FollowedBody<B> {
    type Data = FollowedData<B::Data>;
    type Error = B::Error;

    #[inline]
    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Self::Data>, B::Error>>> {
        let this = self.project();
        let is_http2 = this.in_flight.version == Version::HTTP_2;
        let follow = |data| FollowedData {
            data,
            _unanswered: is_http2.then(|| this.in_flight.unanswered.clone()),
        };
        this.body.poll_frame(cx).map_ok(|it| it.map_data(follow))
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// HTTP/2 keeps data that the client has no window for after the body has gone, and no write waits.
pub(super) struct FollowedData<D> {
    data: D,
    _unanswered: Option<Token>,
}

impl<D: Buf> Buf for FollowedData<D> {
    #[inline]
    fn remaining(&self) -> usize {
        self.data.remaining()
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        self.data.chunk()
    }

    #[inline]
    fn chunks_vectored<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        self.data.chunks_vectored(slices)
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.data.advance(count);
    }
}

/// The executor of the builder that [`Serve::configure`](super::Serve::configure) lends. It runs
/// HTTP/2's streams as tasks that show their requests.
#[derive(Clone, Copy, Debug)]
pub struct StreamExecutor(pub(super) &'static Location<'static>);

impl<F> hyper::rt::Executor<F> for StreamExecutor
where
    F: Future<Output: Send> + Send + 'static,
{
    fn execute(&self, future: F) {
        // hyper has just called the service, so the request that the connection shows is this one.
        let origin = Origin::serving("http stream", self.0, with_slot(RequestSlot::take));
        runtime::spawn_future(None, future, origin, None);
    }
}
