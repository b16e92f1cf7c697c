#[dunlin::main(worker_threads = 0)]
async fn no_workers() {}

#[dunlin::main(unhandled_panic = "ignore")]
async fn unknown_option() {}

#[dunlin::test]
#[test]
async fn twice_a_test() {}

mod arguments {
    #[dunlin::main]
    async fn main(_verbose: bool) {}
}

#[dunlin::main]
fn main() {}

#[dunlin::main(tokio_pool = "yes")]
async fn no_boolean() {}

#[dunlin::test(tokio_pool)]
async fn no_value() {}
