//! What the owner of a stolen closure shares with its thief.

use std::iter::successors;
use std::task::{Context, Poll, Waker};

use crate::reactor::Signal;
use crate::scheduler::Tally;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Acquire, Release};
use crate::sync::{Arc, Mutex};

/// What a computation needs if its closures may suspend the stack that began it.
pub(crate) trait Suspender: Sync {
    /// For a thief: calls `branch` where it may suspend, and blocks meanwhile. It may also not call it.
    fn run(&self, theft: &Theft, branch: &mut dyn FnMut());

    /// For the owner: suspends until the closure has ended, unless it cannot suspend here.
    fn wait(&self, theft: &Theft);
}

pub(crate) struct Theft {
    /// The theft of the closure that forked this one, directly or not.
    parent: Option<Arc<Theft>>,
    ancestors: usize,
    is_done: AtomicBool,
    /// The owner blocks on this, and is woken for the end and for offers that it may take.
    signal: Signal,
    is_awaited: Tally,
    suspension: Mutex<Suspension>,
}

#[derive(Default)]
struct Suspension {
    /// The thief's, once the closure has suspended.
    thief: Option<Waker>,
    owner: Option<Waker>,
    is_cancelled: bool,
}

impl Theft {
    pub(super) fn new(parent: Option<Arc<Self>>) -> Arc<Self> {
        Arc::new(Self {
            ancestors: parent.as_ref().map_or(0, |parent| parent.ancestors + 1),
            parent,
            is_done: AtomicBool::new(false),
            signal: Signal::default(),
            is_awaited: Tally::default(),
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
        owner.into_iter().for_each(Waker::wake);
    }

    /// For the owner: has it woken for offers from now on.
    pub(super) fn ask_for_offers(&self) {
        self.is_awaited.set(1);
    }

    pub(super) fn block(&self) {
        self.signal.wait(None);
    }

    /// Wakes the owners that may take what this closure forks.
    pub(super) fn wake_owners(&self) {
        for theft in self.lineage().filter(|it| it.is_awaited.get() != 0) {
            theft.is_awaited.set(0);
            theft.signal.notify();
        }
    }

    pub(super) fn is_within(&self, other: &Self) -> bool {
        let peer = self.lineage().find(|it| it.ancestors <= other.ancestors);
        peer.is_some_and(|peer| std::ptr::eq(peer, other))
    }

    fn lineage(&self) -> impl Iterator<Item = &Self> {
        successors(Some(self), |theft| theft.parent.as_deref())
    }

    /// If it has, the owner would have suspended with it but for the theft, and so may do that.
    pub(super) fn has_suspended(&self) -> bool {
        self.suspension.lock().thief.is_some()
    }
}

#[allow(dead_code, reason = "only some features suspend")]
impl Theft {
    /// For the thief, when the closure has suspended: has `waker` woken if it is cancelled.
    pub(crate) fn note_suspension(&self, waker: &Waker) {
        let mut suspension = self.suspension.lock();
        if suspension.thief.is_none() {
            suspension.thief = Some(waker.clone());
            drop(suspension);
            self.signal.notify();
        }
    }

    pub(crate) fn is_cancelled(&self) -> bool {
        self.suspension.lock().is_cancelled
    }

    /// For the owner, once the closure has suspended.
    pub(crate) fn poll_done(&self, cx: &mut Context<'_>, cancel: bool) -> Poll<()> {
        let mut suspension = self.suspension.lock();
        suspension.owner = Some(cx.waker().clone());
        let is_news = cancel && !std::mem::replace(&mut suspension.is_cancelled, true);
        let thief = suspension.thief.clone().filter(|_| is_news);
        drop(suspension);
        thief.into_iter().for_each(Waker::wake);
        match self.is_done() {
            true => Poll::Ready(()),
            false => Poll::Pending,
        }
    }
}
