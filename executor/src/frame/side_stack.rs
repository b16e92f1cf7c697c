//! Spare stacks for the code of large frames, whose temporaries would not fit on a small thread.

use std::cell::RefCell;

use corosensei::stack::DefaultStack;

use super::allocator::exhausted;
use super::{POOLED, guarded_stack};

/// Stable Rust builds a state machine on the stack, so a larger one is built on a side stack.
pub(super) const BUILD_ASIDE: usize = 8 * 1024;

/// A large local may pass through the stack as it is initialised, so a frame with more storage than
/// this is also polled and dropped on a side stack.
pub(super) const RUN_ASIDE: usize = 128 * 1024;

/// Unoptimised code copies a value a few times on its way into place.
const COPIES: usize = 8;
/// Room for whatever the body calls: as much as a main thread has. Untouched pages cost nothing.
const HEADROOM: usize = 8 << 20;
/// The stacks that a thread keeps. It uses several at once only where large frames poll each other.
const SPARES: usize = 2;

struct Spare {
    stack: DefaultStack,
    size: usize,
}

crate::thread_local! {
    static CACHE: RefCell<Vec<Spare>> = const { RefCell::new(Vec::new()) };
}

/// Calls `work` on a stack with room for several values of `frame_size` bytes.
#[inline(never)]
pub(super) fn run<R>(frame_size: usize, work: impl FnOnce() -> R) -> R {
    let size = frame_size.saturating_mul(COPIES).saturating_add(HEADROOM);
    let mut spare = with_cache(Vec::pop)
        .flatten()
        .filter(|spare| spare.size >= size)
        .unwrap_or_else(|| Spare {
            stack: guarded_stack(size).unwrap_or_else(|_| exhausted(size, 1)),
            size,
        });
    let result = corosensei::on_stack(&mut spare.stack, work);
    with_cache(|spares| {
        if spares.len() < SPARES {
            spares.push(spare);
        }
    });
    result
}

/// Unmaps this thread's spare stacks.
pub(super) fn trim() {
    with_cache(Vec::clear);
}

fn with_cache<R>(use_it: impl FnOnce(&mut Vec<Spare>) -> R) -> Option<R> {
    if !POOLED {
        return None;
    }
    CACHE.try_with(|cache| use_it(&mut cache.borrow_mut())).ok()
}
