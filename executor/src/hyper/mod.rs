//! HTTP servers whose connections are dunlin tasks.
//!
//! `axum::serve` works on dunlin unchanged, but it starts connections with `tokio::spawn`.
//! [`serve`] takes its place: its connections are listed in dumps, a handler that blocks is named,
//! and silent clients are closed.
//!
//! ```
//! use axum::{Router, routing::get};
//!
//! #[dunlin::main]
//! async fn main() -> std::io::Result<()> {
//!     let app = Router::new().route("/", get(async || "hello"));
//!     let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
//!     let ctrl_c = async { tokio::signal::ctrl_c().await.unwrap() };
//! #   drop(ctrl_c);
//! #   let ctrl_c = async {};
//!     dunlin::hyper::serve(listener, app).with_graceful_shutdown(ctrl_c).await
//! }
//! ```

// `server` has the settings, `accept` the loop and the drain, and `connection` one task. hyper shows
// nothing of a connection's state, so `stream` and `requests` note what passes in an `activity`, with
// the help of `framing`. From that, `deadline` times what the client owes.
mod accept;
mod activity;
mod app;
mod connection;
mod deadline;
mod framing;
mod listener;
mod requests;
mod server;
mod socket;
mod stream;
mod timer;

pub use app::App;
pub use listener::Listener;
pub use requests::StreamExecutor;
pub use server::{Serve, serve};
pub use socket::Socket;

/// Runs hyper's background futures, such as HTTP/2 streams, as dunlin tasks.
///
/// It takes the place of `hyper_util::rt::TokioExecutor`, in servers and in clients, and like
/// [`spawn`](crate::spawn) it panics when it is used outside a runtime.
///
/// ```
/// let builder = hyper::server::conn::http2::Builder::new(dunlin::hyper::Executor);
/// ```
#[derive(Clone, Copy, Debug, Default)]
pub struct Executor;

impl Executor {
    /// The executor, spelled as `TokioExecutor::new()` is.
    pub fn new() -> Self {
        Self
    }
}

impl<F> hyper::rt::Executor<F> for Executor
where
    F: Future<Output: Send> + Send + 'static,
{
    fn execute(&self, future: F) {
        crate::spawn(future);
    }
}
