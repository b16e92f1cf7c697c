//! What idle connections cost, and what a restart loses.

use super::load::{failed_requests, wrk_command};
use super::{greeter, listen, request, start};
use crate::harness::process::resident_bytes;
use crate::harness::{Comparison, Figure, Params};
use crate::runtimes::{Dunlin, Runtime, Tokio};
use std::io;
use std::net::{SocketAddr, TcpStream};
use std::process::Stdio;
use std::time::Duration;
use tokio::net::TcpListener;
use tokio::time::{Sleep, sleep};

pub(super) fn comparisons() -> Vec<Comparison> {
    let idle = Comparison::new("http/idle", "10,000 connections, each after one request")
        .figure(Figure::lower("memory for each", "B").bar("tokio", 1.0))
        .rounds(3)
        .probe("dunlin::hyper", |params| {
            let address = start(Dunlin::start(params), greeter(), dunlin::hyper::serve);
            idle_memory(address, params)
        })
        .probe("tokio", |params| {
            idle_memory(start(Tokio::start(params), greeter(), axum::serve), params)
        });
    let restarts = Comparison::new(
        "http/restarts",
        "100 restarts of the server and its runtime on one listening socket, under 64 connections",
    )
    .figure(Figure::lower("requests lost", "").at_most(0.0))
    .rounds(1)
    .probe("dunlin::hyper", |params| {
        lost_in_restarts::<Dunlin, _>(params, |listener, signal| {
            dunlin::hyper::serve(listener, greeter()).with_graceful_shutdown(signal)
        })
    })
    .probe("tokio", |params| {
        lost_in_restarts::<Tokio, _>(params, |listener, signal| {
            axum::serve(listener, greeter()).with_graceful_shutdown(signal)
        })
    });
    vec![idle, restarts]
}

fn idle_memory(address: SocketAddr, params: Params) -> [f64; 1] {
    // The clients get a table of descriptors to themselves, which halves the limit that is needed.
    #[cfg(target_os = "linux")]
    // SAFETY: the open descriptors stay valid on this thread, and it passes no new one to another.
    assert_eq!(unsafe { libc::unshare(libc::CLONE_FILES) }, 0);
    let connect = |_| {
        let mut stream = TcpStream::connect(address).expect("`ulimit -n` is over 10,000");
        request(&mut stream).expect("the server answers");
        stream
    };
    let _warm_up = connect(0);
    let before = resident_bytes();
    let clients = Vec::from_iter((0..params.scaled(10_000)).map(connect));
    [(resident_bytes() - before) / clients.len() as f64]
}

/// The socket stays open, so no connection is refused, and each error of `wrk`'s is a lost request.
fn lost_in_restarts<R: Runtime, S>(params: Params, serve: fn(TcpListener, Sleep) -> S) -> [f64; 1]
where
    S: IntoFuture<Output = io::Result<()>, IntoFuture: Send> + 'static,
{
    const RESTARTS: usize = 100;
    const LIFE: Duration = Duration::from_millis(30);

    let socket = R::start(params).run(async { listen()?.into_std() });
    let socket = socket.expect("loopback has a free port");
    let serve_for = |life| {
        let socket = socket.try_clone().expect("a descriptor is free");
        let served = R::start(params).run(async move {
            let server = serve(TcpListener::from_std(socket)?, sleep(life)).into_future();
            server.await
        });
        served.expect("the server ends well");
    };
    let address = socket.local_addr().expect("the listener is bound");
    let wrk = wrk_command(address, 64, 8).stdout(Stdio::piped()).spawn();
    let mut wrk = wrk.expect("the HTTP rows need `wrk` on the PATH");
    let mut restarts = 0;
    while wrk.try_wait().expect("wrk is a child").is_none() {
        serve_for(if restarts < RESTARTS {
            LIFE
        } else {
            Duration::from_secs(8)
        });
        restarts += 1;
    }
    assert!(restarts > RESTARTS, "wrk ended after {restarts} restarts");
    let output = wrk.wait_with_output().expect("wrk has ended");
    assert!(output.status.success(), "wrk failed: {output:?}");
    [failed_requests(&String::from_utf8_lossy(&output.stdout)) as f64]
}
