//! A fiber as a job: where it may run, and what aborting it means.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::thread::Result;

use super::abandon::AbandonTimer;
use super::cancel;
use super::fiber::Fiber;
use super::turn::Pinning;
use crate::job::{GreenKind, Kind, Route, Work};
use crate::scheduler::current;
use crate::tls::Barrier;

/// Aligned to cache lines: neighbours in memory settle on different workers, and every turn writes
/// to the cell.
#[repr(align(64))]
pub(super) struct GreenThread<F, T, const MIGRATES: bool>(Fiber<F, T>, AbandonTimer);

impl<F: FnOnce() -> T + 'static, T: 'static, const MIGRATES: bool> GreenThread<F, T, MIGRATES> {
    #[inline]
    pub(super) fn new(fiber: Fiber<F, T>) -> Self {
        Self(fiber, AbandonTimer::default())
    }

    /// Ready if the next turn may be on this thread.
    ///
    /// Any turn may end pinned, so none is taken on a thread that only covers for a worker.
    #[inline(always)]
    fn poll_place(&self, cx: &mut Context<'_>) -> Poll<()> {
        let pinning = self.0.pinning();
        if pinning == Pinning::Never {
            current::poll_on_worker(cx)
        } else if !self.0.has_started() && pinning == Pinning::Always {
            current::settle(cx)
        } else {
            Poll::Ready(())
        }
    }

    #[inline(always)]
    fn take_turn(&mut self, cx: &Context<'_>, cancelled: bool) -> Poll<Result<T>> {
        // SAFETY: work is reached only through its cell's vtable, on a stack that does not suspend.
        let barrier = unsafe { Barrier::assumed() };
        self.0.resume(barrier, cx.waker(), cancelled)
    }
}

impl<F, T, const MIGRATES: bool> Work for GreenThread<F, T, MIGRATES>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    type Output = T;

    const KIND: Kind = Kind::Green;
    const ROUTE: Route = Route::green(if MIGRATES {
        GreenKind::Migrating
    } else {
        GreenKind::Pinned
    });

    #[inline]
    fn resume(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        ready!(self.poll_place(cx));
        let result = ready!(self.take_turn(cx, false));
        Poll::Ready(result.unwrap_or_else(|panic| resume_unwind(panic)))
    }

    fn cancel(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let has_started = self.0.has_started();
        if !has_started && self.0.try_discard() {
            return Poll::Ready(None);
        }
        if has_started && current::is_shutting_down() && self.1.is_over(self.0.control()) {
            // The stack is leaked. A scoped child that is still running elsewhere may have borrowed
            // one of this worker's thread-locals through it.
            if self.0.pinning() != Pinning::Never {
                current::keep_thread_alive();
            }
            return Poll::Ready(None);
        }
        ready!(self.poll_place(cx));
        Poll::Ready(
            match ready!(self.take_turn(cx, cancel::POSSIBLE || !has_started)) {
                Ok(output) => Some(output),
                Err(payload) if cancel::is_payload(&*payload) => None,
                Err(panic) => resume_unwind(panic),
            },
        )
    }

    fn show_stack(mut self: Pin<&mut Self>) {
        self.0.show_stack();
    }
}
