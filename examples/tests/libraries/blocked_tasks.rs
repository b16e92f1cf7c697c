//! No task from `tokio::spawn` holds up a connection of `dunlin::hyper::serve`.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use dunlin::runtime::{Builder, Runtime};
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use crate::fixture::{Server, builder, fetch, hello, listen, run};
use crate::gate::Gate;
use crate::outside::{Connection, Host};
use crate::support::eventually;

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

fn in_every_set_up(test: impl Fn(&Runtime, bool, &Gate, SocketAddr)) {
    for (workers, tokio_pool) in [(1, false), (2, false), (1, true), (2, true)] {
        for host in Host::ALL {
            println!("{workers} workers, tokio_pool({tokio_pool}), {host:?}");
            let runtime = builder(workers, tokio_pool).build().unwrap();
            let gate = Gate::default();
            host.serve(&runtime, Server::Dunlin, app(&gate), |address| {
                let _opener = gate.opener();
                test(&runtime, tokio_pool, &gate, address);
            });
        }
    }
}

/// Enough connections to land on every reactor.
fn assert_serves_new_connections(address: SocketAddr, path: &str, body: &str) {
    for _ in 0..4 {
        assert_eq!(Connection::open(address).get(path), body);
    }
}

/// The tokio runtime that a task sees on each worker.
fn tokio_of_each_worker(runtime: &Runtime) -> Vec<Handle> {
    let workers = runtime.metrics().num_workers();
    let visit = runtime.spawn(async move {
        let mut handles = Vec::new();
        for worker in 0..workers {
            dunlin::task::migrate_to(worker).await;
            handles.push(Handle::current());
        }
        handles
    });
    runtime.block_on(visit).unwrap()
}

/// Blocks one thread through each of `handles`, at a gate where none waits yet.
fn block(handles: &[Handle], gate: &Gate) -> Vec<JoinHandle<()>> {
    let block_one = |(earlier, handle): (usize, &Handle)| {
        let theirs = gate.clone();
        let task = handle.spawn(async move { theirs.pass() });
        gate.expect_arrivals(earlier + 1);
        task
    };
    handles.iter().enumerate().map(block_one).collect()
}

/// Returns once the runtime has noticed. Until then a worker may run tasks, if a backup is what blocks.
fn block_reactors(runtime: &Runtime, gate: &Gate) {
    let reactors = tokio_of_each_worker(runtime);
    let stalls = || {
        runtime
            .metrics()
            .workers()
            .iter()
            .map(|it| it.stalls)
            .sum::<u64>()
    };
    let expected = stalls() + reactors.len() as u64;
    block(&reactors, gate);
    eventually(|| stalls() >= expected);
}

/// Builds a runtime, and notes the multi-threaded tokio of each thread that starts in one.
fn build_noting_tokio_threads(mut builder: Builder) -> (Runtime, Arc<Mutex<Vec<Handle>>>) {
    let threads = Arc::<Mutex<Vec<_>>>::default();
    let noted = threads.clone();
    builder.on_thread_start(move || {
        if Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread {
            noted.lock().unwrap().push(Handle::current());
        }
    });
    (builder.build().unwrap(), threads)
}

#[test]
fn a_handlers_first_tracked_task_blocks_and_no_new_connection_waits() {
    in_every_set_up(|runtime, tokio_pool, gate, address| {
        Connection::open(address).get("/block");
        gate.expect_arrivals(1);
        assert_serves_new_connections(address, "/", "hello");
        // As on tokio, a pool with no thread left fires no timer.
        if !tokio_pool || runtime.metrics().num_workers() > 1 {
            assert_serves_new_connections(address, "/nap", "rested");
        }
    });
}

#[test]
fn connections_are_served_while_every_reactor_and_the_whole_pool_are_blocked() {
    in_every_set_up(|runtime, tokio_pool, gate, address| {
        let mut old = [(); 2].map(|()| Connection::open(address));
        for connection in &mut old {
            assert_eq!(connection.get("/"), "hello");
        }
        let workers = block(&tokio_of_each_worker(runtime), gate).len();
        if !tokio_pool {
            // These come first: until a stall has been noticed, timers are still set on its reactor.
            assert_serves_new_connections(address, "/", "hello");
            assert_serves_new_connections(address, "/nap", "rested");
            for blocked in workers..2 * workers {
                Connection::open(address).get("/block");
                gate.expect_arrivals(blocked + 1);
            }
        }
        assert_serves_new_connections(address, "/", "hello");
        for connection in &mut old {
            assert_eq!(connection.get("/"), "hello");
        }
    });
}

