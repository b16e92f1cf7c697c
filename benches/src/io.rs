//! tokio's sockets and timers on dunlin, beside the same on tokio.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime, Tokio, wake_self};
use std::io;
use std::net::SocketAddr;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

pub(crate) const MESSAGE: [u8; 64] = [7; 64];

pub(crate) fn comparisons() -> Vec<Comparison> {
    let echo_row = |name, title, connections| {
        let comparison = Comparison::new(name, title).figure(echo_figure(connections));
        echo_contenders(comparison, connections)
    };
    vec![
        echo_row(
            "io/echo-1",
            "TCP echo of 64 bytes, both ends in one runtime",
            1,
        ),
        echo_row("io/echo-4", "the same over 4 connections", 4),
        echo_row("io/echo-8", "over 8", 8),
        echo_row("io/echo-64", "over 64", 64),
        echo_row("io/echo-256", "over 256", 256),
        Comparison::new(
            "io/echo-apart",
            "over 8, whose clients connect from their own tasks",
        )
        .figure(Figure::time_per("round trip"))
        .timed("dunlin", |params| {
            echo::<Dunlin>(params, connect_apart::<Dunlin>(8))
        })
        .timed("tokio", |params| {
            echo::<Tokio>(params, connect_apart::<Tokio>(8))
        }),
        Comparison::new(
            "io/echo-pinned",
            "over 8, whose servers are pinned tasks on dunlin, and ordinary ones on tokio",
        )
        .figure(Figure::time_per("round trip"))
        .timed("dunlin", |params| {
            echo::<Dunlin>(params, connect(8, spawn_pinned_server))
        })
        .timed("tokio", |params| {
            echo::<Tokio>(params, connect(8, spawn_server::<Tokio>))
        }),
        Comparison::new(
            "io/timeouts",
            "200 tasks set timeouts, yield, and cancel them",
        )
        .figure(Figure::time_per("timeout").bar("tokio", 0.95))
        .timed("dunlin", timeouts::<Dunlin>)
        .timed("tokio", timeouts::<Tokio>),
    ]
}

/// The time of a round trip, with its bar.
pub(crate) fn echo_figure(connections: usize) -> Figure {
    let bar = if connections == 1 { 0.95 } else { 0.97 };
    Figure::time_per("round trip").bar("tokio", bar)
}

pub(crate) fn echo_contenders(comparison: Comparison, connections: usize) -> Comparison {
    comparison
        .timed("dunlin", move |params| {
            echo::<Dunlin>(params, connect(connections, spawn_server::<Dunlin>))
        })
        .timed("tokio", move |params| {
            echo::<Tokio>(params, connect(connections, spawn_server::<Tokio>))
        })
}

fn echo<R: Runtime>(
    params: Params,
    connect: impl Future<Output = io::Result<Vec<TcpStream>>> + Send + 'static,
) -> Workload {
    let runtime = R::start(params);
    let mut clients = runtime.run(connect).expect("loopback connects");
    let connections = clients.len();
    let round_trips = params.scaled((3200 / connections).clamp(25, 1000));
    Workload::new(connections * round_trips, move || {
        let idle = std::mem::take(&mut clients);
        clients = runtime.run(async move {
            let tasks: Vec<_> = idle
                .into_iter()
                .map(|client| R::spawn(converse(client, round_trips)))
                .collect();
            let mut clients = Vec::new();
            for task in tasks {
                let client = R::output::<io::Result<TcpStream>>(task.await);
                clients.push(client.expect("the server answers"));
            }
            clients
        });
    })
}

/// Returns the client ends.
async fn connect(connections: usize, spawn_server: fn(TcpStream)) -> io::Result<Vec<TcpStream>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut clients = Vec::new();
    for _ in 0..connections {
        clients.push(client(listener.local_addr()?).await?);
        spawn_server(listener.accept().await?.0);
    }
    Ok(clients)
}

/// As `connect`, with a task for each client.
async fn connect_apart<R: Runtime>(connections: usize) -> io::Result<Vec<TcpStream>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let tasks = Vec::from_iter((0..connections).map(|_| R::spawn(client(address))));
    for _ in 0..connections {
        spawn_server::<R>(listener.accept().await?.0);
    }
    let mut clients = Vec::new();
    for task in tasks {
        clients.push(R::output::<io::Result<TcpStream>>(task.await)?);
    }
    Ok(clients)
}

async fn client(address: SocketAddr) -> io::Result<TcpStream> {
    let client = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    Ok(client)
}

pub(crate) fn spawn_server<R: Runtime>(server: TcpStream) {
    drop(R::spawn(serve(server)));
}

fn spawn_pinned_server(server: TcpStream) {
    drop(dunlin::task::spawn_pinned(|| serve(server)));
}

/// Echoes until the client hangs up.
async fn serve(mut server: TcpStream) {
    server.set_nodelay(true).expect("the socket is open");
    let mut buffer = [0; 1024];
    while let Ok(length @ 1..) = server.read(&mut buffer).await {
        (server.write_all(&buffer[..length]).await).expect("the client listens");
    }
}

async fn converse(mut client: TcpStream, round_trips: usize) -> io::Result<TcpStream> {
    let mut reply = [0; MESSAGE.len()];
    for _ in 0..round_trips {
        client.write_all(&MESSAGE).await?;
        client.read_exact(&mut reply).await?;
        assert_eq!(reply, MESSAGE);
    }
    Ok(client)
}

fn timeouts<R: Runtime>(params: Params) -> Workload {
    const TIMEOUTS: usize = 250;
    let tasks = params.scaled(200);
    let task = |_| async {
        let mut cancelled = 0;
        for _ in 0..TIMEOUTS {
            // tokio registers a timer only if the future inside is pending.
            let timeout = tokio::time::timeout(Duration::from_secs(30), wake_self());
            cancelled += usize::from(timeout.await.is_ok());
        }
        cancelled
    };
    R::workload(params, tasks * TIMEOUTS, move || async move {
        R::spawn_and_sum((0..tasks).map(task)).await
    })
}
