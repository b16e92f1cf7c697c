//! What a scope shares with its children: how many still run, and how to cancel them.

use std::any::Any;
use std::mem;
use std::task::{Context, Poll, Waker};

use crate::job::AbortHandle;
use crate::sync::{Arc, Mutex};

#[derive(Default)]
pub(super) struct Children(Mutex<State>);

#[derive(Default)]
struct State {
    /// How many [`Membership`]s exist.
    running: usize,
    /// Children that were spawned, less those that ran to their own end. Either may count first.
    incomplete: isize,
    /// Every child that is running, and some that have finished.
    children: Vec<AbortHandle>,
    cancelled: bool,
    parent: Option<Waker>,
    /// The first panic that no `join` received.
    unclaimed_panic: Option<Box<dyn Any + Send>>,
}

/// Keeps the scope from ending. A child drops it after everything that it borrowed.
pub(super) struct Membership(Arc<Children>);

impl Children {
    pub(super) fn admit(self: &Arc<Self>) -> Membership {
        self.0.lock().running += 1;
        Membership(Arc::clone(self))
    }

    /// Makes [`cancel`](Self::cancel) reach a child, even if that call has already been made.
    pub(super) fn register(&self, child: AbortHandle) {
        let mut state = self.0.lock();
        // A scope around an accept loop sees children without end. Sweeping only when half the
        // list may be stale keeps it short, at a constant cost for each.
        if state.children.len() > 2 * state.running + 16 {
            state.children.retain(|child| !child.is_finished());
        }
        let late = state.cancelled.then(|| child.clone());
        state.children.push(child);
        drop(state);
        if let Some(child) = &late {
            child.abort();
        }
    }

    pub(super) fn is_cancelled(&self) -> bool {
        self.0.lock().cancelled
    }

    pub(super) fn cancel(&self) {
        let mut state = self.0.lock();
        if !mem::replace(&mut state.cancelled, true) {
            let children = state.children.clone();
            drop(state);
            children.iter().for_each(AbortHandle::abort);
        }
    }

    /// False while the scope is open if the children that keep it so have been abandoned.
    pub(super) fn has_live_child(&self) -> bool {
        self.0.lock().children.iter().any(|it| !it.is_finished())
    }

    /// Ready once no child runs. Only a child or the scope's body can admit another, so that lasts.
    pub(super) fn poll_finished(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.0.lock();
        if state.running == 0 {
            let _dropped_after_the_lock = mem::take(&mut state.children);
            drop(state);
            return Poll::Ready(());
        }
        state.parent = Some(cx.waker().clone());
        Poll::Pending
    }

    pub(super) fn report_spawn(&self) {
        self.0.lock().incomplete += 1;
    }

    /// Records that a child has returned or panicked, rather than been cancelled.
    pub(super) fn report_completion(&self) {
        self.0.lock().incomplete -= 1;
    }

    /// Once no child runs: whether any was cancelled. A shutdown can reach them before the parent.
    pub(super) fn was_cut_short(&self) -> bool {
        self.0.lock().incomplete > 0
    }

    pub(super) fn report_panic(&self, panic: Box<dyn Any + Send>) {
        // A later panic is dropped with the argument, after the lock is released.
        let mut state = self.0.lock();
        if state.unclaimed_panic.is_none() {
            state.unclaimed_panic = Some(panic);
        }
    }

    pub(super) fn take_panic(&self) -> Option<Box<dyn Any + Send>> {
        self.0.lock().unclaimed_panic.take()
    }
}

impl Drop for Membership {
    fn drop(&mut self) {
        let mut state = self.0.0.lock();
        state.running -= 1;
        if state.running == 0
            && let Some(parent) = state.parent.take()
        {
            drop(state);
            parent.wake();
        }
    }
}
