//! tokio's sockets and timers on dunlin, beside the same on tokio.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime, Tokio, wake_self};
use std::io;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

const MESSAGE: [u8; 64] = [7; 64];

pub(crate) fn comparisons() -> Vec<Comparison> {
    let echo_row = |name, title, connections: usize, round_trips: usize| {
        Comparison::new(name, title)
            .figure(Figure::time_per("round trip").bar("tokio", 0.95))
            .timed("dunlin", move |params| {
                echo::<Dunlin>(params, connections, round_trips)
            })
            .timed("tokio", move |params| {
                echo::<Tokio>(params, connections, round_trips)
            })
    };
    vec![
        echo_row(
            "reactor/echo-1",
            "TCP echo of 64 bytes, both ends in one runtime",
            1,
            1000,
        ),
        echo_row("reactor/echo-64", "the same over 64 connections", 64, 50),
        Comparison::new(
            "reactor/timeouts",
            "200 tasks set timeouts, yield, and cancel them",
        )
        .figure(Figure::time_per("timeout").bar("tokio", 4.0))
        .timed("dunlin", timeouts::<Dunlin>)
        .timed("tokio", timeouts::<Tokio>),
    ]
}

fn echo<R: Runtime>(params: Params, connections: usize, round_trips: usize) -> Workload {
    let round_trips = params.scaled(round_trips);
    let runtime = R::start(params);
    let mut clients = runtime
        .run(connect::<R>(connections))
        .expect("loopback connects");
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

/// Returns the client ends. Each server end has a task that echoes until its client hangs up.
async fn connect<R: Runtime>(connections: usize) -> io::Result<Vec<TcpStream>> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut clients = Vec::new();
    for _ in 0..connections {
        let client = TcpStream::connect(listener.local_addr()?).await?;
        let (mut server, _) = listener.accept().await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        clients.push(client);
        drop(R::spawn(async move {
            let mut buffer = [0; 1024];
            while let Ok(length @ 1..) = server.read(&mut buffer).await {
                server
                    .write_all(&buffer[..length])
                    .await
                    .expect("the client listens");
            }
        }));
    }
    Ok(clients)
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
