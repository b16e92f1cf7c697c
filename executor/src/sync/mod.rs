//! std's primitives, or loom's under `--cfg dunlin_loom`, and the means to park and watch a thread.
//!
//! Whatever loom must explore comes from here. Statics, statistics and hints name std's atomics.

mod alarm;
mod busy;
pub(crate) mod coarse_clock;
mod counter;
pub(crate) mod heavy_fence;
mod probe;
mod same_cpu;
mod signal;

use std::sync::PoisonError;
use std::time::Duration;

#[cfg(dunlin_loom)]
use loom as chosen;
#[cfg(not(dunlin_loom))]
use std as chosen;

#[cfg(dunlin_loom)]
pub(crate) mod atomic;
pub(crate) use chosen::sync::MutexGuard;
#[cfg(not(dunlin_loom))]
pub(crate) use chosen::sync::atomic;
pub(crate) use chosen::thread;
pub(crate) use crossbeam_utils::CachePadded;
// Public because dunlin's own `thread_local!` expands to it in the user's crate.
pub use chosen::thread_local;
// loom's `Arc` has no `Weak` and no unsizing, and no protocol here leans on its ordering.
pub(crate) use std::sync::{Arc, Weak};

pub(crate) use self::alarm::Alarm;
pub(crate) use self::busy::BusyTime;
pub(crate) use self::counter::Counter;
pub(crate) use self::probe::{OsThread, Probe, ThreadToken, request_short_time_slices};
pub(crate) use self::same_cpu::SameCpu;
pub(crate) use self::signal::Signal;

/// Whether loom drives this build. Constants shrink under it, so that models reach the limits.
pub(crate) const LOOM: bool = cfg!(dunlin_loom);

#[cfg(dunlin_loom)]
pub(crate) use loom::cell::UnsafeCell;

/// `UnsafeCell` with loom's interface, which marks where each access begins and ends.
#[cfg(not(dunlin_loom))]
#[repr(transparent)]
pub(crate) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

#[cfg(not(dunlin_loom))]
impl<T> UnsafeCell<T> {
    #[inline(always)]
    pub(crate) const fn new(value: T) -> Self {
        Self(std::cell::UnsafeCell::new(value))
    }

    #[inline(always)]
    pub(crate) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub(crate) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// A mutex that ignores poisoning. What it guards must be whole wherever its holder can panic.
#[derive(Default)]
pub(crate) struct Mutex<T>(chosen::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(chosen::sync::Mutex::new(value))
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A lock that guards no data, and that a thread may wait for as it unwinds.
#[cfg(not(dunlin_loom))]
pub(crate) type Lock = Mutex<()>;

/// loom's threads share one flag for panics, so such a wait would poison a mutex of loom's for good.
#[cfg(dunlin_loom)]
#[derive(Default)]
pub(crate) struct Lock(Mutex<bool>, Condvar);

#[cfg(dunlin_loom)]
impl Lock {
    pub(crate) fn lock(&self) -> impl Drop {
        struct Held<'a>(&'a Lock);

        impl Drop for Held<'_> {
            fn drop(&mut self) {
                *self.0.0.lock() = false;
                self.0.1.notify_one();
            }
        }

        let mut is_held = self.0.lock();
        while std::mem::replace(&mut *is_held, true) {
            is_held = self.1.wait(is_held, None);
        }
        Held(self)
    }
}

/// The condition variable that goes with [`Mutex`].
#[derive(Default)]
pub(crate) struct Condvar(chosen::sync::Condvar);

impl Condvar {
    /// Waits for a notification, or for `limit` if there is one. Under loom no time passes.
    pub(crate) fn wait<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        limit: Option<Duration>,
    ) -> MutexGuard<'a, T> {
        match limit {
            Some(limit) => {
                let woken = self.0.wait_timeout(guard, limit);
                woken.unwrap_or_else(PoisonError::into_inner).0
            }
            None => self.0.wait(guard).unwrap_or_else(PoisonError::into_inner),
        }
    }

    pub(crate) fn notify_one(&self) {
        self.0.notify_one();
    }

    pub(crate) fn notify_all(&self) {
        self.0.notify_all();
    }
}

/// Marks a branch as rare. `std::hint::cold_path` is newer than the oldest supported Rust.
#[cold]
#[inline]
pub(crate) fn cold_path() {}
