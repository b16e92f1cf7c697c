use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dunlin::tls::address;

dunlin::thread_local!(static COUNT: AtomicU32 = const { AtomicU32::new(0) });

async fn outside() {
    let _count = address!(COUNT);
    //~^ ERROR: write `let name = address!(KEY);`, under that name, directly in the body of a `#[dunlin::coroutine]`; anywhere else, use `KEY.with(|value| ..)`
}

#[dunlin::coroutine(?Send)]
async fn not_send() {
    let count = address!(COUNT);
    //~^ ERROR: `address!` needs a `Send` coroutine, in which the compiler can check its references; remove `?Send`, or use `KEY.with(|value| ..)`
    count.load(Relaxed);
}

#[dunlin::coroutine]
async fn declared_in_an_async_block() {
    async { address!(COUNT).load(Relaxed) }.await;
    //~^ ERROR: `address!` cannot be used in a closure, in a nested `async` block or under `#[instrument]`; use `KEY.with(|value| ..)` there
}

#[dunlin::coroutine]
async fn captured() {
    let count = address!(COUNT);
    let _closure = || count.load(Relaxed);
    //~^ ERROR: `count` comes from `address!`, so it cannot be used in a closure or a nested `async` block; use `KEY.with(|value| ..)` there
    let _block = async move { count.load(Relaxed) };
    //~^ ERROR: `count` comes from `address!`, so it cannot be used in a closure or a nested `async` block; use `KEY.with(|value| ..)` there
}

macro_rules! later {
    ($work:expr) => {
        || $work
    };
}

#[dunlin::coroutine]
async fn captured_by_a_macro() {
    let count = address!(COUNT);
    let _closure = later!(count.load(Relaxed));
    //~^ E0767
    //~| E0267
}

fn main() {}
