//! Side exits: the macros, and the checks on a continuation.

use super::handle::{Frame, LocalFrame};

/// Ends this coroutine's frame and continues in another's, whose result is this coroutine's result.
///
/// It is a guaranteed tail call: any number of exits run in flat stack and heap, and the
/// continuation's state is no part of this frame. The call's arguments are evaluated, then this
/// coroutine's locals and arguments drop, and then the continuation runs. So it cannot borrow them.
///
/// The exit must be written in the body of a [`#[coroutine]`](macro@crate::coroutine), outside any
/// closure or nested `async` block.
///
/// ```
/// # use futures_util::FutureExt;
/// use dunlin::side_exit;
///
/// #[dunlin::coroutine]
/// async fn gcd(a: u64, b: u64) -> u64 {
///     if b == 0 { a } else { side_exit!(gcd(b, a % b)) }
/// }
///
/// assert_eq!(gcd(1071, 462).now_or_never(), Some(21));
/// ```
#[macro_export]
macro_rules! side_exit {
    (@rewritten $code:expr) => {
        $code
    };
    ($($misplaced:tt)*) => {
        ::core::compile_error!(
            "write `side_exit!(continuation(args))`, under that name, directly in the body of a \
             `#[dunlin::coroutine]`"
        )
    };
}

/// Takes a [`side_exit!`] to the continuation unless the condition holds.
///
/// The continuation's arguments are evaluated only if the exit is taken.
///
/// ```
/// # use futures_util::FutureExt;
/// use dunlin::guard;
///
/// #[dunlin::coroutine]
/// async fn midpoint(a: u64, b: u64) -> u64 {
///     guard!(a.checked_add(b).is_some(), wide_midpoint(a.into(), b.into()));
///     (a + b) / 2
/// }
///
/// #[dunlin::coroutine]
/// async fn wide_midpoint(a: u128, b: u128) -> u64 {
///     ((a + b) / 2) as u64
/// }
///
/// assert_eq!(midpoint(u64::MAX, u64::MAX).now_or_never(), Some(u64::MAX));
/// ```
#[macro_export]
macro_rules! guard {
    (@rewritten $code:expr) => {
        $code
    };
    ($($misplaced:tt)*) => {
        ::core::compile_error!(
            "write `guard!(condition, continuation(args))`, under that name, directly in the body \
             of a `#[dunlin::coroutine]`"
        )
    };
}

#[diagnostic::on_unimplemented(
    message = "this continuation gives `{Self}`, but the coroutine that exits to it gives `{T}`",
    label = "its result becomes the coroutine's result",
    note = "give both the same result type, or `return` the converted result of an `.await` instead"
)]
pub trait SameResult<T>: Sized {
    fn same(frame: LocalFrame<'_, Self>) -> LocalFrame<'_, T>;
}

impl<T> SameResult<T> for T {
    #[inline(always)]
    fn same(frame: LocalFrame<'_, T>) -> LocalFrame<'_, T> {
        frame
    }
}

/// The operand of an exit. Method resolution prefers the inherent methods, which only frames have,
/// to those of [`PlaceInFrame`].
pub struct Continuation<F>(pub F);

impl<'a, U> Continuation<Frame<'a, U>> {
    /// The continuation of a coroutine that is `Send`.
    #[inline(always)]
    pub fn frame<'exit, T>(self) -> Frame<'exit, T>
    where
        U: SameResult<T>,
        'a: 'exit, // locals drop before a continuation runs: pass it owned values
    {
        Frame(U::same(self.0.0))
    }

    /// The continuation of a coroutine that is `?Send`.
    #[inline(always)]
    pub fn local_frame<'exit, T>(self) -> LocalFrame<'exit, T>
    where
        U: SameResult<T>,
        'a: 'exit, // locals drop before a continuation runs: pass it owned values
    {
        U::same(self.0.0)
    }
}

impl<'a, U> Continuation<LocalFrame<'a, U>> {
    /// The continuation of a coroutine that is `?Send`.
    #[inline(always)]
    pub fn local_frame<'exit, T>(self) -> LocalFrame<'exit, T>
    where
        U: SameResult<T>,
        'a: 'exit, // locals drop before a continuation runs: pass it owned values
    {
        U::same(self.0)
    }
}

/// Gives a frame to a continuation that has none, such as an elided coroutine.
pub trait PlaceInFrame<F: Future>: Sized {
    /// The operand.
    fn future(self) -> F;

    /// The continuation of a coroutine that is `Send`.
    fn frame<'a, T>(self) -> Frame<'a, T>
    where
        F: Send, // only a `?Send` coroutine can exit to what is not `Send`
        F: 'a,   // locals drop before a continuation runs: pass it owned values
        F::Output: SameResult<T>,
    {
        let frame = crate::__framed!(sendable, 1, self.future(), future, {
            return future.await;
        });
        Continuation(frame).frame()
    }

    /// The continuation of a coroutine that is `?Send`.
    fn local_frame<'a, T>(self) -> LocalFrame<'a, T>
    where
        F: 'a, // locals drop before a continuation runs: pass it owned values
        F::Output: SameResult<T>,
    {
        let frame = crate::__framed!(local, 1, self.future(), future, {
            return future.await;
        });
        SameResult::same(frame)
    }
}

impl<F: Future> PlaceInFrame<F> for Continuation<F> {
    fn future(self) -> F {
        self.0
    }
}
