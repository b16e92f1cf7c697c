//! `dunlin::hyper::serve` tells a slow HTTP/2 client from one that has gone silent.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use futures_util::stream;
use tokio::net::TcpSocket;

use crate::fixture::{hello, listen, runtime};
use crate::support::{DEADLINE, Drops, eventually};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const PING: u8 = 6;
const GO_AWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;

const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;

/// Its windows are so large that it has nothing to say during a download, unless it is pinged.
struct Client(TcpStream);

struct Frame {
    kind: u8,
    flags: u8,
    length: usize,
}

impl Client {
    fn new(mut stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        (stream.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")).unwrap();
        let (mut client, gibibyte) = (Self(stream), (1u32 << 30).to_be_bytes());
        let initial_window = [&[0, 4][..], &gibibyte].concat();
        client.send(SETTINGS, 0, 0, &initial_window);
        client.send(WINDOW_UPDATE, 0, 0, &gibibyte);
        client
    }

    fn send(&mut self, kind: u8, flags: u8, stream: u8, payload: &[u8]) {
        let head = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream];
        self.0.write_all(&[&head, payload].concat()).unwrap();
    }

    /// Sends `GET /`.
    fn request(&mut self) {
        let fields = b"\x82\x86\x84\x01\x04test";
        self.send(HEADERS, END_HEADERS | END_STREAM, 1, fields);
    }

    /// The next frame, after any answer that it asks for.
    fn receive(&mut self) -> Frame {
        let mut head = [0; 9];
        self.0.read_exact(&mut head).expect("cut off");
        let length = u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize;
        let (kind, flags, mut payload) = (head[3], head[4], vec![0; length]);
        self.0.read_exact(&mut payload).expect("cut off");
        match (kind, flags) {
            (SETTINGS, 0) => self.send(SETTINGS, ACK, 0, &[]),
            (PING, 0) => self.send(PING, ACK, 0, &payload),
            _ => assert_ne!(kind, GO_AWAY, "sent away"),
        }
        Frame {
            kind,
            flags,
            length,
        }
    }

    fn answer_pings(&mut self, count: usize) {
        for _ in 0..count {
            while self.receive().kind != PING {}
        }
    }

    /// The length of the response's body.
    fn download(&mut self, bytes_per_second: u32) -> usize {
        self.request();
        let mut received = 0;
        loop {
            let frame = self.receive();
            if frame.kind == DATA {
                received += frame.length;
                if frame.flags & END_STREAM != 0 {
                    return received;
                }
                std::thread::sleep(Duration::from_secs(frame.length as u64) / bytes_per_second);
            }
        }
    }
}

fn with_client(app: Router, header_timeout: Duration, test: impl FnOnce(Client)) {
    let runtime = runtime();
    let stream = runtime.block_on(async {
        let (listener, address) = listen().await;
        let server = dunlin::hyper::serve(listener, app).header_timeout(header_timeout);
        dunlin::spawn(server.into_future());
        let socket = TcpSocket::new_v4().unwrap();
        // The server cannot see into this buffer, so it must be small beside a timeout's worth.
        if header_timeout < DEFAULT_TIMEOUT {
            socket.set_recv_buffer_size(128 << 10).unwrap();
        }
        socket.connect(address).await.unwrap().into_std().unwrap()
    });
    test(Client::new(stream));
}

fn assert_download_completes(size: usize, bytes_per_second: u32, header_timeout: Duration) {
    let app = Router::new().route("/", get(async move || vec![0u8; size]));
    with_client(app, header_timeout, |mut client| {
        assert_eq!(client.download(bytes_per_second), size);
        // The server may have closed with the rest, and one ping, still in its system's buffer.
        client.answer_pings(2);
    });
}

/// The server's system buffers up to 4 MiB, which is several timeouts' worth.
#[test]
fn a_slow_download_completes() {
    assert_download_completes(6 << 20, 1_000_000, Duration::from_secs(1));
}

/// The server has nothing left to write, and only its system knows that the client still reads.
#[cfg(target_os = "linux")]
#[test]
fn a_slow_download_that_fits_in_the_systems_buffer_completes() {
    assert_download_completes(1 << 20, 300_000, Duration::from_secs(1));
}

#[test]
#[ignore = "takes four minutes"]
fn a_slow_download_completes_under_the_default_timeout() {
    assert_download_completes(12 << 20, 60_000, DEFAULT_TIMEOUT);
}

#[test]
fn an_idle_client_that_answers_pings_is_kept() {
    with_client(hello(), Duration::from_secs(1), |mut client| {
        client.answer_pings(3);
        assert_eq!(client.download(u32::MAX), "hello".len());
    });
}

/// The response is endless, and the client never reads it.
fn assert_silent_client_is_closed(chunk: usize, pause: Duration) {
    let drops = Drops::new();
    let bodies = drops.clone();
    let endless = async move || {
        Body::from_stream(stream::unfold(bodies.token(), move |token| async move {
            tokio::time::sleep(pause).await;
            Some((Ok::<_, Infallible>(vec![0u8; chunk]), token))
        }))
    };
    let app = Router::new().route("/", get(endless));
    with_client(app, Duration::from_secs(1), |mut client| {
        client.request();
        eventually(|| drops.count() == 1);
    });
}

#[test]
fn a_client_that_stops_reading_a_download_is_closed() {
    assert_silent_client_is_closed(1 << 20, Duration::ZERO);
}

#[test]
fn heartbeats_that_fit_in_a_silent_clients_buffer_do_not_keep_it() {
    assert_silent_client_is_closed(1, Duration::from_millis(100));
}
