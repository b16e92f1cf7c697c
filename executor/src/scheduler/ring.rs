//! A worker's lock-free queues: the ring, and the run-next slot.
//!
//! One producer appends to the ring, and any thread takes from its front. A taker copies the slots
//! first and then claims them by advancing `head`, so a copy that the producer overwrote is never
//! used. The counters are 64 bits wide, and so never wrap.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use crate::job::Job;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicPtr, AtomicU64};
use crate::sync::{Arc, CachePadded, LOOM};

pub(super) const CAPACITY: usize = if LOOM { 2 } else { 256 };
/// The most that one steal takes.
pub(super) const BATCH: usize = CAPACITY / 2;

pub(super) struct Ring {
    head: CachePadded<AtomicU64>,
    tail: CachePadded<AtomicU64>,
    slots: [AtomicPtr<()>; CAPACITY],
}

/// The sole right to append to a ring. It is not `Sync`.
pub(super) struct Producer(Arc<Ring>, PhantomData<Cell<()>>);

/// Jobs that were taken together.
pub(super) struct Batch {
    raw: [MaybeUninit<*mut ()>; BATCH],
    unread: std::ops::Range<usize>,
}

impl Iterator for Batch {
    type Item = Job;

    #[inline]
    fn next(&mut self) -> Option<Job> {
        // SAFETY: `unread` covers pointers that the batch claimed, and yields each once.
        self.unread
            .next()
            .map(|n| unsafe { Job::from_raw(self.raw[n].assume_init()) })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.unread.size_hint()
    }
}

impl ExactSizeIterator for Batch {}

impl Ring {
    #[inline]
    pub(super) fn len(&self) -> usize {
        let head = self.head.load(Relaxed);
        self.tail
            .load(Relaxed)
            .saturating_sub(head)
            .min(CAPACITY as u64) as usize
    }

    /// Takes the older half, rounded up.
    #[inline]
    pub(super) fn steal(&self) -> Batch {
        self.steal_up_to(BATCH)
    }

    #[inline]
    pub(super) fn steal_up_to(&self, limit: usize) -> Batch {
        let mut raw = [MaybeUninit::uninit(); BATCH];
        let mut head = self.head.load(Acquire);
        loop {
            // A stale `head` overstates the length, and then the exchange fails.
            let count = (self.tail.load(Acquire) - head)
                .div_ceil(2)
                .min(limit.min(BATCH) as u64);
            for (position, copy) in (head..head + count).zip(&mut raw) {
                copy.write(self.slot(position).load(Relaxed));
            }
            let claim = || {
                self.head
                    .compare_exchange(head, head + count, Release, Acquire)
            };
            match if count == 0 { Ok(head) } else { claim() } {
                Ok(_) => {
                    return Batch {
                        raw,
                        unread: 0..count as usize,
                    };
                }
                Err(moved) => head = moved,
            }
        }
    }

    #[inline]
    fn slot(&self, position: u64) -> &AtomicPtr<()> {
        &self.slots[position as usize % CAPACITY]
    }
}

impl Producer {
    pub(super) fn new() -> Self {
        let ring = Ring {
            head: CachePadded::default(),
            tail: CachePadded::default(),
            slots: std::array::from_fn(|_| AtomicPtr::new(null_mut())),
        };
        Self(Arc::new(ring), PhantomData)
    }

    pub(super) fn ring(&self) -> Arc<Ring> {
        self.0.clone()
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// Gives the job back if the ring is full.
    #[inline]
    pub(super) fn push(&self, job: Job) -> Result<(), Job> {
        let ring = &*self.0;
        let tail = ring.tail.load(Relaxed);
        // loom cannot see this Acquire: it keeps a thief that has claimed a slot from copying what
        // is stored below, and loom never lets a load read a later store.
        if tail - ring.head.load(Acquire) == CAPACITY as u64 {
            return Err(job);
        }
        ring.slot(tail).store(job.into_raw(), Relaxed);
        ring.tail.store(tail + 1, Release);
        Ok(())
    }

    #[inline]
    pub(super) fn pop(&self) -> Option<Job> {
        let ring = &*self.0;
        let tail = ring.tail.load(Relaxed);
        let mut job = null_mut();
        // Loads that follow the exchange would wait for it, so these come first.
        let step = |head| {
            if head == tail {
                return None;
            }
            job = ring.slot(head).load(Relaxed);
            if !LOOM && head + 1 != tail {
                prefetch(ring.slot(head + 1).load(Relaxed));
            }
            Some(head + 1)
        };
        // Release: a thief that sees the new head must also see a tail that is not behind it.
        ring.head.fetch_update(Release, Relaxed, step).ok()?;
        // SAFETY: the exchange claimed this slot, and only this thread overwrites slots.
        Some(unsafe { Job::from_raw(job) })
    }
}

/// Starts to bring a queued job's header into the cache.
#[inline(always)]
fn prefetch(_job: *mut ()) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has SSE, and a prefetch of any address is only a hint.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T0>(_job.cast());
    }
}

/// The job that a worker runs next, while its data is still in the cache.
#[derive(Default)]
pub(super) struct RunNext(AtomicPtr<()>);

impl RunNext {
    #[inline]
    pub(super) fn is_filled(&self) -> bool {
        !self.0.load(Relaxed).is_null()
    }

    /// Only the slot's worker may call this: a second filler could overwrite, and so leak, a job.
    #[inline]
    pub(super) fn fill(&self, job: Job) -> Result<(), Job> {
        if self.is_filled() {
            return Err(job);
        }
        self.0.store(job.into_raw(), Release);
        Ok(())
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Job> {
        // Not a swap: loom cannot order one that finds the slot empty against the next `fill`.
        let take = |raw: *mut ()| (!raw.is_null()).then_some(null_mut());
        let raw = self.0.fetch_update(Acquire, Relaxed, take).ok()?;
        // SAFETY: the exchange took the pointer that `fill` stored away from every other taker.
        Some(unsafe { Job::from_raw(raw) })
    }
}
