//! What `dunlin::hyper::serve` promises beyond answering requests.

use std::future::ready;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{ConnectInfo, Path};
use axum::routing::get;
use dunlin::hyper::serve;
use dunlin::runtime::Handle;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::sleep;

use crate::fixture::{
    Pipes, Server, client, fetch, fetch_on, get_request, hello, listen, read_until,
    read_until_closed, run, run_paused,
};
use crate::http::{assert_echoes, websocket_echo};
use crate::support::DEADLINE;

const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: test\r\n\r\n";

#[test]
fn it_takes_a_make_service() {
    run(async {
        let (listener, address) = listen().await;
        let server = serve(listener, hello().into_make_service());
        assert_eq!(server.local_addr().unwrap(), address);
        dunlin::spawn(server.into_future());
        assert_eq!(fetch(address, "/").await, "hello");
    });
}

#[test]
fn it_tells_a_handler_the_peers_address() {
    run(async {
        let (listener, address) = listen().await;
        let handler = async |ConnectInfo(peer): ConnectInfo<SocketAddr>| peer.to_string();
        let app = Router::new().route("/", get(handler));
        dunlin::spawn(
            serve(
                listener,
                app.into_make_service_with_connect_info::<SocketAddr>(),
            )
            .into_future(),
        );
        let stream = TcpStream::connect(address).await.unwrap();
        assert_eq!(
            stream.local_addr().unwrap().to_string(),
            fetch_on(stream, "/").await
        );
    });
}

#[test]
fn a_make_service_that_fails_refuses_only_that_connection() {
    run(async {
        let (listener, address) = listen().await;
        let mut is_first = true;
        let make = tower::service_fn(move |_: SocketAddr| {
            ready(if std::mem::take(&mut is_first) {
                Err("not this one")
            } else {
                Ok(hello())
            })
        });
        dunlin::spawn(serve(listener, make).into_future());
        assert_eq!(
            read_until_closed(TcpStream::connect(address).await.unwrap()).await,
            b""
        );
        assert_eq!(fetch(address, "/").await, "hello");
    });
}

#[test]
fn responses_of_every_size_around_a_kibibyte_arrive_whole() {
    run(async {
        let text = |length: usize| "0123456789".repeat(110)[..length].to_owned();
        let app = Router::new().route("/{length}", get(async move |Path(length)| text(length)));
        let address = Server::Dunlin.spawn(app).await;
        for length in (0..2).chain(860..1030) {
            assert_eq!(fetch(address, &format!("/{length}")).await, text(length));
        }
    });
}

#[cfg(unix)]
#[test]
fn it_listens_on_a_unix_socket() {
    run(async {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("socket");
        dunlin::spawn(serve(tokio::net::UnixListener::bind(&path).unwrap(), hello()).into_future());
        let stream = tokio::net::UnixStream::connect(&path).await.unwrap();
        assert_eq!(fetch_on(stream, "/").await, "hello");
    });
}

#[test]
fn a_connection_is_a_dunlin_task_spawned_at_the_callers_line() {
    run(async {
        let (listener, address) = listen().await;
        let app = Router::new().route("/", get(async || Handle::current().dump().to_string()));
        let (server, line) = (serve(listener, app), line!());
        dunlin::spawn(server.into_future());
        let dump = fetch(address, "/").await;
        assert!(
            dump.contains("http connection") && dump.contains(&format!("serve.rs:{line}")),
            "{dump}"
        );
    });
}

#[test]
fn at_the_limit_on_connections_the_next_client_waits_and_nobody_is_dropped() {
    run_paused(async {
        let (listener, pipes) = Pipes::listen();
        let app = websocket_echo().nest("/more", hello());
        dunlin::spawn(serve(listener, app).max_connections(2).into_future());
        let upgraded = tokio_tungstenite::client_async("ws://test/", pipes.connect());
        let upgraded = upgraded.await.unwrap().0;
        let mut idle = pipes.send(get_request("/more")).await;
        let waiting = dunlin::spawn(fetch_on(pipes.connect(), "/more"));
        sleep(Duration::from_secs(20)).await;
        assert!(!waiting.is_finished());
        assert_echoes(upgraded).await;
        assert_eq!(waiting.await.unwrap(), "hello");
        read_until(&mut idle, "hello").await;
        assert_eq!(fetch_on(idle, "/more").await, "hello");
    });
}

#[test]
#[should_panic = "`max_connections` must be at least 1"]
fn a_limit_of_no_connections_is_refused() {
    _ = serve(Pipes::listen().0, hello()).max_connections(0);
}

