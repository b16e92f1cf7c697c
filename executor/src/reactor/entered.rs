//! Makes a tokio runtime current.

use std::fmt::{self, Write};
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

/// How many of tokio's guards a thread holds. They panic unless they end in reverse order.
#[derive(Clone, Copy)]
pub(crate) struct Depth(usize);

impl Depth {
    /// tokio shows it only as the last number that a guard prints. `tests/tokio_assumptions` checks that.
    #[inline(never)]
    pub(crate) fn current() -> Option<Self> {
        struct LastNumber(Option<usize>);

        impl Write for LastNumber {
            fn write_str(&mut self, piece: &str) -> fmt::Result {
                self.0 = piece.parse().ok().or(self.0);
                Ok(())
            }
        }

        let mut last = LastNumber(None);
        write!(last, "{:?}", Handle::try_current().ok()?.enter()).ok()?;
        last.0.map(Self)
    }

    pub(super) fn is_current_with(self, more_guards: usize) -> bool {
        Self::current().is_some_and(|now| now.0 == self.0 + more_guards)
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
