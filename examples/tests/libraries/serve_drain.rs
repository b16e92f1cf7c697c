//! The drain of `dunlin::hyper::serve` answers what has arrived, and waits for nothing else.

use std::io::{self, Read, Write};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::WebSocketUpgrade;
use axum::routing::{any, get};
use dunlin::task::JoinHandle;
use hyper::Request;
use hyper_util::rt::TokioIo;
use tokio::io::AsyncWriteExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::fixture::{
    Pipes, assorted, get_request, hello, listen, read_until, read_until_closed, run_paused, runtime,
};
use crate::http::{assert_echoes, websocket_echo, websocket_over_http2};
use crate::http2_client::{Client, DATA, END_STREAM, GO_AWAY, PING, WINDOW_UPDATE};
use crate::support::{DEADLINE, Drops};

const GRACE: Duration = Duration::from_millis(250);
const SECOND: Duration = Duration::from_secs(1);

struct Running {
    stop: oneshot::Sender<()>,
    task: JoinHandle<io::Result<()>>,
}

fn start(app: Router, drain_timeout: Option<Duration>) -> (Pipes, Running) {
    let ((listener, pipes), (stop, stopped)) = (Pipes::listen(), oneshot::channel());
    let server = dunlin::hyper::serve(listener, app).drain_timeout(drain_timeout);
    let server = server.with_graceful_shutdown(async { _ = stopped.await });
    let task = dunlin::spawn(server.into_future());
    (pipes, Running { stop, task })
}

impl Running {
    /// Begins the drain at once, and gives its length.
    fn drain(self) -> JoinHandle<Duration> {
        let start = Instant::now();
        drop(self.stop);
        dunlin::spawn(async move {
            self.task.await.unwrap().unwrap();
            start.elapsed()
        })
    }
}

fn count(responses: &[u8], text: &str) -> usize {
    String::from_utf8_lossy(responses).matches(text).count()
}

#[test]
fn requests_that_have_reached_the_sockets_are_answered() {
    const CLIENTS: usize = 20;

    let (runtime, request) = (runtime(), get_request("/"));
    for _ in 0..20 {
        let ((listener, address), (stop, stopped)) =
            (runtime.block_on(listen()), oneshot::channel::<()>());
        // The others are left in the backlog.
        let server = dunlin::hyper::serve(listener, hello()).max_connections(CLIENTS / 2);
        let server = runtime.spawn(
            server
                .with_graceful_shutdown(async { _ = stopped.await })
                .into_future(),
        );
        let mut clients = [(); CLIENTS].map(|()| std::net::TcpStream::connect(address).unwrap());
        for client in &mut clients {
            client.set_read_timeout(Some(DEADLINE)).unwrap();
            client.write_all(request.as_bytes()).unwrap();
        }
        drop(stop);
        for mut client in clients {
            let mut response = [0; 12];
            client.read_exact(&mut response).unwrap();
            assert_eq!(&response, b"HTTP/1.1 200");
        }
        runtime.block_on(server).unwrap().unwrap();
    }
}

#[test]
fn pipelined_requests_are_answered_and_the_last_response_says_so() {
    run_paused(async {
        let (pipes, server) = start(assorted(), None);
        let mut stream = pipes.send(get_request("/sleep/5").repeat(3)).await;
        sleep(SECOND).await;
        (stream
            .write_all(get_request("/sleep/5").repeat(300).as_bytes())
            .await)
            .unwrap();
        server.drain();
        let responses = read_until_closed(stream).await;
        assert_eq!(count(&responses, "late"), 303);
        assert_eq!(
            count(&responses[responses.len() - 150..], "connection: close"),
            1
        );
    });
}

#[test]
fn a_client_that_never_pauses_does_not_keep_the_drain_going() {
    for request in [
        get_request("/"),
        "GET / HTTP/1.0\r\nconnection: keep-alive\r\n\r\n".into(),
    ] {
        run_paused(async {
            let (pipes, server) = start(assorted(), None);
            let (reader, mut writer) = tokio::io::split(pipes.send(request.repeat(1500)).await);
            dunlin::spawn(
                async move { while writer.write_all(request.as_bytes()).await.is_ok() {} },
            );
            server.drain();
            let responses = read_until_closed(reader).await;
            assert_eq!(count(&responses, "hello"), 1024);
        });
    }
}

