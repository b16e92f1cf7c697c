//! The branches that a thread has forked and not yet begun, for thieves to take.
//!
//! An offer stays on its owner's stack, and a slot here points to it. The owner must not touch it
//! again before any thief has finished with it. Each side writes, fences and reads:
//!
//! - A thief takes `lock`, raises `has_thief`, fences, and reads the slot.
//! - The owner empties the slot, fences, and reads `has_thief`. If that is raised, it passes
//!   through `lock`.
//!
//! So the thief finds the slot empty, or the owner waits for it.
//!
//! The fence would be most of the cost of a fork, and thieves want only the oldest offers. So the
//! owner does its half only for the first `fenced` slots. A thief that wants a later one raises
//! `fenced` and executes a [heavy fence](crate::sync::heavy_fence), after which it sees the slot empty or
//! the owner sees the new count. No offer is ever out of reach, even while its owner is in a leaf.
//!
//! Should the system refuse the heavy fence, the thief raises `fenced` to every slot and gives up.
//! The owner's next withdrawal sees that, and confirms it under `lock`. Thieves trust only `confirmed`.

use std::ptr::{NonNull, null_mut};
use std::sync::atomic::compiler_fence;

use crate::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, fence};
use crate::sync::{Counter, LOOM, Lock, heavy_fence};

/// How many offers nest, at most.
const DEPTH: usize = if LOOM { 2 } else { 1024 };
/// How many slots one heavy fence brings within reach.
const FENCED_AT_ONCE: usize = if LOOM { 1 } else { 4 };
/// After this many fences with no theft, which cost about as much as one heavy fence, the owner
/// does without them in the slot that it has come to.
const MAX_FENCES_IN_VAIN: u64 = if LOOM { 1 } else { 512 };
/// The outermost offer stays within reach even if a heavy fence is refused.
const ALWAYS_FENCED: usize = if LOOM { 0 } else { 1 };
/// The bit of a slot that says that a thief has seen the offer. A new offer clears it.
const SEEN: usize = 1;
/// How many offers one look marks as seen, so that a run of thefts has to pause only once.
const SEEN_AT_ONCE: usize = 32;

#[repr(C)]
pub(crate) struct Offers {
    depth: AtomicUsize,
    /// These change only under `lock`.
    fenced: AtomicUsize,
    confirmed: AtomicUsize,
    /// Not zero if the next fork should read the clock. It is here because each fork comes here.
    pub(crate) clock_request: Counter,
    fences_in_vain: Counter,
    has_thief: AtomicBool,
    /// Only for loom, which has no heavy fence: the owner then executes an ordinary one wherever a
    /// heavy one might reach it.
    models_heavy_fence: bool,
    lock: Lock,
    slots: [AtomicPtr<()>; DEPTH],
}

/// A slot that held an offer a moment ago.
#[derive(Clone, Copy)]
pub(crate) struct Seen(usize);

/// What became of an offer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Withdrawn {
    Untouched,
    /// The offer itself says whether a thief has been at it.
    PerhapsStolen,
}

impl Default for Offers {
    fn default() -> Self {
        Self::new(false)
    }
}

/// The owner's side.
impl Offers {
    pub(crate) fn new(models_heavy_fence: bool) -> Self {
        let fenced = if heavy_fence::is_ready() || models_heavy_fence {
            FENCED_AT_ONCE
        } else {
            DEPTH
        };
        Self {
            depth: Default::default(),
            fenced: AtomicUsize::new(fenced),
            confirmed: AtomicUsize::new(fenced),
            clock_request: Counter::default(),
            fences_in_vain: Counter::default(),
            has_thief: AtomicBool::new(false),
            models_heavy_fence,
            lock: Lock::default(),
            slots: std::array::from_fn(|_| AtomicPtr::new(null_mut())),
        }
    }

    /// For loom: offers whose owner has done without its fences, and whose thieves are refused theirs.
    #[cfg(dunlin_loom)]
    pub(crate) fn with_refused_fence() -> Self {
        Self {
            fenced: AtomicUsize::new(0),
            confirmed: AtomicUsize::new(0),
            ..Self::new(false)
        }
    }

    /// The next slot, unless forks are nested too deep.
    #[inline(always)]
    pub(crate) fn descend(&self) -> Option<Level<'_>> {
        let slot = self.depth.load(Relaxed);
        (slot < DEPTH).then(|| {
            self.depth.store(slot + 1, Relaxed);
            Level { offers: self, slot }
        })
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth.load(Relaxed)
    }

    #[cold]
    #[inline(never)]
    fn await_thief(&self, slot: usize) {
        fence(SeqCst);
        if self.has_thief.load(Acquire) || self.confirmed.load(Relaxed) < self.fenced.load(Relaxed)
        {
            let _lock = self.lock.lock();
            self.confirmed.store(self.fenced.load(Relaxed), Relaxed);
        } else if self.fences_in_vain.advance() + 1 >= MAX_FENCES_IN_VAIN {
            self.stop_fencing(slot);
        }
    }

    fn stop_fencing(&self, slot: usize) {
        self.fences_in_vain.set(0);
        if heavy_fence::is_ready() || self.models_heavy_fence {
            let _lock = self.lock.lock();
            #[cfg_attr(dunlin_loom, expect(clippy::unnecessary_min_or_max))]
            let bound = slot.max(ALWAYS_FENCED);
            self.fenced.store(bound, Relaxed);
            self.confirmed.store(bound, Relaxed);
        } else {
            heavy_fence::prepare();
        }
    }
}

