//! A job that is in no queue, because a task of another scheduler polls it.
//!
//! That task, the *carrier*, keeps the job for life and hands its own waker to the work. So a wake
//! costs what it costs there, and never touches the cell. Only an abort does, and must then wake the
//! carrier. For that, the first poll that is pending leaves the waker in the cell's stamp (rule 7).

use std::pin::Pin;
use std::ptr;
use std::task::{Context, Poll, Waker};

use super::cell::CellPtr;
use super::{Job, Place, Route, Running};
use crate::sync::UnsafeCell;
use crate::tls::stack::{self, NoSuspending};

/// Whichever thread polls or drops this, polls or drops the work.
///
/// Every poll must come with a waker for the same task.
pub(crate) struct Carrier {
    /// `None` once the work has ended.
    job: Option<Job>,
    has_left_waker: bool,
}

impl Carrier {
    /// The job must be new, and of a heap that no dump or shutdown scans.
    #[inline]
    pub(crate) fn new(mut job: Job) -> Self {
        // So that `migrate_to` refuses, should a worker poll the carrier.
        job.set_route(job.route().to(Place::Pinned, Route::MAX_WORKERS));
        Self {
            job: Some(job),
            has_left_waker: false,
        }
    }

    /// Never inlined, because it uses thread-locals for a stack that may have moved.
    #[inline(never)]
    fn advance(&mut self, cx: &mut Context<'_>, cancel: bool) -> Poll<()> {
        let Some(&Job(cell)) = self.job.as_ref() else {
            return Poll::Ready(());
        };
        let (barrier, reason) = (crate::tls::barrier(), &NoSuspending("inside a task"));
        // SAFETY: this has the job (rule 2). `advance` does not unwind, and the stack cannot suspend.
        stack::without_suspending(barrier, reason, || unsafe {
            let cancel = cell.state().start().aborted || cancel;
            match Running::during(barrier, cell, |_| cell.advance(cx, cancel)).0 {
                Poll::Ready(verdict) => {
                    self.job.take().into_iter().for_each(|job| job.end(verdict));
                    Poll::Ready(())
                }
                Poll::Pending if self.has_left_waker => Poll::Pending,
                Poll::Pending => {
                    self.has_left_waker = true;
                    cell.leave_carrier_waker(cx.waker());
                    Poll::Pending
                }
            }
        })
    }
}

impl Future for Carrier {
    type Output = ();

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.advance(cx, false)
    }
}

impl Drop for Carrier {
    #[inline]
    fn drop(&mut self) {
        if self.job.is_some() {
            let ended = self.advance(&mut Context::from_waker(Waker::noop()), true);
            debug_assert!(ended.is_ready(), "only a green thread's cancellation waits");
        }
    }
}

impl CellPtr {
    /// # Safety
    ///
    /// Rule 2, and this is the first call for the cell's occupant.
    #[cold]
    unsafe fn leave_carrier_waker(self, waker: &Waker) {
        let boxed = Box::into_raw(Box::new(UnsafeCell::new(waker.clone())));
        // SAFETY: the job is a hold, and nobody reads the stamp before the flag is set.
        let was_aborted = unsafe {
            self.stamp().set(boxed.expose_provenance() as u64);
            self.state().publish_carrier_waker()
        };
        if was_aborted {
            waker.wake_by_ref();
        }
    }

    /// # Safety
    ///
    /// The caller has a hold, and has seen `CARRIER_WAKER`.
    #[cold]
    pub(super) unsafe fn wake_carrier(self) {
        // SAFETY: rule 7.
        unsafe { (*self.carrier_waker()).with(|waker| (*waker).wake_by_ref()) }
    }

    /// # Safety
    ///
    /// The caller is vacating the slot, and has seen `CARRIER_WAKER`.
    #[cold]
    pub(super) unsafe fn drop_carrier_waker(self) {
        // SAFETY: rule 7, and no other hold is left.
        let boxed = unsafe { Box::from_raw(self.carrier_waker()) };
        // A write, so that loom checks that every other use came before this.
        boxed.with_mut(|_| ());
    }

    /// # Safety
    ///
    /// The slot's page is alive.
    unsafe fn carrier_waker(self) -> *mut UnsafeCell<Waker> {
        // SAFETY: rule 6.
        ptr::with_exposed_provenance_mut(unsafe { self.stamp() }.get() as usize)
    }
}
