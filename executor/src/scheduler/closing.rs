//! What one of tokio's tasks sees while its runtime shuts down.
//!
//! On tokio, all tasks are dropped together. Here tokio's go last, and must not see the others go.

use std::task::Context;

use super::{context, current};
use crate::bridge;
use crate::job::Running;

/// Whether the caller may be one of tokio's tasks, which go when the shutdown gets to tokio. If it
/// is none, it is woken then, and told so.
#[cold]
#[inline(never)]
pub(crate) fn is_about_to_be_dropped(cx: &Context<'_>) -> bool {
    // One core may still be polling while another has begun to drop the tasks.
    let is_tokios_task = || current::worker_index().is_none() && bridge::has_core();
    !std::thread::panicking()
        && context::scheduler().is_some_and(|scheduler| {
            scheduler.is_closed()
                && scheduler.owns_thread()
                && (scheduler.tokio.wake_at_stop(cx.waker()) || is_tokios_task())
        })
}

/// Whether the caller, which has found a task to be cancelled, should go on waiting.
#[cold]
#[inline(never)]
pub(crate) fn hides_cancellation(cx: &Context<'_>) -> bool {
    Running::with(|job| job.is_none()) && bridge::is_in_task() && is_about_to_be_dropped(cx)
}
