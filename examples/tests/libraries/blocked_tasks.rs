//! No task from `tokio::spawn` holds up a connection.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use tokio_util::task::TaskTracker;

use crate::fixture::{Server, builder, fetch, hello, listen, run};
use crate::gate::Gate;
use crate::outside::{Connection, Host};

/// More than the system's buffers take, so that the server has to wait to write.
const LARGE: usize = 16 << 20;

fn app(gate: &Gate) -> Router {
    let (gate, tracker) = (gate.clone(), TaskTracker::new());
    let block = async move || drop(tracker.spawn(async move { gate.pass() }));
    let nap = async || {
        tokio::time::sleep(Duration::from_millis(1)).await;
        "rested"
    };
    hello()
        .route("/block", get(block))
        .route("/nap", get(nap))
        .route("/large", get(async || "z".repeat(LARGE)))
}

fn in_every_set_up(test: impl Fn(&Gate, SocketAddr)) {
    for (workers, tokio_pool) in [(1, false), (2, false), (1, true), (2, true)] {
        for (host, server) in Host::ALL
            .into_iter()
            .flat_map(|it| Server::BOTH.map(|server| (it, server)))
        {
            println!("{workers} workers, tokio_pool({tokio_pool}), {host:?}, {server:?}");
            let runtime = builder(workers, tokio_pool).build().unwrap();
            let gate = Gate::default();
            host.serve(&runtime, server, app(&gate), |address| {
                let _opener = gate.opener();
                test(&gate, address);
            });
        }
    }
}

fn assert_serves_new_connections(address: SocketAddr, path: &str, body: &str) {
    for _ in 0..4 {
        assert_eq!(Connection::open(address).get(path), body);
    }
}

#[test]
fn no_connection_waits_while_more_tasks_block_than_there_are_workers() {
    in_every_set_up(|gate, address| {
        let mut old = Connection::open(address);
        for blocked in 1..=4 {
            Connection::open(address).get("/block");
            gate.expect_arrivals(blocked);
            assert_serves_new_connections(address, "/nap", "rested");
            assert_eq!(old.get("/"), "hello");
        }
    });
}

#[test]
fn a_download_goes_on_when_tokios_threads_are_blocked() {
    in_every_set_up(|gate, address| {
        let mut download = Connection::open(address);
        download.request("/large");
        for blocked in 1..=2 {
            Connection::open(address).get("/block");
            gate.expect_arrivals(blocked);
        }
        assert_eq!(download.response().len(), LARGE);
    });
}

#[test]
fn a_server_in_a_tokio_task_closes_its_listener_as_it_is_dropped() {
    run(async {
        let (listener, address) = listen().await;
        let mut server = Server::Dunlin.serve(listener, hello());
        let host = tokio::spawn(async move {
            tokio::select! {
                ended = &mut server => panic!("the server ended: {ended:?}"),
                body = fetch(address, "/") => assert_eq!(body, "hello"),
            }
            drop(server);
            std::net::TcpStream::connect(address).is_err()
        });
        assert!(host.await.unwrap(), "the listener is open");
    });
}

#[test]
fn a_server_in_a_tokio_task_passes_on_a_make_services_panic() {
    run(async {
        let (listener, address) = listen().await;
        let make = tower::service_fn(async |_: SocketAddr| -> std::io::Result<Router> {
            std::panic::resume_unwind(Box::new(7))
        });
        let host = tokio::spawn(dunlin::hyper::serve(listener, make).into_future());
        let _client = Connection::open(address);
        let panic = host.await.unwrap_err().into_panic();
        assert_eq!(panic.downcast_ref(), Some(&7));
    });
}
