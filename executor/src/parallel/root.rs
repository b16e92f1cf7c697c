//! The outermost join of a computation, which finds out what kind of thread it is on.

use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::thread::panicking;

use tokio::runtime::{Handle as TokioHandle, RuntimeFlavor};

use crate::job::{Kind, Running};
use crate::scheduler::{Branch, Lineage, Suspender, current, in_turn, join_on_new_strand};
use crate::sync::LOOM;
use crate::{runtime, tls};

#[inline(never)]
pub(super) fn join(a: Branch<'_>, b: Branch<'_>, site: &'static Location<'static>) {
    // Owned, because a closure may drop whatever has made the runtime current.
    let Some(scheduler) = runtime::try_current().map(|it| it.scheduler().clone()) else {
        return in_turn(a, b);
    };
    if is_green_thread_unwinding() {
        return in_turn(a, b);
    }
    let suspender = suspender();
    let lineage = Lineage::root(site, scheduler.inherited_priority(), suspender);
    let mut join = || join_on_new_strand(&scheduler, &lineage, a, b);
    match suspender.is_none() && is_on_tokio_worker() {
        true => hand_over_tokio_worker(&mut join),
        false => join(),
    }
}

/// Its waits block, and outlast a cancellation or a shutdown. A thief's would not.
#[inline(never)]
fn is_green_thread_unwinding() -> bool {
    tls::barrier();
    panicking() && Running::with(|job| job.is_some_and(|job| job.route().is(Kind::Green)))
}

fn suspender() -> Option<&'static dyn Suspender> {
    #[cfg(feature = "green")]
    return crate::green::suspender();
    #[cfg(not(feature = "green"))]
    None
}

/// Whether the caller is a task of a multi-threaded tokio, whose thread no backup can cover for.
///
/// Never inlined, because it reads tokio's thread-locals for a stack that may have moved.
#[inline(never)]
fn is_on_tokio_worker() -> bool {
    let is_multi_thread = |tokio: TokioHandle| tokio.runtime_flavor() == RuntimeFlavor::MultiThread;
    !LOOM
        && current::worker_index().is_none()
        && Running::with(|job| job.is_none())
        && !runtime::is_in_block_on()
        && tokio::task::try_id().is_some()
        && TokioHandle::try_current().is_ok_and(is_multi_thread)
}

/// Has another of tokio's threads take over this one's tasks and drivers during `join`.
#[inline(never)]
fn hand_over_tokio_worker(join: &mut dyn FnMut()) {
    let mut has_begun = false;
    let handed_over = catch_unwind(AssertUnwindSafe(|| {
        tokio::task::block_in_place(|| {
            has_begun = true;
            join();
        });
    }));
    match handed_over {
        Ok(()) => {}
        Err(panic) if has_begun => resume_unwind(panic),
        // tokio refuses in a `LocalSet`, or when it can get no thread, and has no way to ask first.
        Err(_) => join(),
    }
}
