//! A service with three faults, each of which a dump or a timeline's table gives away.

use std::future::pending;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::State;
use axum::routing::get;
use dunlin::runtime::{Builder, Runtime};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use crate::support::eventually;

const LOCK_LINE: u32 = line!() + 2;
async fn price(State(cache): State<Arc<Mutex<u32>>>) {
    let mut cache = cache.lock().await;
    *cache = ask_upstream().await;
}

const UPSTREAM_LINE: u32 = line!() + 2;
async fn ask_upstream() -> u32 {
    tokio::time::sleep(Duration::from_secs(3600)).await;
    pending().await
}

async fn report() {
    let start = Instant::now();
    while start.elapsed() < Duration::from_millis(5) {
        std::hint::spin_loop();
    }
}

const FLOOD_LINE: u32 = line!() + 2;
async fn notify() {
    (0..2000).for_each(|_| drop(dunlin::spawn(async {})));
}

fn start() -> (Runtime, SocketAddr) {
    let runtime = Builder::new().worker_threads(2).build().unwrap();
    let app = Router::new()
        .route("/price/{item}", get(price))
        .route("/report/{day}", get(report))
        .route("/notify", get(notify))
        .route("/health", get(async || ()))
        .with_state(Arc::default());
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(dunlin::hyper::serve(listener, app).into_future());
    (runtime, address)
}

/// Sends the requests together on one connection, over and over.
async fn keep_asking(address: SocketAddr, paths: Vec<String>) {
    let mut stream = TcpStream::connect(address).await.unwrap();
    let requests = String::from_iter(paths.iter().map(|it| format!("GET {it} HTTP/1.1\r\n\r\n")));
    loop {
        stream.write_all(requests.as_bytes()).await.unwrap();
        let mut responses = String::new();
        while responses.matches("\r\n\r\n").count() < paths.len() {
            let mut bytes = [0; 1024];
            let length = stream.read(&mut bytes).await.unwrap();
            responses += str::from_utf8(&bytes[..length]).unwrap();
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A row's polls, busy seconds and text.
fn rows(table: &str) -> Vec<(f64, f64, &str)> {
    let seconds = |time: &str| {
        let units = [("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
        let scale =
            |(unit, size): (&str, f64)| Some(time.strip_suffix(unit)?.parse::<f64>().ok()? * size);
        units.into_iter().find_map(scale)
    };
    let row = |line| {
        let mut columns = str::split_whitespace(line);
        Some((
            columns.next()?.parse().ok()?,
            seconds(columns.next()?)?,
            line,
        ))
    };
    table.lines().filter_map(row).collect()
}

#[test]
fn each_fault_is_found_from_the_dump_or_the_table_alone() {
    let ((service, address), clients) = (start(), tokio::runtime::Runtime::new().unwrap());
    // The innocent route follows the guilty one in the same poll.
    let mut connections = vec![
        vec!["/report/7".into(), "/health".into()],
        vec!["/notify".into()],
    ];
    connections.extend((0..5).map(|item| vec![format!("/price/{item}")]));
    for paths in connections {
        clients.spawn(keep_asking(address, paths));
    }

    // Four requests wait at one lock, and one that is past that line waits for the upstream.
    let line = |number| format!("{}:{number}", file!());
    eventually(|| {
        let dump = service.handle().dump().to_string();
        println!("{dump}");
        let entries = dump.replace("\n    ", " | ");
        let entry = |start| {
            entries
                .lines()
                .find(|it| it.starts_with(start) && it.contains("GET /price/"))
        };
        entry("4 tasks ")
            .is_some_and(|it| it.contains(&line(LOCK_LINE)) && it.to_lowercase().contains("mutex"))
            && entry("task ").is_some_and(|it| {
                it.contains(&line(UPSTREAM_LINE)) && it.contains(&line(LOCK_LINE + 1))
            })
    });

    // The machine may take the CPU from any poll, so one recording need not be typical.
    eventually(|| {
        let table = service
            .handle()
            .record(Duration::from_millis(300))
            .to_string();
        println!("{table}");
        let rows = rows(&table);
        let most = |figure: fn(&(f64, f64, &str)) -> f64| {
            rows.iter().max_by(|a, b| figure(a).total_cmp(&figure(b)))
        };
        let health = rows.iter().find(|it| it.2.ends_with("GET /health"));
        most(|it| it.0).is_some_and(|it| it.2.contains(&line(FLOOD_LINE)))
            && most(|it| it.1 / it.0)
                .is_some_and(|it| it.2.ends_with("GET /report/#") && it.1 / it.0 > 2e-3)
            && health.is_some_and(|it| it.1 / it.0 < 1e-3)
    });
}

#[test]
fn a_clients_text_stays_text_and_makes_only_so_many_rows() {
    let ((service, address), clients) = (start(), tokio::runtime::Runtime::new().unwrap());
    let words = (0..1000_u32).map(|n| {
        String::from_iter([n / 100, n / 10 % 10, n % 10].map(|it| (b'g' + it as u8) as char))
    });
    let paths = ["/{\"a\"}\\é".to_owned()]
        .into_iter()
        .chain(words.map(|it| format!("/{it}")));
    for paths in Vec::from_iter(paths).chunks(100) {
        clients.spawn(keep_asking(address, paths.to_vec()));
    }
    eventually(|| {
        let (timeline, mut json) = (
            service.handle().record(Duration::from_millis(200)),
            Vec::new(),
        );
        timeline.write_json(&mut json).unwrap();
        let (table, file) = (
            timeline.to_string(),
            serde_json::from_slice::<serde_json::Value>(&json).unwrap(),
        );
        assert!(table.lines().count() < 60, "{table}");
        let mut events = file["traceEvents"].as_array().unwrap().iter();
        table.contains("of other names and routes")
            && events.any(|it| it["name"] == r#"GET /{\"a\"}\\\xc3\xa9"#)
    });
}