#[test]
fn hypers_own_options_apply() {
    run_paused(async {
        let (listener, pipes) = Pipes::listen();
        let server = serve(listener, hello()).configure(|builder| {
            builder.http1().max_headers(1).title_case_headers(true);
        });
        dunlin::spawn(server.into_future());
        read_until(&mut pipes.send(REQUEST).await, "Content-Length").await;
        let two_headers = pipes.send("GET / HTTP/1.1\r\na: 1\r\nb: 2\r\n\r\n").await;
        assert!(
            read_until_closed(two_headers)
                .await
                .starts_with(b"HTTP/1.1 431")
        );
    });
}

#[test]
fn it_takes_a_listener_of_the_applications_own() {
    /// It fails once, and then gives one connection.
    struct Flaky(Vec<io::Result<DuplexStream>>);

    impl dunlin::hyper::Listener for Flaky {
        type Stream = DuplexStream;
        type Address = u8;

        async fn accept(&mut self) -> io::Result<(DuplexStream, u8)> {
            match self.0.pop() {
                Some(stream) => Ok((stream?, 7)),
                None => std::future::pending().await,
            }
        }

        fn local_addr(&self) -> io::Result<u8> {
            Ok(0)
        }
    }

    run_paused(async {
        let (client, server) = tokio::io::duplex(100);
        let listener = Flaky(vec![Ok(server), Err(io::Error::other("not yet"))]);
        let handler = async |ConnectInfo(peer): ConnectInfo<u8>| peer.to_string();
        let make = tower::service_fn(move |peer: u8| {
            let app = Router::new().route("/", get(handler));
            ready(io::Result::Ok(
                app.layer(axum::Extension(ConnectInfo(peer))),
            ))
        });
        dunlin::spawn(serve(listener, make).into_future());
        assert_eq!(fetch_on(client, "/").await, "7");
    });
}

#[test]
fn graceful_shutdown_answers_requests_in_flight_and_closes_the_rest() {
    run(async {
        let (entered, gate) = (Arc::new(Semaphore::new(0)), Arc::new(Semaphore::new(0)));
        let semaphores = (entered.clone(), gate.clone());
        let held = async move || {
            semaphores.0.add_permits(1);
            semaphores.1.acquire().await.unwrap().forget();
            "finished"
        };
        let (listener, address) = listen().await;
        let (stop, stopped) = oneshot::channel();
        // With no header timeout, only the shutdown can close the idle connections.
        let server = serve(listener, hello().route("/held", get(held))).header_timeout(None);
        let server = server.with_graceful_shutdown(async { stopped.await.unwrap() });
        let server = dunlin::spawn(server.into_future());

        let silent = TcpStream::connect(address).await.unwrap();
        let mut idle = TcpStream::connect(address).await.unwrap();
        idle.write_all(REQUEST).await.unwrap();
        idle.read_u8().await.unwrap();
        let in_flight = [client(), client().http2_prior_knowledge()].map(|client| {
            let request = client
                .build()
                .unwrap()
                .get(format!("http://{address}/held"));
            dunlin::spawn(async { request.send().await?.text().await })
        });
        entered.acquire_many(2).await.unwrap().forget();

        stop.send(()).unwrap();
        read_until_closed(silent).await;
        read_until_closed(idle).await;
        assert!(
            TcpStream::connect(address).await.is_err(),
            "the listener is closed"
        );
        assert!(!server.is_finished());

        gate.add_permits(2);
        for request in in_flight {
            assert_eq!(request.await.unwrap().unwrap(), "finished");
        }
        server.await.unwrap().unwrap();
    });
}

#[test]
fn dropping_the_server_closes_its_idle_connections() {
    run(async {
        let (listener, address) = listen().await;
        let server = dunlin::spawn(serve(listener, hello()).header_timeout(None).into_future());
        let mut idle = TcpStream::connect(address).await.unwrap();
        idle.write_all(REQUEST).await.unwrap();
        idle.read_u8().await.unwrap();
        server.abort();
        assert!(read_until_closed(idle).await.ends_with(b"hello"));
    });
}

#[test]
fn a_handler_that_blocks_its_thread_holds_up_no_other_connection() {
    run(async {
        let (release, released) = std::sync::mpsc::channel();
        let (entered, released) = (Arc::new(Semaphore::new(0)), Arc::new(Mutex::new(released)));
        let announce = entered.clone();
        let blocking = async move || {
            announce.add_permits(1);
            released.lock().unwrap().recv_timeout(DEADLINE).unwrap()
        };
        let address = Server::Dunlin
            .spawn(hello().route("/block", get(blocking)))
            .await;
        let blocked = dunlin::spawn(fetch(address, "/block"));
        entered.acquire().await.unwrap().forget();
        for _ in 0..8 {
            assert_eq!(fetch(address, "/").await, "hello");
        }
        release.send("released").unwrap();
        assert_eq!(blocked.await.unwrap(), "released");
    });
}
