//! Awaiting a task.

use std::pin::Pin;
use std::task::{Context, Poll};

use crate::bridge::budget;
use crate::job::{JoinError, JoinHandle};
use crate::scheduler::closing;

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        budget::spend(cx, |cx| {
            (self.get_mut()).poll_unless_hidden(cx, || closing::hides_cancellation(cx))
        })
    }
}
