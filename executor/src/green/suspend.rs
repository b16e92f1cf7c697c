//! The calls at which a green thread suspends.
//!
//! Each has two halves. One is out of line, behind a barrier, and does everything that touches a
//! thread-local; the other is inlined into the caller, and only switches.

use std::mem::{self, ManuallyDrop};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::panicking;
use std::time::Duration;

use super::turn::{self, IsolatedState, Switch, Turn};
use super::{cancel, park, timer};
use crate::bridge::budget;
use crate::job::ignore_panic;
use crate::tls::stack::{self, NoSuspending};
use crate::tls::{self, Barrier, barrier};

/// Suspends the green thread until `future` is ready, and returns its output.
///
/// The worker runs other work meanwhile, except while a green thread that is not isolated is
/// unwinding: then this blocks the worker. In a green thread that has been cancelled, it lets other
/// work run and then unwinds. If that is caught, a later wait unwinds only if its future is not ready.
///
/// # Panics
///
/// Outside a green thread, inside a poll, and in the initialiser of a thread-local. During an unwind
/// a second panic would abort the process, so it blocks in those places too.
///
/// ```
/// use dunlin::green;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let (sender, receiver) = tokio::sync::oneshot::channel();
/// let doubler = green::spawn_isolated(|| green::wait(receiver).map(|n: u32| n * 2));
/// sender.send(21).unwrap();
/// assert_eq!(doubler.await.unwrap(), Ok(42));
/// # });
/// ```
#[inline]
#[track_caller]
pub fn wait<F: IntoFuture>(future: F) -> F::Output {
    let mut awaited = Awaited(ManuallyDrop::new(future.into_future()));
    // SAFETY: `awaited` is not named again, and drops the future in place.
    let mut future = unsafe { Pin::new_unchecked(&mut *awaited.0) };
    let mut is_resumed_to_cancel = false;
    loop {
        match poll_once(future.as_mut(), is_resumed_to_cancel) {
            Ok(output) => return output,
            Err(switch) => is_resumed_to_cancel = switch.suspend(),
        }
    }
}

/// A future whose destructor, like its poll, may use any thread-local.
struct Awaited<F>(ManuallyDrop<F>);

impl<F> Drop for Awaited<F> {
    #[inline]
    fn drop(&mut self) {
        if mem::needs_drop::<F>() {
            // SAFETY: this is the only drop of the future.
            stack::pinned(|| unsafe { ManuallyDrop::drop(&mut self.0) });
        }
    }
}

#[inline(never)]
#[track_caller]
fn poll_once<F: Future>(
    mut future: Pin<&mut F>,
    is_resumed_to_cancel: bool,
) -> Result<F::Output, Switch> {
    let barrier = barrier();
    // A poll keeps thread-local addresses, and lends its own locals to thread-locals.
    let reason = &NoSuspending("inside a future's poll; use `.await` there");
    let mut poll = |cx: &mut Context<'_>| {
        stack::without_suspending(barrier, reason, || future.as_mut().poll(cx))
    };
    let is_routine = |turn: &&Turn<'_>| {
        !turn.cancelled && !turn.control.cancellation.is_shielded() && !panicking()
    };
    // SAFETY: a suspension inside the poll panics.
    let Some(turn) = (unsafe { turn::current(barrier) }).filter(is_routine) else {
        let mut output = None;
        let mut poll = |cx: &mut Context<'_>| poll(cx).map(|it| output = Some(it));
        poll_with_care(barrier, is_resumed_to_cancel, &mut poll)?;
        return Ok(output.expect("the poll was ready"));
    };
    turn.assert_suspendable(barrier);
    let switch = turn.prepare_switch(barrier);
    match turn.poll(poll) {
        Poll::Ready(output) => Ok(output),
        Poll::Pending => Err(switch),
    }
}

type DynPoll<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>;

