//! A job that is in no queue, because a task of tokio's polls it.
//!
//! That task, the *carrier*, keeps the job for life and hands its own waker to the work. So a wake
//! costs what it costs there, and never touches the cell. An abort goes through the carrier's handle,
//! which the cell keeps in place of its stamp (rule 7).
//!
//! So it is mostly the joiner that frees the carrier, as on tokio. A worker that did so would contend
//! with the spawner for the allocator's lock: `on-tokio/join-set-5000`.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::task::coop::unconstrained;

use super::cell::CellPtr;
use super::{Job, JoinHandle, Place, Route, Running, ignore_panic};
use crate::sync::Counter;
use crate::tls::stack::{self, NoSuspending};

#[cfg(dunlin_loom)]
use modelled::CarrierHandle;
#[cfg(not(dunlin_loom))]
type CarrierHandle = tokio::task::JoinHandle<()>;

/// Whichever thread polls or drops this, polls or drops the work.
pub(crate) struct Carrier {
    /// `None` once the work has ended.
    job: Option<Job>,
}

/// The handle of a job whose carrier has yet to be spawned.
pub(crate) struct Unlinked<T> {
    handle: JoinHandle<T>,
    is_marked: bool,
}

impl<T> Unlinked<T> {
    #[inline]
    pub(crate) fn link(self, carrier: impl Into<CarrierHandle>) -> JoinHandle<T> {
        let cell = self.handle.cell();
        // SAFETY: the handle is a hold, so nobody vacates the slot. Only an abort reads the place
        // otherwise, once the cell is marked, and then this has had the sole means of aborting.
        unsafe {
            cell.carrier_handle().write(Some(carrier.into()));
            if !self.is_marked {
                cell.perform(cell.state().mark_carried());
            }
        }
        self.handle
    }
}

impl Carrier {
    /// # Safety
    ///
    /// The two are of one new cell, in a heap that no dump or shutdown scans.
    #[inline]
    pub(crate) unsafe fn new<T>(mut job: Job, handle: JoinHandle<T>) -> (Self, Unlinked<T>) {
        // So that `migrate_to` refuses, should a worker poll the carrier.
        job.set_route(job.route().to(Place::Pinned, Route::MAX_WORKERS));
        // SAFETY: rule 2. The place stays empty if the spawn panics.
        let is_marked = unsafe {
            job.0.carrier_handle().write(None);
            job.0.state().mark_carried_if_unshared()
        };
        (Self { job: Some(job) }, Unlinked { handle, is_marked })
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
            let (poll, _) = Running::during(barrier, cell, |_| cell.advance(cx, cancel));
            poll.map(|verdict| self.job.take().into_iter().for_each(|job| job.end(verdict)))
        })
    }

    /// Never inlined, as `advance`.
    #[inline(never)]
    fn cancel(&mut self) {
        // An abort may follow straight on a poll, which may have left destructors no budget.
        let ended = unconstrained(poll_fn(|cx| self.advance(cx, true))).now_or_never();
        debug_assert!(ended.is_some(), "only a green thread's cancellation waits");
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
            self.cancel();
        }
    }
}

impl CellPtr {
    /// Never inlined, because tokio uses its thread-locals, for a stack that may have moved.
    ///
    /// # Safety
    ///
    /// The caller has a hold, and has seen `CARRIED`.
    #[inline(never)]
    pub(super) unsafe fn abort_carrier(self) {
        // SAFETY: rule 7.
        if let Some(carrier) = unsafe { &*self.carrier_handle() } {
            carrier.abort();
        }
    }

    /// Never inlined, as `abort_carrier`.
    ///
    /// # Safety
    ///
    /// The caller is vacating the slot, and has seen `CARRIED`.
    #[inline(never)]
    pub(super) unsafe fn drop_carrier_handle(self) {
        // SAFETY: rule 7, and no other hold is left.
        let carrier = unsafe {
            let carrier = self.carrier_handle().read();
            self.stamp().set(0);
            carrier
        };
        // It may have the last reference to its runtime, and so to the application's hooks.
        ignore_panic(|| drop(carrier));
    }

    /// # Safety
    ///
    /// The slot's page is alive.
    #[inline]
    unsafe fn carrier_handle(self) -> *mut Option<CarrierHandle> {
        const {
            assert!(size_of::<Option<CarrierHandle>>() <= size_of::<Counter>());
            assert!(align_of::<Option<CarrierHandle>>() <= align_of::<Counter>());
        }
        // SAFETY: rule 6.
        unsafe { self.stamp() }.as_ptr().cast()
    }
}

#[cfg(dunlin_loom)]
mod modelled {
    use std::task::Waker;

    use crate::sync::UnsafeCell;

    /// Stands in for tokio's handle: an abort wakes the waker. loom checks each use of it.
    pub(crate) struct CarrierHandle(Box<UnsafeCell<Waker>>);

    impl CarrierHandle {
        pub(super) fn abort(&self) {
            // SAFETY: only the drop writes.
            self.0.with(|waker| unsafe { (*waker).wake_by_ref() });
        }
    }

    impl Drop for CarrierHandle {
        fn drop(&mut self) {
            self.0.with_mut(|_| ());
        }
    }

    impl From<Waker> for CarrierHandle {
        fn from(waker: Waker) -> Self {
            Self(Box::new(UnsafeCell::new(waker)))
        }
    }

    impl From<tokio::task::JoinHandle<()>> for CarrierHandle {
        fn from(_: tokio::task::JoinHandle<()>) -> Self {
            unreachable!("there is no tokio under loom")
        }
    }
}
