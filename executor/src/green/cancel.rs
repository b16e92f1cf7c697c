//! Cancellation, which is an unwind with a payload of its own.
//!
//! corosensei's forced unwind is of no use here: it cannot let a scope wait for its children.
//!
//! The unwind begins only just after a suspension. So a green thread that catches it again and again
//! still lets other work run, and a shutdown can abandon it.

use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::thread::Result;

use scopeguard::defer;

use super::turn::{self, Turn};
use crate::compute::closures;
use crate::scheduler::context;
use crate::tls;

struct Cancelled;

/// Whether a green thread that has started can be cancelled in this build.
pub(super) const POSSIBLE: bool = cfg!(panic = "unwind");

pub(super) fn payload() -> Box<dyn Any + Send> {
    Box::new(Cancelled)
}

pub(super) fn is_payload(payload: &(dyn Any + Send)) -> bool {
    payload.is::<Cancelled>()
}

/// How far the cancellation of one green thread has got.
#[derive(Default)]
pub(super) struct Cancellation {
    /// How many calls of `uninterruptible` it is in.
    depth: Cell<u32>,
    /// How often it has been unwound.
    unwinds: Cell<u8>,
    /// It has asked never to be resumed.
    pub(super) is_abandoned: Cell<bool>,
    /// It has last suspended for a scoped child that will end or be abandoned by itself.
    pub(super) awaits_child: Cell<bool>,
    /// It is a scoped child of code that cannot be cancelled, and obeys only its scope.
    pub(super) has_canceller: bool,
}

impl Cancellation {
    #[inline(always)]
    pub(super) fn is_shielded(&self) -> bool {
        self.depth.get() > 0 || self.has_canceller
    }

    /// For a green thread that is not unwinding.
    pub(super) fn was_caught(&self) -> bool {
        self.unwinds.get() > 0
    }
}

/// Runs `f`, and holds a cancellation back until it has returned.
///
/// After an abort, or at a shutdown, the waits in `f` go on as if nothing had happened, and the
/// first one after `f` unwinds. Use it in a callback from C, through which nothing may unwind, and
/// around a std lock that must not be poisoned. It covers the scoped children that `f` starts.
/// Outside a green thread, it just calls `f`.
///
/// A shutdown waits for `f` as it does for a destructor, and abandons the green thread if no wait
/// of any has ended for two seconds.
///
/// ```
/// use dunlin::green;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let (request, requested) = tokio::sync::oneshot::channel();
/// let (reply, replied) = tokio::sync::oneshot::channel();
/// let client = green::spawn_isolated(|| {
///     green::uninterruptible(|| {
///         request.send(()).unwrap();
///         green::wait(replied)
///     })
/// });
/// requested.await.unwrap();
/// client.abort();
/// reply.send(42).unwrap();
/// assert_eq!(client.await.unwrap(), Ok(42));
/// # });
/// ```
#[inline]
pub fn uninterruptible<F, R>(f: F) -> R
where
    F: FnOnce() -> R,
{
    fn deepen(by: i32) {
        turn::with_running(|it| (it.cancellation.depth).update(|it| it.wrapping_add_signed(by)));
    }

    deepen(1);
    closures::note_new_context();
    defer!(deepen(-1));
    f()
}

impl Turn<'_> {
    /// Whether the green thread is to unwind, unless it is doing that already.
    pub(super) fn is_interrupted(&self) -> bool {
        let (control, canceller) = (self.control, &self.control.label.canceller);
        self.cancelled
            && control.cancellation.depth.get() == 0
            && canceller.as_ref().is_none_or(|it| it.is_cancelled())
    }

    /// Tells a shutdown that a wait of the clean-up has ended. One that goes on catching its
    /// cancellation could do that for ever.
    pub(super) fn note_progress(&self) {
        if self.control.cancellation.unwinds.get() <= 1
            && let Some(scheduler) = context::scheduler()
        {
            scheduler.note_progress();
        }
    }
}

/// For a green thread that has just been resumed to be cancelled.
#[cold]
#[inline(never)]
pub(super) fn raise_if_due() {
    if is_due() {
        raise();
    }
}

/// For a green thread whose turn has just begun.
#[inline(never)]
pub(super) fn is_due() -> bool {
    // SAFETY: this does not suspend.
    let turn = unsafe { turn::current(tls::barrier()) };
    turn.is_some_and(|it| !it.was_suspended_unwinding() && it.is_interrupted())
}

/// Starts the unwind. The panic hook is not called.
#[cold]
pub(super) fn raise() -> ! {
    turn::with_running(|it| (it.cancellation.unwinds).update(|it| it.saturating_add(1)));
    resume(payload())
}

/// `resume_unwind`, for a stack that may have moved: std counts unwinds in a thread-local.
#[cold]
#[inline(never)]
pub(super) fn resume(payload: Box<dyn Any + Send>) -> ! {
    tls::barrier();
    panic::resume_unwind(payload)
}

/// `catch_unwind`, for an `f` that may move. With `f` out of line, this function finds std's count
/// of unwinds only after the last move.
#[inline(never)]
pub(super) fn catch<R>(f: impl FnOnce() -> R) -> Result<R> {
    panic::catch_unwind(AssertUnwindSafe(|| tls::afresh(|_| f())))
}
