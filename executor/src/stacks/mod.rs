//! Every stack that dunlin makes: for green threads, for joins and for large frames.
//!
//! Each has a guard, counts against the limit on mappings, and has its overflow reported. Its memory
//! is committed as it is touched, and [`pool`] keeps it for reuse.

#[cfg(unix)]
mod arena;
#[cfg(unix)]
mod mapping;
pub(crate) mod overflow;
pub(crate) mod pool;
#[cfg(windows)]
mod windows;

use std::io;
use std::mem::MaybeUninit;

use corosensei::stack::Stack as _;
#[cfg(windows)]
pub(crate) use windows::{Stack, ThreadRoom};
#[cfg(unix)]
pub(crate) use {arena::Stack, mapping::ThreadRoom};

use crate::tls::stack::{Guard, RUNNING};
use crate::tls::{self, barrier};

/// The unwinder alone takes about half of this.
pub(crate) const MIN_SIZE: usize = 16 << 10;

/// Whether stacks are reused. Loom replays each model from nothing, and valgrind can only see a use
/// of a finished stack if it has been unmapped.
pub(crate) const POOLED: bool = !cfg!(any(dunlin_loom, dunlin_unpooled));

/// An address in the caller's frame.
#[inline(always)]
pub(crate) fn position() -> usize {
    let local = MaybeUninit::<u8>::uninit();
    local.as_ptr().addr()
}

/// Calls `work` on a stack of at least `size` bytes, with that stack's highest address. `purpose`
/// names it in the report of an overflow. `work` may suspend, and move to another thread.
#[inline(never)]
pub(crate) fn run_on_spare<R>(
    size: usize,
    purpose: &'static str,
    work: impl FnOnce(usize) -> R,
) -> io::Result<R> {
    overflow::watch_this_thread(barrier());
    let mut stack = pool::take_spare(size)?;
    let (guard, base) = (stack.begin_use()?, stack.base().get());
    let guard = Guard {
        addresses: (guard.start, guard.end),
        purpose,
    };
    let exchange = |guard| RUNNING.try_with(|running| running.guard.replace(guard));
    let restore = scopeguard::guard(exchange(guard), |outer| _ = outer.map(exchange));
    let result = corosensei::on_stack(&mut stack, || work(base));
    drop(restore);
    tls::afresh(|_| pool::put_spare(stack));
    Ok(result)
}

/// For a thread near the base of its own stack: gives back the pages just below the caller.
pub(crate) fn trim_thread_stack() {
    #[cfg(all(target_os = "linux", not(dunlin_loom)))]
    mapping::discard_below_caller();
}

/// The error for a stack that cannot be had because of `limit`.
#[cold]
fn exhausted(limit: &str, cause: io::Error) -> io::Error {
    let message = format!("no stack for a green thread: the process is at {limit} ({cause})");
    io::Error::new(io::ErrorKind::OutOfMemory, message)
}
