//! What can be served: a service, or something that makes one for each connection.

use std::error::Error;
use std::future::poll_fn;

use hyper::body::{Body, Incoming};
use hyper::{Request, Response};
use tower_service::Service;

pub(super) type BoxError = Box<dyn Error + Send + Sync>;

/// What [`serve`](super::serve) accepts as its application. There are two kinds:
///
/// - A tower service of HTTP requests, such as axum's `Router`. Each connection gets a clone.
/// - A tower service that takes the peer's `Address` and makes such a service, as axum's
///   `into_make_service()` and `into_make_service_with_connect_info::<SocketAddr>()` do.
///
/// Until a `Router` has been given its state, axum builds a handler's layers anew for each request.
/// For a router with no state, `.with_state(())` or `.into_make_service()` builds them once.
///
/// `Kind` tells the two apart, and is always inferred. The trait is sealed.
///
/// ```
/// use axum::{Router, extract::ConnectInfo, routing::get};
/// use std::net::SocketAddr;
///
/// async fn tell_address(listener: tokio::net::TcpListener) -> std::io::Result<()> {
///     let handler = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
///     let app = Router::new().route("/", get(handler));
///     dunlin::hyper::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await
/// }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be served",
    note = "expected a `Clone + Send` tower service of HTTP requests, or a service that makes one \
            from the peer's address",
    note = "an axum `Router<S>` needs its state first: call `.with_state(..)`"
)]
pub trait App<Address, Kind>: sealed::Connect<Address, Kind> {}

impl<A: sealed::Connect<Address, Kind>, Address, Kind> App<Address, Kind> for A {}

pub(super) mod sealed {
    use super::*;

    /// A name for the bounds that hyper puts on a connection's service.
    pub trait HttpService:
        Service<
            Request<Incoming>,
            Response = Response<Self::Body>,
            Error: Into<BoxError>,
            Future: Send,
        > + Clone
        + Send
        + 'static
    {
        type Body: Body<Data: Send, Error: Into<BoxError>> + Send + 'static;
    }

    impl<S, B> HttpService for S
    where
        S: Service<Request<Incoming>, Response = Response<B>, Error: Into<BoxError>, Future: Send>,
        S: Clone + Send + 'static,
        B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
    {
        type Body = B;
    }

    pub trait Connect<Address, Kind>: Send + 'static {
        type Service: HttpService;

        /// The service for a new connection from `peer`.
        fn connect(
            &mut self,
            peer: Address,
        ) -> impl Future<Output = Result<Self::Service, BoxError>> + Send;
    }

    pub enum Cloned {}

    impl<S: HttpService, Address: Send> Connect<Address, Cloned> for S {
        type Service = S;

        async fn connect(&mut self, _: Address) -> Result<S, BoxError> {
            Ok(self.clone())
        }
    }

    pub enum Made {}

    impl<M, Address: Send> Connect<Address, Made> for M
    where
        M: Service<Address, Response: HttpService, Error: Into<BoxError>, Future: Send>,
        M: Send + 'static,
    {
        type Service = M::Response;

        async fn connect(&mut self, peer: Address) -> Result<M::Response, BoxError> {
            poll_fn(|cx| self.poll_ready(cx))
                .await
                .map_err(Into::into)?;
            self.call(peer).await.map_err(Into::into)
        }
    }
}
