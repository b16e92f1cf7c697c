//! An axum application under load: through `dunlin::hyper::serve`, and through `axum::serve` on
//! dunlin and on tokio.

mod connections;
mod load;

use crate::harness::process::thread_cpu_time;
use crate::harness::{Comparison, Figure, Params};
use crate::observe::Recorded;
use crate::parallel::{OnDunlin, OnRayon, fib};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use axum::Router;
use axum::http::Request;
use axum::routing::get;
use load::{Load, h2load};
use std::error::Error;
use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{iter, thread};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

pub(crate) use load::wrk;

pub(crate) const GREETING: &str = "Hello, world!";
pub(crate) const SECONDS: u32 = 2;
/// For the requests, processor time and p99 of `dunlin::hyper::serve`, at every size.
const BAR: f64 = 0.97;
/// How long a handler that blocks keeps its thread.
const BLOCK: Duration = Duration::from_millis(50);

pub(crate) fn comparisons() -> Vec<Comparison> {
    let plain = |name, title, load: Load, connections| {
        let figure = |figure| bars(figure, BAR, 0.95);
        let comparison = Comparison::new(name, title)
            .figure(figure(Figure::higher("requests", "/s")))
            .figure(figure(Figure::lower("p99 latency", "ns")))
            .figure(figure(Figure::lower("CPU for each", "ns")));
        contenders(comparison, move |server| {
            load(server(greeter()), connections, SECONDS)
        })
    };
    let blocking = Comparison::new(
        "http/blocking",
        "64 connections under `wrk`, while one request in 1,000 blocks for 50 ms",
    )
    .figure(Figure::higher("other requests", "/s"))
    .figure(bars(Figure::lower("others' p99", "ns"), 1.0, 1.0));
    let three_block = Comparison::new(
        "http/three-block",
        "8 connections, beside three more whose every request blocks for 50 ms",
    )
    .figure(Figure::higher("other requests", "/s"))
    .figure(bars(Figure::lower("others' p99", "ns"), 4.0, 3.0));
    let streams = Comparison::new(
        "http/streams",
        "one HTTP/2 connection with 32 streams at a time, each of which computes for 1 ms",
    )
    .figure(bars(Figure::higher("requests", "/s"), 0.9, 0.9));
    let mut comparisons = vec![
        plain("http/plain-1", "axum under `wrk`, 1 connection", wrk, 1),
        plain("http/plain-8", "the same with 8", wrk, 8),
        plain("http/plain-64", "the same with 64", wrk, 64),
        plain("http/plain-256", "the same with 256", wrk, 256),
        plain("http/h2-1", "HTTP/2 under `h2load`, 1 connection", h2load, 1),
        plain("http/h2-8", "the same with 8", h2load, 8),
        plain("http/h2-64", "the same with 64", h2load, 64),
        plain("http/h2-256", "the same with 256", h2load, 256),
        contenders(blocking, blocking_load),
        contenders(three_block, three_block_load),
        contenders(streams, streams_load),
        Comparison::new(
            "http/beside-join",
            "one client that sends a request every millisecond, beside a tree of joins on every worker",
        )
        .figure(Figure::lower("p99 latency", "ns").bar("tokio+rayon", 1.0))
        .figure(Figure::lower("median latency", "ns"))
        .rounds(7)
        .probe("dunlin", beside_dunlins_joins)
        .probe("tokio+rayon", beside_rayons_joins),
    ];
    comparisons.push(
        Comparison::new("timeline/http", "`http/plain-64`, while it is recorded")
            .figure(Figure::higher("requests", "/s").bar("unrecorded", 0.9))
            .rounds(7)
            .probe("recorded", rate_of::<Recorded>)
            .probe("unrecorded", rate_of::<Dunlin>),
    );
    comparisons.extend(connections::comparisons());
    comparisons
}

fn rate_of<R: Runtime>(params: Params) -> [f64; 2] {
    let address = start(R::start(params), greeter(), dunlin::hyper::serve);
    let [rate, _, cpu] = wrk(address, 64, SECONDS);
    [rate, cpu]
}

fn bars(figure: Figure, for_own_server: f64, for_axums: f64) -> Figure {
    figure
        .bar("tokio", for_own_server)
        .bar_for("axum::serve", "tokio", for_axums)
}

pub(crate) fn greeter() -> Router {
    Router::new().route("/", get(async || GREETING))
}

fn beside_dunlins_joins(params: Params) -> [f64; 2] {
    let runtime = Dunlin::start(params);
    let handle = runtime.run(async { dunlin::runtime::Handle::current() });
    let address = start(runtime, greeter(), dunlin::hyper::serve);
    latencies_beside(address, move || {
        let tree = handle.spawn(async { fib::<OnDunlin>(black_box(36)) });
        handle.block_on(tree).expect("the tree does not panic")
    })
}

fn beside_rayons_joins(params: Params) -> [f64; 2] {
    let pool = crate::fork::rayon_pool(params);
    let address = start(Tokio::start(params), greeter(), axum::serve);
    latencies_beside(address, move || {
        pool.install(|| fib::<OnRayon>(black_box(36)))
    })
}

/// The 99th percentile and the median, while another thread repeats `compute` until the process ends.
fn latencies_beside(address: SocketAddr, compute: impl Fn() -> u64 + Send + 'static) -> [f64; 2] {
    const REQUESTS: usize = 1500;

    thread::spawn(move || {
        loop {
            black_box(compute());
        }
    });
    let mut stream = TcpStream::connect(address).expect("the server listens");
    let mut latencies = Vec::from_iter((0..REQUESTS).map(|_| {
        thread::sleep(Duration::from_millis(1));
        let start = Instant::now();
        request(&mut stream).expect("the server answers");
        start.elapsed()
    }));
    latencies.sort();
    [REQUESTS * 99 / 100, REQUESTS / 2].map(|rank| latencies[rank].as_nanos() as f64)
}

