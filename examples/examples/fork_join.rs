//! Runs five fork-join programs, and checks each result against one found another way.
//!
//! `cargo run --release --example fork_join`

use dunlin_examples::fork_join::{fib, queens, skynet, sort, tree};
use std::time::Instant;

#[dunlin::main]
async fn main() {
    check("fib(31)", fib::parallel(31), fib::expected(31)).await;
    check(
        "12 queens",
        queens::parallel(queens::Board::new(12)),
        14_200,
    )
    .await;

    let root = tree::Node::root(2000);
    check(
        "unbalanced tree search",
        tree::parallel(root),
        tree::sequential(root),
    )
    .await;

    let keys = sort::random_keys(1_000_000);
    let sorted = sort::sequential(&keys);
    check(
        "merge sort of a million keys",
        sort::parallel(keys, 0..sorted.len()),
        sorted,
    )
    .await;

    let leaves = 1_000_000;
    check(
        "skynet with a million leaves",
        skynet::parallel(0, leaves),
        skynet::expected(leaves),
    )
    .await;
}

async fn check<T: PartialEq + Send + 'static>(
    name: &str,
    program: dunlin::Frame<'static, T>,
    expected: T,
) {
    let start = Instant::now();
    let result = dunlin::spawn(program)
        .await
        .expect("the program does not panic");
    let elapsed = start.elapsed();
    assert!(result == expected, "{name} gave a wrong result");
    println!("{name:<30} right, in {elapsed:.1?}");
}
