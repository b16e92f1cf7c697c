//! An isolated green thread as a job: where each turn runs, and what aborting it means.

use std::cell::Cell;
use std::marker::PhantomPinned;
use std::mem::{self, ManuallyDrop};
use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::thread::Result;

use tokio::runtime::Handle as TokioHandle;

use super::donor::Lease;
use super::inside::{Inside, TurnContext};
use super::placement::{Balance, YIELDS_ON_DONOR, time_blocking};
use super::{Isolation, ThreadPointer};
use crate::frame::trace::{self, Trace};
use crate::green::abandon::AbandonTimer;
use crate::green::cancel;
use crate::green::fiber::Fiber;
use crate::green::turn::Label;
use crate::job::{GreenKind, Id, Kind, LentJob, Route, Running, Work};
use crate::scheduler::{LentRole, Scheduler, context, current};
use crate::stacks::{Stack, overflow};
use crate::sync::{Arc, UnsafeCell};
use crate::tls::Barrier;

/// Aligned to cache lines, as every turn writes to the cell.
#[repr(align(64))]
pub(super) struct Isolated<F, T> {
    /// The donor's while it runs a turn, and the job's otherwise.
    inside: UnsafeCell<Inside<F, T>>,
    donor: ManuallyDrop<Lease>,
    has_started: Cell<bool>,
    balance: Balance,
    abandon_timer: AbandonTimer,
    /// Every turn must run within a poll.
    is_serial: bool,
    /// The donor points to `inside` during polls.
    _pinned: PhantomPinned,
}

// SAFETY: the closure and its result are `Send`. All else that the inside holds is bound to the
// donor's thread-locals, and is used only with them.
unsafe impl<F: Send, T: Send> Send for Isolated<F, T> {}

/// What a turn on the donor takes with it.
struct SentTurn<F, T>(*const UnsafeCell<Inside<F, T>>, TurnContext);

// SAFETY: `send_to_donor` keeps the contracts of both parts.
unsafe impl<F: Send, T: Send> Send for SentTurn<F, T> {}

/// The way to a dump for the trace of a turn that outlasts its poll.
struct Reply(Arc<Scheduler>, Id);

impl Reply {
    #[cold]
    fn promise() -> Option<Self> {
        trace::note(|trace| trace.is_away = true);
        let id = Running::with(|running| running.map(Running::id))?;
        Some(Self(context::scheduler()?.into_owned(), id))
    }

    fn send(self, trace: Trace) {
        self.0.traces.record(self.1, trace);
    }
}