fn request(stream: &mut TcpStream) -> io::Result<()> {
    let mut response = Vec::new();
    stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
    while !response.ends_with(GREETING.as_bytes()) {
        let mut buffer = [0; 512];
        match stream.read(&mut buffer)? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => response.extend_from_slice(&buffer[..length]),
        }
    }
    Ok(())
}

/// Serves an application until the process ends, and returns its address.
pub(crate) type Server<'a> = &'a dyn Fn(Router) -> SocketAddr;

pub(crate) fn contenders<const FIGURES: usize>(
    comparison: Comparison,
    load: impl Fn(Server) -> [f64; FIGURES] + Copy + 'static,
) -> Comparison {
    comparison
        .rounds(5)
        .subjects(2)
        .probe("dunlin::hyper", move |params| {
            load(&|app| start(Dunlin::start(params), app, dunlin::hyper::serve))
        })
        .probe("axum::serve", move |params| {
            load(&|app| start(Dunlin::start(params), app, axum::serve))
        })
        .probe("tokio", move |params| {
            load(&|app| start(Tokio::start(params), app, axum::serve))
        })
}

pub(crate) fn start<R: Runtime, S>(
    runtime: R,
    app: Router,
    serve: fn(TcpListener, Router) -> S,
) -> SocketAddr
where
    S: IntoFuture<Output = io::Result<()>, IntoFuture: Send> + 'static,
{
    // This builds the handlers' layers once, for every server alike.
    let app = app.with_state(());
    Box::leak(Box::new(runtime)).run(async move {
        let listener = listen().expect("loopback has a free port");
        let address = listener.local_addr().expect("the listener is bound");
        drop(R::spawn(serve(listener, app).into_future()));
        address
    })
}

/// Its connections inherit `TCP_NODELAY`, which only one of the servers would set.
fn listen() -> io::Result<TcpListener> {
    let socket = TcpSocket::new_v4()?;
    socket.set_nodelay(true)?;
    socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
    socket.listen(1024)
}

/// `dunlin::hyper::serve` and tokio, for a point of a sweep.
pub(crate) fn rate_contenders(comparison: Comparison, connections: usize) -> Comparison {
    let rate = move |address| {
        let [rate, _, cpu] = wrk(address, connections, 1);
        [rate, cpu]
    };
    comparison
        .figure(Figure::higher("requests", "/s").bar("tokio", BAR))
        .probe("dunlin::hyper", move |params| {
            rate(start(
                Dunlin::start(params),
                greeter(),
                dunlin::hyper::serve,
            ))
        })
        .probe("tokio", move |params| {
            rate(start(Tokio::start(params), greeter(), axum::serve))
        })
}

/// `wrk` cannot leave requests out of its percentiles, so it sends only the ordinary ones. Every
/// 999th of those prompts one of the side clients to send a blocking request.
fn blocking_load(server: Server) -> [f64; 3] {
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
        thread::sleep(BLOCK);
    };
    let address = server(
        Router::new()
            .route("/", get(ordinary))
            .route("/block", get(blocking)),
    );
    for prompted in prompted {
        thread::spawn(move || side_client(address, prompted).expect("the server answers"));
    }

    let figures = wrk(address, 64, SECONDS);
    let (due, sent) = (ORDINARY.load(Relaxed) / 999, BLOCKING.load(Relaxed));
    assert!(
        sent + SIDE_CLIENTS >= due,
        "only {sent} of {due} blocking requests were made"
    );
    figures
}

/// With two workers, the three handlers can keep every one of them.
fn three_block_load(server: Server) -> [f64; 3] {
    let address = server(greeter().route("/block", get(async || thread::sleep(BLOCK))));
    for _ in 0..3 {
        thread::spawn(move || side_client(address, iter::repeat(())).expect("the server answers"));
    }
    wrk(address, 8, SECONDS)
}

fn side_client(address: SocketAddr, prompted: impl IntoIterator<Item = ()>) -> io::Result<()> {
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

fn streams_load(server: Server) -> [f64; 1] {
    // By the thread's own clock, so that waiting for a processor does not count as work.
    let compute = async || {
        let end = thread_cpu_time() + Duration::from_millis(1);
        while thread_cpu_time() < end {}
    };
    let address = server(Router::new().route("/", get(compute)));
    let mut client = tokio::runtime::Builder::new_current_thread();
    let client = client.enable_io().build().expect("tokio starts");
    [(client.block_on(request_over_http2(address))).expect("the server answers")]
}

/// Requests a second, over the server's first and only connection.
async fn request_over_http2(address: SocketAddr) -> Result<f64, Box<dyn Error>> {
    const STREAMS: usize = 32;
    const DURATION: Duration = Duration::from_secs(2);

    let socket = tokio::net::TcpStream::connect(address).await?;
    socket.set_nodelay(true)?;
    let (sender, connection) = h2::client::handshake(socket).await?;
    tokio::spawn(connection);
    let (start, request) = (Instant::now(), Request::get("http://localhost/").body(())?);
    let one_at_a_time = |_| {
        let (mut sender, request) = (sender.clone(), request.clone());
        async move {
            let mut answered = 0;
            while start.elapsed() < DURATION {
                sender = sender.ready().await?;
                let response = sender.send_request(request.clone(), true)?.0.await?;
                assert!(response.status().is_success());
                answered += 1;
            }
            Ok(answered)
        }
    };
    let streams = JoinSet::from_iter((0..STREAMS).map(one_at_a_time));
    let answered: Result<u32, h2::Error> = streams.join_all().await.into_iter().sum();
    Ok(f64::from(answered?) / start.elapsed().as_secs_f64())
}
