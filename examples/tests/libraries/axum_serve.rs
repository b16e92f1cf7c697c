//! Under plain `axum::serve`, handlers run as they do on tokio: by default from the second
//! connection on, and with `tokio_pool(true)` from the first.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;

use crate::fixture::{Server, builder, client, fetch, hello, listen, run};
use crate::gate::Gate;
use crate::outside::{Connection, Host};

fn in_every_set_up(app: impl Fn(Gate) -> Router, test: impl Fn(&Gate, SocketAddr)) {
    for tokio_pool in [false, true] {
        for host in Host::ALL {
            println!("tokio_pool({tokio_pool}), {host:?}");
            let (runtime, gate) = (builder(2, tokio_pool).build().unwrap(), Gate::default());
            let (listener, address) = runtime.block_on(listen());
            let mut serving = Server::Axum.serve(listener, hello().merge(app(gate.clone())));
            let between_polls = Arc::new(Mutex::new(()));
            let polling = between_polls.clone();
            let serving = poll_fn(move |cx| {
                let _polling = polling.lock().unwrap();
                serving.as_mut().poll(cx)
            });
            host.run(&runtime, serving, || {
                let _opener = gate.opener();
                if !tokio_pool {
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

/// A short connection may begin and end between two counts of a reactor's tasks.
#[test]
fn an_accept_loop_in_a_tokio_task_gives_even_its_first_connection_to_the_pool() {
    run(async {
        let (listener, address) = listen().await;
        let handler = async || tokio::task::block_in_place(|| "in place");
        tokio::spawn(Server::Axum.serve(listener, Router::new().route("/", get(handler))));
        assert_eq!(fetch(address, "/").await, "in place");
    });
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
