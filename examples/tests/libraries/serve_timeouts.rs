//! `dunlin::hyper::serve` times only what a client owes. These run in virtual time, with its defaults.

use std::convert::Infallible;
use std::io;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::routing::{any, get};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, sleep};
use tokio_util::io::StreamReader;

use crate::fixture::{Pipes, assorted, get_request, read_until, read_until_closed, run_paused};
use crate::http2_client::{Client, DATA, END_STREAM, HEADERS, PING, WINDOW_UPDATE};
use crate::support::Drops;

const TIMEOUT: Duration = Duration::from_secs(30);
const PAUSE: Duration = Duration::from_secs(300);

fn start(app: Router) -> Pipes {
    let (listener, pipes) = Pipes::listen();
    dunlin::spawn(dunlin::hyper::serve(listener, app).into_future());
    pipes
}

fn post(path: &str, length: Option<usize>) -> String {
    let framing = length.map_or("transfer-encoding: chunked".into(), |it| {
        format!("content-length: {it}")
    });
    format!("POST {path} HTTP/1.1\r\nhost: test\r\n{framing}\r\n\r\n")
}

#[test]
fn silent_stalled_and_idle_clients_are_closed_at_the_timeout() {
    run_paused(async {
        let (pipes, request) = (start(assorted()), get_request("/"));
        let (preface, upload) = (
            "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
            post("/count", Some(1)) + "x",
        );
        let chunked = post("/count", None) + "0\r\n\r\n";
        for (sent, timeouts) in [
            ("", 1),
            (&request[..20], 1),
            (&request, 1),
            (&format!("{request}GET /"), 1),
            (&upload, 1),
            (&chunked, 1),
            (&get_request("/sleep/60"), 3),
            (&preface[..5], 1),
            (preface, 2),
        ] {
            let start = Instant::now();
            read_until_closed(pipes.send(sent).await).await;
            assert_eq!(start.elapsed(), TIMEOUT * timeouts, "{sent:?}");
        }
    });
}

#[test]
fn a_trickle_does_not_extend_the_time_for_a_head_and_each_request_does() {
    run_paused(async {
        let mut stream = start(assorted()).connect();
        for _ in 0..5 {
            sleep(TIMEOUT * 9 / 10).await;
            stream.write_all(get_request("/").as_bytes()).await.unwrap();
            read_until(&mut stream, "hello").await;
        }
        let chunked = post("/count", None) + "1\r\na\r\n0\r\n\r\n";
        stream.write_all(chunked.as_bytes()).await.unwrap();
        let start = Instant::now();
        stream.write_all(b"GET / HTTP/1.1\r\nslow: ").await.unwrap();
        while stream.write_all(b"z").await.is_ok() {
            sleep(Duration::from_secs(7)).await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(35));
    });
}

#[test]
fn a_handler_may_work_for_any_time_whatever_its_client_does() {
    run_paused(async {
        let pipes = start(assorted());
        let path = "/sleep/5000";
        for sent in [
            get_request(path),
            post(path, Some(2)) + "ab",
            post(path, Some(2)) + "a",
        ] {
            read_until(&mut pipes.send(sent).await, "late").await;
        }
        for answers_pings in [true, false] {
            let mut client = Client::new(pipes.connect()).await;
            client.answers_pings = answers_pings;
            client.get(path).await;
            assert_eq!(client.download(u32::MAX).await, "late".len());
        }
    });
}

#[test]
fn a_response_that_began_during_the_upload_is_not_cut() {
    const SIZE: usize = 24 << 20;

    run_paused(async {
        let answers_at_once = async |body: Body| {
            dunlin::spawn(to_bytes(body, usize::MAX));
            vec![0_u8; SIZE]
        };
        let pipes = start(Router::new().route("/", any(answers_at_once)));
        let mut stream = pipes.send(post("/", Some(2)) + "a").await;
        read_until(&mut stream, "\r\n\r\n").await;
        stream.write_all(b"b").await.unwrap();
        for _ in 0..24 {
            sleep(PAUSE * 9 / 10).await;
            stream.read_exact(&mut vec![0; SIZE / 24]).await.unwrap();
        }
    });
}

