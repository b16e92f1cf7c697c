//! Making a runtime current, and the error for when none is.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;

use tokio::runtime::Handle as TokioHandle;
use tokio::task::LocalEnterGuard;

use super::{Handle, local};
use crate::bridge::Entered;
use crate::compute::closures;
use crate::scheduler::{Scheduler, context};
use crate::sync::Arc;

/// As `context::scheduler`, but panics outside a runtime.
#[inline(always)]
#[track_caller]
pub(crate) fn current() -> Cow<'static, Arc<Scheduler>> {
    match context::scheduler() {
        Some(scheduler) => scheduler,
        None => panic!("{}", TryCurrentError::new()),
    }
}

/// Keeps a runtime current, for dunlin and for tokio, until it is dropped. See [`Handle::enter`].
#[must_use = "the runtime is current only until the guard is dropped"]
pub struct EnterGuard<'a> {
    _local: Option<AssertUnwindSafe<LocalEnterGuard>>,
    _dunlin: Leave,
    _tokio: Option<Entered>,
    // No destructor sees the lifetime, so the runtime can be shut down while the guard is in scope.
    _borrow: PhantomData<(&'a Handle, *const ())>,
}

struct Leave(usize);

impl Drop for Leave {
    fn drop(&mut self) {
        context::leave(self.0);
    }
}

impl<'a> EnterGuard<'a> {
    pub(super) fn new(handle: &'a Handle) -> Self {
        closures::note_new_context();
        Self {
            _local: local::enter(&handle.0).map(AssertUnwindSafe),
            _dunlin: Leave(context::enter(&handle.0)),
            _tokio: handle.0.tokio.enter(),
            _borrow: PhantomData,
        }
    }
}

impl fmt::Debug for EnterGuard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnterGuard").finish_non_exhaustive()
    }
}

/// No runtime is current on this thread. See [`Handle::try_current`].
#[derive(Debug)]
pub struct TryCurrentError {
    is_thread_ending: bool,
}

impl TryCurrentError {
    #[inline(never)]
    pub(super) fn new() -> Self {
        let tokio = TokioHandle::try_current();
        Self {
            is_thread_ending: context::is_destroyed()
                || tokio.is_err_and(|error| error.is_thread_local_destroyed()),
        }
    }

    /// Whether the thread could have had a current runtime, and has none.
    pub fn is_missing_context(&self) -> bool {
        !self.is_thread_ending
    }

    /// Whether the thread is exiting, and has lost the thread-local that would say.
    pub fn is_thread_local_destroyed(&self) -> bool {
        self.is_thread_ending
    }
}

impl fmt::Display for TryCurrentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "there is no dunlin runtime on this thread: this must be called from a task, under \
             `#[dunlin::main]` or `Runtime::block_on`, or after `Handle::enter`",
        )
    }
}

impl std::error::Error for TryCurrentError {}
