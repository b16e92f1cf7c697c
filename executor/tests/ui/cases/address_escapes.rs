use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use dunlin::tls::address;

dunlin::thread_local!(static COUNT: AtomicU32 = const { AtomicU32::new(0) });

#[dunlin::coroutine]
async fn leaked_through_a_box() {
    let count = address!(COUNT);
    let leaked = Box::leak(Box::new(count)); //~ E0716
    tokio::select! { () = async {} => {} }
    leaked.load(Relaxed);
}

#[dunlin::coroutine]
async fn returned() -> &'static AtomicU32 {
    let count = address!(COUNT);
    count //~ E0716
}

#[dunlin::coroutine]
async fn missed_by_the_rewrite() {
    let count = address!(COUNT);
    macro_rules! load {
        () => {
            count.load(Relaxed) //~ E0599
        };
    }
    load!();
}

fn main() {}
