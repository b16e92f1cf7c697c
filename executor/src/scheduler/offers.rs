//! The branches that a worker has forked and not yet begun, for thieves to take.
//!
//! An offer stays on its owner's native stack, and a slot here points to it. A thief takes `lock`,
//! swaps the pointer for `TAKEN`, turns the branch into a task in place, and unlocks. The owner
//! withdraws with one swap. If that does not return its pointer, it passes through `lock`, and so
//! knows that the thief has finished.

use std::ptr::{null_mut, without_provenance_mut};

use super::{Scheduler, Tally};
use crate::job::Job;
use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use crate::sync::atomic::{AtomicPtr, AtomicUsize};
use crate::sync::{Arc, LOOM, Mutex};

/// How deep forks nest within one task, at most.
const DEPTH: usize = if LOOM { 2 } else { 1024 };
const TAKEN: *mut () = without_provenance_mut(1);

/// Work that has not begun, and that another thread can take while its owner is busy.
pub(crate) trait Stealable: Send {
    /// Makes a task of some of the work, without running user code. Also says whether any is left.
    fn split_off(&mut self, scheduler: &Arc<Scheduler>) -> (Job, bool);
}

pub(super) struct Offers {
    depth: AtomicUsize,
    /// Not zero if the next fork should read the clock. It is here because each fork comes here.
    pub(super) reminder: Tally,
    /// They only tell one offer from the next, so loom need not explore them.
    stamps: [std::sync::atomic::AtomicU32; DEPTH],
    slots: [AtomicPtr<()>; DEPTH],
    lock: Mutex<()>,
}

/// Identifies an offer well enough to tell whether it is still there a moment later.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Seen {
    slot: usize,
    stamp: u32,
}

impl Default for Offers {
    fn default() -> Self {
        Self {
            depth: Default::default(),
            reminder: Tally::default(),
            stamps: std::array::from_fn(|_| Default::default()),
            slots: std::array::from_fn(|_| AtomicPtr::new(null_mut())),
            lock: Mutex::new(()),
        }
    }
}

impl Offers {
    /// For the owner: the next slot, unless forks are nested too deep.
    #[inline(always)]
    pub(super) fn descend(&self) -> Option<Level<'_>> {
        let slot = self.depth.load(Relaxed);
        (slot < DEPTH).then(|| {
            self.depth.store(slot + 1, Relaxed);
            Level { offers: self, slot }
        })
    }

    pub(super) fn depth(&self) -> usize {
        self.depth.load(Relaxed)
    }

    /// The oldest offer, which stands for the most work.
    pub(super) fn oldest(&self) -> Option<Seen> {
        let slots = &self.slots[..self.depth.load(Relaxed)];
        let slot = slots.iter().position(|slot| is_offer(slot.load(Relaxed)))?;
        let stamp = self.stamps[slot].load(Relaxed);
        Some(Seen { slot, stamp })
    }

    pub(super) fn steal(&self, seen: Seen, scheduler: &Arc<Scheduler>) -> Option<Job> {
        let (slot, _lock) = (&self.slots[seen.slot], self.lock.lock());
        let take = |offer| is_offer(offer).then_some(TAKEN);
        let offer = slot.fetch_update(Acquire, Relaxed, take).ok()?;
        // SAFETY: a slot only ever points to the `branch` of a running `offer`, which leaves it
        // alone, and which cannot return before `_lock` is released. The branch is `Send`.
        let (job, more) = unsafe { (*offer.cast::<&mut dyn Stealable>()).split_off(scheduler) };
        if more {
            // Fails if the owner has withdrawn, and waits for the lock.
            let _ = slot.compare_exchange(TAKEN, offer, Release, Relaxed);
        }
        Some(job)
    }

    #[cold]
    fn await_thief(&self) {
        drop(self.lock.lock());
    }
}

fn is_offer(pointer: *mut ()) -> bool {
    pointer.addr() > TAKEN.addr()
}

/// The use of one slot.
pub(super) struct Level<'a> {
    offers: &'a Offers,
    slot: usize,
}

impl Level<'_> {
    #[inline(always)]
    pub(super) fn is_outermost(&self) -> bool {
        self.slot == 0
    }

    #[inline(always)]
    pub(super) fn has_reminder(&self) -> bool {
        self.offers.reminder.get() != 0
    }

    /// Lets thieves at `branch` for as long as `meanwhile` runs.
    #[inline(always)]
    pub(super) fn offer<R>(
        &self,
        stamp: u32,
        mut branch: &mut dyn Stealable,
        meanwhile: impl FnOnce() -> R,
    ) -> R {
        let (offers, offer) = (self.offers, (&raw mut branch).cast());
        let slot = &offers.slots[self.slot];
        offers.stamps[self.slot].store(stamp, Relaxed);
        slot.store(offer, Release);
        let _withdrawal = Withdrawal {
            offers,
            slot,
            offer,
        };
        meanwhile()
    }
}

impl Drop for Level<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.offers.depth.store(self.slot, Relaxed);
    }
}

struct Withdrawal<'a> {
    offers: &'a Offers,
    slot: &'a AtomicPtr<()>,
    offer: *mut (),
}

impl Drop for Withdrawal<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.slot.swap(null_mut(), Acquire) != self.offer {
            self.offers.await_thief();
        }
    }
}
