//! Under plain `axum::serve`, handlers run as they do on tokio: by default from the second
//! connection on, and with `tokio_pool(true)` from the first.
//!
//! An accept loop that is itself on a reactor is seen to spawn only once a connection outlasts a batch.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;
use tokio::runtime::{Handle, RuntimeFlavor};

use crate::fixture::{Server, builder, client, hello, listen, run};
use crate::gate::Gate;
use crate::outside::{Connection, Host};

fn in_every_set_up(app: impl Fn(Gate) -> Router, test: impl Fn(&Gate, SocketAddr)) {
    for tokio_pool in [false, true] {
        for host in Host::ALL {
            println!("tokio_pool({tokio_pool}), {host:?}");
            let (runtime, gate) = (builder(2, tokio_pool).build().unwrap(), Gate::default());
            let (listener, address) = runtime.block_on(listen());
            let place = async || dunlin::runtime::worker_index().map_or("pool", |_| "reactor");
            let app = hello().route("/place", get(place)).merge(app(gate.clone()));
            let mut serving = Server::Axum.serve(listener, app);
            let between_polls = Arc::new(Mutex::new(()));
            let polling = between_polls.clone();
            let serving = poll_fn(move |cx| {
                let _polling = polling.lock().unwrap();
                serving.as_mut().poll(cx)
            });
            host.run(&runtime, serving, || {
                let _opener = gate.opener();
                let mut lasting = Vec::new();
                if !tokio_pool && matches!(host, Host::TokioTask) {
                    let is_in_pool = |_| {
                        lasting.push(Connection::open(address));
                        lasting.last_mut().unwrap().get("/place") == "pool"
                    };
                    assert!((0..100).any(is_in_pool));
                } else if !tokio_pool {
                    assert_eq!(Connection::open(address).get("/"), "hello");
                    // All that one poll accepts counts as the first.
                    drop(between_polls.lock());
                }
                test(&gate, address);
            });
        }
    }
}

#[test]
fn a_handler_that_blocks_holds_up_no_other_connection() {
    let app = |gate: Gate| Router::new().route("/block", get(async move || gate.pass()));
    in_every_set_up(app, |gate, address| {
        let mut blocked = Connection::open(address);
        let mut old = [(); 4].map(|()| Connection::open(address));
        for connection in &mut old {
            assert_eq!(connection.get("/"), "hello");
        }
        blocked.request("/block");
        gate.expect_arrivals(1);
        for connection in &mut old {
            assert_eq!(connection.get("/"), "hello");
            assert_eq!(Connection::open(address).get("/"), "hello");
        }
    });
}

#[test]
fn a_handler_may_block_in_place() {
    let handler = async || tokio::task::block_in_place(|| "in place");
    in_every_set_up(
        |_| Router::new().route("/block", get(handler)),
        |_, address| assert_eq!(Connection::open(address).get("/block"), "in place"),
    );
}

#[test]
fn a_handler_fans_out_over_both_threads() {
    let app = |gate: Gate| {
        let handler = async move || {
            let branches = [gate.clone(), gate].map(|it| tokio::spawn(async move { it.meet(2) }));
            let met = join_all(branches).await.into_iter().flatten().count();
            format!("{met} met")
        };
        Router::new().route("/fan", get(handler))
    };
    in_every_set_up(app, |_, address| {
        assert_eq!(Connection::open(address).get("/fan"), "2 met");
    });
}

#[test]
fn a_library_that_asks_for_the_flavour_before_it_blocks_in_place_never_panics() {
    let library = async || match Handle::current().runtime_flavor() {
        RuntimeFlavor::CurrentThread => "directly",
        _ => tokio::task::block_in_place(|| "in place"),
    };
    run(async move {
        assert_eq!(tokio::spawn(library()).await.unwrap(), "directly");
        assert_eq!(tokio::spawn(library()).await.unwrap(), "in place");
    });
}

#[test]
fn the_streams_of_one_http2_connection_spread_over_both_threads() {
    let app = |gate: Gate| Router::new().route("/meet", get(async move || gate.meet(2)));
    in_every_set_up(app, |_, address| {
        let mut outside = tokio::runtime::Builder::new_current_thread();
        outside.enable_all().build().unwrap().block_on(async {
            // It keeps one connection for each server.
            let client = client().http2_prior_knowledge().build().unwrap();
            let request = |path| client.get(format!("http://{address}{path}")).send();
            request("/").await.unwrap();
            for response in join_all(["/meet"; 2].map(request)).await {
                assert_eq!(response.unwrap().status(), 200);
            }
        });
    });
}
