//! Stops the process, with a message, when a green thread runs into its guard.

#[cfg_attr(unix, path = "unix/mod.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod platform;

use std::io::{Cursor, Write};

use super::turn;
use crate::sync::LOOM;
use crate::tls::Barrier;

/// Makes sure that an overflow on this thread is reported. Call it on the thread's own stack.
#[inline]
pub(super) fn watch_this_thread(barrier: Barrier) {
    // Loom's threads are not the system's, and a fault handler cannot read their thread-locals.
    if !LOOM {
        platform::watch_this_thread(barrier);
    }
}

/// For a donor: has `watch_this_thread` do nothing with its thread-locals, which other threads borrow.
pub(super) fn pass_over_this_thread() {
    if !LOOM {
        platform::pass_over_this_thread();
    }
}

/// For a donor that is about to run a turn itself. Most never do, and are spared the memory.
pub(super) fn watch_this_thread_after_all() {
    if !LOOM {
        platform::watch_this_thread_after_all();
    }
}

/// Gives this thread its signal stack back. A library in a green thread may have installed one that
/// its donor's thread-locals own, and that they will free.
pub(super) fn restore_this_thread() {
    if !LOOM {
        platform::restore_this_thread();
    }
}

/// Aborts if `address` is in the running green thread's guard. It neither allocates nor locks.
fn abort_if_guard(address: usize) {
    turn::with_running(|control| {
        if !control.guard.contains(&address) {
            return;
        }
        let label = &control.label;
        let mut message = Cursor::new([0; 1024]);
        // A message that is too long is cut short, which is all that can go wrong.
        let _ = writeln!(
            message,
            "\ngreen thread '{:.200}' has overflowed its stack of {} bytes ({} KiB)\n\
             note: `green::Builder::stack_size` sets the size; it was spawned at {}\n\
             fatal runtime error: stack overflow, aborting",
            label.name.as_deref().unwrap_or("<unnamed>"),
            label.stack_size,
            label.stack_size >> 10,
            label.spawned_at,
        );
        platform::write_to_stderr(&message.get_ref()[..message.position() as usize]);
        std::process::abort();
    });
}
