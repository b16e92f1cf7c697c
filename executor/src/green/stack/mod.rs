//! Guarded stacks, whose memory is committed as it is touched.
//!
//! [`pool`] keeps finished stacks for reuse, and a `Stack` from the platform's module is what it
//! keeps. Sizes are powers of two, so that there are few kinds of stack.

#[cfg(unix)]
mod arena;
#[cfg(unix)]
mod mapping;
pub(super) mod pool;
#[cfg(windows)]
mod windows;

use std::io;

#[cfg(windows)]
pub(super) use windows::{Stack, ThreadRoom};
#[cfg(unix)]
pub(super) use {arena::Stack, mapping::ThreadRoom};

/// For green threads that come by the million. Each takes about 700 bytes of page tables.
pub(super) const SMALL_SIZE: usize = 256 << 10;
/// The unwinder alone takes about half of this.
pub(super) const MIN_SIZE: usize = 16 << 10;
const MAX_SIZE: usize = 1 << 30;

/// Whether stacks are reused. Loom replays each model from nothing, and valgrind can only see a use
/// of a finished stack if it has been unmapped.
const POOLED: bool = !cfg!(any(dunlin_loom, dunlin_unpooled));

/// The default for an isolated green thread.
#[inline]
pub(super) fn isolated_size() -> usize {
    crate::runtime::default_stack_size().clamp(MIN_SIZE, MAX_SIZE)
}

/// The size of the stacks that serve a request for `size` bytes.
#[inline]
pub(super) fn size_class(size: usize) -> io::Result<usize> {
    #[cold]
    fn out_of_range(size: usize) -> io::Error {
        let fault = if size < MIN_SIZE { "small" } else { "large" };
        let message = format!(
            "a stack size of {size} bytes is too {fault}: \
             a green thread needs from {MIN_SIZE} to {MAX_SIZE} bytes"
        );
        io::Error::new(io::ErrorKind::InvalidInput, message)
    }

    match size {
        MIN_SIZE..=MAX_SIZE => Ok(size.next_power_of_two()),
        _ => Err(out_of_range(size)),
    }
}

/// A stack of a size from [`size_class`], which comes from no cache and fills none.
pub(super) fn fresh(size: usize) -> io::Result<Stack> {
    Stack::new(size)
}

/// For a thread near the base of its own stack: gives back the pages just below the caller.
pub(super) fn trim_thread_stack() {
    #[cfg(all(target_os = "linux", not(dunlin_loom)))]
    mapping::discard_below_caller();
}

/// The error for a stack that cannot be had because of `limit`.
#[cold]
fn exhausted(limit: &str, cause: io::Error) -> io::Error {
    let message = format!("no stack for a green thread: the process is at {limit} ({cause})");
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}
