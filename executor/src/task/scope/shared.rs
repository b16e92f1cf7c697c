//! What the clones of a scope share: the list of its children, and the panics that nobody has taken.
//!
//! Few children that end well write here: the one that the parent is waiting for, and a sample.

use std::mem::take;
use std::panic::resume_unwind;
use std::task::{Context, Poll, Waker, ready};

use smallvec::SmallVec;

use super::child::{Doomed, Entry};
use crate::job::{JoinError, Payload, ignore_panic};
use crate::runtime::{self, Spawner};
use crate::scheduler::closing;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::{LOOM, Mutex, Signal};
use crate::tls::stack::{self, NoSuspending};

/// A list this short keeps the entries of children that have gone.
const SHORT_LIST: usize = if LOOM { 1 } else { 64 };
/// In a longer one, one child in this many reports its end, so that a burst's memory comes back.
const REPORT_EVERY: usize = if LOOM { 2 } else { 32 };

pub(super) struct Shared {
    pub(super) spawner: Spawner,
    state: Mutex<State>,
    /// A hint that `panics` is not empty.
    has_failed: AtomicBool,
    parent: Signal,
}

#[derive(Default)]
struct State {
    /// Every child that has a future, and some that have had.
    children: SmallVec<[Entry; 8]>,
    /// The length after the last sweep.
    kept: usize,
    /// About how many have ended since.
    gone: usize,
    /// Those that the parent has seen end, and whose handles had not taken their outcomes.
    ended: Vec<Entry>,
    panics: Vec<JoinError>,
    is_cancelled: bool,
    /// The parent has gone on.
    is_over: bool,
    shutdown: Shutdown,
}

/// Whether a shutdown has dropped a child, so that the parent must not go on as if that had ended.
#[derive(Default, PartialEq)]
enum Shutdown {
    #[default]
    None,
    Unseen,
    Seen,
}

impl State {
    fn sweep(&mut self) {
        self.children.retain(|it| !it.is_empty());
        (self.kept, self.gone) = (self.children.len(), 0);
        if self.children.capacity() > 8 * SHORT_LIST.max(self.kept) {
            self.children.shrink_to_fit();
        }
    }
}

impl Shared {
    #[inline]
    pub(super) fn new() -> Self {
        Self {
            spawner: Spawner::current(),
            state: Mutex::default(),
            has_failed: AtomicBool::new(false),
            parent: Signal::default(),
        }
    }

    pub(super) fn admit(&self, child: Entry) -> Result<(), Doomed> {
        let mut state = self.state.lock();
        if state.is_cancelled || state.is_over {
            return Err(child.doom());
        }
        if state.children.len() >= SHORT_LIST.max(2 * state.kept) {
            state.sweep();
        }
        let length = state.children.len();
        if length >= SHORT_LIST && length.is_multiple_of(REPORT_EVERY) {
            child.ask_for_report();
        }
        state.children.push(child);
        Ok(())
    }

    pub(super) fn report_end(&self) {
        let mut state = self.state.lock();
        state.gone += REPORT_EVERY;
        if 2 * state.gone >= state.children.len() {
            state.sweep();
        }
    }

    /// For a child that was not admitted.
    #[cold]
    #[track_caller]
    pub(super) fn refuse(&self, child: Doomed) {
        self.empty_all(vec![child]);
        let is_cancelled = self.state.lock().is_cancelled;
        assert!(
            is_cancelled,
            "`spawn` on a clone of a `task::Scope` that has ended"
        );
    }

    pub(super) fn abort_all(&self) {
        let mut state = self.state.lock();
        if !std::mem::replace(&mut state.is_cancelled, true) {
            state.children.iter().for_each(Entry::abort);
        }
    }

    /// For a panic that has no handle to go to.
    #[cold]
    pub(super) fn fail(&self, panic: JoinError) {
        let mut state = self.state.lock();
        if state.is_over {
            drop(state);
            return self.spawner.report_unjoined(panic);
        }
        state.panics.push(panic);
        self.has_failed.store(true, Relaxed);
        drop(state);
        self.abort_all();
        self.notify();
    }

