//! Makes a tokio runtime current.

use std::mem::ManuallyDrop;

use tokio::runtime::{EnterGuard, Handle};

/// tokio's guard, without its borrow.
///
/// Neither making nor dropping it is inlined: a stack may move between two guards, and must not
/// keep the address of tokio's thread-local.
pub(crate) struct Entered(ManuallyDrop<EnterGuard<'static>>);

impl Entered {
    #[inline(never)]
    pub(crate) fn new(handle: &Handle) -> Self {
        let guard = handle.enter();
        // SAFETY: only the lifetime changes. The guard is only ever dropped, and its drop does not
        // use the borrow, as the function below has the compiler check.
        let guard = unsafe { std::mem::transmute::<EnterGuard<'_>, EnterGuard<'static>>(guard) };
        Self(ManuallyDrop::new(guard))
    }

    /// As `new`, but does nothing in a thread-local's destructor that runs after tokio's, where the
    /// panic would abort the process.
    #[inline(never)]
    pub(crate) fn try_new(handle: &Handle) -> Option<Self> {
        let is_too_late =
            Handle::try_current().is_err_and(|error| error.is_thread_local_destroyed());
        (!is_too_late).then(|| Self::new(handle))
    }
}

const _: fn(Handle) = |handle| {
    let _outlives_its_handle = handle.enter();
    drop(handle);
};

impl Drop for Entered {
    #[inline(never)]
    fn drop(&mut self) {
        // SAFETY: this is the guard's only drop.
        unsafe { ManuallyDrop::drop(&mut self.0) }
    }
}