impl<F, T> Isolated<F, T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    #[inline]
    pub(super) fn new(
        body: F,
        label: Label,
        isolation: Isolation,
        donor: Lease,
        stack: Stack,
        is_serial: bool,
    ) -> Self {
        let balance = Balance::new::<F>(label.spawned_at);
        let fiber = Fiber::isolated(body, label, stack, isolation);
        Self {
            inside: UnsafeCell::new(Inside::new(fiber)),
            donor: ManuallyDrop::new(donor),
            has_started: Cell::new(false),
            balance,
            abandon_timer: AbandonTimer::default(),
            is_serial,
            _pinned: PhantomPinned,
        }
    }

    /// # Safety
    ///
    /// No turn is away.
    #[inline(always)]
    unsafe fn with_guest<R>(&self, use_it: impl FnOnce(&mut Inside<F, T>) -> R) -> R {
        // SAFETY: by the contract. The job is polled by one thread at a time.
        self.inside
            .with_mut(|inside| use_it(unsafe { &mut *inside }))
    }

    #[inline(always)]
    fn credit_turn(&self, inside: &mut Inside<F, T>) {
        if let Some(blocked) = inside.blocked.take_if(|_| true) {
            self.balance.note_turn(self.donor.spawns(), blocked);
        }
    }

    /// Runs or begins one turn. `None` means that the stack is to be leaked.
    ///
    /// It must not unwind, nor be ready, while a turn is away: either would free the inside.
    #[inline(always)]
    fn advance(&self, cx: &mut Context<'_>, is_aborted: bool) -> Poll<Option<Result<T>>> {
        if self.is_serial {
            // Only its start can be in progress. A wake at the end of that would come by the clock.
            self.donor.wait_until_parked();
        } else if self.donor.poll_parked(cx.waker()).is_pending() {
            trace::note(|trace| trace.is_away = true);
            return Poll::Pending;
        }
        let collect = |inside: &mut Inside<F, T>| {
            self.credit_turn(inside);
            (inside.result.take(), inside.destination.take())
        };
        // SAFETY: the donor is parked.
        let (result, destination) = unsafe { self.with_guest(collect) };
        let has_started = self.has_started.get();
        let is_over =
            |inside: &mut Inside<F, T>| self.abandon_timer.is_over(inside.fiber.control());
        // SAFETY: as above.
        let is_abandoned = || unsafe { self.with_guest(is_over) };
        if result.is_some()
            || is_aborted && has_started && current::is_shutting_down() && is_abandoned()
        {
            return Poll::Ready(result);
        }
        if let Some(worker) = destination {
            _ = ready!(current::poll_move(cx, worker));
        }
        let is_cancelled = is_aborted && (cancel::POSSIBLE || !has_started);
        // SAFETY: as above.
        unsafe { self.take_turn(cx.waker(), is_cancelled) }.map(Some)
    }

    /// # Safety
    ///
    /// The donor is parked.
    #[inline(always)]
    unsafe fn take_turn(&self, waker: &Waker, is_cancelled: bool) -> Poll<Result<T>> {
        // SAFETY: work is reached only through its cell's vtable, on a stack that does not suspend.
        let barrier = unsafe { Barrier::assumed() };
        let mut turn_context = TurnContext {
            role: LentRole::this_thread(barrier),
            job: LentJob::running(barrier),
            is_cancelled,
            is_traced: trace::is_capturing(barrier),
        };
        let (spawns, mut is_timed) = (self.donor.spawns(), false);
        let may_block = !self.is_serial && self.balance.favours_donor(spawns);
        let goes_away = may_block || !self.is_serial && turn_context.role.is_backup();
        let prepare = |inside: &mut Inside<F, T>| {
            if !self.has_started.replace(true) {
                inside.tokio = TokioHandle::try_current().ok();
            }
            // With the runner's own thread-locals.
            inside
                .fiber
                .control()
                .budget
                .iter()
                .for_each(|it| it.renew());
            let state = inside.fiber.isolated_state();
            let stays = !goes_away && !state.wants_own_thread.get();
            let in_place = self.donor.thread_pointer().filter(|_| stays);
            let yields = if may_block { YIELDS_ON_DONOR } else { 0 };
            state.begin_turn(in_place.map(ThreadPointer::current), yields);
            // Only if the balance has a say in where its turns run.
            is_timed = in_place.is_none()
                && !self.is_serial
                && match state.isolation {
                    Isolation::Switch => !state.wants_own_thread.get(),
                    Isolation::OsThread => turn_context.role.takes_turns(),
                };
            in_place
        };
        // SAFETY: by the contract.
        let woke_itself = match unsafe { self.with_guest(prepare) } {
            Some(thread_pointer) => {
                overflow::watch_this_thread(barrier);
                let own = thread_pointer.current().address();
                // SAFETY: the donor is leased and parked, and stays so: only this job sends it
                // messages. The turn is within this poll, on this thread's stack.
                let (woke_itself, has_blocked) = turn_context.role.lend_thread(|locals| unsafe {
                    self.with_guest(|inside| {
                        thread_pointer.call(|| {
                            locals.put_aside(own);
                            let woke_itself = inside.take_turn(&turn_context, waker);
                            locals.take_back();
                            woke_itself
                        })
                    })
                });
                if has_blocked {
                    self.balance.note_seen_blocked(spawns);
                }
                woke_itself
            }
            None if self.is_serial || turn_context.role.takes_turns() && !goes_away => {
                // SAFETY: the donor is parked, and this thread does nothing until it is again.
                unsafe { self.send_to_donor(turn_context, waker, is_timed) };
                self.donor.wait_until_parked();
                false
            }
            None => {
                turn_context.role = LentRole::proxy();
                // SAFETY: the donor is parked, and the role is a proxy's.
                unsafe { self.send_to_donor(turn_context, waker, is_timed) };
                return Poll::Pending;
            }
        };
        if woke_itself {
            waker.wake_by_ref();
        }
        let collect = |inside: &mut Inside<F, T>| {
            if is_timed {
                self.credit_turn(inside);
            }
            if turn_context.is_traced {
                trace::relay(*inside.trace.take().unwrap_or_default());
            }
            inside.result.take().map_or(Poll::Pending, Poll::Ready)
        };
        // SAFETY: the turn is over, and the donor parked.
        unsafe { self.with_guest(collect) }
    }

    /// # Safety
    ///
    /// The donor is parked, and the contract of [`LentRole::during`] holds until it is again.
    #[inline(never)]
    unsafe fn send_to_donor(&self, turn_context: TurnContext, waker: &Waker, is_timed: bool) {
        let (sent, waker) = (
            SentTurn(&raw const self.inside, turn_context),
            waker.clone(),
        );
        let reply = (turn_context.is_traced && turn_context.role.is_proxy())
            .then(Reply::promise)
            .flatten();
        self.donor.send(Box::new(move || {
            let SentTurn(inside, turn_context) = { sent };
            // SAFETY: the job neither ends nor touches the inside until the donor is parked, and its
            // work is pinned. This is the donor's thread, and its own stack.
            let is_ready = unsafe { &*inside }.with_mut(|inside| unsafe {
                let is_first = !(*inside).fiber.has_started();
                let turn = || (*inside).take_turn(&turn_context, &waker);
                let woke_itself = if is_timed {
                    let (woke_itself, blocked) = time_blocking(is_first, turn);
                    (*inside).blocked = blocked;
                    woke_itself
                } else {
                    turn()
                };
                if let Some(reply) = reply {
                    reply.send(*(*inside).trace.take().unwrap_or_default());
                }
                woke_itself || (*inside).result.is_some()
            });
            is_ready.then_some(waker)
        }));
    }
}

