//! `address!`: a thread-local that a coroutine looks up again after every suspend point.
//!
//! `#[coroutine]` binds the name to an [`Address`], which can do nothing by itself, and turns each
//! use of the name into a call of [`ThreadLocalBorrow::get`]. That lender is `!Send` and outlives
//! the reference, and the coroutine must be `Send`. So the compiler refuses any suspend point, seen
//! by the macro or not, that a reference lives across.

use std::marker::PhantomData;

use super::{Barrier, LocalKey};

/// Binds a name to a thread-local in the body of a `#[dunlin::coroutine]`. The name is used
/// like a `&T`, and always means the value of the thread that is running.
///
/// Between two suspend points it costs what std's access costs. It is a compile error to use the
/// name in a statement that also awaits, to keep a reference from it across a suspend point, or to
/// use it in a closure, in a nested `async` block or under `?Send`. Use [`LocalKey::with`] there.
///
/// # Panics
///
/// A use panics if the thread is exiting and has destroyed the value.
///
/// ```
/// # use futures_util::FutureExt;
/// use std::cell::Cell;
///
/// dunlin::thread_local!(static STEPS: Cell<u32> = const { Cell::new(0) });
///
/// #[dunlin::coroutine]
/// async fn walk() {
///     let steps = dunlin::tls::address!(STEPS);
///     steps.set(steps.get() + 1);
///     async { /* the coroutine may move here */ }.await;
///     steps.set(steps.get() + 1);
/// }
///
/// walk().now_or_never();
/// assert_eq!(STEPS.get(), 2);
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! __tls_address {
    (@rewritten $code:expr) => {
        $code
    };
    ($($misplaced:tt)*) => {
        ::core::compile_error!(
            "write `let name = address!(KEY);`, under that name, directly in the body of a \
             `#[dunlin::coroutine]`; anywhere else, use `KEY.with(|value| ..)`"
        )
    };
}

/// Names a key by the type of the closure `|| &KEY`, so that it takes no room in a frame and the
/// optimiser still knows the key after a suspend point.
#[derive(Clone, Copy)]
pub struct Address<K>(K);

impl<K: Fn() -> &'static LocalKey<T>, T: 'static> Address<K> {
    /// Wraps `|| &KEY`.
    #[inline(always)]
    pub fn new(key: K) -> Self {
        Self(key)
    }
}

/// Its name appears in the compiler's error, where nothing else of ours can.
struct CopyTheValueOutBeforeTheAwait;

/// The lender of references to this thread's values.
pub struct ThreadLocalBorrow(PhantomData<*const CopyTheValueOutBeforeTheAwait>);

impl ThreadLocalBorrow {
    /// # Safety
    ///
    /// It must stay a local or a temporary of a future that is checked to be `Send`.
    #[inline(always)]
    pub(crate) unsafe fn new() -> Self {
        Self(PhantomData)
    }

    /// The running thread's value.
    #[inline(always)]
    pub fn get<K: Fn() -> &'static LocalKey<T>, T: 'static>(&self, address: Address<K>) -> &T {
        // SAFETY: this is inside a poll, during which a stack stays on its thread.
        let barrier = unsafe { Barrier::assumed() };
        let value = (address.0)().with_plain(barrier, std::ptr::from_ref);
        // SAFETY: `self` ends within this poll, and the thread cannot destroy its values during one.
        unsafe { &*value }
    }
}
