//! An axum application under load: through `dunlin::hyper::serve`, and through `axum::serve` on
//! dunlin, on dunlin with `tokio_pool(true)`, and on tokio.

use crate::harness::process::{cpu_time, thread_cpu_time};
use crate::harness::{Comparison, Figure, Params};
use crate::parallel::{OnDunlin, OnRayon, fib};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use axum::Router;
use axum::http::Request;
use axum::routing::get;
use std::error::Error;
use std::hint::black_box;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};
use tokio::net::{TcpListener, TcpSocket};
use tokio::task::JoinSet;

const GREETING: &str = "Hello, world!";
const SECONDS: u32 = 2;

pub(crate) fn comparisons() -> Vec<Comparison> {
    let bars = |figure: Figure, for_own_server, for_axums| {
        figure
            .bar("tokio", for_own_server)
            .bar_for("axum::serve", "tokio", for_axums)
            .bar_for("tokio_pool", "tokio", for_axums)
    };
    let plain = |name, title, bar| {
        Comparison::new(name, title)
            .figure(bars(Figure::higher("requests", "/s"), bar, 0.95))
            .figure(bars(Figure::lower("p99 latency", "ns"), 1.0, 0.95))
            .figure(Figure::lower("CPU per request", "ns"))
    };
    let few = plain(
        "http/plain-8",
        "axum under `wrk`, 8 connections, 5 times 2 seconds",
        1.0,
    );
    let many = plain("http/plain-64", "the same with 64 connections", 1.2);
    let blocking = Comparison::new(
        "http/blocking",
        "the same, while one request in 1,000 blocks for 50 ms",
    )
    .figure(Figure::higher("other requests", "/s"))
    .figure(bars(Figure::lower("others' p99", "ns"), 1.0, 1.0));
    let streams = Comparison::new(
        "http/streams",
        "one HTTP/2 connection with 32 streams at a time, each of which computes for 1 ms",
    )
    .figure(bars(Figure::higher("requests", "/s"), 0.9, 0.9));
    vec![
        contenders(few, |server| plain_load(server, 8)),
        contenders(many, |server| plain_load(server, 64)),
        contenders(blocking, blocking_load),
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
    ]
}

fn greeter() -> Router {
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
    let mut request = || {
        let (start, mut response) = (Instant::now(), Vec::new());
        stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n")?;
        while !response.ends_with(GREETING.as_bytes()) {
            let mut buffer = [0; 512];
            match stream.read(&mut buffer)? {
                0 => return Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                length => response.extend_from_slice(&buffer[..length]),
            }
        }
        Ok(start.elapsed())
    };
    let mut latencies = Vec::from_iter((0..REQUESTS).map(|_| {
        thread::sleep(Duration::from_millis(1));
        request().expect("the server answers")
    }));
    latencies.sort();
    [REQUESTS * 99 / 100, REQUESTS / 2].map(|rank| latencies[rank].as_nanos() as f64)
}

/// Serves an application until the process ends, and returns its address.
type Server<'a> = &'a dyn Fn(Router) -> SocketAddr;

fn contenders<const FIGURES: usize>(
    comparison: Comparison,
    load: fn(Server) -> [f64; FIGURES],
) -> Comparison {
    comparison
        .rounds(5)
        .subjects(3)
        .probe("dunlin::hyper", move |params| {
            load(&|app| start(Dunlin::start(params), app, dunlin::hyper::serve))
        })
        .probe("axum::serve", move |params| {
            load(&|app| start(Dunlin::start(params), app, axum::serve))
        })
        .probe("tokio_pool", move |params| {
            load(&|app| start(Dunlin::with_tokio_pool(params), app, axum::serve))
        })
        .probe("tokio", move |params| {
            load(&|app| start(Tokio::start(params), app, axum::serve))
        })
}

fn start<R: Runtime, S>(runtime: R, app: Router, serve: fn(TcpListener, Router) -> S) -> SocketAddr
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
    let rate = move |address| [wrk(address, connections, 1)[0]];
    comparison
        .figure(Figure::higher("requests", "/s"))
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

fn plain_load(server: Server, connections: usize) -> [f64; 3] {
    let (address, before) = (server(greeter()), cpu_time());
    let [rate, p99] = wrk(address, connections, SECONDS);
    let used = (cpu_time() - before) / SECONDS;
    [rate, p99, used.as_nanos() as f64 / rate]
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

    let figures = wrk(address, 64, SECONDS);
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

/// Requests a second, and the 99th percentile of their latency in nanoseconds.
fn wrk(address: SocketAddr, connections: usize, seconds: u32) -> [f64; 2] {
    let output = Command::new("wrk")
        .args(["--threads=1", "--latency"])
        .arg(format!("--connections={connections}"))
        .arg(format!("--duration={seconds}s"))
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
