//! Walks a green thread's stack for a dump. It takes addresses only, and the dump names them.

use crate::frame::trace::{self, Stack};
use crate::stacks::MIN_SIZE;

/// The most frames that are walked, for that takes a worker's time.
const DEEPEST: usize = 1000;

/// Notes the calls that have led here from the root of the stack whose highest address is `base`.
/// They may pass through other stacks on the way.
#[inline(never)]
pub(super) fn note(base: usize) {
    let (mut stack, mut depth, mut was_near_root) = (Stack::default(), 0, false);
    walk(|frame| {
        let is_near_root = base.wrapping_sub(frame.sp().addr()) < MIN_SIZE / 2;
        // The unwinder would go on into whoever has resumed the green thread.
        if std::mem::replace(&mut was_near_root, is_near_root) && !is_near_root {
            return false;
        }
        let address = frame.ip().addr();
        match stack.calls.iter_mut().find(|call| call.0 == address) {
            Some((_, times)) => *times += 1,
            None => stack.calls.push((address, 1)),
        }
        depth += 1;
        stack.is_cut = depth == DEEPEST;
        !stack.is_cut
    });
    trace::note(|trace| trace.stack = stack);
}

/// Without the crate's lock, which whoever looks up symbols can hold for a second.
#[cfg(unix)]
fn walk(visit: impl FnMut(&backtrace::Frame) -> bool) {
    // SAFETY: here this is just `_Unwind_Backtrace`, which any number of threads may call at once.
    // The lock is for Windows' dbghelp and for the cache of symbols.
    unsafe { backtrace::trace_unsynchronized(visit) }
}

#[cfg(not(unix))]
fn walk(visit: impl FnMut(&backtrace::Frame) -> bool) {
    backtrace::trace(visit);
}