    #[cold]
    pub(super) fn note_shutdown(&self) {
        self.state.lock().shutdown = Shutdown::Unseen;
    }

    pub(super) fn notify(&self) {
        ignore_panic(|| self.parent.notify());
    }

    /// The caller then looks for what a notification may have been about. If it was for `poll_end`,
    /// it has woken the task as well.
    pub(super) fn register(&self, cx: &mut Context<'_>) {
        while self.parent.poll(cx).is_ready() {}
    }

    #[inline]
    pub(super) fn take_panic(&self) -> Option<Payload> {
        if !self.has_failed.load(Relaxed) {
            return None;
        }
        let mut state = self.state.lock();
        (!state.panics.is_empty()).then(|| state.panics.remove(0).into_panic())
    }

    pub(super) fn poll_end(&self, cx: &mut Context<'_>) -> Poll<()> {
        let mut state = self.state.lock();
        // The newest first: it tends to end last, so one wake is enough.
        while let Some(child) = state.children.pop() {
            if child.watch() {
                state.children.push(child);
                drop(state);
                ready!(self.parent.poll(cx));
                state = self.state.lock();
            } else if child.is_empty() {
                child.release();
            } else {
                state.ended.push(child);
            }
        }
        let State { ended, panics, .. } = &mut *state;
        panics.extend(ended.iter().rev().filter_map(Entry::take_panic));
        if !panics.is_empty() {
            self.has_failed.store(true, Relaxed);
            return Poll::Pending;
        }
        if state.shutdown != Shutdown::None {
            let is_first_sight =
                std::mem::replace(&mut state.shutdown, Shutdown::Seen) == Shutdown::Unseen;
            drop(state);
            return self.await_own_cancellation(is_first_sight, cx);
        }
        state.is_over = true;
        state.ended.clear();
        Poll::Ready(())
    }

    #[cold]
    pub(super) fn cancel(&self, may_panic: bool) {
        let mut state = self.state.lock();
        state.is_cancelled = true;
        let children = take(&mut state.children)
            .into_iter()
            .chain(take(&mut state.ended));
        let children = Vec::from_iter(children.map(Entry::doom));
        drop(state);
        self.empty_all(children);

        let mut state = self.state.lock();
        state.is_over = true;
        let mut panics = take(&mut state.panics).into_iter();
        drop(state);
        let first = may_panic.then(|| panics.next()).flatten();
        panics.for_each(|it| self.spawner.report_unjoined(it));
        if let Some(panic) = first {
            resume_unwind(panic.into_panic());
        }
    }

    /// Those that are not being polled go first, since a poll may be blocked on what they hold.
    ///
    /// An unwind from here would free what the children borrow; the ABI turns one into an abort.
    #[expect(improper_ctypes_definitions, reason = "only Rust calls it")]
    extern "C" fn empty_all(&self, mut children: Vec<Doomed>) {
        let is_left = |child: &Doomed| {
            let emptied = child.empty();
            emptied
                .map(|panic| panic.map(|it| self.fail(it)))
                .is_pending()
        };
        stack::forbidding(&NoSuspending("while it drops scoped tasks"), || {
            children.retain(is_left);
            if children.is_empty() {
                return;
            }
            // The parent's waker goes here, and its destructor is foreign code.
            ignore_panic(|| self.register(&mut Context::from_waker(Waker::noop())));
            runtime::block_until(|cx| {
                self.register(cx);
                children.retain(is_left);
                if children.is_empty() {
                    Poll::Ready(())
                } else {
                    Poll::Pending
                }
            });
        });
    }

    /// A parent that is a task of the runtime that has shut down is cancelled in place of its next poll.
    #[cold]
    fn await_own_cancellation(&self, is_first_sight: bool, cx: &Context<'_>) -> Poll<()> {
        if is_first_sight {
            cx.waker().wake_by_ref();
        } else {
            assert!(
                closing::is_about_to_be_dropped(cx) || self.spawner.is_tokio_of_this_task(),
                "a scoped task was cancelled, because its runtime has shut down"
            );
        }
        Poll::Pending
    }
}
