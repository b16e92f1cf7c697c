//! Without its brackets, the closure would take in the await that follows it.

#[dunlin::coroutine]
async fn child() -> u32 {
    1
}

fn start(_: impl AsyncFnOnce() -> u32) {}

macro_rules! define {
    ($e:expr) => {
        #[dunlin::coroutine]
        async fn parent() {
            start(#[allow(unused)] $e + child().await);
            //~^ E0658
            //~| E0369
        }
    };
}

define!(async move || 1);

fn main() {}
