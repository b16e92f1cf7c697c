//! Drops the closure of a green thread when no runner can: it was spawned too late, or its home is
//! stuck.

use std::task::{Poll, Waker};
use std::time::Instant;

use super::fiber::Fiber;
use super::turn::{Label, Pinning};
use super::{Builder, abandon, cancel, is_current, park};
use crate::job::Running;
use crate::runtime::Handle;
use crate::scheduler::{Scheduler, Stage};
use crate::stacks::Stack;
use crate::sync::{Arc, Mutex, Signal, thread};
use crate::tls::barrier;

/// Whether a spawn may be one of an endless series, in which each closure's destructor makes the next.
#[inline]
pub(super) fn is_too_late(scheduler: &Scheduler, label: &Label) -> bool {
    // Only the thread of `drop_closure` runs a fiber with no job.
    let is_late_itself = || Running::with(|job| job.is_none());
    scheduler.is_closed()
        && is_current()
        && match scheduler.stage() {
            Stage::Drained => is_late_itself(),
            _ => label.canceller.is_none() && scheduler.is_out_of_patience(None),
        }
}

/// The fiber gets a thread of its own, which can be abandoned with it, and the caller waits.
#[cold]
#[inline(never)]
pub(super) fn drop_closure(closure: Box<dyn Send>, stack: Stack, label: &Label) {
    if label.is_too_late {
        std::mem::forget(closure);
        return abandon::warn(label, "it was spawned after the shutdown had given up");
    }
    let own_label = Builder::new().into_label(stack.size());
    let mut fiber = Fiber::on(stack, move || drop(closure), own_label, Pinning::Always);
    let shared = Arc::new((Mutex::new(None), Signal::default()));
    let (theirs, runtime) = (shared.clone(), Handle::current());
    let run = move || {
        let (_current, sleeper) = (runtime.enter(), Arc::<Signal>::default());
        let (waker, start) = (Waker::from(sleeper.clone()), Instant::now());
        let outcome = loop {
            if let Poll::Ready(outcome) = fiber.resume(barrier(), &waker, true) {
                break outcome;
            }
            // Many may come in turn from tokio's tasks as those are dropped, so they share one deadline.
            let is_woken = park::sleep(&sleeper);
            if fiber.control().cancellation.is_abandoned.get()
                || !is_woken && runtime.0.is_out_of_patience(None)
                || runtime.0.is_out_of_patience(Some(start))
            {
                theirs.1.notify();
                loop {
                    thread::park();
                }
            }
        };
        *theirs.0.lock() = Some(outcome);
        theirs.1.notify();
    };
    // If there is no thread, the closure is dropped here as any value is.
    let Ok(thread) = thread::Builder::new().spawn(run) else {
        return;
    };
    shared.1.wait(None);
    let Some(outcome) = shared.0.lock().take() else {
        return abandon::warn(label, "it never started, and cannot drop its closure");
    };
    _ = thread.join();
    if let Err(panic) = outcome
        && !cancel::is_payload(&*panic)
    {
        cancel::resume(panic);
    }
}