#[test]
fn an_upload_may_go_on_slowly_even_after_its_response() {
    for (length, piece, end) in [
        (Some(40), "ab\r\n", ""),
        (None, "4\r\nab\r\n\r\n", "0\r\n\r\n"),
    ] {
        run_paused(async {
            let (sender, mut lengths) = tokio::sync::mpsc::unbounded_channel();
            let reads_later = async move |body: Body| {
                let mut body = StreamReader::new(body.into_data_stream().map_err(io::Error::other));
                dunlin::spawn(async move { sender.send(body.read_exact(&mut [0; 40]).await) });
            };
            let pipes = start(Router::new().route("/", any(reads_later)));
            let mut stream = pipes.send(post("/", length)).await;
            for _ in 0..10 {
                sleep(PAUSE * 9 / 10).await;
                stream.write_all(piece.as_bytes()).await.unwrap();
            }
            stream.write_all(end.as_bytes()).await.unwrap();
            assert_eq!(lengths.recv().await.unwrap().unwrap(), 40);
        });
    }
}

#[test]
fn an_upload_that_stops_fails_its_body_and_is_closed() {
    run_paused(async {
        let pipes = start(assorted());
        let (head, chunked) = (post("/count", Some(9)), post("/count", None));
        for pieces in [
            [&head, ""],
            [&head, "12345678"],
            [&head[..20], &head[20..]],
            [&format!("\r\n{head}"), ""],
            [&(get_request("/") + &head), ""],
            [&chunked, ""],
            [&chunked, "5\r\nab"],
            [&chunked, "4\r\nab\r\n\r\n"],
        ] {
            let mut stream = pipes.send(pieces[0]).await;
            sleep(Duration::from_secs(pieces[1].len().min(1) as u64)).await;
            stream.write_all(pieces[1].as_bytes()).await.unwrap();
            let start = Instant::now();
            let response = read_until_closed(stream).await;
            let response = String::from_utf8(response).unwrap();
            assert!(response.contains("stopped sending"), "{response}");
            assert_eq!(start.elapsed(), PAUSE);
        }
    });
}

#[test]
fn an_http2_upload_that_its_handler_takes_slowly_is_answered() {
    run_paused(async {
        let slowly = async |body: Body| {
            let frames = body.into_data_stream().then(async |frame| {
                sleep(TIMEOUT / 3).await;
                frame.unwrap().len()
            });
            vec![0_u8; frames.collect::<Vec<_>>().await.iter().sum()]
        };
        let mut client = Client::new(start(Router::new().route("/", any(slowly))).connect()).await;
        client.receive_until(WINDOW_UPDATE).await;
        client.post("/").await;
        for flags in [&[0; 19][..], &[END_STREAM]].concat() {
            client.send(DATA, flags, 1, &[0; 16 << 10]).await;
        }
        assert_eq!(client.download(u32::MAX).await, 320 << 10);
    });
}

#[test]
fn an_http2_client_is_kept_for_as_long_as_it_answers_pings() {
    run_paused(async {
        let mut client = Client::new(start(assorted()).connect()).await;
        client.post("/count").await;
        for _ in 0..30 {
            client.receive_until(PING).await;
        }
        client.answers_pings = false;
        let start = Instant::now();
        client.receive_until_closed().await;
        assert_eq!(start.elapsed(), TIMEOUT * 2);
    });
}

#[test]
fn a_longer_interval_between_pings_closes_no_client() {
    run_paused(async {
        let (listener, pipes) = Pipes::listen();
        let server = dunlin::hyper::serve(listener, assorted()).configure(|builder| {
            builder.http2().keep_alive_interval(TIMEOUT * 20);
        });
        dunlin::spawn(server.into_future());
        let (mut client, start) = (Client::new(pipes.connect()).await, Instant::now());
        client.receive_until(PING).await;
        assert_eq!(start.elapsed(), TIMEOUT * 20);
    });
}

