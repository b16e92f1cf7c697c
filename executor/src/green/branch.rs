//! Lets the closures of a `parallel::join` wait, on whichever thread they run.
//!
//! A stolen closure of a green thread runs on a fiber of its own, and its thief blocks while that is
//! suspended. No other work shares the thread meanwhile, so the closure needs no contract. Its owner
//! suspends too, as it would have without the theft, and so learns of a cancellation.

use std::task::Waker;
use std::thread::panicking;

use super::abandon::{AbandonTimer, is_shutdown};
use super::fiber::Fiber;
use super::turn::{self, Pinning};
use super::{Builder, cancel, park, suspend};
use crate::compute::closures::{Suspender, Theft, Thieves};
use crate::runtime;
use crate::scheduler::context;
use crate::sync::{Arc, Signal};
use crate::tls::barrier;

/// The closure itself runs on the stack of its strand.
const STACK_SIZE: usize = 64 << 10;

#[derive(Clone, Copy)]
struct Green {
    is_shielded: bool,
}

/// `Some` in a green thread that may wait.
pub(super) fn suspender() -> Option<&'static dyn Suspender> {
    static BOTH: [Green; 2] = [Green { is_shielded: false }, Green { is_shielded: true }];
    may_wait().then(|| &BOTH[usize::from(suspend::ignores_cancellation())] as _)
}

/// An unwind may wait anywhere: it blocks where it cannot suspend.
#[inline(never)]
fn may_wait() -> bool {
    let barrier = barrier();
    // SAFETY: this does not suspend.
    unsafe { turn::current(barrier) }.is_some_and(|turn| {
        panicking()
            || suspend::may_suspend(barrier) && context::enter_depth(barrier) <= turn.enter_depth
    })
}

impl Suspender for Green {
    #[inline(never)]
    fn run(&self, thieves: &Thieves, branch: &mut dyn FnMut()) {
        let barrier = barrier();
        // SAFETY: only the lifetime changes. The fiber has ended, or been dropped unstarted, when
        // this returns or unwinds.
        let branch =
            unsafe { std::mem::transmute::<&mut dyn FnMut(), &'static mut dyn FnMut()>(branch) };
        let label = Builder::new().into_label(STACK_SIZE);
        let this = *self;
        let body = move || this.help(branch);
        // Without a stack there is no theft, and the owner runs the closure.
        let Ok(mut fiber) = Fiber::new(body, label, Pinning::Always) else {
            return;
        };
        let sleeper = Arc::<Signal>::default();
        let (waker, mut is_cancelled) = (Waker::from(sleeper.clone()), false);
        let abandon_timer = AbandonTimer::default();
        while fiber
            .resume_outside_poll(barrier, &waker, is_cancelled)
            .is_pending()
        {
            let sleep = || _ = park::sleep(&sleeper);
            if is_cancelled {
                sleep();
            } else {
                is_cancelled = thieves.sleep_unless_cancelled(&sleeper, sleep);
            }
            if is_shutdown(|it| it.is_closed()) && abandon_timer.is_over(fiber.control()) {
                // The fiber points into this stack, and into its owner's.
                runtime::current().threads.abandon_this_thread();
            }
        }
    }

    fn wait(&self, theft: &Theft) {
        if may_wait() {
            suspend::wait_regardless(|cx, _| theft.poll_done(cx));
        }
    }

    fn help(&self, branch: &mut dyn FnMut()) {
        if self.is_shielded {
            cancel::uninterruptible(branch);
        } else {
            branch();
        }
    }

    fn is_shielded(&self) -> bool {
        self.is_shielded
    }

    #[inline(never)]
    fn is_cancelled(&self) -> bool {
        // SAFETY: this does not suspend.
        unsafe { turn::current(barrier()) }.is_some_and(|turn| turn.cancelled)
    }
}
