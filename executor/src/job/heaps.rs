//! Finds live jobs from any thread: all of them, or the one that some thread is polling.

use std::ops::ControlFlow;
use std::ptr::{NonNull, null_mut};

use super::heap::Heap;
use super::page::Slot;
use super::{Allocator, FoundJob, Host, Job, JobRef};
use crate::sync::atomic::AtomicPtr;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{Arc, Mutex};

/// The heaps of one host, until they are closed.
pub(crate) struct Heaps(Mutex<Option<Vec<Arc<Heap>>>>);

/// The job that one thread is polling. It holds no reference, so it costs a poll two plain stores.
#[derive(Default)]
pub(crate) struct Polled(AtomicPtr<Slot>);

impl Polled {
    /// # Safety
    ///
    /// The job is in one of the [`Heaps`] that are asked about `self`, and `clear` is called on this
    /// thread before the job ends or is passed on.
    #[inline(always)]
    pub(crate) unsafe fn set(&self, job: &Job) {
        self.0.store(job.0.0.as_ptr().cast(), Relaxed);
    }

    #[inline(always)]
    pub(crate) fn clear(&self) {
        self.0.store(null_mut(), Relaxed);
    }
}

impl Heaps {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }

    /// An allocator whose jobs the other methods find.
    pub(crate) fn allocator(&self, host: Host) -> Allocator {
        let allocator = Allocator::new(host);
        if let Some(heaps) = &mut *self.0.lock() {
            heaps.push(allocator.heap().clone());
        }
        allocator
    }

    /// Lets go of the heaps, which keep their host alive. No job is found after this.
    pub(crate) fn close(&self) {
        let heaps = self.0.lock().take();
        drop(heaps);
    }

    /// Shows each live job to `visit`, under the rules of `Heap::scan`.
    pub(crate) fn scan<B>(
        &self,
        mut visit: impl FnMut(FoundJob<'_>) -> ControlFlow<B>,
    ) -> Option<B> {
        let heaps = self.0.lock().clone()?;
        heaps
            .iter()
            .find_map(|heap| heap.scan(&mut visit).break_value())
    }

    pub(crate) fn live_jobs(&self) -> Vec<JobRef> {
        let mut jobs = Vec::new();
        self.scan(|found| {
            jobs.extend(found.upgrade());
            ControlFlow::<()>::Continue(())
        });
        jobs
    }

    /// The job that a thread is polling, at a cost that does not depend on how many jobs there are.
    pub(crate) fn find(&self, polled: &Polled) -> Option<JobRef> {
        let heaps = self.0.lock();
        let _frozen = Vec::from_iter(heaps.as_ref()?.iter().map(|heap| heap.freeze()));
        let slot = NonNull::new(polled.0.load(Relaxed))?;
        // SAFETY: a page is listed under its heap's lock before it has a job, and freed under that
        // lock after the `clear` of its last. The locks above show the load either event.
        unsafe { JobRef::find_live(slot) }?.upgrade()
    }
}
