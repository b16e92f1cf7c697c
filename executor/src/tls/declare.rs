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

    // A key is a `const`, as std's is, so that its accessors are known at each use in any crate.
    ($(#[$attr:meta])* $vis:vis static $name:ident: $t:ty = const $init:block $(; $($rest:tt)*)?) => {
        $(#[$attr])*
        $vis const $name: $crate::tls::LocalKey<$t> = $crate::__thread_local_key!(const $t, $init);
        $($crate::thread_local!($($rest)*);)?
    };

    ($(#[$attr:meta])* $vis:vis static $name:ident: $t:ty = $init:expr $(; $($rest:tt)*)?) => {
        $(#[$attr])*
        $vis const $name: $crate::tls::LocalKey<$t> = $crate::__thread_local_key!(lazy $t, $init);
        $($crate::thread_local!($($rest)*);)?
    };
}

/// One key: std's own, wrapped.
///
/// Items in a macro are not hygienic, and code that could name a key's flag could set it. So the
/// first two rules only give names to the caller's type and initialiser, and the third declares the
/// key's own items in a block further in, which no token of the caller's enters. Every path begins at
/// `$crate`, because a crate can give the names `std` and `core` to anything.
#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local_key {
    (const $t:ty, $init:block) => {{
        type __DunlinValue = $t;
        #[allow(clippy::declare_interior_mutable_const)]
        const __DUNLIN_INITIAL: __DunlinValue = $init;
        $crate::__thread_local_key!(@wrap const)
    }};

    (lazy $t:ty, $init:expr) => {{
        type __DunlinValue = $t;
        fn __dunlin_initial() -> __DunlinValue {
            $init
        }
        $crate::__thread_local_key!(@wrap lazy)
    }};

    (@wrap $kind:ident) => {{
        $crate::__thread_local_plain!($kind);
        $crate::tls::__declare::std_thread_local! {
            static __DUNLIN_FLAG: $crate::tls::__declare::Flag =
                const { $crate::tls::__declare::Flag::new(false) };
        }
        static __DUNLIN_SHORTCUT: $crate::tls::__declare::Shortcut =
            $crate::tls::__declare::Shortcut::closed();

        struct __DunlinKey;

        // SAFETY: all three are declared just above, where no other code can name them.
        unsafe impl $crate::tls::__declare::Declaration<__DunlinValue> for __DunlinKey {
            const PLAIN: &'static $crate::tls::__declare::PlainKey<__DunlinValue> = &__DUNLIN_PLAIN;
            const FLAG: &'static $crate::tls::__declare::FlagKey = &__DUNLIN_FLAG;
            const SHORTCUT: &'static $crate::tls::__declare::Shortcut = &__DUNLIN_SHORTCUT;
        }

        $crate::tls::LocalKey::declared::<__DunlinKey>()
    }};
}

/// Declares the std key that holds the values.
#[cfg(not(dunlin_loom))]
#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local_plain {
    (const) => {
        $crate::tls::__declare::plain! {
            static __DUNLIN_PLAIN: __DunlinValue = const { __DUNLIN_INITIAL };
        }
    };
    (lazy) => {
        $crate::tls::__declare::plain! {
            static __DUNLIN_PLAIN: __DunlinValue =
                $crate::tls::__declare::initialize(__dunlin_initial);
        }
    };
}

// loom's macro has no `const` form.
#[cfg(dunlin_loom)]
#[doc(hidden)]
#[macro_export]
macro_rules! __thread_local_plain {
    (const) => {
        $crate::tls::__declare::plain!(static __DUNLIN_PLAIN: __DunlinValue = __DUNLIN_INITIAL);
    };
    (lazy) => {
        $crate::tls::__declare::plain! {
            static __DUNLIN_PLAIN: __DunlinValue =
                $crate::tls::__declare::initialize(__dunlin_initial);
        }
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
