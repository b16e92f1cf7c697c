//! Cancellation, which is an unwind with a payload of its own.
//!
//! corosensei's forced unwind is of no use here: it cannot let a scope wait for its children.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::thread::Result;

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

/// Starts the unwind. The panic hook is not called.
#[cold]
pub(super) fn raise() -> ! {
    resume(payload())
}

/// As [`raise`], after a suspension that may have been in a destructor.
#[cold]
#[inline(never)]
pub(super) fn raise_unless_unwinding() {
    tls::barrier();
    if !std::thread::panicking() {
        raise();
    }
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
