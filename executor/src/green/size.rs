//! The sizes of green threads' stacks. They are powers of two, so that there are few kinds.

use std::io;

use crate::runtime::default_stack_size;
use crate::stacks::MIN_SIZE;

/// For green threads that come by the million. Each takes about 700 bytes of page tables.
pub(super) const SMALL: usize = 256 << 10;
const MAX_SIZE: usize = 1 << 30;

/// The default for an isolated green thread.
#[inline]
pub(super) fn isolated() -> usize {
    default_stack_size().clamp(MIN_SIZE, MAX_SIZE)
}

/// The size of the stacks that serve a request for `size` bytes.
#[inline]
pub(super) fn rounded(size: usize) -> io::Result<usize> {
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
