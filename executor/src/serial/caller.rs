//! The thread that makes a serial scheduler run: in `block_on`, or as it shuts the scheduler down.

use std::ops::ControlFlow;
use std::pin::Pin;
use std::task::{Context, Poll, Wake, Waker};
use std::time::Instant;

use super::permit::{Mode, State, Step};
use super::ready::Entry;
use super::{AsSerial, CALLER, Participant};
use crate::bridge::budget;
use crate::job::Kind;
use crate::scheduler::{Phase, Scheduler};
use crate::sync::Arc;
use crate::tls::stack::{self, NoSuspending};

/// The caller's place. Jobs run only while a thread has it, or during the shutdown.
struct Caller<'a>(AsSerial<'a>);

impl<'a> Caller<'a> {
    /// If another thread has the place, `waker` is woken when that one leaves.
    fn claim(owner: AsSerial<'a>, waker: &Waker) -> Option<Self> {
        let mut may_run = true;
        let is_claimed = owner.edit(|state| {
            if !is_place_free(state, waker) {
                return false;
            }
            may_run = owner.scheduler.may_run_pinned_tasks();
            if !may_run {
                return false;
            }
            state.has_caller = true;
            state.ready.begin_main();
            match state.holder {
                None => state.pass(owner, Some(CALLER)),
                Some(_) => state.notify(owner),
            }
            true
        });
        if !may_run {
            owner.scheduler.assert_may_run_pinned_tasks();
        }
        is_claimed.then(|| Self(owner))
    }
}

/// If another thread has the caller's place, `waker` is woken when that one leaves.
fn is_place_free(state: &mut State, waker: &Waker) -> bool {
    if state.mode != Mode::Open {
        return false;
    }
    if state.has_caller && !state.next_callers.iter().any(|it| it.will_wake(waker)) {
        state.next_callers.push(waker.clone());
    }
    !state.has_caller
}

impl Drop for Caller<'_> {
    fn drop(&mut self) {
        let owner = self.0;
        let next_callers = owner.edit(|state| {
            state.has_caller = false;
            state.readmit(CALLER);
            let caller = &mut state.members[CALLER];
            caller.shared.stats.set_phase(Phase::Asleep);
            caller.shared.busy.stop();
            // A shutdown's deadline can pass just as a step is given.
            if let Some(Step::Poll(job)) = caller.step.take() {
                state.ready.push(Entry::Job(job));
            }
            match state.holder {
                Some(CALLER) => state.pass(owner, None),
                _ => state.notify(owner),
            }
            std::mem::take(&mut state.next_callers)
        });
        next_callers.into_iter().for_each(Waker::wake);
    }
}

struct MainWaker(Arc<Scheduler>);

impl Wake for MainWaker {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let owner = AsSerial::of(&self.0).expect("a serial scheduler made it");
        let is_by_another = owner.note_ready(None);
        owner.edit(|state| {
            if is_by_another {
                state.ready.queue_main();
                state.notify(owner);
            } else {
                state.push(owner, Entry::Main);
            }
        });
    }
}

impl AsSerial<'_> {
    /// Runs `future`, and the scheduler with it if `may_drive` and no other thread does that.
    /// Poll the result in tokio's context. A poll of it may block.
    pub(crate) fn block_on<F: Future>(
        self,
        mut future: Pin<&mut F>,
        may_drive: bool,
    ) -> impl Future<Output = F::Output> {
        // A participant that waits for a future has a poll to go back to.
        let (may_drive, mut hold) = (may_drive && !self.is_participant(), None);
        std::future::poll_fn(move |cx| {
            let mut output = None;
            let mut poll =
                |cx: &mut Context<'_>| future.as_mut().poll(cx).map(|it| output = Some(it));
            let is_ready = may_drive && self.try_drive(cx.waker(), &mut || hold = None, &mut poll);
            if !is_ready {
                _ = (hold.get_or_insert_with(|| self.hold_clock())).poll(cx, poll);
            }
            // A `block_on` within that poll shares this thread's parker, and may have taken the wake
            // that said the place was free.
            if may_drive && output.is_none() && self.edit(|it| is_place_free(it, cx.waker())) {
                cx.waker().wake_by_ref();
            }
            output.map_or(Poll::Pending, Poll::Ready)
        })
    }

    /// Returns whether `poll` got ready. It does not if the caller's place is taken, or if the
    /// scheduler shuts down first.
    fn try_drive(
        self,
        waker: &Waker,
        on_claim: &mut dyn FnMut(),
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> bool {
        let Some(_caller) = Caller::claim(self, waker) else {
            return false;
        };
        on_claim();
        let waker = Waker::from(Arc::new(MainWaker(self.scheduler.clone())));
        let mut is_ready = false;
        let mut poll_main = |this: Participant<'_>| {
            // A future that is always ready to run would keep the shutdown from its drain.
            if self.scheduler.is_closed() {
                return ControlFlow::Break(());
            }
            scopeguard::defer_on_unwind!(self.note_failure());
            self.raise_failure();
            is_ready = this.poll_main(&waker, poll).is_ready();
            if is_ready {
                self.raise_failure();
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        };
        Participant::with(self, CALLER, |it| _ = it.run(None, &mut poll_main));
        is_ready
    }

    /// Has every job cancelled, each on a thread where it may run. The caller of a current-thread
    /// runtime drops its tasks and stops tokio. In any other, the workers and the watchdog do.
    pub(super) fn shut_down(self, deadline: Option<Instant>) {
        let is_current_thread = self.config().is_current_thread;
        self.run().iter().for_each(|run| run.freeze());
        let caller = self.edit(|state| {
            state.mode = Mode::Closing;
            state.has_caller |= is_current_thread;
            is_current_thread.then(|| Caller(self))
        });
        self.scheduler.cancel_jobs();
        self.edit(|state| {
            state.mode = Mode::Cancelling;
            // A green thread may take long, and a deadline must not cost a pinned task its drop.
            state.ready.postpone(|job| job.route().is(Kind::Green));
            state.notify(self);
        });
        if let Some(caller) = caller {
            // This may be a green thread, which a destructor must not carry off to another worker.
            let reason = &NoSuspending("while it shuts a runtime down");
            let drop_tasks = || self.drop_tasks_here(caller, deadline);
            stack::without_suspending(crate::tls::barrier(), reason, drop_tasks);
        } else {
            self.watch_shutdown(deadline);
        }
        self.scheduler.alarm.wake();
    }

    /// Never inlined, because it uses foreign thread-locals for a stack that may have moved.
    #[inline(never)]
    fn drop_tasks_here(self, caller: Caller<'_>, deadline: Option<Instant>) {
        let _current = self.scheduler.tokio.enter();
        Participant::with(self, CALLER, |it| {
            _ = budget::unlimited(|| it.run(deadline, &mut |_| ControlFlow::Continue(())));
        });
        drop(caller);
        let is_drained = self.edit(|state| {
            state.is_left_to_watchdog = state.mode != Mode::Drained;
            !state.is_left_to_watchdog
        });
        if is_drained {
            let timeout = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            self.scheduler.tokio.stop(timeout);
        }
    }
}
