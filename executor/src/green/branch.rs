//! Lets the closures of a `parallel::join` wait, on whichever thread they run.
//!
//! A stolen closure of a green thread runs on a fiber of its own, and its thief blocks while that is
//! suspended. No other work shares the thread meanwhile, so the closure needs no contract. Its owner
//! suspends too, as it would have without the theft, and so can pass a cancellation on.

use std::thread::panicking;

use super::fiber::Fiber;
use super::turn::{self, Tether};
use super::{Builder, park, suspend};
use crate::runtime;
use crate::scheduler::{Suspender, Theft};
use crate::tls::{barrier, stack};

/// The closure itself runs on the stack of its strand.
const STACK_SIZE: usize = 64 << 10;

struct Green;

/// `Some` in a green thread that may suspend.
pub(crate) fn suspender() -> Option<&'static dyn Suspender> {
    may_suspend().then_some(&Green)
}

#[inline(never)]
fn may_suspend() -> bool {
    let barrier = barrier();
    // SAFETY: this does not suspend.
    unsafe { turn::current(barrier) }.is_some_and(|turn| {
        stack::mobility(barrier).refusal().is_none()
            && runtime::enter_depth(barrier) <= turn.enter_depth
            && !panicking()
    })
}

impl Suspender for Green {
    #[inline(never)]
    fn run(&self, theft: &Theft, branch: &mut dyn FnMut()) {
        let barrier = barrier();
        // SAFETY: only the lifetime changes. The fiber has ended, or been dropped unstarted, when
        // this returns, and nothing below unwinds.
        let branch =
            unsafe { std::mem::transmute::<&mut dyn FnMut(), &'static mut dyn FnMut()>(branch) };
        let label = Builder::new().stack_size(STACK_SIZE).into_label();
        // Without a stack there is no theft, and the owner runs the closure.
        let Ok(mut fiber) = Fiber::new(branch, label, Tether::ForLife) else {
            return;
        };
        let mut is_cancelled = false;
        park::block_on(barrier, |cx| {
            is_cancelled |= theft.is_cancelled();
            let poll = fiber.resume(barrier, cx.waker(), is_cancelled);
            if poll.is_pending() {
                theft.note_suspension(cx.waker());
            }
            poll.map(drop)
        });
    }

    fn wait(&self, theft: &Theft) {
        if may_suspend() {
            suspend::wait_regardless(|cx, cancelled| theft.poll_done(cx, cancelled));
        }
    }
}