impl<F, T> Work for Isolated<F, T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = T;

    const KIND: Kind = Kind::Green;
    const ROUTE: Route = Route::green(GreenKind::Isolated);

    #[inline]
    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        match ready!(self.advance(cx, false)).expect("only a shutdown leaks a stack") {
            Ok(output) => Poll::Ready(output),
            // A shutdown has reached it through its children, in mid-turn. `cancel` reports that.
            Err(unwind) if cancel::is_payload(&*unwind) && current::is_shutting_down() => {
                // SAFETY: the last turn is over, so the donor is parked.
                unsafe { self.with_guest(|inside| inside.result = Some(Err(unwind))) };
                cx.waker().wake_by_ref();
                Poll::Pending
            }
            Err(panic) => resume_unwind(panic),
        }
    }

    fn cancel(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        // SAFETY: no turn has been sent to the donor, which alone would touch the inside.
        if !self.has_started.get() && unsafe { self.with_guest(|it| it.fiber.try_discard()) } {
            return Poll::Ready(None);
        }
        Poll::Ready(match ready!(self.advance(cx, true)) {
            Some(Ok(output)) => Some(output),
            Some(Err(panic)) if !cancel::is_payload(&*panic) => resume_unwind(panic),
            _ => None,
        })
    }
}

impl<F, T> Drop for Isolated<F, T> {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let donor = unsafe { ManuallyDrop::take(&mut self.donor) };
        // SAFETY: no turn is away, for `advance` has been ready or has begun none.
        let inside = self.inside.with_mut(|inside| unsafe { &mut *inside });
        if inside.fiber.is_suspended() {
            return donor.abandon();
        }
        if mem::take(&mut inside.has_leaked_guard) {
            donor.dismiss();
        }
        if let Some(stack) = inside.fiber.take_idle_stack() {
            donor.leave_stack(stack);
        }
    }
}
