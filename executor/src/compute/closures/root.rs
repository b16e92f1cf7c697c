//! The outermost join of a computation.

use std::panic::Location;

use super::Computations;
use super::join::{Branch, conclude, in_sequence, join_in_new_strand};
use super::strand::{Inherited, Site};
use super::suspender::suspender;
use crate::bridge;
use crate::scheduler::{computing, context, current};
use crate::sync::{Arc, LOOM};

#[inline(never)]
pub(super) fn join(a: Branch<'_>, b: Branch<'_>, line: &'static Location<'static>) {
    // Owned, because a closure may drop whatever has made the runtime current.
    let Some(scheduler) = context::scheduler().map(|it| it.into_owned()) else {
        return in_sequence(a, b);
    };
    let suspender = suspender();
    let inherited = Inherited {
        theft: None,
        suspender,
        thieves: suspender.map(|_| Arc::default()),
        priority: scheduler.inherited_priority(),
        line,
    };
    let mut join = || {
        let computations = Computations::of(&scheduler);
        let seat = computations.cpus.admit(&scheduler, inherited.priority);
        computing::begin();
        let outcome = join_in_new_strand(Site::new(&scheduler, seat), &inherited, a, b);
        computing::end();
        computations.cpus.leave(seat);
        conclude(outcome, a, b);
    };
    if is_in_tokios_task() {
        // Another thread takes over its tasks and drivers.
        bridge::try_block_in_place(join);
    } else {
        join();
    }
}

/// Whether the caller has a core of a multi-threaded tokio, and no backup would cover for it.
///
/// Never inlined, because it reads tokio's thread-locals for a stack that may have moved.
#[inline(never)]
fn is_in_tokios_task() -> bool {
    !LOOM
        && current::worker_index().is_none()
        && bridge::is_on_core()
        && bridge::is_in_task()
        && !context::is_in_block_on()
        && bridge::has_core()
        && bridge::is_in_multi_thread_tokio()
}
