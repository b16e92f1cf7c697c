//! The key to a thread-local, and the out-of-line accessors behind it.

use std::fmt;
use std::ptr::NonNull;

use super::stack::Stay;
use super::{AccessError, barrier};
use crate::sync::thread::LocalKey as PlainKey;

/// A type that stands for one declared key, so that each key has accessors of its own, with the
/// key's address compiled in.
pub trait Declaration<T: 'static> {
    /// The std key that holds the values.
    const PLAIN: &'static PlainKey<T>;
}

/// The key to a thread-local from [`thread_local!`](crate::thread_local).
///
/// It works like [`std::thread::LocalKey`], and each access reaches the value of the thread that
/// is running at that moment, even in a green thread that has just moved.
pub struct LocalKey<T: 'static> {
    pub(super) plain: &'static PlainKey<T>,
    borrow: fn() -> Result<(NonNull<T>, Stay), AccessError>,
    address: fn() -> *const T,
}

impl<T: 'static> LocalKey<T> {
    #[doc(hidden)]
    pub const fn declared<D: Declaration<T>>() -> Self {
        Self {
            plain: D::PLAIN,
            borrow: borrow::<T, D>,
            address: address::<T, D>,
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
        let (value, _stay) = (self.borrow)()?;
        // SAFETY: the value lives until its thread exits, and `_stay` keeps this stack on that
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
    pub fn as_ptr(&'static self) -> *const T {
        (self.address)()
    }

    /// std's access, at std's cost: no barrier and no pinning. It is for code that cannot suspend
    /// and is not inlined into a green thread's function.
    #[doc(hidden)]
    #[inline(always)]
    pub fn with_plain<R>(&'static self, f: impl FnOnce(&T) -> R) -> R {
        self.plain.with(f)
    }

    /// The fallible form of `with_plain`.
    #[doc(hidden)]
    #[inline(always)]
    pub fn try_with_plain<R>(&'static self, f: impl FnOnce(&T) -> R) -> Result<R, AccessError> {
        self.plain.try_with(f)
    }
}

impl<T: 'static> fmt::Debug for LocalKey<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LocalKey").finish_non_exhaustive()
    }
}

/// Finds the value and pins the stack in one call, whose result fits in two registers.
#[inline(never)]
fn borrow<T: 'static, D: Declaration<T>>() -> Result<(NonNull<T>, Stay), AccessError> {
    barrier();
    D::PLAIN.try_with(|value| (NonNull::from(value), Stay::begin()))
}

#[inline(never)]
fn address<T: 'static, D: Declaration<T>>() -> *const T {
    barrier();
    D::PLAIN
        .try_with(std::ptr::from_ref)
        .unwrap_or_else(|_| destroyed())
}

#[cold]
#[track_caller]
fn destroyed() -> ! {
    panic!("cannot access a thread-local during or after its destruction")
}
