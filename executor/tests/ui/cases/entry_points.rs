#[dunlin::main(worker_threads = 0)] //~ ERROR: `worker_threads` must be an integer of at least 1
async fn no_workers() {}

#[dunlin::main(unhandled_panic = "ignore")]
//~^ ERROR: unknown option `unhandled_panic`; the options are `flavor`, `worker_threads`, `start_paused`, `seed`, `seeds`, `shuffle`, `tokio_pool`, `on_unjoined_panic`, `name` and `crate`
async fn unknown_option() {}

#[dunlin::test]
#[test] //~ ERROR: `#[dunlin::test]` already makes this a test; remove `#[test]`
async fn twice_a_test() {}

mod arguments {
    #[dunlin::main]
    async fn main(_verbose: bool) {} //~ ERROR: `main` cannot take arguments
}

#[dunlin::main]
fn main() {} //~ ERROR: this attribute needs an `async fn`; add `async`

#[dunlin::main(tokio_pool = "yes")] //~ ERROR: write `tokio_pool = true` or `tokio_pool = false`
async fn no_boolean() {}

#[dunlin::test(tokio_pool)] //~ ERROR: write `tokio_pool = true` or `tokio_pool = false`
async fn no_value() {}