/// For a green thread that has been cancelled, or is unwinding, or must not unwind.
#[inline(never)]
#[track_caller]
fn poll_with_care(
    barrier: Barrier,
    is_resumed_to_cancel: bool,
    poll: DynPoll<'_>,
) -> Result<(), Switch> {
    // SAFETY: `poll` does not suspend.
    let turn = unsafe { turn::current(barrier) };
    let is_unwinding = match turn {
        Some(turn) if is_resumed_to_cancel => turn.was_suspended_unwinding(),
        _ => panicking(),
    };
    let turn = match turn {
        // SAFETY: as above.
        _ if !is_unwinding => unsafe { suspendable_turn(barrier, "green::wait") },
        Some(turn) if turn.may_suspend_unwinding(barrier) => turn,
        _ => return block_unwinding(barrier, turn, poll),
    };
    let switch = turn.prepare_switch(barrier);
    if !is_unwinding && turn.is_interrupted() {
        if !is_resumed_to_cancel {
            turn.waker.wake_by_ref();
            return Err(switch);
        }
        let cx = &mut Context::from_waker(turn.waker);
        if !turn.control.cancellation.was_caught() || budget::unlimited(|| poll(cx)).is_pending() {
            cancel::raise();
        }
        return Ok(());
    }
    match turn.poll(|cx| poll_or_abandon(barrier, turn, is_unwinding, || poll(cx))) {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(switch),
    }
}

/// For an unwind that may not suspend.
#[cold]
fn block_unwinding(
    barrier: Barrier,
    turn: Option<&Turn<'_>>,
    poll: DynPoll<'_>,
) -> Result<(), Switch> {
    park::block_on(barrier, |cx| {
        let Some(turn) = turn else {
            return poll(cx).map(Ok);
        };
        match poll_or_abandon(barrier, turn, true, || poll(cx)) {
            Poll::Pending => (turn.abandon_if_overdue(barrier))
                .map_or(Poll::Pending, |switch| Poll::Ready(Err(switch))),
            ready => ready,
        }
    })
}

/// For a place from which a panic may abort the process. tokio's timers panic once it has stopped.
fn poll_or_abandon(
    barrier: Barrier,
    turn: &Turn<'_>,
    is_unwinding: bool,
    poll: impl FnOnce() -> Poll<()>,
) -> Poll<Result<(), Switch>> {
    match catch_unwind(AssertUnwindSafe(poll)) {
        Ok(poll) => poll.map(|()| turn.note_progress()).map(Ok),
        Err(panic) => {
            let Some(switch) = turn.abandon_after_panic(barrier, is_unwinding) else {
                resume_unwind(panic)
            };
            ignore_panic(|| drop(panic));
            Poll::Ready(Err(switch))
        }
    }
}

/// Lets other work run on the worker before the green thread goes on.
///
/// It unwinds a green thread that has been cancelled. During an unwind it does nothing, unless the
/// green thread is isolated.
///
/// # Panics
///
/// Where [`wait`] does.
///
/// ```
/// use dunlin::green;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let endless = green::spawn_isolated(|| loop { green::yield_now() });
/// endless.abort();
/// assert!(endless.await.unwrap_err().is_cancelled());
/// # });
/// ```
#[inline(always)]
#[track_caller]
pub fn yield_now() {
    if let Some(switch) = requeue()
        && switch.suspend()
    {
        cancel::raise_if_due();
    }
}

#[inline(never)]
#[track_caller]
fn requeue() -> Option<Switch> {
    let barrier = barrier();
    // SAFETY: this does not suspend.
    let turn = unsafe {
        if panicking() {
            match turn::current(barrier)? {
                turn if turn.may_suspend_unwinding(barrier) => turn,
                turn => return turn.abandon_if_overdue(barrier),
            }
        } else {
            suspendable_turn(barrier, "green::yield_now")
        }
    };
    if (turn.control.isolated.as_ref()).is_some_and(IsolatedState::try_yield_on_donor) {
        return None;
    }
    let switch = turn.prepare_switch(barrier);
    turn.waker.wake_by_ref();
    Some(switch)
}

/// Suspends the green thread for at least `duration`, by tokio's clock.
///
/// # Panics
///
/// Where [`wait`] does.
///
/// ```
/// use std::time::{Duration, Instant};
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let start = Instant::now();
/// let nap = dunlin::green::spawn_isolated(|| dunlin::green::sleep(Duration::from_millis(5)));
/// nap.await.unwrap();
/// assert!(start.elapsed() >= Duration::from_millis(5));
/// # });
/// ```
#[track_caller]
pub fn sleep(duration: Duration) {
    wait(timer::sleep(duration));
}