/// The thieves' side.
impl Offers {
    fn occupied(&self) -> impl Iterator<Item = (usize, *mut ())> {
        let slots = self.slots[..self.depth()].iter();
        let offers = slots.map(|slot| slot.load(Relaxed)).enumerate();
        offers.filter(|(_, offer)| !offer.is_null())
    }

    /// The oldest offer, which stands for the most work.
    pub(crate) fn oldest(&self) -> Option<Seen> {
        self.occupied().next().map(|(slot, _)| Seen(slot))
    }

    /// The oldest offer, if it was there at an earlier call too. Most are withdrawn sooner than a
    /// theft would take.
    pub(crate) fn lingering(&self) -> Option<Seen> {
        let (oldest, offer) = self.occupied().next()?;
        // The marks only steer thieves, so loom need not explore them.
        if LOOM || offer.addr() & SEEN != 0 {
            return Some(Seen(oldest));
        }
        for (slot, offer) in self.occupied().take(SEEN_AT_ONCE) {
            let seen = offer.map_addr(|address| address | SEEN);
            let _ = self.slots[slot].compare_exchange(offer, seen, Relaxed, Relaxed);
        }
        None
    }

    /// Calls `take` with the offer that is in the slot now, and has it to itself meanwhile. `take`
    /// must not unwind, and also says whether anything is left on offer.
    pub(crate) fn steal<R>(
        &self,
        Seen(slot): Seen,
        take: impl FnOnce(NonNull<()>) -> (R, bool),
    ) -> Option<R> {
        let _lock = self.lock.lock();
        self.has_thief.store(true, Relaxed);
        let offer = self.fence_for(slot).then(|| self.slots[slot].load(Acquire));
        let offer = offer.and_then(|it| NonNull::new(it.map_addr(|address| address & !SEEN)));
        let taken = offer.map(take).map(|(taken, is_any_left)| {
            if !is_any_left {
                self.slots[slot].store(null_mut(), Relaxed);
            }
            self.fences_in_vain.set(0);
            taken
        });
        self.has_thief.store(false, Release);
        taken
    }

    /// Executes the fence that pairs with a withdrawal from `slot`, unless the system refuses.
    fn fence_for(&self, slot: usize) -> bool {
        if slot < self.confirmed.load(Relaxed) {
            fence(SeqCst);
            return true;
        }
        let wanted = self.fenced.load(Relaxed).max(slot + FENCED_AT_ONCE);
        self.fenced.store(wanted, Relaxed);
        let is_done = heavy_fence::execute() && (!LOOM || self.models_heavy_fence);
        if is_done {
            self.confirmed.store(wanted, Relaxed);
        } else {
            self.fenced.store(DEPTH, Relaxed);
        }
        is_done
    }
}

/// The use of one slot.
pub(crate) struct Level<'a> {
    offers: &'a Offers,
    slot: usize,
}

impl Level<'_> {
    #[inline(always)]
    pub(crate) fn is_outermost(&self) -> bool {
        self.slot == 0
    }

    #[inline(always)]
    pub(crate) fn must_read_clock(&self) -> bool {
        self.offers.clock_request.get() != 0
    }

    /// Lets thieves at `offer`.
    ///
    /// # Safety
    ///
    /// It is of the type that the thieves of these offers expect. It stays in place, and the caller
    /// leaves it alone, until `withdraw` has returned.
    #[inline(always)]
    pub(crate) unsafe fn publish<T>(&self, offer: *mut T) {
        const { assert!(align_of::<T>() > SEEN) };
        self.slot().store(offer.cast(), Release);
    }

    /// Returns when no thief has the offer, and none can get it.
    #[inline(always)]
    pub(crate) fn withdraw(&self) -> Withdrawn {
        self.slot().store(null_mut(), Relaxed);
        // loom cannot see this SeqCst: it keeps the compiler from moving the load above the store.
        compiler_fence(SeqCst);
        if LOOM && self.offers.models_heavy_fence {
            fence(SeqCst);
        }
        if self.slot >= self.offers.fenced.load(Relaxed) {
            return Withdrawn::Untouched;
        }
        self.offers.await_thief(self.slot);
        Withdrawn::PerhapsStolen
    }

    #[inline(always)]
    fn slot(&self) -> &AtomicPtr<()> {
        // SAFETY: `descend` has checked the index.
        unsafe { self.offers.slots.get_unchecked(self.slot) }
    }
}

impl Drop for Level<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        self.offers.depth.store(self.slot, Relaxed);
    }
}
