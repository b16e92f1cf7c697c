//! A stay on the donor's own thread.

use std::thread::panicking;

use crate::green::cancel;
use crate::green::suspend::{may_suspend, suspendable_turn};
use crate::green::turn::{self, Switch};
use crate::tls::barrier;

/// Runs `f` on the OS thread that the caller's thread-locals belong to.
///
/// An isolated green thread goes to the thread that lends it those, stays there however often `f`
/// suspends, and goes back to the workers at its next suspension after that. This is the place for
/// calls that the kernel ties to a thread: `gettid`, affinity, signal masks, `pthread_kill`, and
/// priority-inheritance mutexes. A call that blocks there holds up no worker. Anywhere else, it
/// just calls `f`.
///
/// # Panics
///
/// In an isolated green thread, where [`wait`](crate::green::wait) does.
///
/// ```
/// use dunlin::green;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let (sender, receiver) = std::sync::mpsc::channel();
/// let blocker = green::spawn_isolated(move || green::on_own_thread(|| receiver.recv()));
/// sender.send(42).unwrap();
/// assert_eq!(blocker.await.unwrap(), Ok(42));
/// # });
/// ```
#[track_caller]
pub fn on_own_thread<F, R>(f: F) -> R
where
    F: FnOnce() -> R,
{
    /// Returns the earlier wish, and whether the green thread is on its own thread.
    fn wish(wants_own_thread: bool) -> Option<(bool, bool)> {
        let mut before = None;
        turn::with_running(|control| {
            before = control.isolated.as_ref().map(|state| {
                let wished = state.wants_own_thread.replace(wants_own_thread);
                (wished, state.is_on_own_thread.get())
            });
        });
        before
    }

    let Some((wished, is_there)) = wish(true) else {
        return f();
    };
    scopeguard::defer!(_ = wish(wished));
    if let Some(switch) = leave_for_own_thread(is_there)
        && switch.suspend()
    {
        cancel::raise_if_due();
    }
    f()
}

#[inline(never)]
#[track_caller]
fn leave_for_own_thread(is_there: bool) -> Option<Switch> {
    let barrier = barrier();
    let turn = if panicking() {
        // SAFETY: as above.
        unsafe { turn::current(barrier) }.filter(|_| may_suspend(barrier))?
    } else {
        // SAFETY: this does not suspend.
        unsafe { suspendable_turn(barrier, "green::on_own_thread") }
    };
    (!is_there || turn.is_interrupted()).then(|| {
        turn.waker.wake_by_ref();
        turn.prepare_switch(barrier)
    })
}
