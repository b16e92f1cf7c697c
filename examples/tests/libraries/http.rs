//! axum, hyper and reqwest, through both ways of serving.

use std::net::SocketAddr;

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::WebSocketUpgrade;
use axum::routing::{any, get, post};
use futures_util::future::join_all;
use futures_util::{SinkExt, StreamExt};
use hyper::client::conn::{http1, http2};
use hyper::{Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::{Message, protocol::Role};

use crate::fixture::{Server, client, fetch, hello, listen, run, runtime};
use crate::gate::Gate;
use crate::outside::{Connection, Host};

#[test]
fn reqwest_round_trips_large_bodies_over_http1_and_http2() {
    run(async {
        let app = Router::new().route("/", post(async |body: Bytes| body));
        let clients = [
            (Version::HTTP_11, client().build().unwrap()),
            (
                Version::HTTP_2,
                client().http2_prior_knowledge().build().unwrap(),
            ),
        ];
        for server in Server::BOTH {
            // A name, so that the lookup on tokio's blocking pool is part of the test.
            let url = format!(
                "http://localhost:{}/",
                server.spawn(app.clone()).await.port()
            );
            for (version, client) in &clients {
                let exchange = |n: u8| {
                    let request = client.post(&url).body(vec![n; 300_000]);
                    async move {
                        let response = request.send().await.unwrap();
                        assert_eq!(response.version(), *version);
                        assert!(response.bytes().await.unwrap() == vec![n; 300_000]);
                    }
                };
                join_all((0..8).map(exchange)).await;
            }
        }
    });
}

async fn socket(address: SocketAddr) -> TokioIo<TcpStream> {
    TokioIo::new(TcpStream::connect(address).await.unwrap())
}

async fn text(response: hyper::Result<Response<hyper::body::Incoming>>) -> Bytes {
    to_bytes(Body::new(response.unwrap().into_body()), usize::MAX)
        .await
        .unwrap()
}

#[test]
fn bare_hyper_speaks_both_versions_on_either_executor() {
    use hyper::server::conn as server;
    run(async {
        let (listener, address) = listen().await;
        dunlin::spawn(async move {
            let service = hyper::service::service_fn(async |request: Request<_>| {
                hyper::http::Result::Ok(Response::new(format!("{:?}", request.version())))
            });
            let accept = async || TokioIo::new(listener.accept().await.unwrap().0);
            dunlin::spawn(server::http1::Builder::new().serve_connection(accept().await, service));
            let on_tokio = server::http2::Builder::new(TokioExecutor::new());
            dunlin::spawn(on_tokio.serve_connection(accept().await, service));
            let on_dunlin = server::http2::Builder::new(dunlin::hyper::Executor);
            dunlin::spawn(on_dunlin.serve_connection(accept().await, service));
        });
        let request = || Request::get("http://test/").body(String::new()).unwrap();

        let (mut sender, connection) = http1::handshake(socket(address).await).await.unwrap();
        dunlin::spawn(connection);
        assert_eq!(text(sender.send_request(request()).await).await, "HTTP/1.1");

        for _ in 0..2 {
            let handshake = http2::handshake(dunlin::hyper::Executor, socket(address).await);
            let (mut sender, connection) = handshake.await.unwrap();
            dunlin::spawn(connection);
            assert_eq!(text(sender.send_request(request()).await).await, "HTTP/2.0");
        }
    });
}

pub(crate) fn websocket_echo() -> Router {
    let echo = async |upgrade: WebSocketUpgrade| {
        upgrade.on_upgrade(async |mut socket| {
            while let Some(Ok(message)) = socket.recv().await {
                // This runs in a task that axum spawned on tokio.
                let message = dunlin::spawn(async { message }).await.unwrap();
                socket.send(message).await.unwrap();
            }
        })
    };
    Router::new().route("/", any(echo))
}

pub(crate) async fn assert_echoes<S>(mut socket: WebSocketStream<S>)
where
    S: tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin,
{
    for message in [Message::text("hello"), Message::binary(vec![9; 200_000])] {
        socket.send(message.clone()).await.unwrap();
        assert!(socket.next().await.unwrap().unwrap() == message);
    }
}

#[test]
fn websockets_echo_over_http1() {
    run(async {
        for server in Server::BOTH {
            let stream = TcpStream::connect(server.spawn(websocket_echo()).await)
                .await
                .unwrap();
            assert_echoes(
                tokio_tungstenite::client_async("ws://test/", stream)
                    .await
                    .unwrap()
                    .0,
            )
            .await;
        }
    });
}

pub(crate) async fn websocket_over_http2(
    sender: &mut http2::SendRequest<String>,
) -> WebSocketStream<TokioIo<hyper::upgrade::Upgraded>> {
    let request = Request::connect("http://test/")
        .extension(hyper::ext::Protocol::from_static("websocket"))
        .header("sec-websocket-version", "13");
    let response = sender
        .send_request(request.body(String::new()).unwrap())
        .await;
    let stream = TokioIo::new(hyper::upgrade::on(response.unwrap()).await.unwrap());
    WebSocketStream::from_raw_socket(stream, Role::Client, None).await
}

#[test]
fn websockets_echo_over_http2() {
    run(async {
        for server in Server::BOTH {
            let address = server.spawn(websocket_echo()).await;
            let handshake = http2::handshake(TokioExecutor::new(), socket(address).await);
            let (mut sender, connection) = handshake.await.unwrap();
            dunlin::spawn(connection);
            assert_echoes(websocket_over_http2(&mut sender).await).await;
        }
    });
}

#[test]
fn handlers_spawn_on_both_runtimes() {
    run(async {
        let handler = async || {
            let inner = tokio::spawn(async { dunlin::spawn(async { "deep" }).await.unwrap() });
            inner.await.unwrap()
        };
        for server in Server::BOTH {
            let address = server.spawn(hello().route("/spawn", get(handler))).await;
            assert_eq!(fetch(address, "/spawn").await, "deep");
        }
    });
}

#[test]
fn dunlin_serve_uses_both_workers() {
    for host in Host::ALL {
        let gate = Gate::default();
        let meet = async move || {
            gate.meet(2);
            format!("{:?}", dunlin::runtime::worker_index())
        };
        let (runtime, app) = (runtime(), Router::new().route("/", get(meet)));
        host.serve(&runtime, Server::Dunlin, app, |address| {
            let mut connections = [(); 2].map(|()| Connection::open(address));
            connections.iter_mut().for_each(|it| it.request("/"));
            let [first, second] = connections.map(|mut it| it.response());
            assert_ne!(first, second);
        });
    }
}
