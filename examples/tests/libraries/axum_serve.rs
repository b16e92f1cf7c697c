//! Under plain `axum::serve`, handlers run as they do on tokio, from the first connection on.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;

use crate::fixture::{Server, builder, client, hello};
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
fn a_handler_can_block_in_place_from_the_first_connection_on() {
    let handler = async || tokio::task::block_in_place(|| "in place");
    let app = |_| Router::new().route("/block", get(handler));
    in_every_set_up(app, |_, address| {
        for _ in 0..3 {
            assert_eq!(Connection::open(address).get("/block"), "in place");
        }
    });
}

#[test]
fn a_job_from_main_that_blocks_holds_up_no_request() {
    for workers in [1, 2] {
        let (runtime, gate) = (builder(workers, false).build().unwrap(), Gate::default());
        let (_opener, theirs) = (gate.opener(), gate.clone());
        runtime.block_on(async { drop(tokio::spawn(async move { theirs.pass() })) });
        gate.expect_arrivals(1);
        Host::BlockOn.serve(&runtime, Server::Axum, hello(), |address| {
            assert_eq!(Connection::open(address).get("/"), "hello");
        });
    }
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
