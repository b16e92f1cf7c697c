//! Frames that lie inside their caller: `#[coroutine(elide)]`.

use std::cell::Cell;
use std::mem::{self, ManuallyDrop};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll};

use super::body::Arguments;
use super::owner::polled_after_the_end;

/// Tells the compiler the signature of an elided body's closure.
#[inline(always)]
pub fn elided_body<A, G: FnOnce(Arguments<A>) -> F, F: Future>(_: &A, body: G) -> G {
    body
}

/// An elided frame: the stages of `body` with no header, as aligned as `Align`.
pub struct Elided<A, G, F, Align> {
    stage: Stage<A, G, F>,
    _align: [Align; 0],
}

enum Stage<A, G, F> {
    Staged(G, A),
    Running(F),
    Empty,
}

impl<A, G: FnOnce(Arguments<A>) -> F, F, Align> Elided<A, G, F, Align> {
    /// # Safety
    ///
    /// The future that `body` returns may take its `Arguments` only before it first suspends.
    #[inline(always)]
    pub unsafe fn new(arguments: A, body: G) -> Self {
        Self {
            stage: Stage::Staged(body, arguments),
            _align: [],
        }
    }
}

impl<A, G: FnOnce(Arguments<A>) -> F, F: Future, Align> Future for Elided<A, G, F, Align> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: only `Running` is pinned, and that stage is never moved or replaced.
        let stage = unsafe { &mut self.get_unchecked_mut().stage };
        let mut displaced;
        if let Stage::Staged(..) = stage
            && let Stage::Staged(body, arguments) = mem::replace(stage, Stage::Empty)
        {
            displaced = ManuallyDrop::new(arguments);
            let machine = body(Arguments(NonNull::from(&mut *displaced)));
            mem::forget(mem::replace(stage, Stage::Running(machine)));
        }
        match stage {
            // SAFETY: as above.
            Stage::Running(machine) => unsafe { Pin::new_unchecked(machine) }.poll(cx),
            _ => polled_after_the_end(),
        }
    }
}

/// Where an elided body, which has no header, leaves its continuation `N`.
pub struct ElidedExit<N>(Cell<Option<N>>);

// SAFETY: by the contract of `new`, all references stay inside one future.
unsafe impl<N: Send> Sync for ElidedExit<N> {}

impl<N: Future + Unpin> ElidedExit<N> {
    /// # Safety
    ///
    /// The value must be a local of a future, and be used only by that future's polls.
    #[inline(always)]
    pub unsafe fn new() -> Self {
        Self(Cell::new(None))
    }

    /// Leaves `next` for [`run`](Self::run). The body must then suspend, and is never resumed.
    #[inline]
    pub fn exit(&self, next: N) -> std::future::Pending<N::Output> {
        self.0.set(Some(next));
        std::future::pending()
    }

    /// Runs `body`, or, once it has exited, drops it and runs the continuation.
    #[inline(always)]
    pub fn run<F>(&self, body: F) -> Run<'_, F, N> {
        Run {
            exit: self,
            body: Some(body),
            next: None,
        }
    }
}

pin_project_lite::pin_project! {
    pub struct Run<'a, F, N> {
        exit: &'a ElidedExit<N>,
        #[pin]
        body: Option<F>,
        next: Option<N>,
    }
}

impl<F: Future, N: Future<Output = F::Output> + Unpin> Future for Run<'_, F, N> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if let Some(body) = this.body.as_mut().as_pin_mut() {
            if let Poll::Ready(result) = body.poll(cx) {
                return Poll::Ready(result);
            }
            *this.next = this.exit.0.take();
        }
        let Some(next) = this.next else {
            return Poll::Pending;
        };
        this.body.set(None);
        Pin::new(next).poll(cx)
    }
}
