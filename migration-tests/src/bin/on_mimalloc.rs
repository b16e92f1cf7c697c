//! The isolated green threads' stress test, on mimalloc.
#![forbid(unsafe_code)]

#[path = "../isolated.rs"]
mod isolated;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let moves = std::env::args().nth(1).and_then(|moves| moves.parse().ok());
    isolated::run(moves.expect("the argument is a number of moves"));
}
