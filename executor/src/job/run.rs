//! The right to run a cell's work, and what one run does.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::task::{Context, Poll};

use super::cell::{CellPtr, Verdict};
use super::reference::borrowed_waker;
use super::state::{Deliver, Hold, Interest, Suspend};
use super::{Id, JobRef, Kind, Origin, Place, Route, Running, noting_awaits};
use crate::frame::trace::{self, Trace};
use crate::sync::coarse_clock;
use crate::tls::Barrier;
use crate::tls::stack::{self, NoSuspending};

/// Work that is ready to run (rule 2). Dropping a job leaks its work.
#[must_use]
pub(crate) struct Job(pub(super) CellPtr);

// SAFETY: a job is the only way to its work, which is `Send`. For the output, see `fill_local`.
unsafe impl Send for Job {}

#[must_use]
pub(crate) enum Ran {
    /// The work waits for a wake.
    Idle,
    /// The work was woken while it ran.
    Woken(Job),
    Ended {
        was_pinned: bool,
    },
}

impl Job {
    /// # Safety
    ///
    /// The caller has set `BUSY` on live work, and makes no other job of it.
    #[inline]
    pub(super) unsafe fn from_cell(cell: CellPtr) -> Self {
        Self(cell)
    }

    #[inline]
    pub(crate) fn into_raw(self) -> *mut () {
        self.0.0.as_ptr().cast()
    }

    /// # Safety
    ///
    /// `raw` came from `into_raw`, and is turned back only once.
    #[inline]
    pub(crate) unsafe fn from_raw(raw: *mut ()) -> Self {
        // SAFETY: `into_raw` never returns null.
        Self(CellPtr(unsafe { NonNull::new_unchecked(raw.cast()) }))
    }

    pub(crate) fn reference(&self) -> JobRef {
        // SAFETY: a job's work is alive, which is a hold.
        unsafe { JobRef::new(self.0) }
    }

    pub(crate) fn id(&self) -> Id {
        // SAFETY: a job's work is alive, which is a hold.
        unsafe { self.0.id() }
    }

    #[inline]
    pub(crate) fn origin(&self) -> &Origin {
        // SAFETY: a job's work is alive, which is a hold.
        unsafe { self.0.origin() }
    }

    #[inline]
    pub(crate) fn route(&self) -> Route {
        // SAFETY: a job's work is alive, which is a hold.
        unsafe { self.0.route() }
    }

    #[inline]
    pub(crate) fn set_route(&mut self, route: Route) {
        // SAFETY: rule 2.
        unsafe { self.0.set_route(route) }
    }

    /// When it was woken, if a recording has noted that.
    #[cfg(feature = "timeline")]
    #[inline]
    pub(crate) fn wake(&self) -> Option<super::Wake> {
        // SAFETY: a job's work is alive, which is a hold.
        super::Wake::of(super::Stamp(unsafe { self.0.stamp() }.get()))
    }

    /// It does nothing if a dump has woken the job.
    #[cfg(feature = "timeline")]
    #[inline]
    pub(crate) fn set_wake(&mut self, wake: super::Wake) {
        // SAFETY: rule 2.
        unsafe {
            if !self.0.state().is_traced() {
                self.0.stamp().set(wake.stamp().0);
            }
        }
    }

    /// Leaks a task that a shutdown cannot drop.
    #[cold]
    pub(crate) fn leak_pinned(self) {
        tracing::warn!(
            "task {} {} is leaked: it is pinned to the thread that last called `block_on`, and \
             another thread shut the runtime down",
            self.id(),
            self.origin()
        );
    }

    /// Hands a woken job to its scheduler.
    #[inline]
    pub(super) fn schedule(self) {
        #[inline(never)]
        fn from_outside(job: Job) {
            // SAFETY: a job's work is alive, which is a hold.
            let scheduler = unsafe { job.0.host() }.scheduler.clone();
            scheduler.schedule_remotely(job);
        }

        // SAFETY: as above. Once the job is queued, the contract of `Schedule` keeps this alive.
        let scheduler = unsafe { &*self.0.host().scheduler };
        if let Err(job) = scheduler.schedule_locally(self) {
            from_outside(job);
        }
    }

