//! A client's fault reaches only its own connection, and a shortage passes.

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::routing::{get, post};
use dunlin::runtime::Builder;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;

use crate::fixture::{Server, fetch, hello, read_until_closed, run, run_on};

fn app() -> Router {
    hello()
        .route("/upload", post(async |body: Bytes| body))
        .route("/large", get(async || vec![0u8; 16 << 20]))
        .route(
            "/panic",
            get(async || -> () { std::panic::resume_unwind(Box::new("planted")) }),
        )
}

async fn send(address: SocketAddr, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream.write_all(bytes).await.unwrap();
    stream
}

/// Clients that stop in a head, in a body, and without reading a response.
const HALF_DONE: [&[u8]; 4] = [
    b"",
    b"GET / HT",
    b"POST /upload HTTP/1.1\r\nhost: test\r\ncontent-length: 1000\r\n\r\nfew",
    b"GET /large HTTP/1.1\r\nhost: test\r\n\r\n",
];

#[test]
fn clients_that_stall_and_then_reset_harm_nobody() {
    run(async {
        for server in Server::BOTH {
            let address = server.spawn(app()).await;
            let mut stalled = Vec::new();
            for sent in HALF_DONE.repeat(2) {
                stalled.push(send(address, sent).await);
                assert_eq!(fetch(address, "/").await, "hello");
            }
            for stream in stalled {
                stream.set_zero_linger().unwrap();
                drop(stream);
                assert_eq!(fetch(address, "/").await, "hello");
            }
        }
    });
}

#[test]
fn garbage_is_refused_and_a_panic_ends_one_connection() {
    run(async {
        for server in Server::BOTH {
            let address = server.spawn(app()).await;
            let refusal =
                read_until_closed(send(address, b"\x16\x03\x01 no HTTP\r\n\r\n").await).await;
            assert!(refusal.starts_with(b"HTTP/1.1 400"));
            let panicked = send(address, b"GET /panic HTTP/1.1\r\nhost: test\r\n\r\n").await;
            assert_eq!(read_until_closed(panicked).await, b"");
            assert_eq!(fetch(address, "/").await, "hello");
        }
    });
}

#[test]
fn an_endless_head_is_cut_off() {
    run(async {
        let address = Server::Dunlin.spawn(app()).await;
        let mut stream = send(address, b"GET / HTTP/1.1\r\nlong: ").await;
        let flood = stream.write_all(&vec![b'z'; 64 << 20]).await;
        assert!(flood.is_err());
        assert_eq!(fetch(address, "/").await, "hello");
    });
}

#[test]
fn a_flood_of_requests_does_not_starve_another_client_of_the_same_worker() {
    for server in Server::BOTH {
        run_on(
            Builder::new().worker_threads(1).build().unwrap(),
            async move {
                let address = server.spawn(app()).await;
                let (mut reader, mut writer) =
                    TcpStream::connect(address).await.unwrap().into_split();
                let flooding = Arc::new(Notify::new());
                let answered = flooding.clone();
                let pipeline = b"GET / HTTP/1.1\r\nhost: test\r\n\r\n".repeat(1000);
                let flood =
                    dunlin::spawn(
                        async move { while writer.write_all(&pipeline).await.is_ok() {} },
                    );
                dunlin::spawn(async move {
                    while let Ok(1..) = reader.read(&mut [0; 16_384]).await {
                        answered.notify_one();
                    }
                });
                flooding.notified().await;
                for _ in 0..3 {
                    assert_eq!(fetch(address, "/").await, "hello");
                }
                assert!(!flood.is_finished());
            },
        );
    }
}

#[cfg(unix)]
#[test]
fn running_out_of_descriptors_is_named_and_passes() {
    use crate::fixture::{fetch_on, listen};
    use crate::traces::Log;

    crate::support::isolated(|| {
        let log = Log::install();
        crate::support::limits::set_limit(libc::RLIMIT_NOFILE as _, 128);
        run(async move {
            let (listener, address) = listen().await;
            let waiting = TcpStream::connect(address).await.unwrap();
            let hoard: Vec<_> =
                std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()).collect();
            dunlin::spawn(Server::Dunlin.serve(listener, app()));
            while !log.text().contains("RLIMIT_NOFILE") {
                tokio::time::sleep(std::time::Duration::from_millis(5)).await;
            }
            // Long enough for several more attempts, which must not be logged.
            tokio::time::sleep(std::time::Duration::from_millis(200)).await;
            drop(hoard);
            assert_eq!(fetch_on(waiting, "/").await, "hello");
            assert_eq!(log.text().matches("cannot accept").count(), 1);
            assert!(log.text().contains("accepting connections again"));
        });
    });
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_threads_is_named_and_passes() {
    use crate::support::limits::{set_limit, status_bytes};

    // Root has no limit on threads, so they are refused room for their stacks.
    const STACK: usize = 2 << 30;

    crate::support::isolated(|| {
        let mut builder = Builder::new();
        builder.worker_threads(2).thread_stack_size(STACK);
        let runtime = builder.build().unwrap();
        // Smaller mappings must fit: std aborts if a thread that is starting gets no signal stack.
        let limit = status_bytes("VmSize:") + STACK / 2;
        set_limit(libc::RLIMIT_AS as _, limit as _);
        let refusal = builder.build().unwrap_err().to_string();
        assert!(refusal.contains("ulimit"), "{refusal}");

        run_on(runtime, async {
            let offload = async || dunlin::task::spawn_blocking(|| "offloaded").await.unwrap();
            let address = Server::Dunlin
                .spawn(app().route("/offload", get(offload)))
                .await;
            let refusal = dunlin::spawn(offload()).await.unwrap_err().to_string();
            assert!(refusal.contains("thread"), "{refusal}");
            assert_eq!(fetch(address, "/").await, "hello");

            set_limit(libc::RLIMIT_AS as _, libc::RLIM_INFINITY);
            assert_eq!(fetch(address, "/offload").await, "offloaded");
        });
    });
}
