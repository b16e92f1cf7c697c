//! The calls at which a green thread suspends.
//!
//! Each has two halves. One is out of line, behind a barrier, and does everything that touches a
//! thread-local; the other is inlined into the caller, and only switches.

use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::task::{Context, Poll};
use std::thread::panicking;
use std::time::Duration;

use super::turn::{self, Switch, Turn};
use super::{cancel, park};
use crate::scheduler::current;
use crate::tls::stack::{self, NoSuspending};
use crate::tls::{self, Barrier, barrier};

/// Suspends the green thread until `future` is ready, and returns its output.
///
/// The worker runs other work meanwhile, except while a green thread that is not isolated is
/// unwinding: then this blocks the worker. In a green thread that has been cancelled, it unwinds
/// instead of polling.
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
    loop {
        match poll_once(future.as_mut()) {
            Ok(output) => return output,
            Err(switch) => switch.suspend(),
        };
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
fn poll_once<F: Future>(mut future: Pin<&mut F>) -> Result<F::Output, Switch> {
    let barrier = barrier();
    // A poll keeps thread-local addresses, and lends its own locals to thread-locals.
    let reason = &NoSuspending("inside a future's poll; use `.await` there");
    let mut poll = |cx: &mut Context<'_>| {
        stack::without_suspending(barrier, reason, || future.as_mut().poll(cx))
    };
    // SAFETY: a suspension inside the poll panics.
    let Some(turn) = (unsafe { turn_unless_blocking(barrier, "green::wait") }) else {
        return Ok(park::block_on(barrier, poll));
    };
    let switch = turn.prepare_switch(barrier);
    let cx = &mut Context::from_waker(turn.waker);
    let polled = match &turn.control.isolated {
        None => poll(cx),
        Some(state) => state.budget.spend_on(|| poll(cx)).unwrap_or_else(|| {
            turn.waker.wake_by_ref();
            Poll::Pending
        }),
    };
    match polled {
        Poll::Ready(output) => Ok(output),
        Poll::Pending => Err(switch),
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
        cancel::raise_unless_unwinding();
    }
}

#[inline(never)]
#[track_caller]
fn requeue() -> Option<Switch> {
    let barrier = barrier();
    // SAFETY: this does not suspend.
    let turn = unsafe { turn_unless_blocking(barrier, "green::yield_now") }?;
    let switch = turn.prepare_switch(barrier);
    turn.waker.wake_by_ref();
    Some(switch)
}

/// Suspends the green thread for at least `duration`, on tokio's timer.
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
    // Both ways read thread-locals, so they belong inside the poll.
    wait(async move {
        match panicking() {
            // The wait would block the worker anyway, and a shutdown may have stopped the timers.
            true => current::while_blocked(|| std::thread::sleep(duration)),
            false => tokio::time::sleep(duration).await,
        }
    });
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

/// Panics, or raises a cancellation, wherever [`wait`] would. Returns whether it is unwinding.
#[inline(never)]
#[track_caller]
pub(super) fn check_can_wait(caller: &str) -> bool {
    let barrier = barrier();
    // SAFETY: this does not suspend.
    unsafe {
        if panicking() && turn::current(barrier).is_some() {
            return true;
        }
        suspendable_turn(barrier, caller);
    }
    false
}

/// Waits for `poll`, even once cancelled, and never unwinds unless `poll` does.
///
/// `poll` is told whether the green thread has been cancelled. The caller has passed
/// [`check_can_wait`] in the same frame.
pub(super) fn wait_regardless<T>(mut poll: impl FnMut(&mut Context<'_>, bool) -> Poll<T>) -> T {
    loop {
        let step = tls::afresh(|barrier| {
            // SAFETY: this does not suspend.
            let turn = unsafe { turn::current(barrier) }.expect("checked to be a green thread");
            let is_unwinding = panicking();
            if is_unwinding && !turn.may_suspend_unwinding(barrier) {
                return Ok(park::block_on(barrier, |cx| poll(cx, false)));
            }
            let cancelled = turn.cancelled && !is_unwinding;
            match poll(&mut Context::from_waker(turn.waker), cancelled) {
                Poll::Ready(output) => Ok(output),
                Poll::Pending => Err(turn.prepare_switch(barrier)),
            }
        });
        match step {
            Ok(output) => return output,
            Err(switch) => switch.suspend(),
        };
    }
}

/// As [`suspendable_turn`], but `None` during an unwind that may not suspend.
///
/// # Safety
///
/// As for [`turn::current`].
#[inline(always)]
#[track_caller]
unsafe fn turn_unless_blocking<'a>(barrier: Barrier, caller: &str) -> Option<&'a Turn<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        match panicking() {
            false => Some(suspendable_turn(barrier, caller)),
            true => turn::current(barrier).filter(|turn| turn.may_suspend_unwinding(barrier)),
        }
    }
}

/// The turn of a green thread that may suspend here and has not been cancelled.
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
    if turn.cancelled {
        cancel::raise();
    }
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
