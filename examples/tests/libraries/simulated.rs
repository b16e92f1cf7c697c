//! The server and hyper's client, over connections that a seed cuts into pieces.

use axum::Router;
use axum::body::{Body, Bytes, to_bytes};
use axum::http::Request;
use axum::routing::post;
use dunlin::sim;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Duration, sleep};

fn serve() -> sim::Connector {
    let (listener, echo) = (sim::Listener::new(), post(async |body: Bytes| body));
    let connector = listener.connector();
    dunlin::spawn(dunlin::hyper::serve(listener, Router::new().route("/", echo)).into_future());
    connector
}

#[dunlin::test(seeds = 100)]
async fn http2_streams_are_answered() -> Result<(), axum::BoxError> {
    let stream = TokioIo::new(serve().connect()?);
    let (client, connection) = http2::handshake(TokioExecutor::new(), stream).await?;
    dunlin::spawn(connection);
    let exchange = async |length| {
        let request = Request::post("http://test/").body(Body::from(vec![7; length]))?;
        let response = client.clone().send_request(request).await?;
        assert_eq!(
            to_bytes(Body::new(response.into_body()), usize::MAX).await?,
            vec![7; length]
        );
        Ok::<_, axum::BoxError>(())
    };
    tokio::try_join!(exchange(0), exchange(10), exchange(100_000)).map(drop)
}

#[dunlin::test(start_paused = true)]
async fn the_first_bytes_may_be_split_anywhere() -> std::io::Result<()> {
    let settings = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
    let request = b"POST / HTTP/1.1\r\ncontent-length: 0\r\n\r\n";
    // The type of the first frame is SETTINGS, or the text is "HTTP/".
    for (bytes, fourth) in [(&settings[..], 4), (request, b'P')] {
        for (first, rest) in (1..bytes.len()).map(|at| bytes.split_at(at)) {
            let (mut stream, mut answer) = (serve().connect()?, [0; 12]);
            stream.write_all(first).await?;
            sleep(Duration::from_millis(10)).await;
            stream.write_all(rest).await?;
            stream.read_exact(&mut answer).await?;
            assert!(
                answer[3] == fourth && !answer.ends_with(b"400"),
                "{first:?}"
            );
        }
    }
    Ok(())
}
