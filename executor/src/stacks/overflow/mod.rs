//! Stops the process, with a message, when code runs into the guard of one of these stacks.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::fmt;
use std::io::{Cursor, Write};
use std::sync::OnceLock;

use crate::sync::LOOM;
use crate::tls::stack::RUNNING;
use crate::tls::{Barrier, barrier};

/// Calls [`abort`] if an address is in the guard of the running green thread.
pub(crate) static CHECK_GREEN_THREAD: OnceLock<fn(usize)> = OnceLock::new();

/// Makes sure that an overflow on this thread is reported. Call it on the thread's own stack.
#[inline]
pub(crate) fn watch_this_thread(barrier: Barrier) {
    // Loom's threads are not the system's, and a fault handler cannot read their thread-locals.
    if !LOOM {
        platform::watch_this_thread(barrier);
    }
}

/// For a donor: has `watch_this_thread` do nothing with its thread-locals, which other threads borrow.
pub(crate) fn pass_over_this_thread() {
    if !LOOM {
        platform::pass_over_this_thread();
    }
}

/// For a donor that is about to run a turn itself. Most never do, and are spared the memory.
pub(crate) fn watch_this_thread_after_all() {
    if !LOOM {
        platform::watch_this_thread_after_all();
    }
}

/// Gives this thread its signal stack back. A library in a green thread may have installed one that
/// its donor's thread-locals own, and that they will free.
pub(crate) fn restore_this_thread() {
    if !LOOM {
        platform::restore_this_thread();
    }
}

/// For the fault handler, so it neither allocates nor locks.
fn abort_if_guard(address: usize) {
    let guard = RUNNING.with_plain(barrier(), |running| running.guard.get());
    if (guard.addresses.0..guard.addresses.1).contains(&address) {
        abort(format_args!("{} has overflowed its stack", guard.purpose));
    }
    if let Some(check) = CHECK_GREEN_THREAD.get() {
        check(address);
    }
}

pub(crate) fn abort(report: fmt::Arguments<'_>) -> ! {
    let mut message = Cursor::new([0; 1024]);
    // A message that is too long is cut short, which is all that can go wrong.
    _ = writeln!(
        message,
        "\n{report}\nfatal runtime error: stack overflow, aborting"
    );
    platform::write_to_stderr(&message.get_ref()[..message.position() as usize]);
    std::process::abort()
}