#[test]
fn idle_connections_are_closed_once_no_request_can_be_on_its_way() {
    run_paused(async {
        let (pipes, server) = start(assorted(), None);
        let (silent, idle) = (pipes.connect(), pipes.send(get_request("/") + "\r\n").await);
        let mut late = pipes.send(get_request("/")).await;
        read_until(&mut late, "hello").await;
        let drain = server.drain();
        sleep(GRACE / 2).await;
        late.write_all(get_request("/").as_bytes()).await.unwrap();
        assert_eq!(
            count(&read_until_closed(late).await, "connection: close"),
            1
        );
        assert_eq!(drain.await.unwrap(), GRACE);
        assert_eq!(read_until_closed(silent).await, b"");
        assert!(read_until_closed(idle).await.ends_with(b"hello"));
    });
}

#[test]
fn a_head_that_has_begun_gets_its_time() {
    run_paused(async {
        let ((pipes, server), request) = (start(assorted(), None), get_request("/"));
        let mut later = pipes.send(&request).await;
        read_until(&mut later, "hello").await;
        later.write_all(&request.as_bytes()[..9]).await.unwrap();
        let pipelined = pipes.send(get_request("/sleep/1") + &request[..9]).await;
        server.drain();
        sleep(SECOND * 20).await;
        for mut stream in [later, pipelined] {
            stream.write_all(&request.as_bytes()[9..]).await.unwrap();
            assert!(read_until_closed(stream).await.ends_with(b"hello"));
        }
    });
}

#[test]
fn an_idle_http2_client_is_sent_away_whether_or_not_it_answers_pings() {
    for (answers_pings, limit) in [(true, GRACE / 10), (false, SECOND)] {
        run_paused(async {
            let (pipes, server) = start(assorted(), None);
            let mut client = Client::new(pipes.connect()).await;
            client.answers_pings = answers_pings;
            sleep(SECOND).await;
            let drain = server.drain();
            assert!(client.receive_until_closed().await.contains(&GO_AWAY));
            drop(client);
            assert!(drain.await.unwrap() <= limit);
        });
    }
}

#[test]
fn an_http2_request_on_a_connection_that_is_not_yet_accepted_is_answered() {
    run_paused(async {
        let (pipes, server) = start(assorted(), None);
        let mut client = Client::new(pipes.connect()).await;
        client.get("/sleep/5").await;
        let drain = server.drain();
        assert_eq!(client.download(u32::MAX).await, "late".len());
        assert!(drain.await.unwrap() < SECOND * 7);
    });
}

#[test]
fn an_http2_response_that_waits_for_its_window_is_not_taken_for_idleness() {
    run_paused(async {
        let (pipes, server) = start(assorted(), None);
        let mut client = Client::with_window(pipes.connect(), 1000).await;
        client.get("/zeros/3000").await;
        assert_eq!(client.receive_until(DATA).await.length, 1000);
        server.drain();
        sleep(SECOND * 20).await;
        client
            .send(WINDOW_UPDATE, 0, 1, &2000_u32.to_be_bytes())
            .await;
        assert_eq!(client.download(u32::MAX).await, 2000);
    });
}

#[test]
fn websockets_are_not_waited_for_and_go_on() {
    run_paused(async {
        let (pipes, server) = start(
            websocket_echo().merge(Router::new().nest("/more", assorted())),
            None,
        );
        let over_http1 = tokio_tungstenite::client_async("ws://test/", pipes.connect());
        let over_http1 = over_http1.await.unwrap().0;

        let socket = TokioIo::new(pipes.connect());
        let handshake = hyper::client::conn::http2::handshake(dunlin::hyper::Executor, socket);
        let (mut sender, connection) = handshake.await.unwrap();
        dunlin::spawn(connection);
        let over_http2 = websocket_over_http2(&mut sender).await;
        let beside = Request::get("http://test/more/sleep/5").body(String::new());
        let beside = dunlin::spawn(sender.send_request(beside.unwrap()));

        let length = server.drain().await.unwrap();
        assert!(length > SECOND * 5 && length < SECOND * 7, "{length:?}");
        assert!(beside.is_finished() && beside.await.unwrap().is_ok());
        sleep(SECOND * 1000).await;
        assert_echoes(over_http1).await;
        assert_echoes(over_http2).await;
    });
}

