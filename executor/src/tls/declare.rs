//! The `thread_local!` macro.

use super::stack::{self, NoSuspending};

/// Declares thread-locals that stay right when a task or green thread moves between threads.
///
/// The syntax is that of [`std::thread_local!`], and each name is a
/// [`tls::LocalKey`](crate::tls::LocalKey). A value is made when its thread first uses it, and
/// dropped when that thread exits. An initialiser that suspends a green thread panics.
///
/// ```
/// use std::cell::{Cell, RefCell};
///
/// dunlin::thread_local! {
///     pub static DEPTH: Cell<u32> = const { Cell::new(0) };
///     static SCRATCH: RefCell<Vec<u8>> = RefCell::new(Vec::with_capacity(4096));
/// }
///
/// DEPTH.with(|depth| depth.set(3));
/// SCRATCH.with_borrow_mut(|scratch| scratch.push(7));
/// assert_eq!((DEPTH.get(), SCRATCH.take()), (3, vec![7]));
/// ```
#[macro_export]
macro_rules! thread_local {
    () => {};

    ($(#[$attr:meta])* $vis:vis static $name:ident: $t:ty = const $init:block $(; $($rest:tt)*)?) => {
        $crate::__thread_local_key!($(#[$attr])* $vis $name, $t, const $init);
        $($crate::thread_local!($($rest)*);)?
    };

    ($(#[$attr:meta])* $vis:vis static $name:ident: $t:ty = $init:expr $(; $($rest:tt)*)?) => {
        $crate::__thread_local_key!(
            $(#[$attr])* $vis $name, $t, $crate::tls::__declare::initialize(|| -> $t { $init })
        );
        $($crate::thread_local!($($rest)*);)?
    };
}

/// One key: std's own, wrapped. It is a `const`, as std's is, so that its accessors are known at
/// each use in any crate.
#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local_key {
    ($(#[$attr:meta])* $vis:vis $name:ident, $t:ty, $($init:tt)*) => {
        $(#[$attr])*
        $vis const $name: $crate::tls::LocalKey<$t> = {
            $crate::__thread_local_plain!(__DUNLIN_PLAIN, $t, $($init)*);

            ::std::thread_local! {
                static __DUNLIN_FLAG: ::core::cell::Cell<bool> =
                    const { ::core::cell::Cell::new(false) };
            }
            static __DUNLIN_SHORTCUT: $crate::tls::__declare::Shortcut =
                $crate::tls::__declare::Shortcut::closed();

            struct __DunlinKey;

            // SAFETY: all three are declared just above, for this key alone.
            unsafe impl $crate::tls::__declare::Declaration<$t> for __DunlinKey {
                const PLAIN: &'static $crate::tls::__declare::PlainKey<$t> = &__DUNLIN_PLAIN;
                const FLAG: &'static ::std::thread::LocalKey<::core::cell::Cell<bool>> =
                    &__DUNLIN_FLAG;
                const SHORTCUT: &'static $crate::tls::__declare::Shortcut = &__DUNLIN_SHORTCUT;
            }

            $crate::tls::LocalKey::declared::<__DunlinKey>()
        };
    };
}

#[cfg(not(dunlin_loom))]
#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local_plain {
    ($name:ident, $t:ty, $($init:tt)*) => {
        $crate::tls::__declare::plain!(static $name: $t = $($init)*);
    };
}

// loom's macro takes `const { .. }` only once it has been parsed as an expression.
#[cfg(dunlin_loom)]
#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local_plain {
    ($name:ident, $t:ty, $init:expr) => {
        $crate::tls::__declare::plain!(static $name: $t = $init);
    };
}

/// Runs a lazy initialiser.
#[cold]
#[inline(never)]
pub fn initialize<T>(value: impl FnOnce() -> T) -> T {
    // A second stack could initialise and borrow the same value meanwhile, and the first would
    // then overwrite it.
    let reason = &NoSuspending("in the initialiser of a thread-local");
    stack::without_suspending(super::barrier(), reason, value)
}
