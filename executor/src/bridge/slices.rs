//! The tasks in which tokio's threads run dunlin's workers.
//!
//! Each poll of such a task is a *slice*. It answers one [`Call`], and the task then waits among its
//! core's idle tasks for the next. A slice may block for ever, so tasks are spawned as they are needed.
//!
//! A task that is woken on one of tokio's threads goes to that core's LIFO slot, which wakes nobody
//! and cannot be stolen. That has two consequences.
//!
//! 1. To call a second thread, a second task must push the first out of the slot.
//! 2. A job may wake a library's task into the slot. Were the slice to go on with another job, and
//!    that to block, the task would wait for it, which it would not on tokio. But tokio turns the
//!    slot off once it has polled three tasks in a row from it. So a slice polls one job, and passes
//!    the rest to another slice through the slot, and the fourth of these polls as many as it likes.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

use super::budget::{self, Budgets};
use super::idle_tasks::Receiver;
use super::{Core, Cores, Tokio};

/// Test: `the_lifo_slot_is_off_after_three_polls_from_it`.
const MAX_LIFO_POLLS: u8 = 3;

/// What a slice is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Call {
    /// Run this worker, which has jobs.
    Resume(u16),
    /// Take some of this worker's jobs.
    Help(u16),
    /// Take jobs that belong to no worker, or to any.
    HelpAny,
    /// The same, on the thread that calls.
    Search,
    Nothing,
}

/// What follows a slice.
#[must_use]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Next {
    Done,
    /// Another slice, at once.
    Continue(Call),
    /// Another slice, after tokio's tasks and a poll for I/O.
    Yield(Call),
}

pub(super) type RunSlice = dyn Fn(Call, &Slice<'_>) -> Next + Send + Sync;

/// One poll of a task, on a core.
pub(crate) struct Slice<'a> {
    pub(crate) core: &'a Core,
    /// Whether it may poll more than one job.
    pub(crate) may_batch: bool,
    /// Whether it follows the slice that has asked for it with nothing in between.
    pub(crate) is_continued: bool,
    budgets: &'static Budgets,
}

#[cfg(dunlin_loom)]
impl<'a> Slice<'a> {
    pub(crate) fn modelled(core: &'a Core) -> Self {
        Self {
            core,
            may_batch: true,
            is_continued: false,
            budgets: Budgets::get(),
        }
    }
}

impl Slice<'_> {
    /// Whether an earlier slice on this core has yielded, and has yet to go on.
    pub(crate) fn follows_yield(&self) -> bool {
        self.core.deferred.load(Relaxed) > 0
    }

    /// For the end of a job's poll: gives the next a whole budget.
    #[inline(always)]
    pub(crate) fn renew_budget(&self) {
        self.budgets.whole.restore();
    }
}

/// Has `waker` woken once this core has run tokio's ready tasks and polled for I/O, or at once on
/// any other thread.
///
/// Never inlined, because it uses tokio's thread-local for a stack that may have moved.
#[inline(never)]
pub(crate) fn defer(waker: &Waker) {
    let _pending = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(waker));
}

#[derive(Clone, Copy)]
struct Message {
    call: Call,
    /// How many slices in a row have come through the LIFO slot, if this one does too.
    lifo_polls: u8,
}

impl Message {
    fn pack(self) -> u64 {
        let (tag, worker) = match self.call {
            Call::Resume(worker) => (2, worker),
            Call::Help(worker) => (3, worker),
            Call::HelpAny => (4, 0),
            Call::Search => (5, 0),
            Call::Nothing => (6, 0),
        };
        tag | u64::from(self.lifo_polls) << 8 | u64::from(worker) << 16
    }

    fn unpack(word: u64) -> Self {
        let (lifo_polls, worker) = ((word >> 8) as u8, (word >> 16) as u16);
        let call = match word as u8 {
            2 => Call::Resume(worker),
            3 => Call::Help(worker),
            4 => Call::HelpAny,
            5 => Call::Search,
            _ => Call::Nothing,
        };
        Self { call, lifo_polls }
    }
}

