//! Lets the closures of a `parallel::join` wait, on whichever thread they run.
//!
//! A stolen closure of a green thread runs on a fiber of its own, and its thief blocks while that is
//! suspended. No other work shares the thread meanwhile, so the closure needs no contract. Its owner
//! suspends too, as it would have without the theft, and so can pass a cancellation on.

use std::task::Waker;
use std::thread::panicking;

use super::abandon::{Patience, is_shutdown};
use super::fiber::Fiber;
use super::park::Sleeper;
use super::turn::{self, Tether};
use super::{Builder, cancel, suspend};
use crate::runtime;
use crate::scheduler::{Suspender, Theft, current};
use crate::sync::Arc;
use crate::tls::barrier;

/// The closure itself runs on the stack of its strand.
const STACK_SIZE: usize = 64 << 10;

struct Green {
    /// That of the green thread that has begun the computation.
    ignores_cancellation: bool,
}

/// `Some` in a green thread that may wait.
pub(crate) fn suspender() -> Option<&'static dyn Suspender> {
    may_wait().then(|| match suspend::ignores_cancellation() {
        true => &Green {
            ignores_cancellation: true,
        } as _,
        false => &Green {
            ignores_cancellation: false,
        } as _,
    })
}

/// An unwind may wait anywhere: it blocks where it cannot suspend.
#[inline(never)]
fn may_wait() -> bool {
    let barrier = barrier();
    // SAFETY: this does not suspend.
    unsafe { turn::current(barrier) }.is_some_and(|turn| {
        panicking()
            || suspend::may_suspend(barrier) && runtime::enter_depth(barrier) <= turn.enter_depth
    })
}

impl Suspender for Green {
    #[inline(never)]
    fn run(&self, theft: &Theft, branch: &mut dyn FnMut()) {
        // A destructor may have forked it, and the cancellation would unwind out of that.
        if theft.is_cancelled() {
            return;
        }
        let barrier = barrier();
        // SAFETY: only the lifetime changes. The fiber has ended, or been dropped unstarted, when
        // this returns or unwinds.
        let branch =
            unsafe { std::mem::transmute::<&mut dyn FnMut(), &'static mut dyn FnMut()>(branch) };
        let label = Builder::new().into_label(STACK_SIZE);
        let is_shielded = self.ignores_cancellation;
        let body = move || match is_shielded {
            true => cancel::uninterruptible(branch),
            false => branch(),
        };
        // Without a stack there is no theft, and the owner runs the closure.
        let Ok(mut fiber) = Fiber::new(body, label, Tether::ForLife) else {
            return;
        };
        let sleeper = Arc::<Sleeper>::default();
        let (waker, mut is_cancelled) = (Waker::from(sleeper.clone()), false);
        let patience = Patience::default();
        while fiber.resume(barrier, &waker, is_cancelled).is_pending() {
            theft.note_suspension(&waker);
            // Unannounced, for a thief has cover already.
            sleeper.sleep();
            if is_shutdown(|it| it.is_closed()) && patience.is_over(fiber.control()) {
                // The fiber points into this stack, and into its owner's.
                current::abandon_thread();
            }
            is_cancelled |= theft.is_cancelled();
        }
    }

    fn wait(&self, theft: &Theft) {
        if may_wait() {
            suspend::wait_regardless(|cx, cancelled| theft.poll_done(cx, cancelled));
        }
    }
}
