//! What `#[coroutine]` expands to. None of it is public interface.
//!
//! The attribute writes no `unsafe` and is not trusted. It hands the user's code to one of the
//! macros here, which are sound whatever tokens they get, since:
//!
//! 1. They reach dunlin through `$crate`, and put none of their input in an `unsafe` block.
//! 2. Their variables and labels are hygienic, so the input can use them only through the local
//!    macros that they define for it, whose expansions no other macro sees. An item of the input's
//!    may take a variable's name, but cannot have a value of its type.
//! 3. Each local macro names the body's label, which rustc lets no closure, `async` block or item
//!    reach. So what it makes is a temporary or a local of the body's own state machine.
//! 4. They call by path. The exception is the one method that every [`Awaited`] has by value. No
//!    method comes before that, so another of the name is at most ambiguous, which is an error.

pub use std::mem::ManuallyDrop;
pub use std::stringify;

pub use super::body::Arguments;
pub use super::elide::{Carried, ElidedExit};
pub use super::exit::{Continuation, PlaceInFrame};
pub use super::pool::pool;
pub use super::ramp::Promise;
pub use super::scope::{Awaited, Scope};
pub use super::supervisor::{Guard, Supervised, Supervisor};
pub use crate::{__elided as elided, __entry as entry, __framed as framed};

/// All that a `$kind` can name. On a type, a user's trait could supply a `ramp` of its own.
pub mod kinds {
    pub use crate::frame::ramp::{local, sendable};
}

/// Brings the trait into scope with no name, so that no other can extend it and shadow its method.
pub mod poll_as_usual {
    pub use crate::frame::scope::PollAsUsual as _;
}

