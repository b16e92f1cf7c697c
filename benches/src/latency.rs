//! How long a request waits for its answer while other tasks keep the workers busy.

use crate::harness::process::cpu_time;
use crate::harness::{Comparison, Figure, Params};
use crate::io::{MESSAGE, spawn_server};
use crate::runtimes::{Dunlin, Runtime, Tokio, wake_self};
use crate::stalls::{compute, p99};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::{Duration, Instant};
use tokio::net::TcpListener;
use tokio::time::sleep;

const CONNECTIONS: usize = 8;
const REQUESTS: usize = 1000;
const GAP: Duration = Duration::from_micros(500);
/// How long the other task keeps its worker, and how long it then rests.
const BURST: Duration = Duration::from_millis(5);
const POLL: Duration = Duration::from_micros(100);

pub(crate) fn comparisons() -> Vec<Comparison> {
    let figure = || Figure::lower("p99 latency", "ns");
    vec![
        Comparison::new(
            "latency/in-place",
            "sparse echoes over 8 connections, beside a task that sleeps in `block_in_place` for 5 ms of every 10",
        )
        .figure(figure())
        .probe("dunlin", |params| {
            beside::<Dunlin>(params, block(dunlin::task::block_in_place))
        })
        .probe("tokio", |params| {
            beside::<Tokio>(params, block(tokio::task::block_in_place))
        }),
        Comparison::new(
            "latency/yielding",
            "the same, beside a task that computes, and yields every 100 µs",
        )
        .figure(figure().bar("tokio", 0.7))
        .probe("dunlin", |params| beside::<Dunlin>(params, yield_for(Duration::MAX)))
        .probe("tokio", |params| beside::<Tokio>(params, yield_for(Duration::MAX))),
        Comparison::new(
            "latency/bursts",
            "the same, if that task computes for 5 ms of every 10",
        )
        .figure(figure().bar("tokio", 0.5))
        .probe("dunlin", |params| beside::<Dunlin>(params, yield_in_bursts()))
        .probe("tokio", |params| beside::<Tokio>(params, yield_in_bursts())),
        Comparison::new(
            "latency/crowded",
            "the same, beside 100 tasks that compute, and yield every 10 µs",
        )
        .figure(figure())
        .probe("dunlin", |params| beside::<Dunlin>(params, crowd::<Dunlin>()))
        .probe("tokio", |params| beside::<Tokio>(params, crowd::<Tokio>())),
        Comparison::new(
            "latency/children",
            "from spawn to first poll, where 20 of tokio's tasks each spawn 8 that compute for 10 µs, and yield, 100 times over",
        )
        .figure(figure())
        .probe("dunlin", children::<Dunlin>)
        .probe("tokio", children::<Tokio>),
    ]
}

async fn block(in_place: fn(fn())) {
    loop {
        sleep(BURST).await;
        in_place(|| thread::sleep(BURST));
    }
}

async fn yield_for(length: Duration) {
    let start = Instant::now();
    while start.elapsed() < length {
        compute(POLL);
        wake_self().await;
    }
}

async fn yield_in_bursts() {
    loop {
        sleep(BURST).await;
        yield_for(BURST).await;
    }
}

async fn crowd<R: Runtime>() {
    for _ in 0..100 {
        drop(R::spawn(async {
            loop {
                compute(POLL / 10);
                wake_self().await;
            }
        }));
    }
}

fn children<R: Runtime>(params: Params) -> [f64; 1] {
    let child = |spawned: Instant| async move {
        let waited = spawned.elapsed();
        compute(POLL / 10);
        waited
    };
    let parent = move || async move {
        let mut children = Vec::new();
        for _ in 0..100 {
            children.extend((0..8).map(|_| R::spawn(child(Instant::now()))));
            wake_self().await;
        }
        children
    };
    p99(&R::start(params).run(async move {
        let mut waits = Vec::new();
        for parent in [(); 20].map(|()| tokio::spawn(parent())) {
            for child in parent.await.expect("it does not panic") {
                waits.push(R::output::<Duration>(child.await));
            }
        }
        waits.sort();
        waits
    }))
}

/// The 99th percentile, and the processor time for each request, which includes that of `other`.
fn beside<R: Runtime>(
    params: Params,
    other: impl Future<Output = ()> + Send + 'static,
) -> [f64; 2] {
    // It runs until the process ends: tokio's shutdown would make the other task's timer panic.
    let runtime = Box::leak(Box::new(R::start(params)));
    let address = runtime.run(async {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let address = listener.local_addr();
        drop(R::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                spawn_server::<R>(stream);
            }
        }));
        drop(R::spawn(other));
        address
    });
    let before = cpu_time();
    let [p99] = p99(&address.and_then(round_trips).expect("the server answers"));
    [
        p99,
        (cpu_time() - before).as_nanos() as f64 / REQUESTS as f64,
    ]
}

/// From a thread outside the runtime, and shortest first.
fn round_trips(address: SocketAddr) -> io::Result<Vec<Duration>> {
    let connect = |_| {
        thread::sleep(GAP);
        TcpStream::connect(address)
    };
    let clients: Vec<_> = (0..CONNECTIONS).map(connect).collect::<io::Result<_>>()?;
    let (mut lengths, mut reply) = (Vec::new(), [0; MESSAGE.len()]);
    for mut client in clients.iter().cycle().take(REQUESTS) {
        thread::sleep(GAP);
        let start = Instant::now();
        client.write_all(&MESSAGE)?;
        client.read_exact(&mut reply)?;
        lengths.push(start.elapsed());
        assert_eq!(reply, MESSAGE);
    }
    lengths.sort();
    Ok(lengths)
}