impl Tokio {
    /// Has `core`, which this thread has, answer `call` next.
    #[inline]
    pub(crate) fn call_here(&self, core: &Core, call: Call) {
        let lifo_polls = 0;
        self.send(Some(core), Message { call, lifo_polls });
    }

    /// Has any core answer `call`, even while this thread is busy. It wakes one that is parked.
    ///
    /// Test: `a_second_wake_lets_another_core_steal_the_first_task`.
    pub(crate) fn call(&self, call: Call) {
        let (core, lifo_polls) = (self.cores.current(), 0);
        self.send(core, Message { call, lifo_polls });
        if let Some(core) = core {
            self.flush_lifo_slot(core);
        }
    }

    /// Lets other cores have the task that this thread has woken last.
    pub(crate) fn flush_lifo_slot(&self, core: &Core) {
        if self.cores.has_lifo && core.is_lifo_off.get() == 0 {
            self.call_here(core, Call::Nothing);
        }
    }

    /// Never inlined, because it uses tokio's thread-local for a stack that may have moved.
    #[inline(never)]
    fn send(&self, core: Option<&Core>, message: Message) {
        #[cfg(dunlin_loom)]
        if let Some(calls) = self.modelled_calls.get() {
            return calls(message.call);
        }
        let idle_tasks = core.map_or(&self.cores.idle_tasks_for_others, |it| &it.idle_tasks);
        if let Some(task) = idle_tasks.send(message.pack()) {
            self.spawn_for(task);
        }
    }

    #[cold]
    fn spawn_for(&self, mut task: Receiver) {
        let Some((tokio, runner)) = self.slice_runner() else {
            return;
        };
        let mut deferred_on = None;
        let poll = poll_fn(move |cx| tokio.poll_task(&mut task, &*runner, &mut deferred_on, cx));
        self.spawn_helper(poll);
    }

    fn poll_task(
        &self,
        task: &mut Receiver,
        runner: &RunSlice,
        deferred_on: &mut Option<usize>,
        cx: &Context<'_>,
    ) -> Poll<()> {
        let Some(Message { call, lifo_polls }) = task.take().map(Message::unpack) else {
            return Poll::Pending;
        };
        let cores: &Cores = &self.cores;
        if let Some(core) = deferred_on.take() {
            cores.all[core].deferred.fetch_sub(1, Relaxed);
        }
        let core = cores.attach().expect("tokio polls its tasks on its cores");

        // A task from the queue has a whole budget, and one from the slot has what the last has left.
        // Test: `a_task_from_the_lifo_slot_inherits_the_budget`.
        let budgets = Budgets::get();
        let is_from_slot = lifo_polls > 0 && budget::spend_last();
        let lifo_polls = if is_from_slot { lifo_polls } else { 0 };
        let may_batch = lifo_polls == MAX_LIFO_POLLS || !cores.has_lifo;
        let slice = Slice {
            core,
            may_batch,
            is_continued: is_from_slot,
            budgets,
        };
        budgets.whole.restore();
        core.is_lifo_off.set(may_batch.into());
        let next = match call {
            Call::Nothing => Next::Done,
            call => runner(call, &slice),
        };
        core.is_lifo_off.set(0);

        match next {
            Next::Done => {}
            Next::Continue(call) if !may_batch => {
                let lifo_polls = lifo_polls + 1;
                self.send(Some(core), Message { call, lifo_polls });
                budgets.last.restore();
            }
            Next::Continue(call) | Next::Yield(call) => {
                let lifo_polls = 0;
                task.put_back(Message { call, lifo_polls }.pack());
                core.deferred.fetch_add(1, Relaxed);
                *deferred_on = Some(core.index);
                defer(cx.waker());
                return Poll::Pending;
            }
        }
        if task.become_idle(cx.waker()) {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }
}
