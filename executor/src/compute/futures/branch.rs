//! What both kinds of join share: a branch as a task, and when a branch has to become one.

use std::borrow::Cow;
use std::panic::{Location, resume_unwind};
use std::task::{Context, Poll, Waker, ready};

use crate::job::{Interest, Job, JoinHandle, Origin, Task};
use crate::scheduler::{Forker, Scheduler, closing, context};
use crate::sync::Arc;

/// How many time slices a branch waits behind a sibling that only computes. That sibling may be
/// watching for something that the branch does.
const MAX_SLICES_PASSED_OVER: u16 = 1024;

pub(super) type Line = &'static Location<'static>;

/// A branch that runs as a task. Dropping this cancels it, and its panic resumes here.
pub(super) struct Spawned<T> {
    handle: JoinHandle<T>,
    /// What `handle` was last given, so that giving it again costs no atomic write.
    waker: Option<Waker>,
    interest: Interest,
    was_cancelled: bool,
}

impl<T: Send + 'static> Spawned<T> {
    fn new(handle: JoinHandle<T>) -> Self {
        Self {
            handle,
            waker: None,
            interest: Interest::AnyEnd,
            was_cancelled: false,
        }
    }

    /// The caller queues or runs the job.
    pub(super) fn create<F>(future: F, line: Line, scheduler: &Arc<Scheduler>) -> (Job, Self)
    where
        F: Future<Output = T> + Send + 'static,
    {
        let (job, handle) = scheduler.create(Task { future }, Origin::new(None, line));
        (job, Self::new(handle))
    }

    pub(super) fn on<F>(scheduler: &Arc<Scheduler>, future: F, line: Line) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        Self::new(scheduler.spawn(Task { future }, Origin::new(None, line)))
    }
}

impl<T> Spawned<T> {
    /// A parent may have to poll a long spine of joins to get here. So while it waits for an
    /// earlier branch, it asks to be woken for a failure only.
    pub(super) fn poll(&mut self, interest: Interest, cx: &Context<'_>) -> Poll<T> {
        if self.was_cancelled {
            assert!(
                closing::is_about_to_be_dropped(cx),
                "a forked branch was cancelled, because its runtime has shut down"
            );
            return Poll::Pending;
        }
        if !self.handle.is_finished() {
            let is_same = |waker: &Waker| waker.will_wake(cx.waker());
            if self.interest == interest && self.waker.as_ref().is_some_and(is_same) {
                return Poll::Pending;
            }
            (self.waker, self.interest) = (Some(cx.waker().clone()), interest);
        }
        match ready!(self.handle.poll_for(interest, cx)).map_err(|error| error.try_into_panic()) {
            Ok(output) => Poll::Ready(output),
            Err(Ok(panic)) => resume_unwind(panic),
            // A parent that is a task of the same runtime is cancelled in place of its next poll.
            Err(Err(_)) => {
                self.was_cancelled = true;
                cx.waker().wake_by_ref();
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for Spawned<T> {
    fn drop(&mut self) {
        if !self.handle.is_finished() {
            self.handle.abort();
        }
    }
}

/// What to ask of a spawned branch.
pub(super) fn interest(all_before_are_done: bool) -> Interest {
    if all_before_are_done {
        Interest::AnyEnd
    } else {
        Interest::Failure
    }
}

/// Decides whether the branches behind a pending one stay unstarted. That keeps a computation depth
/// first, and so small, but is safe only if the pending one is not waiting for them.
#[derive(Default)]
pub(super) struct SlicesPassed(u16);

impl SlicesPassed {
    #[cold]
    pub(super) fn may_wait(&mut self, forker: Forker<'_>, cx: &Context<'_>) -> bool {
        let may_wait = forker.has_yielded() && self.0 < MAX_SLICES_PASSED_OVER;
        if may_wait {
            self.0 += 1;
            // The fork that yielded has asked for this too, but it may have been dropped since.
            cx.waker().wake_by_ref();
        }
        may_wait
    }
}

/// For a join on a thread that takes no jobs: the runtime that should get its unstarted branches,
/// or `None` if they should run right here.
///
/// A runtime that has shut down cancels them. On its own threads that must be, or a computation
/// would hold the shutdown up.
#[cold]
pub(super) fn runtime_for_branches() -> Option<Cow<'static, Arc<Scheduler>>> {
    context::scheduler().filter(|it| !it.is_closed() || it.owns_thread())
}
