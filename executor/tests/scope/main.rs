//! `task::scope!`: children that borrow from the coroutine that spawns them.
#![cfg(all(feature = "runtime", not(dunlin_loom)))]

mod ending;
#[path = "../support/heap.rs"]
mod heap;
mod hostile;
mod panics;
mod running;
#[path = "../support/mod.rs"]
mod support;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Mutex;
use std::task::Poll;

use dunlin::Frame;
use dunlin::runtime::{Builder, Runtime};

fn runtime(workers: usize) -> Runtime {
    Builder::new().worker_threads(workers).build().unwrap()
}

/// Runs a coroutine under each scheduler, as a task and in `block_on`.
fn everywhere(test: fn() -> Frame<'static, ()>) {
    let mut builders = [
        Builder::new_current_thread(),
        Builder::new(),
        Builder::new(),
        Builder::new(),
    ];
    builders[1].worker_threads(1);
    builders[2].worker_threads(3);
    builders[3].worker_threads(2).shuffle(true);
    let seeded = (0..5).map(|seed| Builder::new().worker_threads(2).seed(seed).build());
    for runtime in builders.iter_mut().map(Builder::build).chain(seeded) {
        let runtime = runtime.unwrap();
        runtime.block_on(test());
        runtime.block_on(runtime.spawn(test())).unwrap();
    }
    for mut builder in [
        tokio::runtime::Builder::new_current_thread(),
        tokio::runtime::Builder::new_multi_thread(),
    ] {
        let tokio = builder.enable_all().build().unwrap();
        tokio.block_on(test());
        tokio.block_on(tokio.spawn(test())).unwrap();
    }
}

async fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    poll_fn(|cx| Poll::Ready(Pin::new(&mut *future).poll(cx))).await
}

/// The order in which values have been dropped.
#[derive(Default)]
struct Log(Mutex<Vec<&'static str>>);

impl Log {
    fn on_drop(&self, name: &'static str) -> impl Send + Sync {
        support::OnDrop(move || self.0.lock().unwrap().push(name))
    }

    fn take(&self) -> Vec<&'static str> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}
