//! Spreads the tasks that libraries start with `tokio::spawn` over the reactors.
//!
//! Such a task goes to the current reactor and is never stolen, so an accept loop would put every
//! connection on one worker. Work that is seen to call `tokio::spawn` is therefore polled with the
//! least loaded reactor as the current one, and with so small a budget that it yields, and can be
//! given another reactor, after a few accepts. Work that has not been seen yet gets a quarter of
//! the budget for its first poll and its first wakes from a reactor, in case one meets a burst.
#![cfg_attr(dunlin_loom, expect(unused_imports, reason = "`block_on` is loom's"))]

use std::cell::Cell;
use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::ops::Deref;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker};

use tokio::runtime::Handle;
use tokio::task::coop;

use super::Reactor;
use crate::job::Route;
use crate::tls::Barrier;

/// The suspicion of work that has just called `tokio::spawn`. Each other watched poll lowers it.
const SPAWNER: u8 = 7;
/// How many of tokio's 128 operations a poll gets.
const SPAWNER_BUDGET: u8 = 8;
const UNKNOWN_BUDGET: u8 = 32;

/// Dropping the guard sets tokio's budget to what it was when the guard was made.
type Bookmark = Cell<Option<ManuallyDrop<coop::RestoreOnPending>>>;

crate::thread_local! {
    static SPAWNER_BOOKMARK: Bookmark = const { Cell::new(None) };
    static UNKNOWN_BOOKMARK: Bookmark = const { Cell::new(None) };
}

pub(crate) struct Reactors {
    reactors: Box<[Reactor]>,
    /// Breaks ties, so that connections which never overlap are spread too.
    rotation: AtomicUsize,
}

impl Deref for Reactors {
    type Target = [Reactor];

    fn deref(&self) -> &[Reactor] {
        &self.reactors
    }
}

/// One watched poll.
pub(crate) struct Watch<'a> {
    reactors: &'a Reactors,
    pub(crate) chosen: &'a Reactor,
    tasks_before: usize,
}

impl Reactors {
    pub(crate) fn new(reactors: Box<[Reactor]>) -> Self {
        let rotation = AtomicUsize::new(0);
        Self { reactors, rotation }
    }

    /// Whether there is anything to spread tasks over.
    pub(crate) fn are_several(&self) -> bool {
        self.len() > 1 && self[0].is_own()
    }

    /// Prepares a poll of work that would otherwise use `usual`. The caller enters the chosen reactor.
    pub(crate) fn watch<'a>(
        &'a self,
        barrier: Barrier,
        usual: &'a Reactor,
        suspicion: u8,
    ) -> Watch<'a> {
        let chosen = match suspicion {
            0 => usual,
            1..=Route::UNKNOWN => {
                UNKNOWN_BOOKMARK
                    .with_plain(barrier, |bookmark| lower_budget(bookmark, UNKNOWN_BUDGET));
                usual
            }
            _ => {
                SPAWNER_BOOKMARK
                    .with_plain(barrier, |bookmark| lower_budget(bookmark, SPAWNER_BUDGET));
                self.least_loaded()
            }
        };
        Watch {
            reactors: self,
            chosen,
            tasks_before: chosen.tokio_tasks(),
        }
    }

    fn least_loaded(&self) -> &Reactor {
        let (early, late) = self.split_at(self.rotation.load(Relaxed) % self.len());
        let least = late
            .iter()
            .chain(early)
            .min_by_key(|reactor| reactor.tokio_tasks());
        least.expect("a runtime has a worker")
    }

    /// Runs `future` on this thread. The current reactor changes only while `may_switch` says so.
    #[cfg(not(dunlin_loom))]
    #[track_caller]
    pub(crate) fn block_on<F: Future>(
        &self,
        future: F,
        may_switch: impl Fn() -> bool,
    ) -> F::Output {
        let handle = self[0].handle().expect("only loom has no reactor");
        if !self.are_several() {
            return handle.block_on(future);
        }
        // The guard stays between polls, because the future may hold one of its own on top of it.
        let (mut current, entered) = (&self[0], Cell::new(None));
        let mut suspicion = Route::UNKNOWN;
        handle.block_on(async {
            let entered = entered;
            let mut future = pin!(future);
            poll_fn(|cx| {
                // SAFETY: this is inside a poll, during which a stack stays on its thread.
                let barrier = unsafe { Barrier::assumed() };
                let is_current = |handle: &Handle| handle.id() == Handle::current().id();
                let mut watch = self.watch(barrier, current, suspicion);
                if !std::ptr::eq(watch.chosen, current) {
                    if may_switch() && current.handle().is_some_and(is_current) {
                        current = watch.chosen;
                        drop(entered.take());
                        entered.set(current.enter());
                    } else {
                        watch = self.watch(barrier, current, 0);
                    }
                }
                let poll = future.as_mut().poll(cx);
                suspicion = watch.finish(suspicion);
                poll
            })
            .await
        })
    }

    #[cfg(dunlin_loom)]
    pub(crate) fn block_on<F: Future>(&self, future: F, _: impl Fn() -> bool) -> F::Output {
        loom::future::block_on(future)
    }
}

impl Watch<'_> {
    /// The work's new suspicion.
    pub(crate) fn finish(self, suspicion: u8) -> u8 {
        if self.chosen.tokio_tasks() > self.tasks_before {
            self.reactors.rotation.fetch_add(1, Relaxed);
            SPAWNER
        } else {
            suspicion.saturating_sub(1)
        }
    }
}

/// Lowers a fresh budget to about `budget`: the first time by spending it, and later in one step.
fn lower_budget(bookmark: &Bookmark, budget: u8) {
    let spend_one = || match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(guard) => Some(guard),
        Poll::Pending => None,
    };
    match bookmark.take() {
        Some(guard) => drop(ManuallyDrop::into_inner(guard)),
        None => (budget..126)
            .filter_map(|_| spend_one())
            .for_each(|guard| guard.made_progress()),
    }
    bookmark.set(spend_one().map(ManuallyDrop::new));
}
