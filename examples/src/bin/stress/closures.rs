//! Trees of `parallel::join` whose leaves write to their caller's stack and heap, and misbehave.

use std::future::pending;
use std::panic::{AssertUnwindSafe, catch_unwind, panic_any, resume_unwind};
use std::thread;
use std::time::Duration;

use dunlin::{green, parallel};

use crate::ledger::Token;
use crate::perform::Intended;

/// What one leaf of a tree does besides its work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mishap {
    None,
    Panic,
    Block(Duration),
    /// Only in a green thread.
    Suspend,
    /// Only in a green thread, which must then be aborted.
    Hang,
}

const LEAVES: usize = 16;

/// Checks that every leaf has run once by the time that the join returns or unwinds.
pub(crate) fn compute(salt: u64, mishap: Mishap, token: &Token) {
    let (mut on_stack, mut on_heap) = ([0; LEAVES / 2], vec![0; LEAVES / 2]);
    let tree = Tree {
        salt,
        mishap,
        token,
    };
    let outcome = catch(|| {
        parallel::join(
            || tree.fill(0, &mut on_stack),
            || tree.fill(LEAVES / 2, &mut on_heap),
        );
    });
    assert!(on_stack.into_iter().chain(on_heap).eq(1..=LEAVES));
    match outcome {
        Ok(()) => assert!(!matches!(mishap, Mishap::Panic | Mishap::Hang)),
        Err(payload) if payload.is::<Intended>() => assert_eq!(mishap, Mishap::Panic),
        // It is a green thread's cancellation.
        Err(payload) => green::pinned(|| resume_unwind(payload)),
    }
}

/// A function of its own, so that a green thread may move inside it.
#[inline(never)]
fn catch(call: impl FnOnce()) -> thread::Result<()> {
    catch_unwind(AssertUnwindSafe(call))
}

struct Tree<'a> {
    salt: u64,
    mishap: Mishap,
    token: &'a Token,
}

impl Tree<'_> {
    fn fill(&self, first: usize, cells: &mut [usize]) -> Token {
        if let [cell] = cells {
            *cell += first + 1;
            self.leaf(first);
            return self.token.another();
        }
        let (left, right) = cells.split_at_mut(cells.len() / 2);
        let (middle, captured) = (first + left.len(), self.token.another());
        let second = || (self.fill(middle, right), captured);
        parallel::join(|| self.fill(first, left), second).0
    }

    fn leaf(&self, index: usize) {
        self.token.0.count_operation();
        // It gives thieves time, on a machine with few cores too.
        if (self.salt >> 8 >> index) & 1 == 1 {
            green::pinned(thread::yield_now);
        }
        if index == self.salt as usize % LEAVES {
            match self.mishap {
                Mishap::None => {}
                Mishap::Panic => green::pinned(|| panic_any(Intended)),
                Mishap::Block(length) => green::pinned(|| thread::sleep(length)),
                Mishap::Suspend => green::sleep(Duration::from_millis(1)),
                Mishap::Hang => green::wait(pending()),
            }
        }
    }
}
