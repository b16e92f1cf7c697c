//! Under plain `axum::serve`, handlers run as they do on tokio: by default from the second
//! connection on, and with `tokio_pool(true)` from the first.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;

use crate::fixture::{Server, builder, client, hello, listen};
use crate::gate::Gate;
use crate::outside::{Connection, Host};

fn in_every_set_up(app: impl Fn(Gate) -> Router, test: impl Fn(&Gate, SocketAddr)) {
    for tokio_pool in [false, true] {
        for host in Host::ALL {
            println!("tokio_pool({tokio_pool}), {host:?}");
            let (runtime, gate) = (builder(2, tokio_pool).build().unwrap(), Gate::default());
            let app = hello().merge(app(gate.clone()));
            host.serve(&runtime, Server::Axum, app, |address| {
                let _opener = gate.opener();
                if !tokio_pool {
                    assert_eq!(Connection::open(address).get("/"), "hello");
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
fn a_connection_that_waited_for_a_tokio_task_to_begin_accepting_counts_as_the_first() {
    let runtime = builder(2, false).build().unwrap();
    let (listener, address) = runtime.block_on(listen());
    let mut first = Connection::open(address);
    // The listener is known to be ready once a later event of its reactor has been served.
    runtime.block_on(async { tokio::time::sleep(Duration::from_millis(1)).await });
    let handler = async || tokio::task::block_in_place(|| "in place");
    let serving = Server::Axum.serve(listener, hello().route("/block", get(handler)));
    runtime.spawn(async { drop(tokio::spawn(serving)) });

    assert_eq!(first.get("/"), "hello");
    assert_eq!(Connection::open(address).get("/block"), "in place");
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
