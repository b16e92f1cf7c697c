//! The key to a thread-local, and the out-of-line accessors behind it.

use std::fmt;
use std::ptr::NonNull;

use super::shortcut::{FlagKey, Shortcut};
use super::stack::{self, Restriction, StackState};
use super::{AccessError, Barrier, barrier};
use crate::sync::thread::LocalKey as PlainKey;

/// A type that stands for one declared key, so that each key has accessors of its own, with the
/// key's address compiled in.
///
/// # Safety
///
/// Nothing else uses the flag or the shortcut, which begin false and closed.
pub unsafe trait Declaration<T: 'static> {
    /// The std key that holds the values.
    const PLAIN: &'static PlainKey<T>;
    /// Says on which threads the shortcut may be followed.
    const FLAG: &'static FlagKey;
    /// The way to the values that needs no call.
    const SHORTCUT: &'static Shortcut;
}

/// A thread's value, and what pins a stack to that thread. It is returned in two registers.
type Located<T> = (NonNull<T>, Option<NonNull<StackState>>);

/// The key to a thread-local from [`thread_local!`](crate::thread_local).
///
/// It works like [`std::thread::LocalKey`], and each access reaches the value of the thread that
/// is running at that moment, even in a green thread that has just moved.
pub struct LocalKey<T: 'static> {
    pub(super) plain: &'static PlainKey<T>,
    shortcut: &'static Shortcut,
    locate: fn() -> Result<Located<T>, AccessError>,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn declared<D: Declaration<T>>() -> Self {
        Self {
            plain: D::PLAIN,
            shortcut: D::SHORTCUT,
            locate: locate::<T, D>,
        }
    }

    /// Calls `f` with the current thread's value, which is made first if need be.
    ///
    /// A green thread that suspends inside `f` comes back on the same thread.
    ///
    /// # Panics
    ///
    /// If the thread is exiting and has destroyed the value.
    ///
    /// ```
    /// dunlin::thread_local!(static GREETING: String = "hello".to_owned());
    ///
    /// assert_eq!(GREETING.with(|greeting| greeting.len()), 5);
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn with<F, R>(&'static self, f: F) -> R
    where
        F: FnOnce(&T) -> R,
    {
        match self.try_with(f) {
            Ok(result) => result,
            Err(_) => destroyed(),
        }
    }

    /// Like [`with`](Self::with), but fails if the thread is exiting and has destroyed the value.
    ///
    /// ```
    /// dunlin::thread_local!(static GREETING: String = "hello".to_owned());
    ///
    /// assert_eq!(GREETING.try_with(String::len).ok(), Some(5));
    /// ```
    #[inline(always)]
    pub fn try_with<F, R>(&'static self, f: F) -> Result<R, AccessError>
    where
        F: FnOnce(&T) -> R,
    {
        let (value, running) = self.locate()?;
        // SAFETY: it is the running thread's state.
        let _pinned = unsafe { Restriction::pin(running) };
        // SAFETY: the value lives until its thread exits, and `_pinned` keeps this stack on that
        // thread for as long as `f` has the reference.
        Ok(f(unsafe { value.as_ref() }))
    }

    /// The address of the current thread's value, worked out afresh at each call.
    ///
    /// The pointer is valid until that thread exits. After a suspension, it may point to the value
    /// of a thread other than the running one.
    ///
    /// # Panics
    ///
    /// If the thread is exiting and has destroyed the value.
    ///
    /// ```
    /// dunlin::thread_local!(static SLOT: u64 = const { 0 });
    ///
    /// let elsewhere = std::thread::spawn(|| SLOT.as_ptr().addr()).join().unwrap();
    /// assert_ne!(SLOT.as_ptr().addr(), elsewhere);
    /// ```
    #[inline(always)]
    #[track_caller]
    pub fn as_ptr(&'static self) -> *const T {
        match self.locate() {
            Ok((value, _)) => value.as_ptr(),
            Err(_) => destroyed(),
        }
    }

    #[inline(always)]
    fn locate(&self) -> Result<Located<T>, AccessError> {
        match self.shortcut.follow() {
            Some((value, running)) => Ok((value, Some(running))),
            None => (self.locate)(),
        }
    }

    /// std's access, at std's cost: nothing pins the stack, so `f` must not suspend it.
    #[inline(always)]
    pub(crate) fn with_plain<R>(&'static self, _: Barrier, f: impl FnOnce(&T) -> R) -> R {
        self.plain.with(f)
    }

    /// The fallible form of `with_plain`.
    #[inline(always)]
    pub(crate) fn try_with_plain<R>(
        &'static self,
        _: Barrier,
        f: impl FnOnce(&T) -> R,
    ) -> Result<R, AccessError> {
        self.plain.try_with(f)
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

#[inline(never)]
fn locate<T: 'static, D: Declaration<T>>() -> Result<Located<T>, AccessError> {
    let barrier = barrier();
    D::PLAIN.try_with(|value| {
        D::SHORTCUT.open(barrier, D::FLAG, value);
        (NonNull::from(value), stack::locate(barrier))
    })
}

#[cold]
#[track_caller]
fn destroyed() -> ! {
    panic!("cannot access a thread-local during or after its destruction")
}
