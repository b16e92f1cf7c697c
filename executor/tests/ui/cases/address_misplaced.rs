use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dunlin::tls::address;

dunlin::thread_local!(static COUNT: AtomicU32 = const { AtomicU32::new(0) });

async fn outside() {
    let _count = address!(COUNT);
}

#[dunlin::coroutine(?Send)]
async fn not_send() {
    let count = address!(COUNT);
    count.load(Relaxed);
}

#[dunlin::coroutine]
async fn declared_in_an_async_block() {
    async { address!(COUNT).load(Relaxed) }.await;
}

#[dunlin::coroutine]
async fn captured() {
    let count = address!(COUNT);
    let _closure = || count.load(Relaxed);
    let _block = async move { count.load(Relaxed) };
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
}

fn main() {}