/// Runs `f` on one worker from start to end, however often it suspends.
///
/// In a green thread from [`spawn_migrating`](super::spawn_migrating), this is the place for
/// other crates' thread-locals, for `!Send` values and for polling by hand. `f` is never inlined
/// into the caller, so no thread-local's address is carried in or out. Anywhere else, it just calls `f`.
///
/// ```
/// use dunlin::{green, tls};
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let body = || {
///     green::pinned(|| {
///         let home = std::rc::Rc::new(tls::thread_id());
///         green::yield_now();
///         assert_eq!(*home, tls::thread_id());
///     });
/// };
/// // SAFETY: the `Rc` lives and dies inside `pinned`.
/// unsafe { green::spawn_migrating(body) }.await.unwrap();
/// # });
/// ```
#[inline]
pub fn pinned<F, R>(f: F) -> R
where
    F: FnOnce() -> R,
{
    stack::pinned(f)
}

pub(super) fn may_suspend(barrier: Barrier) -> bool {
    stack::mobility(barrier).refusal().is_none()
}

/// Panics wherever [`wait`] would. Returns whether a cancellation is due.
#[inline(never)]
#[track_caller]
pub(super) fn check_can_wait(caller: &str) -> bool {
    let barrier = barrier();
    // SAFETY: this does not suspend.
    unsafe {
        !(panicking() && turn::current(barrier).is_some())
            && suspendable_turn(barrier, caller).is_interrupted()
    }
}

/// Whether the running green thread would go on after a cancellation.
#[inline(never)]
pub(super) fn ignores_cancellation() -> bool {
    // SAFETY: this does not suspend.
    let turn = unsafe { turn::current(barrier()) };
    panicking() || turn.is_some_and(|it| it.control.cancellation.is_shielded())
}

/// Whether the caller is a green thread, of any kind.
///
/// ```
/// use dunlin::green;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// assert!(!green::is_current());
/// assert!(green::spawn_isolated(green::is_current).await.unwrap());
/// # });
/// ```
#[must_use]
pub fn is_current() -> bool {
    let mut is_current = false;
    turn::with_running(|_| is_current = true);
    is_current
}

/// Waits for `poll`, even once cancelled, and never unwinds unless `poll` does.
///
/// `poll` is told whether the green thread has been cancelled. The caller has passed
/// [`check_can_wait`] in the same frame.
pub(super) fn wait_regardless(mut poll: impl FnMut(&mut Context<'_>, bool) -> Poll<()>) {
    let is_unwinding = tls::afresh(|_| panicking());
    loop {
        let step = tls::afresh(|barrier| {
            // SAFETY: this does not suspend.
            let turn = unsafe { turn::current(barrier) }.expect("checked to be a green thread");
            if is_unwinding && !turn.may_suspend_unwinding(barrier) {
                return block_unwinding(barrier, Some(turn), &mut |cx| poll(cx, false));
            }
            let cancelled = !is_unwinding && turn.is_interrupted();
            match poll(&mut Context::from_waker(turn.waker), cancelled) {
                Poll::Ready(()) => Ok(()),
                Poll::Pending => Err(turn.prepare_switch(barrier)),
            }
        });
        match step {
            Ok(()) => return,
            Err(switch) => switch.suspend(),
        };
    }
}

/// The turn of a green thread that may suspend here.
///
/// # Safety
///
/// As for [`turn::current`].
#[inline(always)]
#[track_caller]
pub(super) unsafe fn suspendable_turn<'a>(barrier: Barrier, caller: &str) -> &'a Turn<'a> {
    // SAFETY: the caller's promise.
    let Some(turn) = (unsafe { turn::current(barrier) }) else {
        outside_green_thread(caller);
    };
    turn.assert_suspendable(barrier);
    turn
}

#[cold]
#[track_caller]
fn outside_green_thread(caller: &str) -> ! {
    panic!(
        "`{caller}` called outside a green thread; \
         start one with `green::spawn_isolated`, or use `.await` in a task"
    )
}
