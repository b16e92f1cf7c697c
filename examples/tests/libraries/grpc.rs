//! tonic's server and channel. The messages are plain text, so that no code has to be generated.

use std::convert::Infallible;
use std::time::Duration;

use bytes::{Buf, BufMut};
use futures_util::{StreamExt, TryStreamExt, stream};
use hyper::http::uri::PathAndQuery;
use tokio::sync::{mpsc, oneshot};
use tonic::body::Body;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status, Streaming, client, server};
use tower::service_fn;

use crate::fixture::{listen, run_under_both_settings};

struct Text;

impl Codec for Text {
    type Encode = String;
    type Decode = String;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for Text {
    type Item = String;
    type Error = Status;

    fn encode(&mut self, text: String, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(text.as_bytes());
        Ok(())
    }
}

impl Decoder for Text {
    type Item = String;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<String>, Status> {
        let bytes = buffer.copy_to_bytes(buffer.remaining());
        Ok(Some(String::from_utf8(bytes.into()).unwrap()))
    }
}

async fn route(request: hyper::Request<Body>) -> Result<hyper::Response<Body>, Infallible> {
    let shout = service_fn(async |request: Request<String>| {
        let text = dunlin::spawn(async { request.into_inner().to_uppercase() });
        Ok(Response::new(text.await.unwrap()))
    });
    let shout_each = service_fn(async |request: Request<Streaming<String>>| {
        let texts = request.into_inner();
        Ok(Response::new(texts.map_ok(|text| text.to_uppercase())))
    });
    let mut grpc = server::Grpc::new(Text);
    Ok(match request.uri().path() {
        "/test/Shout" => grpc.unary(shout, request).await,
        "/test/ShoutEach" => grpc.streaming(shout_each, request).await,
        "/test/Hang" => std::future::pending().await,
        _ => Status::unimplemented("no such method").into_http(),
    })
}

#[derive(Clone)]
struct Client(client::Grpc<Channel>);

impl Client {
    async fn call(mut self, path: &'static str, request: Request<String>) -> Result<String, Code> {
        self.0.ready().await.unwrap();
        let response = self.0.unary(request, PathAndQuery::from_static(path), Text);
        (response.await.map(Response::into_inner)).map_err(|status| status.code())
    }
}

/// Runs `test` against a server, which must then shut down gracefully.
fn with_server<F: Future<Output = ()> + Send + 'static>(test: fn(Client) -> F) {
    run_under_both_settings(|| async move {
        let (listener, address) = listen().await;
        let (stop, stopped) = oneshot::channel();
        let server = dunlin::spawn(Server::builder().serve_with_incoming_shutdown(
            service_fn(route),
            TcpIncoming::from(listener).with_nodelay(Some(true)),
            async { stopped.await.unwrap() },
        ));
        let endpoint = Endpoint::from_shared(format!("http://{address}")).unwrap();
        for _ in 0..2 {
            test(Client(client::Grpc::new(endpoint.connect().await.unwrap()))).await;
        }
        stop.send(()).unwrap();
        server.await.unwrap().unwrap();
    });
}

#[test]
fn many_tasks_share_one_channel() {
    with_server(|client| async move {
        let call = |n| {
            let request = Request::new(format!("call {n}"));
            dunlin::spawn(client.clone().call("/test/Shout", request))
        };
        for (n, call) in Vec::from_iter((0..32).map(call)).into_iter().enumerate() {
            assert_eq!(call.await.unwrap(), Ok(format!("CALL {n}")));
        }
    });
}

#[test]
fn a_stream_goes_both_ways_in_turn() {
    with_server(|Client(mut grpc)| async move {
        let (sender, mut receiver) = mpsc::channel(1);
        let request = Request::new(stream::poll_fn(move |cx| receiver.poll_recv(cx)));
        let path = PathAndQuery::from_static("/test/ShoutEach");
        grpc.ready().await.unwrap();
        let mut answers = (grpc.streaming(request, path, Text).await.unwrap()).into_inner();
        for length in [1, 100, 300_000] {
            sender.send("z".repeat(length)).await.unwrap();
            assert!(answers.next().await.unwrap().unwrap() == "Z".repeat(length));
        }
        drop(sender);
        assert!(answers.next().await.is_none());
    });
}

#[test]
fn errors_and_deadlines_reach_the_caller() {
    with_server(|client| async move {
        let unknown = client
            .clone()
            .call("/test/Nothing", Request::new("".into()));
        assert_eq!(unknown.await, Err(Code::Unimplemented));
        let mut request = Request::new(String::new());
        request.set_timeout(Duration::from_millis(10));
        let late = client.call("/test/Hang", request).await;
        assert_eq!(late, Err(Code::Cancelled));
    });
}