    /// Polls the work once; or cancels it, if it was aborted or `cancel` is set. Never unwinds.
    ///
    /// `after_poll` runs while the work still counts as running. It is told where the poll
    /// suspended, if a dump asked for that.
    ///
    /// The caller's stack must not suspend meanwhile.
    #[inline(always)]
    pub(crate) fn run(
        self,
        barrier: Barrier,
        cancel: bool,
        after_poll: impl FnOnce(Running<'_>, Option<Trace>),
    ) -> Ran {
        let cell = self.0;
        // SAFETY: the work is alive until `end` below, and this is its job (rule 2).
        unsafe {
            let start = cell.state().start();
            let waker = borrowed_waker(cell);
            let mut cx = Context::from_waker(&waker);
            let cancel = cancel || start.aborted;
            // The arms share no `Option<Trace>`: copying one just after writing its tag stalls.
            let (poll, woke_itself) = Running::during(
                barrier,
                cell,
                #[inline(always)]
                |running| {
                    if start.traced {
                        let (poll, trace) = advance_traced(cell, &mut cx, cancel, start.notified);
                        after_poll(running, trace);
                        poll
                    } else {
                        let poll = cell.advance(&mut cx, cancel);
                        cell.stamp().set(coarse_clock::read());
                        after_poll(running, None);
                        poll
                    }
                },
            );
            match poll {
                Poll::Ready(verdict) => {
                    let was_pinned = self.route().place() == Place::Pinned;
                    self.end(verdict);
                    Ran::Ended { was_pinned }
                }
                Poll::Pending if woke_itself => Ran::Woken(self),
                Poll::Pending => match cell.state().suspend() {
                    Suspend::Idle => Ran::Idle,
                    Suspend::Woken => Ran::Woken(self),
                },
            }
        }
    }

    /// Runs work that needs only one poll: blocking work, or work that is cancelled unstarted.
    #[inline(never)]
    pub(crate) fn run_to_end(self, cancel: bool) {
        let barrier = crate::tls::barrier();
        let reason = &NoSuspending("while it drops a task that was spawned too late");
        let ran =
            stack::without_suspending(barrier, reason, || self.run(barrier, cancel, |_, _| ()));
        debug_assert!(matches!(ran, Ran::Ended { .. }));
    }

    /// # Safety
    ///
    /// The cell holds an outcome.
    #[inline]
    pub(super) unsafe fn end(self, verdict: Verdict) {
        let cell = self.0;
        // SAFETY: each arm touches only what its transition leaves to the job (rules 3 and 4).
        unsafe {
            match cell.state().deliver() {
                Deliver::Stored => {}
                Deliver::WakeJoiner(interest) => {
                    let joiner = cell.replace_join_waker(None);
                    cell.perform(cell.state().release(Hold::JoinWaker));
                    let is_wanted = interest == Interest::AnyEnd || verdict.is_err();
                    ignore_panic(|| {
                        joiner
                            .filter(|_| is_wanted)
                            .into_iter()
                            .for_each(std::task::Waker::wake)
                    });
                }
                Deliver::NoHandle => {
                    cell.discard_outcome();
                    cell.perform(cell.state().end_detached());
                }
            }
        }
    }
}

/// # Safety
///
/// Rule 2.
#[cold]
#[inline(never)]
unsafe fn advance_traced(
    cell: CellPtr,
    cx: &mut Context<'_>,
    cancel: bool,
    was_woken: bool,
) -> (Poll<Verdict>, Option<Trace>) {
    // SAFETY: by the contract, and work that is pending has not ended.
    let (poll, trace) = trace::capture(|| unsafe {
        let poll = if cell.route().is(Kind::Task) {
            noting_awaits(cx.waker(), &mut |cx| cell.advance(cx, cancel))
        } else {
            // A green thread's stack may be too small to walk on.
            cell.advance(cx, cancel)
        };
        if poll.is_pending() {
            cell.show_stack();
        }
        // The wait goes on, if only a dump has interrupted it.
        if was_woken {
            cell.stamp().set(coarse_clock::read());
        }
        poll
    });
    (poll, Some(trace))
}

/// Runs user code that has nobody to pass a panic to. The panic hook has already reported it.
#[inline]
pub(crate) fn ignore_panic(user_code: impl FnOnce()) {
    if let Err(payload) = catch_unwind(AssertUnwindSafe(user_code))
        && let Err(from_drop) = catch_unwind(AssertUnwindSafe(|| drop(payload)))
    {
        std::mem::forget(from_drop);
    }
}
