//! `dunlin::hyper::serve` lets a slow client finish, though the system's buffers hide its progress.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::fixture::{listen, run};
use crate::http2_client::{Client, DATA, PING, WINDOW_UPDATE};
use crate::tls::Tls;

const TIMEOUT: Duration = Duration::from_secs(1);

fn zeros(size: usize) -> Router {
    Router::new().route("/", get(async move || vec![0_u8; size]))
}

/// The server cannot see into the client's buffer, so that must be small beside a timeout's worth.
async fn connect(address: std::net::SocketAddr) -> TcpStream {
    let socket = TcpSocket::new_v4().unwrap();
    socket.set_recv_buffer_size(128 << 10).unwrap();
    socket.connect(address).await.unwrap()
}

async fn assert_completes(stream: impl AsyncRead + AsyncWrite + Unpin, size: usize, rate: u32) {
    let mut client = Client::new(stream).await;
    client.get("/").await;
    assert_eq!(client.download(rate).await, size);
    // The server may have closed with the rest, and one ping, still in its system's buffer.
    for _ in 0..2 {
        client.receive_until(PING).await;
    }
}

fn assert_plain_download_completes(size: usize, bytes_per_second: u32) {
    run(async move {
        let (listener, address) = listen().await;
        let server = dunlin::hyper::serve(listener, zeros(size)).header_timeout(TIMEOUT);
        dunlin::spawn(server.into_future());
        assert_completes(connect(address).await, size, bytes_per_second).await;
    });
}

/// The server's system buffers up to 4 MiB, which is several timeouts' worth.
#[test]
fn a_slow_download_completes() {
    assert_plain_download_completes(6 << 20, 1_000_000);
}

/// The server has nothing left to write, and only its system knows that the client still reads.
#[cfg(target_os = "linux")]
#[test]
fn a_slow_download_that_fits_in_the_systems_buffer_completes() {
    assert_plain_download_completes(1 << 20, 300_000);
}

#[cfg(target_os = "linux")]
#[test]
fn a_slow_download_completes_through_tls() {
    run(async {
        let ((listener, address), tls) = (listen().await, Tls::new());
        let server = dunlin::hyper::serve(listener, zeros(1 << 20)).header_timeout(TIMEOUT);
        let acceptor = tls.acceptor.clone();
        dunlin::spawn(
            server
                .handshake(move |it| acceptor.accept(it))
                .into_future(),
        );
        assert_completes(tls.connect(connect(address).await).await, 1 << 20, 300_000).await;
    });
}

#[cfg(target_os = "linux")]
#[test]
fn an_http1_connection_is_kept_while_its_response_is_in_the_systems_buffer() {
    const SIZE: usize = 1 << 20;

    run(async {
        let (listener, address) = listen().await;
        let server = dunlin::hyper::serve(listener, zeros(SIZE)).header_timeout(TIMEOUT);
        dunlin::spawn(server.into_future());
        let mut stream = connect(address).await;
        for pause in [TIMEOUT * 5 / 2, Duration::ZERO] {
            (stream
                .write_all(b"GET / HTTP/1.1\r\nhost: test\r\n\r\n")
                .await)
                .unwrap();
            sleep(pause).await;
            while stream.read_u8().await.unwrap() != 0 {}
            stream.read_exact(&mut vec![0; SIZE - 1]).await.unwrap();
        }
    });
}

/// A closed socket would answer the client's frames with a reset, and drop what it had yet to send.
#[cfg(target_os = "linux")]
#[test]
fn a_drain_waits_for_a_response_that_is_in_the_systems_buffer() {
    const SIZE: usize = 1 << 20;

    run(async {
        let ((listener, address), (stop, stopped)) = (listen().await, oneshot::channel::<()>());
        let server = dunlin::hyper::serve(listener, zeros(SIZE));
        let server = dunlin::spawn(
            server
                .with_graceful_shutdown(async { _ = stopped.await })
                .into_future(),
        );
        let mut client = Client::new(connect(address).await).await;
        client.get("/").await;
        let mut received = client.receive_until(DATA).await.length;
        drop(stop);
        while received < SIZE {
            received += client.receive_until(DATA).await.length;
            client.send(WINDOW_UPDATE, 0, 0, &[0, 0, 0, 1]).await;
            sleep(Duration::from_millis(40)).await;
        }
        server.await.unwrap().unwrap();
    });
}