#[test]
fn a_download_goes_on_when_its_reactor_is_blocked() {
    let (runtime, gate) = (builder(1, false).build().unwrap(), Gate::default());
    Host::BlockOn.serve(&runtime, Server::Dunlin, app(&gate), |address| {
        let _opener = gate.opener();
        let mut download = Connection::open(address);
        download.request("/large");
        assert_serves_new_connections(address, "/", "hello");
        block(&tokio_of_each_worker(&runtime), &gate);
        assert_eq!(download.response().len(), LARGE);
    });
}

#[test]
fn sockets_return_to_their_reactor() {
    let (runtime, tokio_threads) = build_noting_tokio_threads(builder(1, false));
    let (first, second) = (Gate::default(), Gate::default());
    Host::BlockOn.serve(&runtime, Server::Dunlin, hello(), |address| {
        let (opener, _opener) = (first.opener(), second.opener());
        let tasks = block(&tokio_of_each_worker(&runtime), &first);
        let mut connection = Connection::open(address);
        let mut assert_serves = || {
            assert_eq!(connection.get("/"), "hello");
            assert_serves_new_connections(address, "/", "hello");
        };
        assert_serves();

        drop(opener);
        (tasks.into_iter()).for_each(|task| runtime.block_on(task).unwrap());
        // Once the worker runs a task, it has left its reactor.
        tokio_of_each_worker(&runtime);
        assert_serves();

        let elsewhere = tokio_threads.lock().unwrap().clone();
        assert!(!block(&elsewhere, &second).is_empty());
        assert_serves();
    });
}

#[test]
fn tasks_see_the_pool_for_a_blocked_reactor_unless_it_is_the_only_one_and_serves_nothing() {
    for (workers, flavor) in [
        (1, RuntimeFlavor::CurrentThread),
        (2, RuntimeFlavor::MultiThread),
    ] {
        let (runtime, gate) = (builder(workers, false).build().unwrap(), Gate::default());
        let _opener = gate.opener();
        block_reactors(&runtime, &gate);
        let seen = runtime.spawn(async { Handle::current().runtime_flavor() });
        assert_eq!(runtime.block_on(seen).unwrap(), flavor);
    }
}

#[test]
fn the_next_poll_sees_the_pool_once_a_server_has_left_a_blocked_reactor() {
    // A runner does its housekeeping every so many polls, and that must not matter.
    for earlier_polls in 0..12 {
        let (runtime, gate) = (builder(1, false).build().unwrap(), Gate::default());
        let (_opener, (listener, _)) = (gate.opener(), runtime.block_on(listen()));
        block_reactors(&runtime, &gate);
        let seen = runtime.spawn(async move {
            for _ in 0..earlier_polls {
                dunlin::task::yield_now().await;
            }
            let mut server = Server::Dunlin.serve(listener, hello());
            assert!(futures_util::poll!(&mut server).is_pending());
            dunlin::task::yield_now().await;
            Handle::current().runtime_flavor()
        });
        assert_eq!(runtime.block_on(seen).unwrap(), RuntimeFlavor::MultiThread);
    }
}

#[test]
fn a_server_whose_handlers_never_call_tokio_spawn_starts_no_tokio_thread() {
    let (runtime, tokio_threads) = build_noting_tokio_threads(builder(2, false));
    let gate = Gate::default();
    let theirs = gate.clone();
    let app = app(&gate).route("/stall", get(async move || theirs.pass()));
    Host::BlockOn.serve(&runtime, Server::Dunlin, app, |address| {
        let _opener = gate.opener();
        let mut stalled = Connection::open(address);
        stalled.request("/stall");
        gate.expect_arrivals(1);
        assert_serves_new_connections(address, "/nap", "rested");
    });
    drop(runtime);
    assert_eq!(tokio_threads.lock().unwrap().len(), 0);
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
