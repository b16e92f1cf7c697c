//! Spare stacks for the code of large frames, whose temporaries would not fit on a small thread.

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