#[test]
fn an_upgrade_that_is_asked_for_as_the_drain_begins_succeeds() {
    run_paused(async {
        let slow = async |upgrade: WebSocketUpgrade| {
            sleep(SECOND).await;
            upgrade.on_upgrade(async |_| ())
        };
        let (pipes, server) = start(Router::new().route("/", any(slow)), None);
        let stream = pipes.connect();
        server.drain();
        tokio_tungstenite::client_async("ws://test/", stream)
            .await
            .unwrap();
    });
}

#[test]
fn the_drain_timeout_closes_what_is_left_and_drops_its_handlers() {
    run_paused(async {
        let drops = Drops::new();
        let handlers = drops.clone();
        let endless = async move || {
            let _token = handlers.token();
            std::future::pending::<()>().await
        };
        let (pipes, server) = start(
            assorted().route("/endless", get(endless)),
            Some(SECOND * 10),
        );
        let in_time = pipes.send(get_request("/sleep/9")).await;
        let over_http1 = pipes.send(get_request("/endless")).await;
        let mut over_http2 = Client::new(pipes.connect()).await;
        over_http2.get("/endless").await;

        assert_eq!(server.drain().await.unwrap(), SECOND * 10);
        assert!(read_until_closed(in_time).await.ends_with(b"late"));
        assert_eq!(read_until_closed(over_http1).await, b"");
        assert!(!over_http2.receive_until_closed().await.contains(&DATA));
        sleep(SECOND).await;
        assert_eq!(drops.count(), 2);
    });
}

#[test]
fn a_connection_whose_service_is_still_being_made_is_answered() {
    run_paused(async {
        let (listener, pipes) = Pipes::listen();
        let make = tower::service_fn(async |()| {
            sleep(SECOND * 2).await;
            io::Result::Ok(hello())
        });
        let server = dunlin::hyper::serve(listener, make).with_graceful_shutdown(sleep(SECOND));
        dunlin::spawn(server.into_future());
        assert!(
            read_until_closed(pipes.send(get_request("/")).await)
                .await
                .ends_with(b"hello")
        );
    });
}

#[test]
fn an_http2_upload_goes_on_after_its_response() {
    for (answers_pings, pause) in [(true, SECOND * 20), (false, SECOND / 2)] {
        run_paused(async {
            let (sender, mut bodies) = tokio::sync::mpsc::unbounded_channel();
            let reads_later = async move |body: Body| {
                dunlin::spawn(async move { sender.send(to_bytes(body, usize::MAX).await) });
            };
            let (pipes, server) = start(Router::new().route("/", any(reads_later)), None);
            let mut client = Client::new(pipes.connect()).await;
            client.answers_pings = answers_pings;
            client.post("/").await;
            let drain = server.drain();
            client.receive_until(PING).await;
            for flags in [0, 0, 0, END_STREAM] {
                sleep(pause).await;
                client.send(DATA, flags, 1, b"ab").await;
            }
            assert_eq!(bodies.recv().await.unwrap().unwrap(), "abababab");
            assert!(drain.await.unwrap() < pause * 4 + SECOND * 3);
        });
    }
}

#[test]
fn an_http2_tunnel_whose_client_is_behind_is_not_waited_for() {
    run_paused(async {
        let flood = async |request: Request<Body>| {
            dunlin::spawn(async {
                let mut tunnel = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
                while tunnel.write_all(&[0; 1 << 14]).await.is_ok() {}
            });
        };
        let (pipes, server) = start(Router::new().fallback(flood), None);
        let mut client = Client::new(pipes.connect()).await;
        client.connect().await;
        client.receive_until(DATA).await;
        let drain = server.drain();
        for _ in 0..100 {
            sleep(SECOND / 10).await;
            client.receive_until(DATA).await;
        }
        assert_eq!(drain.await.unwrap(), SECOND);
    });
}

#[test]
fn the_drain_timeout_also_holds_for_a_server_that_is_dropped() {
    run_paused(async {
        let (pipes, server) = start(assorted(), Some(SECOND * 10));
        let stream = pipes.send(get_request("/sleep/100")).await;
        sleep(SECOND).await;
        let start = Instant::now();
        server.task.abort();
        assert_eq!(read_until_closed(stream).await, b"");
        assert_eq!(start.elapsed(), SECOND * 10);
    });
}
