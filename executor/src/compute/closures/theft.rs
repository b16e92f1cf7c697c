//! What the owner of a stolen closure shares with its thief.

use std::iter::{once, successors};
use std::ptr;
use std::task::{Context, Poll, Waker};

use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Release};
use crate::sync::{Arc, Counter, Mutex, Signal};

pub(crate) struct Theft {
    /// The theft of the closure that forked this one, directly or not.
    parent: Option<Arc<Theft>>,
    /// The ancestors whose owners could help with this closure. An owner that runs a part of its own
    /// stolen closure cannot until that ends, so there is one for each thread at most.
    helpable: Vec<Arc<Theft>>,
    is_done: AtomicBool,
    /// The owner blocks on this, and is woken for the end and for offers that it may take.
    signal: Signal,
    /// One of the constants below.
    owner: Counter,
    has_suspended: Counter,
    /// That of an owner that has suspended.
    waker: Mutex<Option<Waker>>,
}

const OWNER_BUSY: u64 = 0;
const OWNER_FREE: u64 = 1;
const OWNER_WOKEN: u64 = 2;

impl Theft {
    /// `awaited` is the theft that the thief itself waits for, if any.
    pub(super) fn new(parent: Option<Arc<Self>>, awaited: Option<&Self>) -> Arc<Self> {
        let helpable = (parent.iter())
            .flat_map(|parent| parent.helpable.iter().chain([parent]))
            .filter(|it| !awaited.is_some_and(|awaited| ptr::eq(&***it, awaited)));
        Arc::new(Self {
            helpable: helpable.cloned().collect(),
            parent,
            is_done: AtomicBool::new(false),
            signal: Signal::default(),
            owner: Counter::default(),
            has_suspended: Counter::default(),
            waker: Mutex::default(),
        })
    }

    /// Whether the outcome is there for the owner to take.
    pub(super) fn is_done(&self) -> bool {
        self.is_done.load(Acquire)
    }

    pub(super) fn finish(&self) {
        self.is_done.store(true, Release);
        self.signal.notify();
        let waker = self.waker.lock().take();
        if let Some(waker) = waker {
            waker.wake();
        }
    }

    /// For the owner: says whether it is free to take an offer, and is to be woken for one.
    pub(super) fn set_owner_free(&self, is_free: bool) {
        self.owner
            .set(if is_free { OWNER_FREE } else { OWNER_BUSY });
    }

    pub(super) fn block(&self) {
        self.signal.wait(None);
    }

    /// Wakes the owners that may take what this closure forks, and returns whether any is free to.
    pub(super) fn wake_owners(&self) -> bool {
        let mut is_any_free = false;
        for theft in self.helped_through() {
            is_any_free |= theft.owner.get() != OWNER_BUSY;
            if theft.owner.get() == OWNER_FREE {
                theft.owner.set(OWNER_WOKEN);
                theft.signal.notify();
            }
        }
        is_any_free
    }

    /// For the owner of `other`, while it waits.
    pub(super) fn is_within(&self, other: &Self) -> bool {
        self.helped_through().any(|it| ptr::eq(it, other))
    }

    fn helped_through(&self) -> impl Iterator<Item = &Self> {
        once(self).chain(self.helpable.iter().map(|it| &**it))
    }

    /// If it has, the owner would have suspended with it but for the theft, and so may do that.
    pub(super) fn has_suspended(&self) -> bool {
        self.has_suspended.get() != 0
    }

    /// For the thief. Every closure that has forked this one waits for it, on whichever thread.
    pub(super) fn note_suspension(&self) {
        let ancestry = successors(Some(self), |theft| theft.parent.as_deref());
        for theft in ancestry.take_while(|it| !it.has_suspended()) {
            theft.has_suspended.set(1);
            theft.signal.notify();
        }
    }

    /// For the owner, once the closure has suspended.
    pub(crate) fn poll_done(&self, cx: &mut Context<'_>) -> Poll<()> {
        *self.waker.lock() = Some(cx.waker().clone());
        if self.is_done() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

impl Drop for Theft {
    /// A thread that is slow to let go of one may be left with a chain of parents too long to recurse over.
    fn drop(&mut self) {
        self.helpable.clear();
        let mut parent = self.parent.take();
        while let Some(mut theft) = parent.and_then(Arc::into_inner) {
            parent = theft.parent.take();
        }
    }
}

#[cfg(all(test, not(dunlin_loom)))]
mod tests {
    use super::*;

    /// Two threads take the rest of a list from each other, `thefts` times. Returns the last two.
    fn back_and_forth(root: &Arc<Theft>, thefts: usize) -> [Arc<Theft>; 2] {
        (0..thefts).fold([root.clone(), root.clone()], |[_, last], _| {
            let part = Theft::new(Some(last.clone()), Some(&last));
            [last, part]
        })
    }

    #[test]
    fn a_long_chain_is_dropped_without_recursion() {
        let root = Theft::new(None, None);
        drop(back_and_forth(&root, 200_000));
        assert_eq!(Arc::strong_count(&root), 1);
    }

    #[test]
    fn only_owners_that_are_free_to_help_are_listed() {
        let root = Theft::new(None, None);
        let [helped, last] = back_and_forth(&Theft::new(Some(root.clone()), None), 100);
        assert!(last.is_within(&last) && last.is_within(&root) && !last.is_within(&helped));
        assert_eq!(last.helped_through().count(), 2);
    }
}
