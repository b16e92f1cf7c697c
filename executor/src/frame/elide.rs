//! Frames that lie inside their caller: `#[coroutine(elide)]`.

use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::pin::Pin;
use std::sync::atomic::AtomicU8;
use std::task::{Context, Poll};

use super::layout::{ByValue, travels_by_value};
use super::owner::polled_after_the_end;

/// How an elided body gets its arguments: they are in here if they travel by value. Otherwise this
/// points to them, and is good only at the start of the first poll.
pub struct Carried<A>(MaybeUninit<ByValue>, PhantomData<A>);

impl<A> Carried<A> {
    /// # Safety
    ///
    /// `X` must be `A` if that travels by value, and otherwise a pointer that owns an `A`.
    #[inline(always)]
    unsafe fn new<X>(content: X) -> Self {
        let mut room = MaybeUninit::<ByValue>::uninit();
        // SAFETY: either fits.
        unsafe { room.as_mut_ptr().cast::<X>().write(content) };
        Self(room, PhantomData)
    }

    /// Moves the arguments out.
    #[inline(always)]
    pub fn take(self) -> A {
        let this = ManuallyDrop::new(self);
        // SAFETY: the contract of `new`. Only a ramp's closure gets this, and its body takes the
        // arguments first of all.
        unsafe {
            if const { travels_by_value::<A>() } {
                this.0.as_ptr().cast::<A>().read()
            } else {
                this.0.as_ptr().cast::<*const A>().read().read()
            }
        }
    }
}

impl<A> Drop for Carried<A> {
    #[inline(always)]
    fn drop(&mut self) {
        if const { travels_by_value::<A>() } {
            // SAFETY: the arguments are here, and have not been taken.
            unsafe { self.0.as_mut_ptr().cast::<A>().drop_in_place() }
        }
    }
}

/// An elided frame: the stages of `body` with no header, as aligned as `Align`. Arguments that
/// travel by value need no stage of their own.
pub struct Elided<A, G, F, Align> {
    /// rustc looks through a future and all that it awaits for an `UnsafeCell`, and counts each layer
    /// against the recursion limit. This ends the search, so that frames can nest deeper.
    _cell: [AtomicU8; 0],
    stage: Stage<A, G, F>,
    _align: [Align; 0],
}

enum Stage<A, G, F> {
    Staged(G, A),
    Running(F),
    Empty,
}

impl<A, G: FnOnce(Carried<A>) -> F, F, Align> Elided<A, G, F, Align> {
    /// # Safety
    ///
    /// The future that `body` returns may take its arguments only before it first suspends.
    #[inline(always)]
    pub(super) unsafe fn new(align: [Align; 0], arguments: A, body: G) -> Self {
        let stage = if const { travels_by_value::<A>() } {
            // SAFETY: they travel by value.
            Stage::Running(body(unsafe { Carried::new(arguments) }))
        } else {
            Stage::Staged(body, arguments)
        };
        Self {
            _cell: [],
            stage,
            _align: align,
        }
    }
}

impl<A, G: FnOnce(Carried<A>) -> F, F: Future, Align> Future for Elided<A, G, F, Align> {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        // SAFETY: only `Running` is pinned, and that stage is never moved or replaced.
        let stage = unsafe { &mut self.get_unchecked_mut().stage };
        let displaced;
        if const { !travels_by_value::<A>() }
            && let Stage::Staged(..) = stage
            && let Stage::Staged(body, arguments) = mem::replace(stage, Stage::Empty)
        {
            displaced = ManuallyDrop::new(arguments);
            // SAFETY: they do not travel by value, and `displaced` outlives the first poll.
            let machine = body(unsafe { Carried::new(&raw const *displaced) });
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