/// How long a client that never reads keeps an endless response alive, in whole timeouts.
fn timeouts_until_dropped(is_http2: bool, chunk: usize, pause: Duration) -> u64 {
    let mut timeouts = 0;
    run_paused(async {
        let drops = Drops::new();
        let bodies = drops.clone();
        let endless = async move || {
            Body::from_stream(stream::unfold(bodies.token(), move |token| async move {
                sleep(pause).await;
                Some((Ok::<_, Infallible>(vec![0_u8; chunk]), token))
            }))
        };
        let (mut stream, start) = (
            start(Router::new().route("/", get(endless))).connect(),
            Instant::now(),
        );
        if is_http2 {
            Client::new(&mut stream).await.get("/").await;
        } else {
            stream.write_all(get_request("/").as_bytes()).await.unwrap();
        }
        while drops.count() == 0 {
            sleep(Duration::from_secs(1)).await;
        }
        timeouts = start.elapsed().as_secs() / TIMEOUT.as_secs();
    });
    timeouts
}

#[test]
fn a_client_that_stops_reading_a_download_is_closed() {
    assert_eq!(timeouts_until_dropped(false, 1 << 20, Duration::ZERO), 11);
    assert_eq!(timeouts_until_dropped(true, 1 << 20, Duration::ZERO), 3);
}

#[test]
fn heartbeats_that_fit_in_a_silent_http2_clients_buffer_do_not_keep_it() {
    assert_eq!(timeouts_until_dropped(true, 1, Duration::from_secs(1)), 2);
}

#[test]
fn an_endless_header_timeout_is_none() {
    run_paused(async {
        let (listener, pipes) = Pipes::listen();
        let server = dunlin::hyper::serve(listener, assorted()).header_timeout(Duration::MAX);
        dunlin::spawn(server.into_future());
        let mut stream = pipes.connect();
        sleep(TIMEOUT * 1000).await;
        stream.write_all(get_request("/").as_bytes()).await.unwrap();
        read_until(&mut stream, "hello").await;
    });
}

#[test]
fn an_http2_head_cannot_be_trickled() {
    run_paused(async {
        let mut stream = Client::new(start(assorted()).connect()).await.stream;
        let (start, header) = (Instant::now(), [0, 1, 0, HEADERS, 0, 0, 0, 0, 1]);
        stream.write_all(&header).await.unwrap();
        while stream.write_all(b"z").await.is_ok() {
            sleep(Duration::from_secs(7)).await;
        }
        assert_eq!(start.elapsed(), Duration::from_secs(35));
    });
}

#[test]
fn a_timeout_of_zero_ends_an_unfinished_upload_at_once() {
    run_paused(async {
        let (listener, pipes) = Pipes::listen();
        let streams = [
            pipes.send(post("/count", Some(9)) + "a").await,
            pipes.send(post("/sleep/5", None)).await,
        ];
        let server = dunlin::hyper::serve(listener, assorted()).header_timeout(Duration::ZERO);
        dunlin::spawn(server.into_future());
        let start = Instant::now();
        for stream in streams {
            read_until_closed(stream).await;
        }
        assert!(start.elapsed() <= Duration::from_secs(5));
    });
}

#[test]
fn a_version_that_is_turned_off_gets_no_answer() {
    for is_http2_only in [false, true] {
        run_paused(async {
            let (listener, pipes) = Pipes::listen();
            let server = dunlin::hyper::serve(listener, assorted()).configure(|it| {
                *it = if is_http2_only {
                    it.clone().http2_only()
                } else {
                    it.clone().http1_only()
                };
            });
            dunlin::spawn(server.into_future());
            let over_http1 = read_until_closed(pipes.send(get_request("/")).await).await;
            assert_eq!(over_http1.is_empty(), is_http2_only);
            let mut client = Client::new(pipes.connect()).await;
            client.answers_pings = false;
            client.get("/").await;
            assert_eq!(
                client.receive_until_closed().await.contains(&DATA),
                is_http2_only
            );
        });
    }
}
