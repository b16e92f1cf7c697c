//! A worked example: a crate outside dunlin finds a migration bug in its own coroutine.
//!
//! It uses dunlin's public interface and loom, and nothing else.
#![cfg(dunlin_loom)]

use std::cell::Cell;

use dunlin::Frame;
use dunlin::runtime::Builder;
use dunlin::task::yield_now;
use dunlin::tls::address;

dunlin::thread_local! {
    /// How many requests have begun on this thread and not yet ended.
    static IN_FLIGHT: Cell<u32> = const { Cell::new(0) };
}

fn begin(in_flight: &Cell<u32>) {
    in_flight.set(in_flight.get() + 1);
}

fn end(in_flight: &Cell<u32>) {
    let left = in_flight.get().checked_sub(1);
    in_flight.set(left.expect("a request ended on a thread where none began"));
}

/// The bug: after the await, `in_flight` may be another thread's counter.
#[dunlin::coroutine]
async fn serve() {
    let in_flight = address!(IN_FLIGHT);
    begin(&in_flight);
    yield_now().await;
    end(&in_flight);
}

/// The cure: nothing that belongs to a thread is left open across a suspend point.
#[dunlin::coroutine]
async fn serve_in_two_halves() {
    let in_flight = address!(IN_FLIGHT);
    begin(&in_flight);
    end(&in_flight);
    yield_now().await;
    begin(&in_flight);
    end(&in_flight);
}

/// Serves one request on two workers, in every interleaving with up to one preemption.
fn check(request: fn() -> Frame<'static, ()>) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound.get_or_insert(1);
    model.check(move || {
        let runtime = Builder::new().worker_threads(2).build().unwrap();
        runtime.block_on(runtime.spawn(request())).unwrap();
    });
}

#[test]
#[should_panic = "a request ended on a thread where none began"]
fn loom_finds_the_steal_that_breaks_the_coroutine() {
    check(serve);
}

#[test]
fn the_cured_coroutine_passes() {
    check(serve_in_two_halves);
}
