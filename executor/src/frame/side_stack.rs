//! Spare stacks for the code of large frames, whose temporaries would not fit on a small thread, and
//! for polls and drops that nest deeply.

use std::cell::Cell;

use super::allocator::exhausted;
use crate::stacks;

/// Stable Rust builds a state machine on the stack, so a larger one is built on a side stack.
pub(super) const BUILD_ASIDE: usize = 8 * 1024;

/// A large local may pass through the stack as it is initialised, so a frame with more storage than
/// this is also polled and dropped on a side stack.
pub(super) const RUN_ASIDE: usize = 128 * 1024;

/// Unoptimised code copies a value a few times on its way into place.
const COPIES: usize = 8;
/// Room for whatever the body calls: as much as a main thread has. Untouched pages cost nothing.
const HEADROOM: usize = 8 << 20;

/// Calls `work` on a stack with room for several values of `frame_size` bytes.
pub(super) fn run<R>(frame_size: usize, work: impl FnOnce() -> R) -> R {
    let size = frame_size.saturating_mul(COPIES).saturating_add(HEADROOM);
    stacks::run_on_spare(size, "a coroutine with a large frame", |_| work())
        .unwrap_or_else(|_| exhausted(size, 1))
}

/// How much of the caller's own stack the calls of `nest` may take, and how much of a spare one.
const NEST_IN_PLACE: usize = 8 * 1024;
const NEST_ON_SPARE: usize = 8 << 20;

crate::thread_local! {
    /// The highest position at which `nest` can go on without a new stack, and how far below.
    static ROOM: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Calls `work`, which may call this again, to any depth.
#[inline]
pub(super) fn nest<R>(work: impl FnOnce() -> R) -> R {
    let here = stacks::position();
    // A green thread may move during `work`. A wrong `ROOM` only costs a needless change of stack.
    let enter = |room| {
        let exchange = |room| ROOM.try_with(|it| it.replace(room)).unwrap_or(None);
        scopeguard::guard(exchange(Some(room)), move |outer| _ = exchange(outer))
    };
    match ROOM.try_with(Cell::get).unwrap_or(None) {
        Some((top, length)) if top.wrapping_sub(here) >= length => {
            let size = NEST_ON_SPARE + HEADROOM;
            let on_spare = stacks::run_on_spare(size, "nested scopes of tasks", |top| {
                let _entered = enter((top, NEST_ON_SPARE));
                work()
            });
            on_spare.unwrap_or_else(|_| exhausted(size, 1))
        }
        room => {
            let _entered = enter(room.unwrap_or((here, NEST_IN_PLACE)));
            work()
        }
    }
}
