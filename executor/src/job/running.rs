//! The work that a thread is in the middle of.

use std::cell::Cell;
use std::marker::PhantomData;

use super::cell::CellPtr;
use super::{Id, Origin, Route};
use crate::tls::Barrier;

struct Current {
    cell: Cell<Option<CellPtr>>,
    woke_itself: Cell<bool>,
    /// The ended work whose output is being dropped. It lasts no longer than the poll around it.
    ended: Cell<Option<Id>>,
}

crate::thread_local! {
    static CURRENT: Current = const {
        Current {
            cell: Cell::new(None),
            woke_itself: Cell::new(false),
            ended: Cell::new(None),
        }
    };
}

/// The id of the work that this thread runs, or whose output it drops.
pub(crate) fn current_id() -> Option<Id> {
    let ended = CURRENT.with(|current| current.ended.get());
    ended.or_else(|| Running::with(|running| running.map(Running::id)))
}

/// Calls `destroy`, which drops a part of the work `id`. Destructors see that id as current, as on tokio.
///
/// If one suspends a green thread, it sees that thread's own id from then on.
pub(crate) fn drop_as(id: Id, destroy: impl FnOnce()) {
    let outer = CURRENT.try_with(|current| current.ended.replace(Some(id)));
    scopeguard::defer!(_ = CURRENT.try_with(|current| current.ended.set(outer.unwrap_or(None))));
    destroy();
}

/// The running job, for a part of its work that has other thread-locals.
#[derive(Clone, Copy)]
pub(crate) struct LentJob(Option<CellPtr>);

impl LentJob {
    #[inline(always)]
    pub(crate) fn running(barrier: Barrier) -> Self {
        Self(CURRENT.with_plain(barrier, |current| current.cell.get()))
    }

    /// Marks the job as running during `call`, and returns whether it woke itself. If it did, the
    /// caller must pass that on to its waker.
    ///
    /// # Safety
    ///
    /// The work stays alive, and `call` neither unwinds nor suspends the stack. Unless the job's
    /// poll waits for `call`, this thread is no runner, for those write the route.
    #[inline(always)]
    pub(crate) unsafe fn during(self, barrier: Barrier, call: impl FnOnce()) -> bool {
        let cell = self.0.expect("it was lent by a poll");
        // SAFETY: by the contract.
        unsafe {
            Running::during(
                barrier,
                cell,
                #[inline(always)]
                |_| call(),
            )
        }
        .1
    }
}

/// A view of this thread's work, whose job is further up the stack.
#[derive(Clone, Copy)]
pub(crate) struct Running<'a>(CellPtr, PhantomData<&'a ()>);

impl<'a> Running<'a> {
    /// Marks `cell` as running during `poll`, and also returns whether it woke itself.
    ///
    /// # Safety
    ///
    /// The caller has the cell's job, and `poll` neither unwinds nor suspends the stack.
    #[inline(always)]
    pub(super) unsafe fn during<R>(
        barrier: Barrier,
        cell: CellPtr,
        poll: impl FnOnce(Running<'_>) -> R,
    ) -> (R, bool) {
        let exchange = |cell, woke_itself, ended| {
            CURRENT.with_plain(barrier, |current| {
                (
                    current.cell.replace(cell),
                    current.woke_itself.replace(woke_itself),
                    current.ended.replace(ended),
                )
            })
        };
        let outer = exchange(Some(cell), false, None);
        let result = poll(Running(cell, PhantomData));
        (result, exchange(outer.0, outer.1, outer.2).1)
    }

    /// Notes a wake if `cell` is the work that this thread is running, which needs no atomics.
    #[inline(always)]
    pub(super) fn try_wake_itself(barrier: Barrier, cell: CellPtr) -> bool {
        let note = |current: &Current| {
            let is_running = current.cell.get() == Some(cell);
            if is_running {
                current.woke_itself.set(true);
            }
            is_running
        };
        CURRENT.try_with_plain(barrier, note).unwrap_or(false)
    }

    /// `inspect` must not suspend a green thread.
    #[inline]
    pub(crate) fn with<R>(inspect: impl FnOnce(Option<Running<'_>>) -> R) -> R {
        inspect(
            CURRENT
                .with(|current| current.cell.get())
                .map(|cell| Running(cell, PhantomData)),
        )
    }

    pub(crate) fn origin(self) -> &'a Origin {
        // SAFETY: running work is alive.
        unsafe { self.0.origin() }
    }

    pub(crate) fn id(self) -> Id {
        // SAFETY: running work is alive.
        unsafe { self.0.id() }
    }

    #[inline]
    pub(crate) fn route(self) -> Route {
        // SAFETY: running work is alive.
        unsafe { self.0.route() }
    }

    #[inline]
    pub(crate) fn set_route(self, route: Route) {
        // SAFETY: this thread has the job (rule 2).
        unsafe { self.0.set_route(route) }
    }

    pub(crate) fn is_aborted(self) -> bool {
        // SAFETY: running work is alive.
        unsafe { self.0.state() }.is_aborted()
    }

    /// Has it polled again.
    pub(crate) fn wake(self, barrier: Barrier) {
        Self::try_wake_itself(barrier, self.0);
    }
}
