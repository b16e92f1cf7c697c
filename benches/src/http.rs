//! An axum application under `wrk`: through `dunlin::hyper::serve`, and through `axum::serve` on
//! dunlin and on tokio.

use crate::harness::{Comparison, Figure, Params};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use axum::Router;
use axum::routing::get;
use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;
use tokio::net::TcpListener;

const GREETING: &str = "Hello, world!";

pub(crate) fn comparisons() -> Vec<Comparison> {
    let contenders = |comparison: Comparison, load: fn(Server) -> [f64; 2]| {
        comparison
            .rounds(5)
            .subjects(2)
            .probe("dunlin::hyper", move |params| {
                load(&|app| start::<Dunlin, _>(params, app, dunlin::hyper::serve))
            })
            .probe("axum::serve", move |params| {
                load(&|app| start::<Dunlin, _>(params, app, axum::serve))
            })
            .probe("tokio", move |params| {
                load(&|app| start::<Tokio, _>(params, app, axum::serve))
            })
    };
    let level = |figure: Figure| {
        figure
            .bar("tokio", 1.0)
            .bar_for("axum::serve", "tokio", 1.0)
    };
    let plain = Comparison::new(
        "http/plain",
        "axum under `wrk`, 64 connections, 5 times 2 seconds",
    )
    .figure(level(Figure::higher("requests", "/s")))
    .figure(level(Figure::lower("p99 latency", "ns")));
    let blocking = Comparison::new(
        "http/blocking",
        "the same, while one request in 1,000 blocks for 50 ms",
    )
    .figure(Figure::higher("other requests", "/s"))
    .figure(Figure::lower("others' p99", "ns").bar("tokio", 1.0));
    vec![
        contenders(plain, plain_load),
        contenders(blocking, blocking_load),
    ]
}

/// Serves an application until the process ends, and returns its address.
type Server<'a> = &'a dyn Fn(Router) -> SocketAddr;

fn start<R: Runtime, S>(
    params: Params,
    app: Router,
    serve: fn(TcpListener, Router) -> S,
) -> SocketAddr
where
    S: IntoFuture<Output = io::Result<()>, IntoFuture: Send> + 'static,
{
    let runtime = Box::leak(Box::new(R::start(params)));
    runtime.run(async move {
        let listener = TcpListener::bind("127.0.0.1:0")
            .await
            .expect("loopback has a free port");
        let address = listener.local_addr().expect("the listener is bound");
        drop(R::spawn(serve(listener, app).into_future()));
        address
    })
}

fn plain_load(server: Server) -> [f64; 2] {
    wrk(server(Router::new().route("/", get(async || GREETING))))
}

/// `wrk` cannot leave requests out of its percentiles, so it sends only the ordinary ones. Every
/// 999th of those prompts one of the side clients to send a blocking request.
fn blocking_load(server: Server) -> [f64; 2] {
    const SIDE_CLIENTS: usize = 16;
    static ORDINARY: AtomicUsize = AtomicUsize::new(0);
    static BLOCKING: AtomicUsize = AtomicUsize::new(0);

    let (prompts, prompted): (Vec<_>, Vec<_>) = (0..SIDE_CLIENTS).map(|_| mpsc::channel()).unzip();
    let prompts: Arc<[mpsc::Sender<()>]> = prompts.into();
    let ordinary = async move || {
        let count = ORDINARY.fetch_add(1, Relaxed) + 1;
        if count.is_multiple_of(999) {
            prompts[count / 999 % SIDE_CLIENTS]
                .send(())
                .expect("the side client runs");
        }
        GREETING
    };
    let blocking = async || {
        BLOCKING.fetch_add(1, Relaxed);
        thread::sleep(Duration::from_millis(50));
    };
    let address = server(
        Router::new()
            .route("/", get(ordinary))
            .route("/block", get(blocking)),
    );
    for prompted in prompted {
        thread::spawn(move || side_client(address, prompted).expect("the server answers"));
    }

    let figures = wrk(address);
    let (due, sent) = (ORDINARY.load(Relaxed) / 999, BLOCKING.load(Relaxed));
    assert!(
        sent + SIDE_CLIENTS >= due,
        "only {sent} of {due} blocking requests were made"
    );
    figures
}

fn side_client(address: SocketAddr, prompted: mpsc::Receiver<()>) -> io::Result<()> {
    let stream = TcpStream::connect(address)?;
    let mut lines = BufReader::new(&stream).lines();
    for () in prompted {
        (&stream).write_all(b"GET /block HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
        // The response has no body, so it ends at the first empty line.
        while !lines
            .next()
            .ok_or(io::ErrorKind::UnexpectedEof)??
            .is_empty()
        {}
    }
    Ok(())
}

/// Requests a second, and the 99th percentile of their latency in nanoseconds.
fn wrk(address: SocketAddr) -> [f64; 2] {
    let output = Command::new("wrk")
        .args([
            "--threads=2",
            "--connections=64",
            "--duration=2s",
            "--latency",
        ])
        .arg(format!("http://{address}/"))
        .output()
        .expect("the HTTP rows need `wrk` on the PATH");
    let report = String::from_utf8_lossy(&output.stdout);
    let clean = !report.contains("Socket errors") && !report.contains("Non-2xx");
    let figures = parse(&report).filter(|_| clean && output.status.success());
    figures.unwrap_or_else(|| panic!("wrk failed: {output:?}"))
}

fn parse(report: &str) -> Option<[f64; 2]> {
    let field = |key| {
        report
            .lines()
            .find_map(|line| Some(line.trim().strip_prefix(key)?.trim()))
    };
    let p99 = field("99%")?;
    let (number, nanoseconds) = [("us", 1e3), ("ms", 1e6), ("s", 1e9)]
        .into_iter()
        .find_map(|(unit, nanoseconds)| Some((p99.strip_suffix(unit)?, nanoseconds)))?;
    Some([
        field("Requests/sec:")?.parse().ok()?,
        number.parse::<f64>().ok()? * nanoseconds,
    ])
}
