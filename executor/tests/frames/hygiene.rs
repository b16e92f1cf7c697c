//! The user's names do not reach into the expansion.

use std::cell::Cell;

use crate::harness::{pause, run};

mod keys {
    use std::cell::Cell;

    dunlin::thread_local!(pub(super) static ONE: Cell<u32> = const { Cell::new(1) });
}

/// Has the name of each method that an expansion could call, on every type.
#[allow(dead_code)]
trait Greedy: Sized {
    fn take(self) {}
    fn lender(self) {}
    fn get<A>(self, _: A) {}
    fn exit<A>(self, _: A) {}
    fn run<A>(self, _: A) {}
    fn worker_threads(self, _: usize) {}
    fn build(self) {}
    fn block_on<A>(self, _: A) {}
}

impl<T> Greedy for T {}

#[test]
fn a_blanket_trait_takes_over_no_call() {
    #[dunlin::coroutine]
    async fn boxed(n: u32) -> u32 {
        let one = dunlin::tls::address!(keys::ONE);
        dunlin::guard!(n == 0, elided(n - 1));
        pause().await;
        Cell::get(one)
    }
    #[dunlin::coroutine(elide)]
    async fn elided(n: u32) -> u32 {
        dunlin::side_exit!(boxed(n))
    }
    assert_eq!(run(boxed(2)), 1);
}

#[cfg(feature = "runtime")]
#[test]
fn a_blanket_trait_takes_over_no_call_of_an_entry_point() {
    #[dunlin::main(worker_threads = 1)]
    async fn start() -> u32 {
        dunlin::spawn(async { 7 }).await.unwrap()
    }
    assert_eq!(start(), 7);
}

#[test]
#[forbid(unused_imports, unused_labels, unused_macros, unused_variables)]
fn a_coroutine_may_stand_where_lints_are_forbidden() {
    #[dunlin::coroutine]
    async fn down(n: u32) -> u32 {
        let one = dunlin::tls::address!(keys::ONE);
        dunlin::guard!(n == 0, down(n - 1));
        pause().await;
        Cell::get(one)
    }
    assert_eq!(run(down(2)), 1);
}
