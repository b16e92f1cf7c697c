//! The handles through which a task is awaited and aborted.

use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::task::{Context, Poll, Waker};

use super::cell::CellPtr;
use super::state::{Ended, Hold, Interest, Reason};
use super::{Id, JobRef, JoinError, ignore_panic};

/// Awaits the result of a task or a green thread. Dropping it lets the task run on, detached.
///
/// Taking the result spends a unit of tokio's cooperative budget, so a loop over tasks that have
/// finished still yields now and then.
///
/// ```
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// assert_eq!(dunlin::spawn(async { 6 * 7 }).await.unwrap(), 42);
///
/// let endless = dunlin::spawn(std::future::pending::<()>());
/// endless.abort();
/// assert!(endless.await.unwrap_err().is_cancelled());
/// # });
/// ```
pub struct JoinHandle<T>(CellPtr, PhantomData<T>);

// SAFETY: the handle moves one `T` to the thread that polls or drops it.
unsafe impl<T: Send> Send for JoinHandle<T> {}
// SAFETY: a shared handle can do no more than a `JobRef`.
unsafe impl<T: Send> Sync for JoinHandle<T> {}
impl<T> Unpin for JoinHandle<T> {}
impl<T> UnwindSafe for JoinHandle<T> {}
impl<T> RefUnwindSafe for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// # Safety
    ///
    /// The caller has set `HANDLE`, and the work's output is a `T`.
    #[inline]
    pub(super) unsafe fn from_cell(cell: CellPtr) -> Self {
        Self(cell, PhantomData)
    }

    #[inline]
    pub(super) fn cell(&self) -> CellPtr {
        self.0
    }

    /// Cancels the task at its next suspend point. A task that ends first keeps its result.
    ///
    /// The task is dropped by a worker, never within this call.
    pub fn abort(&self) {
        // SAFETY: the handle is a hold, and the action is this cell's.
        unsafe { self.0.perform(self.0.state().notify(Reason::Abort)) }
    }

    /// A handle that can abort the task but not await it.
    #[must_use]
    pub fn abort_handle(&self) -> AbortHandle {
        // SAFETY: the handle is a hold.
        AbortHandle(unsafe { JobRef::new(self.0) })
    }

    /// Whether the task has ended and been dropped, so that its result is ready.
    pub fn is_finished(&self) -> bool {
        // SAFETY: the handle is a hold.
        !unsafe { self.0.state() }.is_alive()
    }

    /// The task's id.
    pub fn id(&self) -> Id {
        // SAFETY: the handle is a hold.
        unsafe { self.0.id() }
    }

    /// Has `waker` woken once the task has ended, which may be now, and leaves the result in place.
    pub(crate) fn watch(&mut self, waker: Waker) {
        // SAFETY: this is the cell's handle.
        if unsafe { await_end(self.0, Interest::AnyEnd, &waker) }.is_err() {
            waker.wake();
        }
    }

    /// The result, if the work has ended.
    pub(crate) fn try_take(&mut self) -> Option<Result<T, JoinError>> {
        // SAFETY: once the work has ended, rule 3 gives the handle the outcome.
        self.is_finished().then(|| unsafe { self.0.take_outcome() })
    }

    #[inline]
    pub(crate) fn poll_for(
        &mut self,
        interest: Interest,
        cx: &Context<'_>,
    ) -> Poll<Result<T, JoinError>> {
        // SAFETY: this is the cell's handle. Once the work has ended, rule 3 gives it the outcome.
        unsafe {
            if self.0.state().is_alive() && await_end(self.0, interest, cx.waker()).is_ok() {
                return Poll::Pending;
            }
            Poll::Ready(self.0.take_outcome())
        }
    }

    /// As `poll_for`, but a cancellation stays in place if `is_hidden`, which must see to a wake.
    #[inline]
    pub(crate) fn poll_unless_hidden(
        &mut self,
        cx: &Context<'_>,
        is_hidden: impl FnOnce() -> bool,
    ) -> Poll<Result<T, JoinError>> {
        let poll = self.poll_for(Interest::AnyEnd, cx);
        if matches!(&poll, Poll::Ready(Err(error)) if error.is_cancelled()) && is_hidden() {
            // SAFETY: the work has ended, so rule 3 gives the handle the vtable.
            unsafe { self.0.put_cancellation_back::<T>() };
            return Poll::Pending;
        }
        poll
    }
}

/// Has `waker` woken when the work ends.
///
/// # Safety
///
/// The caller has the cell's handle to itself.
unsafe fn await_end(cell: CellPtr, interest: Interest, waker: &Waker) -> Result<(), Ended> {
    // SAFETY: the waker is touched only between reclaiming it and lending it (rule 4).
    unsafe {
        cell.state().reclaim_join_waker()?;
        let stored = cell.replace_join_waker(None);
        let waker = stored
            .filter(|stored| stored.will_wake(waker))
            .unwrap_or_else(|| waker.clone());
        cell.replace_join_waker(Some(waker));
        let lent = cell.state().lend_join_waker(interest);
        if lent.is_err() {
            cell.replace_join_waker(None);
        }
        lent
    }
}

impl<T> Drop for JoinHandle<T> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: this is the cell's handle, and it is not used again.
        unsafe { release_handle(self.0) }
    }
}

/// # Safety
///
/// The caller gives up the cell's handle.
#[inline]
unsafe fn release_handle(cell: CellPtr) {
    // SAFETY: rule 4 for the waker and rule 3 for the outcome; the hold is released last.
    unsafe {
        let detached = cell.state().reclaim_join_waker().and_then(|()| {
            let waker = cell.replace_join_waker(None);
            ignore_panic(|| drop(waker));
            cell.state().detach()
        });
        if detached.is_err() {
            cell.discard_outcome();
            cell.perform(cell.state().release_last(Hold::Handle));
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle")
            .field("id", &self.id())
            .finish()
    }
}

/// Aborts a task from anywhere. Dropping it does nothing to the task.
#[derive(Clone)]
pub struct AbortHandle(JobRef);

impl UnwindSafe for AbortHandle {}
impl RefUnwindSafe for AbortHandle {}

impl AbortHandle {
    /// As [`JoinHandle::abort`].
    pub fn abort(&self) {
        self.0.abort();
    }

    /// As [`JoinHandle::is_finished`].
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// The task's id.
    pub fn id(&self) -> Id {
        self.0.id()
    }
}

impl fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AbortHandle")
            .field("id", &self.id())
            .finish()
    }
}