/// Makes the frame of a coroutine of one of the [`kinds`], whose body is a block that ends by
/// `return`. The receiver is captured whole and first, so that it drops as in an `async fn`.
#[doc(hidden)]
#[macro_export]
macro_rules! __framed {
    (
        $kind:ident, $align:literal, $arguments:expr, $pattern:pat,
        $(receiver $receiver:ident,)?
        $(allocator $allocator:expr,)?
        $(link $link:ident,)?
        $(exit $exit:ident,)?
        $(lender $lender:ident,)?
        $(children $children:ident,)?
        { $($body:tt)* }
    ) => {{
        let __source = $crate::frame::__expansion::pool;
        $(let __source = || const { &$allocator };)?
        $crate::frame::__expansion::kinds::$kind::ramp(
            // SAFETY: the source is a constant, and the closure is as promised.
            unsafe { $crate::frame::__expansion::Promise::<$align>::new() },
            __source,
            $crate::frame::__expansion::ManuallyDrop::new($arguments),
            // The function in front is there only if `$children` is, which it must name for that.
            move |__claim, __scope| $({
                _ = $crate::frame::__expansion::stringify!($children);
                $crate::frame::__expansion::Supervised::new
            })? (async move {
                $(let _ = &$receiver;)?
                let $pattern = $crate::frame::__expansion::Arguments::take(__claim);
                '_coroutine_body: {
                    $(
                        use $crate::frame::__expansion::poll_as_usual::*;
                        macro_rules! $link {
                            ($operand:expr) => {
                                $crate::frame::__expansion::Awaited($operand)
                                    .annotate_the_awaited_value({
                                        if false { break '_coroutine_body }
                                        __scope
                                    })
                                    .await
                            };
                        }
                    )?
                    $(macro_rules! $exit {
                        ($next:expr) => {
                            $crate::frame::__expansion::Scope::exit($next, {
                                if false { break '_coroutine_body }
                                __scope
                            })
                            .await
                        };
                    })?
                    $(macro_rules! $lender {
                        () => {
                            &{
                                if false { break '_coroutine_body }
                                // SAFETY: it stays in a body of this kind, and is only lent.
                                unsafe { $crate::frame::__expansion::kinds::$kind::lender() }
                            }
                        };
                    })?
                    $(
                        // SAFETY: the state machine is a `Supervised`, and only the macro below gets this.
                        let __supervisor = unsafe { $crate::frame::__expansion::Supervisor::of(__scope) };
                        macro_rules! $children {
                            ($type:ty, $name:ident, $block:expr) => {{
                                if false { break '_coroutine_body }
                                $crate::__with_children!(__supervisor, $type, $name, $block)
                            }};
                        }
                    )?
                    { $($body)* }
                }
                #[allow(unreachable_code)]
                loop {}
            }),
        )
    }};
}

/// Has `$block_on` run a body that may have children, and that ends by `return`.
#[doc(hidden)]
#[macro_export]
macro_rules! __entry {
    ($block_on:expr, children $children:ident, { $($body:tt)* }) => {{
        // SAFETY: only `run` and the macro below get this.
        let __supervisor = &unsafe { $crate::frame::__expansion::Supervisor::new() };
        $crate::frame::__expansion::Supervisor::run(
            __supervisor,
            async {
                '_coroutine_body: {
                    macro_rules! $children {
                        ($type:ty, $name:ident, $block:expr) => {{
                            if false { break '_coroutine_body }
                            $crate::__with_children!(__supervisor, $type, $name, $block)
                        }};
                    }
                    { $($body)* }
                }
                #[allow(unreachable_code)]
                loop {}
            },
            $block_on,
        )
    }};
}

/// Runs `$block`, which knows its children as `$name`, and awaits those. Only the macros above have a
/// supervisor to give it.
#[doc(hidden)]
#[macro_export]
macro_rules! __with_children {
    ($supervisor:ident, $type:ty, $name:ident, $block:expr) => {{
        let __block = $crate::frame::__expansion::Supervisor::block::<$type>($supervisor);
        let (mut __guard, __children) =
            $crate::frame::__expansion::Guard::new($supervisor, &__block);
        let __value = {
            let $name = __children;
            $block
        };
        #[allow(unreachable_code)]
        {
            (&mut __guard).await;
            __value
        }
    }};
}

/// Makes an elided frame.
#[doc(hidden)]
#[macro_export]
macro_rules! __elided {
    (
        $kind:ident, $align:literal, $arguments:expr, $pattern:pat,
        $(receiver $receiver:ident,)?
        $(lender $lender:ident,)?
        { $($body:tt)* }
    ) => {
        $crate::frame::__expansion::kinds::$kind::elide(
            // SAFETY: the closure is as promised.
            unsafe { $crate::frame::__expansion::Promise::<1>::new() },
            $crate::__aligned!($align),
            $arguments,
            move |__claim| async move {
                $(let _ = &$receiver;)?
                let $pattern = $crate::frame::__expansion::Carried::take(__claim);
                '_coroutine_body: {
                    $(macro_rules! $lender {
                        () => {
                            &{
                                if false { break '_coroutine_body }
                                // SAFETY: it stays in a body of this kind, and is only lent.
                                unsafe { $crate::frame::__expansion::kinds::$kind::lender() }
                            }
                        };
                    })?
                    { $($body)* }
                }
                #[allow(unreachable_code)]
                loop {}
            },
        )
    };
    (
        $kind:ident, $align:literal, $arguments:expr, $pattern:pat,
        $(receiver $receiver:ident,)?
        exit $exit:ident,
        $(lender $lender:ident,)?
        { $($body:tt)* }
    ) => {
        $crate::frame::__expansion::kinds::$kind::elide(
            // SAFETY: the closure is as promised, since `run` polls the inner block at once.
            unsafe { $crate::frame::__expansion::Promise::<1>::new() },
            $crate::__aligned!($align),
            $arguments,
            move |__claim| async move {
                // SAFETY: only this block and the one inside it use the value.
                let __scope = &unsafe { $crate::frame::__expansion::ElidedExit::new() };
                $crate::frame::__expansion::ElidedExit::run(__scope, async move {
                    $(let _ = &$receiver;)?
                    let $pattern = $crate::frame::__expansion::Carried::take(__claim);
                    '_coroutine_body: {
                        macro_rules! $exit {
                            ($next:expr) => {{
                                if false { break '_coroutine_body }
                                $crate::frame::__expansion::ElidedExit::exit(__scope, $next).await
                            }};
                        }
                        $(macro_rules! $lender {
                            () => {
                                &{
                                    if false { break '_coroutine_body }
                                    // SAFETY: it stays in a body of this kind, and is only lent.
                                    unsafe { $crate::frame::__expansion::kinds::$kind::lender() }
                                }
                            };
                        })?
                        { $($body)* }
                    }
                    #[allow(unreachable_code)]
                    loop {}
                })
                .await
            },
        )
    };
}

/// An empty array with this alignment.
#[doc(hidden)]
#[macro_export]
macro_rules! __aligned {
    ($align:literal) => {{
        #[repr(align($align))]
        struct Aligned;
        [Aligned; 0]
    }};
}

/// Spells the type `!`, which stable Rust accepts only as the result of a function.
pub type Never = <fn() -> ! as Function>::Output;

pub trait Function {
    type Output;
}

impl<T> Function for fn() -> T {
    type Output = T;
}

/// Spells the frame `F` so as to imply that all the parts of the arguments `A` outlive `'a`. Callers
/// are held to `A: 'a`, but rustc does not carry that over to the parts of an associated type.
pub type Holding<'a, A, F> = <&'a A as Beside<F>>::Itself;

pub trait Beside<F> {
    type Itself;
}

impl<A, F> Beside<F> for &A {
    type Itself = F;
}
