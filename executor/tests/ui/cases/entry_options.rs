#[dunlin::main(flavor = "single_thread")]
//~^ ERROR: no such flavour; write "multi_thread", "current_thread" or "local"
async fn unknown_flavour() {}

#[dunlin::main(flavor = "current_thread", worker_threads = 2)]
//~^ ERROR: `worker_threads` conflicts with `flavor = "current_thread"`: that flavour has no workers; use `flavor = "multi_thread"`
async fn workers_on_one_thread() {}

#[dunlin::main(shuffle = true, flavor = "current_thread")]
//~^ ERROR: `shuffle` conflicts with `flavor = "current_thread"`: that flavour has no workers; use `flavor = "multi_thread"`
async fn shuffle_on_one_thread() {}

#[dunlin::main(seed = 1, seeds = 10)]
//~^ ERROR: `seed` conflicts with `seeds`: give one seed, or the number of seeds to try
async fn one_seed_and_many() {}

#[dunlin::main(seeds = 10, tokio_pool = true)]
//~^ ERROR: `tokio_pool` conflicts with `seeds`: tokio's tasks would run on threads and a clock of their own
async fn seeds_with_the_pool() {}

#[dunlin::main(start_paused = true, tokio_pool = true)]
//~^ ERROR: `tokio_pool` conflicts with `start_paused`: tokio's tasks would run on threads and a clock of their own
async fn two_clocks() {}

#[dunlin::main(seed = 1, flavor = "local")]
//~^ ERROR: `seed` conflicts with `flavor = "local"`: a seed does not order local tasks
async fn seeded_local_tasks() {}

#[dunlin::main(seeds = 0)] //~ ERROR: `seeds` must be an integer of at least 1
async fn no_seeds() {}

#[dunlin::main(seed = -1)] //~ ERROR: `seed` must be an integer of at least 0
async fn negative_seed() {}

#[dunlin::main(name = " ")] //~ ERROR: `name` cannot be empty
async fn blank_name() {}

fn main() {}
