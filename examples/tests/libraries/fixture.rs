//! Runtimes, servers and clients that the tests share.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Path;
use axum::routing::{any, get};
use dunlin::runtime::{Builder, Runtime};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::support::DEADLINE;

pub(crate) fn builder(workers: usize, tokio_pool: bool) -> Builder {
    let mut builder = Builder::new();
    builder.worker_threads(workers).tokio_pool(tokio_pool);
    builder
}

pub(crate) fn runtime() -> Runtime {
    builder(2, false).build().unwrap()
}

/// Runs a test as a task on two workers, under a deadline.
pub(crate) fn run(test: impl Future<Output = ()> + Send + 'static) {
    run_on(runtime(), test);
}

/// As `run`, by default and then with `tokio_pool(true)`.
pub(crate) fn run_under_both_settings<F>(test: impl Fn() -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    for tokio_pool in [false, true] {
        println!("tokio_pool({tokio_pool})");
        run_on(builder(2, tokio_pool).build().unwrap(), test());
    }
}

pub(crate) fn run_on(runtime: Runtime, test: impl Future<Output = ()> + Send + 'static) {
    let task = runtime.spawn(test);
    let ended = runtime.block_on(async { tokio::time::timeout(DEADLINE, task).await });
    runtime.shutdown_timeout(DEADLINE);
    ended.expect("the test hung").unwrap();
}

pub(crate) async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// The two ways to serve an axum application.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Server {
    Axum,
    Dunlin,
}

impl Server {
    pub(crate) const BOTH: [Self; 2] = [Self::Axum, Self::Dunlin];

    pub(crate) fn serve(
        self,
        listener: TcpListener,
        app: Router,
    ) -> Pin<Box<dyn Future<Output = io::Result<()>> + Send>> {
        match self {
            Self::Axum => Box::pin(axum::serve(listener, app).into_future()),
            Self::Dunlin => dunlin::hyper::serve(listener, app).into_future(),
        }
    }

    pub(crate) async fn spawn(self, app: Router) -> SocketAddr {
        let (listener, address) = listen().await;
        dunlin::spawn(self.serve(listener, app));
        address
    }
}

pub(crate) fn hello() -> Router {
    Router::new().route("/", get(async || "hello"))
}

pub(crate) fn client() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy()
}

/// The body of a successful response to `GET path`, on a connection of its own.
pub(crate) async fn fetch(address: SocketAddr, path: &str) -> String {
    fetch_on(TcpStream::connect(address).await.unwrap(), path).await
}

pub(crate) async fn fetch_on(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    path: &str,
) -> String {
    let request = format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let response = String::from_utf8(read_until_closed(stream).await).unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response:?}");
    response.split_once("\r\n\r\n").unwrap().1.into()
}

/// What arrives before the peer closes or resets the connection.
pub(crate) async fn read_until_closed(mut stream: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    if let Err(error) = stream.read_to_end(&mut bytes).await {
        assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
    }
    bytes
}

/// The clients' side of a listener that is in memory.
#[derive(Clone)]
pub(crate) struct Pipes(mpsc::UnboundedSender<DuplexStream>);

impl Pipes {
    pub(crate) fn listen() -> (mpsc::UnboundedReceiver<DuplexStream>, Self) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (receiver, Self(sender))
    }

    pub(crate) fn connect(&self) -> DuplexStream {
        let (client, server) = tokio::io::duplex(64 << 10);
        self.0.send(server).expect("the listener is closed");
        client
    }

    pub(crate) async fn send(&self, bytes: impl AsRef<[u8]>) -> DuplexStream {
        let mut stream = self.connect();
        stream.write_all(bytes.as_ref()).await.unwrap();
        stream
    }
}

/// Runs a test in virtual time, and fails if it takes a day of that.
pub(crate) fn run_paused(test: impl Future<Output = ()>) {
    let runtime = Builder::new_current_thread().start_paused(true).build();
    let bounded = async { tokio::time::timeout(Duration::from_secs(86_400), test).await };
    runtime.unwrap().block_on(bounded).expect("the test hung");
}

pub(crate) fn get_request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: test\r\n\r\n")
}

/// Reads up to and including `end`.
pub(crate) async fn read_until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut text = String::new();
    while !text.ends_with(end) {
        let byte = stream.read_u8().await;
        text.push(
            byte.unwrap_or_else(|_| panic!("closed after {text:?}"))
                .into(),
        );
    }
    text
}

/// `/sleep/N` answers after that many seconds, `/zeros/N` with that many bytes, and `/count` with the
/// length of the request's body, or the error.
pub(crate) fn assorted() -> Router {
    let sleep = async |Path(seconds)| {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        "late"
    };
    let count = async |body: Body| match to_bytes(body, usize::MAX).await {
        Ok(bytes) => format!("{} bytes", bytes.len()),
        Err(error) => format!("{error:?} failed"),
    };
    hello()
        .route("/sleep/{seconds}", any(sleep))
        .route("/zeros/{size}", any(async |Path(size)| vec![0_u8; size]))
        .route("/count", any(count))
}
