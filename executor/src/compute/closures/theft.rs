//! What the owner of a stolen closure shares with its thief.

use std::iter::{once, successors};
use std::ptr;
use std::sync::OnceLock;
use std::task::{Context, Poll, Waker};

use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Release};
use crate::sync::{Arc, Counter, Mutex, Signal};

/// What a computation needs if its closures may suspend the stack that began it.
pub(crate) trait Suspender: Sync {
    /// For a thief: calls `branch` where it may suspend, and blocks meanwhile. It may also not call it.
    fn run(&self, theft: &Theft, branch: &mut dyn FnMut());

    /// For the owner: suspends until the closure has ended, unless it cannot suspend here.
    fn wait(&self, theft: &Theft);

    /// For an owner that helps: calls `branch` here, as shielded from a cancellation as it was offered.
    fn help(&self, branch: &mut dyn FnMut());

    /// Whether the closures go on after a cancellation.
    fn is_shielded(&self) -> bool;
}

/// Gives the `Suspender` of the running stack, if it has one. It is set before any stack can.
pub(crate) static SUSPENDER: OnceLock<fn() -> Option<&'static dyn Suspender>> = OnceLock::new();

pub(super) fn suspender() -> Option<&'static dyn Suspender> {
    SUSPENDER.get()?()
}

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
    suspension: Mutex<Suspension>,
}

const OWNER_BUSY: u64 = 0;
const OWNER_FREE: u64 = 1;
const OWNER_WOKEN: u64 = 2;

#[derive(Default)]
struct Suspension {
    /// Those of the thieves on which the closure, or one that it has forked, has suspended.
    thieves: Vec<Waker>,
    /// The closure that its thief is helping with, on the same stack.
    innermost: Option<Arc<Theft>>,
    owner: Option<Waker>,
    is_cancelled: bool,
}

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
            suspension: Mutex::default(),
        })
    }

    /// Whether the outcome is there for the owner to take.
    pub(super) fn is_done(&self) -> bool {
        self.is_done.load(Acquire)
    }

    pub(super) fn finish(&self) {
        self.is_done.store(true, Release);
        self.signal.notify();
        let owner = self.suspension.lock().owner.take();
        if let Some(waker) = owner {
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

    fn ancestry(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |theft| theft.parent.as_deref())
    }

    /// If it has, the owner would have suspended with it but for the theft, and so may do that.
    pub(super) fn has_suspended(&self) -> bool {
        !self.suspension.lock().thieves.is_empty()
    }

    /// For the thief: says which closure it helps with, on top of this one. Returns the one before.
    pub(super) fn set_innermost(&self, part: Option<Arc<Self>>) -> Option<Arc<Self>> {
        std::mem::replace(&mut self.suspension.lock().innermost, part)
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

impl Theft {
    /// For the thief, when its stack has suspended: has `waker` woken for a cancellation.
    ///
    /// Every closure that has forked the suspended one waits for it, on whichever thread, and any of
    /// their owners may be the one that a cancellation reaches.
    pub(crate) fn note_suspension(&self, waker: &Waker) {
        let innermost = self.suspension.lock().innermost.clone();
        for theft in innermost.as_deref().unwrap_or(self).ancestry() {
            let mut suspension = theft.suspension.lock();
            if suspension.thieves.iter().any(|it| it.will_wake(waker)) {
                // So it is with the rest.
                return;
            }
            suspension.thieves.push(waker.clone());
            let is_cancelled = suspension.is_cancelled;
            drop(suspension);
            theft.signal.notify();
            if is_cancelled {
                waker.wake_by_ref();
            }
        }
    }

    /// For the thief: whether what its stack is running has been cancelled.
    pub(crate) fn is_cancelled(&self) -> bool {
        let innermost = self.suspension.lock().innermost.clone();
        let mut ancestry = innermost.as_deref().unwrap_or(self).ancestry();
        ancestry.any(|theft| theft.suspension.lock().is_cancelled)
    }

    /// For the owner, once the closure has suspended.
    pub(crate) fn poll_done(&self, cx: &mut Context<'_>, cancel: bool) -> Poll<()> {
        let mut suspension = self.suspension.lock();
        suspension.owner = Some(cx.waker().clone());
        if cancel && !std::mem::replace(&mut suspension.is_cancelled, true) {
            let thieves = suspension.thieves.clone();
            drop(suspension);
            thieves.into_iter().for_each(Waker::wake);
        }
        if self.is_done() {
            Poll::Ready(())
        } else {
            Poll::Pending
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
