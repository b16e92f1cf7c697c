//! The frames of [`#[coroutine]`](macro@crate::coroutine) functions: where they live, and how they
//! are resumed. Nothing here knows a scheduler, so a frame runs on any executor.
//!
//! ```
//! #[dunlin::coroutine(align = 64)]
//! async fn double(n: u32) -> u32 {
//!     2 * n
//! }
//!
//! let frame = double(21);
//! assert_eq!(frame.layout().align(), 64);
//! assert_eq!(frame.as_ptr().addr() % 64, 0);
//! assert_eq!(futures_util::FutureExt::now_or_never(frame), Some(42));
//! ```

#[doc(hidden)]
#[path = "expansion.rs"]
pub mod __expansion;
mod allocator;
mod body;
mod chain;
mod elide;
mod exit;
mod handle;
mod header;
mod layout;
mod owner;
mod pool;
mod ramp;
mod scope;
mod side_stack;
mod supervisor;
pub(crate) mod trace;

pub use allocator::FrameAllocator;
pub use handle::{Frame, LocalFrame};
pub use layout::FrameLayout;
pub(crate) use owner::Orphan;
pub(crate) use supervisor::Children;

/// Whether freed memory is kept for reuse. The caches belong to one thread each, so loom has
/// nothing to check in them.
const POOLED: bool = !cfg!(any(dunlin_loom, dunlin_unpooled));

/// Gives back the memory that this thread keeps for future frames.
pub(crate) fn trim_pool() {
    if POOLED {
        pool::trim();
        crate::stacks::pool::trim();
    }
}
