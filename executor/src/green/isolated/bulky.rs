//! Keeps large closures and results off the donor's stack, which is small.
//!
//! A turn on the donor carries both through several frames, and `Builder::stack_size` is no help there.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::job::{Kind, Route, Work};

pub(super) fn boxed<T>(body: impl FnOnce() -> T) -> impl FnOnce() -> Box<T> {
    let body = Box::new(body);
    move || Box::new(body())
}

pin_project_lite::pin_project! {
    /// Work whose closure is [`boxed`], with the output that it had before.
    pub(super) struct Unboxing<W> {
        #[pin]
        pub(super) work: W,
    }
}

impl<W: Work<Output = Box<T>>, T: 'static> Work for Unboxing<W> {
    type Output = T;

    const KIND: Kind = W::KIND;
    const ROUTE: Route = W::ROUTE;

    fn resume(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.project().work.resume(cx).map(|output| *output)
    }

    fn cancel(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.project().work.cancel(cx).map(|output| Some(*output?))
    }
}
