use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dunlin::tls::address;

dunlin::thread_local!(static COUNT: AtomicU32 = const { AtomicU32::new(0) });

async fn pause() {}

async fn load(count: &AtomicU32) -> u32 {
    count.load(Relaxed)
}

#[dunlin::coroutine]
async fn kept() {
    let count = address!(COUNT);
    let reference = &*count;
    //~^ ERROR: this reference to a thread-local is still in scope at a later `.await`, after which the coroutine may be on another thread; copy the value out, or end the reference in an inner block
    pause().await;
    reference.load(Relaxed);
}

#[dunlin::coroutine]
async fn lent_to_a_future() {
//~^ ERROR: /Send|sent/
//~| HELP: CopyTheValueOutBeforeTheAwait
    let count = address!(COUNT);
    load(count).await;
}

#[dunlin::coroutine(elide)]
async fn lent_in_an_elided_frame() {
//~^ ERROR: /Send|sent/
//~| HELP: CopyTheValueOutBeforeTheAwait
    let count = address!(COUNT);
    load(count).await;
}

macro_rules! hidden_pause {
    () => {
        pause().await
    };
}

#[dunlin::coroutine]
async fn kept_across_a_macro() {
//~^ ERROR: /Send|sent/
//~| HELP: CopyTheValueOutBeforeTheAwait
    let count = address!(COUNT);
    let reference = count;
    hidden_pause!();
    reference.load(Relaxed);
}

fn main() {}
