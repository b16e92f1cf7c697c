//! The isolated green threads' stress test, on jemalloc.
#![forbid(unsafe_code)]

#[path = "../isolated.rs"]
mod isolated;

#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() {
    let moves = std::env::args().nth(1).and_then(|moves| moves.parse().ok());
    isolated::run(moves.expect("the argument is a number of moves"));
}
