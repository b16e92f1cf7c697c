#[dunlin::main(flavor = "single_thread")]
async fn unknown_flavour() {}

#[dunlin::main(flavor = "current_thread", worker_threads = 2)]
async fn workers_on_one_thread() {}

#[dunlin::main(shuffle = true, flavor = "current_thread")]
async fn shuffle_on_one_thread() {}

#[dunlin::main(seed = 1, seeds = 10)]
async fn one_seed_and_many() {}

#[dunlin::main(seeds = 10, tokio_pool = true)]
async fn seeds_with_the_pool() {}

#[dunlin::main(start_paused = true, tokio_pool = true)]
async fn two_clocks() {}

#[dunlin::main(seed = 1, flavor = "local")]
async fn seeded_local_tasks() {}

#[dunlin::main(seeds = 0)]
async fn no_seeds() {}

#[dunlin::main(seed = -1)]
async fn negative_seed() {}

#[dunlin::main(name = " ")]
async fn blank_name() {}

fn main() {}
