//! What both kinds of join share: a branch as a task, and when a branch has to become one.

use std::cell::Cell;
use std::panic::{Location, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::job::{Job, JoinHandle, Origin, Task};
use crate::runtime::{self, Handle};
use crate::scheduler::{Forker, MAX_FORK_DEPTH, Scheduler, current};
use crate::sync::Arc;

/// How many time slices a branch waits behind a sibling that only computes. That sibling may be
/// watching for something that the branch does.
const MAX_SLICES_PASSED_OVER: u16 = 1024;

pub(super) type Site = &'static Location<'static>;

/// A branch that runs as a task. Dropping this cancels it, and its panic resumes here.
pub(super) struct Spawned<T>(JoinHandle<T>);

impl<T: Send + 'static> Spawned<T> {
    /// The caller queues or runs the job.
    pub(super) fn create<F>(future: F, site: Site, scheduler: &Arc<Scheduler>) -> (Job, Self)
    where
        F: Future<Output = T> + Send + 'static,
    {
        let (job, handle) = scheduler.create(Task { future }, Origin::new(None, site));
        (job, Self(handle))
    }

    pub(super) fn on<F>(handle: &Handle, future: F, site: Site) -> Self
    where
        F: Future<Output = T> + Send + 'static,
    {
        Self(handle.spawn_work(Task { future }, Origin::new(None, site)))
    }
}

impl<T> Future for Spawned<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        match ready!(Pin::new(&mut self.0).poll(cx)).map_err(|error| error.try_into_panic()) {
            Ok(output) => Poll::Ready(output),
            Err(Ok(panic)) => resume_unwind(panic),
            Err(Err(_)) => {
                panic!("a forked branch was cancelled, because its runtime has shut down")
            }
        }
    }
}

impl<T> Drop for Spawned<T> {
    fn drop(&mut self) {
        if !self.0.is_finished() {
            self.0.abort();
        }
    }
}

/// Decides whether the branches behind a pending one stay unstarted. That keeps a computation depth
/// first, and so small, but is safe only if the pending one is not waiting for them.
#[derive(Default)]
pub(super) struct Patience(u16);

impl Patience {
    /// `slices` is what the forker said before the pending branch was polled.
    #[cold]
    pub(super) fn lasts(&mut self, forker: Forker<'_>, slices: u32, cx: &Context<'_>) -> bool {
        let lasts = forker.slices() != slices && self.0 < MAX_SLICES_PASSED_OVER;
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
    let keeps_branches = current::is_stand_in() && outer.0 < MAX_FORK_DEPTH;
    runtime::try_with_current(|handle| {
        poll(handle.filter(|handle| !keeps_branches && !handle.scheduler().is_closed()))
    })
}
