//! Walks the stack for a traced poll. It takes addresses only, and a report names them.
//!
//! A future that returns `Pending` must clone or wake any waker that it has not seen before. So a
//! waker that is new to it can see the chain of awaits, which is then on the stack.

use std::mem::ManuallyDrop;
use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, RawWaker, RawWakerVTable, Waker};

use crate::frame::trace::{self, Stack};
use crate::stacks::MIN_SIZE;

/// The most frames of one walk, and the most walks of one poll, for they take a worker's time.
const DEEPEST: usize = 1000;
const MOST_WALKS: usize = 64;

/// Notes the calls that have led here from the root of the stack whose highest address is `base`.
/// They may pass through other stacks on the way.
#[inline(never)]
pub(crate) fn note_stack(base: usize) {
    let mut was_near_root = false;
    let stack = calls_until(|position| {
        let is_near_root = base.wrapping_sub(position) < MIN_SIZE / 2;
        // The unwinder would go on into whoever has resumed the green thread.
        std::mem::replace(&mut was_near_root, is_near_root) && !is_near_root
    });
    trace::note(|trace| trace.stack = stack);
}

/// Calls `poll` with a stand-in for `waker`, which notes each place where a future asks for a wake.
/// Its clones are clones of `waker`.
#[inline(never)]
pub(crate) fn noting_awaits<R>(waker: &Waker, poll: &mut dyn FnMut(&mut Context<'_>) -> R) -> R {
    let (inner, walks) = (waker, AtomicUsize::new(0));
    let data = StandIn { inner, walks };
    // SAFETY: the waker is only lent, for less time than `data` lives, and is never dropped or woken
    // by value. A `StandIn` is `Sync`.
    let waker = ManuallyDrop::new(unsafe { Waker::new(ptr::from_ref(&data).cast(), &STAND_IN) });
    poll(&mut Context::from_waker(&waker))
}

/// It lives in the frame of `noting_awaits`, and so marks where a walk ends.
struct StandIn<'a> {
    inner: &'a Waker,
    walks: AtomicUsize,
}

impl StandIn<'_> {
    /// # Safety
    ///
    /// `data` is that of a waker from `noting_awaits`.
    unsafe fn note<'a>(data: *const ()) -> &'a Waker {
        // SAFETY: by the contract.
        let this = unsafe { &*data.cast::<StandIn<'a>>() };
        if this.walks.fetch_add(1, Relaxed) < MOST_WALKS {
            // Not any higher address, for the poll may have switched to another stack.
            let stack = calls_until(|position| position.wrapping_sub(data.addr()) < MIN_SIZE / 2);
            trace::note(|trace| trace.add_await(stack));
        }
        this.inner
    }
}

static STAND_IN: RawWakerVTable = RawWakerVTable::new(
    |data| {
        // SAFETY: called with the waker's own data.
        let clone = ManuallyDrop::new(unsafe { StandIn::note(data) }.clone());
        RawWaker::new(clone.data(), clone.vtable())
    },
    |_| unreachable!("it is only lent"),
    // SAFETY: called with the waker's own data.
    |data| unsafe { StandIn::note(data) }.wake_by_ref(),
    |_| unreachable!("it is only lent"),
);

/// The calls that have led here, up to the first whose stack pointer `is_outside`.
fn calls_until(mut is_outside: impl FnMut(usize) -> bool) -> Stack {
    let (mut stack, mut depth) = (Stack::default(), 0);
    walk(|frame| {
        if is_outside(frame.sp().addr()) {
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
    stack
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
