//! Reaches the runner's thread-locals during a turn in place, to take tokio's core from its thread.
//!
//! tokio finds the core through the runner's thread-locals. With the donor's, its `block_in_place`
//! would find none to give up.

use super::ThreadPointer;
use crate::bridge;
use crate::green::turn;
use crate::job::ignore_panic;
use crate::scheduler::IdleLocals;

/// For a turn in place: calls `block`, which must not unwind, inside the runner's `block_in_place`.
pub(super) fn block_in_place_as_runner(locals: &IdleLocals, block: &mut dyn FnMut()) {
    let mut runner = None;
    turn::with_running(|control| runner = control.isolated.as_ref().and_then(|it| it.runner.get()));
    let Some(runner) = runner else {
        return block();
    };
    let donor = runner.current();
    locals.take_back();
    // SAFETY: this is the runner's thread, which has taken its thread-locals back, and nobody else
    // uses the donor's. The caller has forbidden suspensions. Only `block` is the caller's, and that
    // runs with the thread-locals that it had.
    unsafe { runner.call(|| ignore_panic(|| bridge::try_block_in_place(|| donor.call(block)))) };
    locals.put_aside(runner.address());
}

/// For any other thread: calls `call` with the runner's thread-locals, if a turn runs in place.
pub(super) fn as_runner(locals: &IdleLocals, call: &(dyn Fn() + Sync)) {
    // SAFETY: the runner has put its thread-locals aside in mid-poll, where it could have made this
    // call itself, and does not use them before this returns.
    locals.borrow(|address| unsafe {
        ThreadPointer::from_address(address).call(|| ignore_panic(call))
    });
}
