//! What both kinds of join share: a branch as a task, and when a branch has to become one.

use std::cell::Cell;
use std::panic::{Location, resume_unwind};
use std::task::{Context, Poll, Waker, ready};

use crate::job::{Interest, Job, JoinHandle, Origin, Task};
use crate::runtime::{self, Handle};
use crate::scheduler::{Forker, Scheduler, current};
use crate::sync::Arc;

/// How many time slices a branch waits behind a sibling that only computes. That sibling may be
/// watching for something that the branch does.
const MAX_SLICES_PASSED_OVER: u16 = 1024;

const MAX_NESTING_ON_STAND_IN: usize = 64;

pub(super) type Site = &'static Location<'static>;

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
    pub(super) fn create<F>(future: F, site: Site, scheduler: &Arc<Scheduler>) -> (Job, Self)
    where
        F: Future<Output = T> + Send + 'static,
    {
        let (job, handle) = scheduler.create(Task { future }, Origin::new(None, site));
        (job, Self::new(handle))
    }

    pub(super) fn on<F>(handle: &Handle, future: F, site: Site) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        Self::new(handle.spawn_work(Task { future }, Origin::new(None, site)))
    }
}

impl<T> Spawned<T> {
    /// A parent may have to poll a long spine of joins to get here. So while it waits for an
    /// earlier branch, it asks to be woken for a failure only.
    pub(super) fn poll(&mut self, interest: Interest, cx: &Context<'_>) -> Poll<T> {
        if self.was_cancelled {
            // One of tokio's tasks, which a rescuer may still poll, goes when its reactor stops.
            let is_closed = |handle: &Handle| handle.scheduler().is_closed();
            let will_be_dropped = current::is_rescuing()
                && runtime::try_with_current(|handle| handle.is_some_and(is_closed));
            assert!(
                will_be_dropped,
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
pub(super) struct Patience(u16);

impl Patience {
    #[cold]
    pub(super) fn lasts(&mut self, forker: Forker<'_>, cx: &Context<'_>) -> bool {
        let lasts = forker.has_yielded() && self.0 < MAX_SLICES_PASSED_OVER;
        if lasts {
            self.0 += 1;
            // The fork that yielded has asked for this too, but it may have been dropped since.
            cx.waker().wake_by_ref();
        }
        lasts
    }
}

crate::thread_local! {
    static NESTING: Cell<usize> = const { Cell::new(0) };
}

/// Runs the poll of a join on a thread that is no worker. `poll` is given the runtime that should
/// get the unstarted branches, or `None` if they should run right here.
#[cold]
pub(super) fn off_worker<R>(poll: impl FnOnce(Option<&Handle>) -> R) -> R {
    struct Unnest(usize);

    impl Drop for Unnest {
        fn drop(&mut self) {
            NESTING.set(self.0);
        }
    }

    let outer = Unnest(NESTING.replace(NESTING.get() + 1));
    // A stand-in would take spawned branches oldest first, and so unfold the whole tree.
    let is_shallow_stand_in = current::is_stand_in() && outer.0 < MAX_NESTING_ON_STAND_IN;
    let keeps_branches = |scheduler: &Scheduler| {
        is_shallow_stand_in && scheduler.has_stand_in() || scheduler.is_closed()
    };
    runtime::try_with_current(|handle| {
        poll(handle.filter(|handle| !keeps_branches(handle.scheduler())))
    })
}
