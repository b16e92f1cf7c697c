//! A fork into two branches.

use std::hint::unreachable_unchecked;
use std::mem::{self, ManuallyDrop};
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::branch::{Patience, Site, Spawned, interest, runtime_for_branches};
use crate::job::{Interest, Job};
use crate::scheduler::{Forker, Opening, Scheduler, Stealable};
use crate::sync::Arc;

/// Runs `a` and `b` concurrently, and in parallel if a worker is free to take `b`.
///
/// They must be `'static` because a future can be leaked while another thread runs its branch. To
/// share borrowed data, use `green::scope`.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// let (sender, receiver) = tokio::sync::oneshot::channel();
/// let (received, sent) = dunlin::fork::join(receiver, async { sender.send(7) }).await;
/// assert_eq!((received, sent), (Ok(7), Ok(())));
/// # }
/// ```
#[inline]
#[track_caller]
pub fn join<A, B>(a: A, b: B) -> impl Future<Output = (A::Output, B::Output)> + Send + 'static
where
    A: Future<Output: Send + 'static> + Send + 'static,
    B: Future<Output: Send + 'static> + Send + 'static,
{
    Join {
        first: ManuallyDrop::new(Branch::Future(a)),
        second: ManuallyDrop::new(Second {
            branch: Branch::Future(b),
            site: Location::caller(),
        }),
        stage: Stage::New,
        patience: Patience::default(),
    }
}

/// The branches are dropped by hand, so that dropping a join that has ended is one comparison.
struct Join<A: Future, B: Future> {
    first: ManuallyDrop<Branch<A>>,
    second: ManuallyDrop<Second<B>>,
    stage: Stage,
    patience: Patience,
}

impl<A: Future, B: Future> Drop for Join<A, B> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn cancel<A: Future, B: Future>(join: &mut Join<A, B>) {
            // The second goes even if the first's destructor panics.
            let _second = Clear(&mut join.second.branch);
            *join.first = Branch::Gone;
        }

        if self.stage != Stage::Ended {
            cancel(self);
        }
    }
}

struct Clear<'a, F: Future>(&'a mut Branch<F>);

impl<F: Future> Drop for Clear<'_, F> {
    fn drop(&mut self) {
        *self.0 = Branch::Gone;
    }
}

/// A future is pinned from its first poll. Until then it may move out, into a task.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    /// Both branches are futures that have not been polled.
    New,
    /// Both branches are futures, and the second has not been polled.
    FirstStarted,
    BothStarted,
    /// Both branches are gone.
    Ended,
}

enum Branch<F: Future> {
    Future(F),
    Spawned(Spawned<F::Output>),
    Done(F::Output),
    Gone,
}

struct Second<B: Future> {
    branch: Branch<B>,
    site: Site,
}

impl<F: Future<Output: Send + 'static> + Send + 'static> Branch<F> {
    /// # Safety
    ///
    /// `self` does not move after this, and `spawn` is not called on it.
    unsafe fn poll(&mut self, interest: Interest, cx: &mut Context<'_>) -> Poll<F::Output> {
        match self.is_future() {
            // SAFETY: by the contract, and it is a future.
            true => unsafe { self.poll_future(cx) },
            false => self.poll_other(interest, cx),
        }
    }

    /// # Safety
    ///
    /// As for `poll`, and the branch is a future.
    #[inline(always)]
    unsafe fn poll_future(&mut self, cx: &mut Context<'_>) -> Poll<F::Output> {
        /// Overwrites a future that has been dropped, even if its destructor panicked.
        struct Forget<F: Future>(*mut Branch<F>);

        impl<F: Future> Drop for Forget<F> {
            #[inline(always)]
            fn drop(&mut self) {
                // SAFETY: it points to the caller's branch.
                unsafe { self.0.write(Branch::Gone) }
            }
        }

        let branch = &raw mut *self;
        // SAFETY: by the contract. The future is dropped in place, once.
        unsafe {
            let Self::Future(future) = &mut *branch else {
                unreachable_unchecked()
            };
            let output = ready!(Pin::new_unchecked(&mut *future).poll(cx));
            let forget = Forget(branch);
            std::ptr::drop_in_place(future);
            drop(forget);
            Poll::Ready(output)
        }
    }

    fn poll_other(&mut self, interest: Interest, cx: &mut Context<'_>) -> Poll<F::Output> {
        match mem::replace(self, Self::Gone) {
            Self::Done(output) => Poll::Ready(output),
            Self::Spawned(mut task) => {
                let poll = task.poll(interest, cx);
                if poll.is_pending() {
                    *self = Self::Spawned(task);
                }
                poll
            }
            Self::Future(_) | Self::Gone => panic!("`fork::join` polled after it ended"),
        }
    }

    /// Replaces a future that has not been polled with the task that `start` makes of it.
    fn spawn<R>(&mut self, start: impl FnOnce(F) -> (R, Spawned<F::Output>)) -> R {
        let Self::Future(future) = mem::replace(self, Self::Gone) else {
            unreachable!("only an unstarted branch is spawned")
        };
        let (result, task) = start(future);
        *self = Self::Spawned(task);
        result
    }

    #[inline(always)]
    fn is_future(&self) -> bool {
        matches!(self, Self::Future(_))
    }

    fn keep(&mut self, poll: Poll<F::Output>) {
        if let Poll::Ready(output) = poll {
            *self = Self::Done(output);
        }
    }
}

impl<B: Future<Output: Send + 'static> + Send + 'static> Stealable for Second<B> {
    fn split_off(&mut self, scheduler: &Arc<Scheduler>) -> (Job, bool) {
        let job = self
            .branch
            .spawn(|future| Spawned::create(future, self.site, scheduler));
        (job, false)
    }
}

impl<A, B> Future for Join<A, B>
where
    A: Future<Output: Send + 'static> + Send + 'static,
    B: Future<Output: Send + 'static> + Send + 'static,
{
    type Output = (A::Output, B::Output);

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // SAFETY: the methods below move a future only while `stage` says that it is not pinned.
        let this = unsafe { self.get_unchecked_mut() };
        Forker::with(|forker| match forker.map(Forker::opening) {
            Some(Ok(opening)) => this.poll_on_worker(&opening, cx),
            Some(Err(forker)) => forker.hold(|| this.poll_too_deep(forker, cx)),
            None => this.poll_off_worker(cx),
        })
    }
}

/// These methods take `self` pinned, in all but its type.
impl<A, B> Join<A, B>
where
    A: Future<Output: Send + 'static> + Send + 'static,
    B: Future<Output: Send + 'static> + Send + 'static,
{
    #[inline(always)]
    fn poll_on_worker(
        &mut self,
        opening: &Opening<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<(A::Output, B::Output)> {
        if self.stage != Stage::New {
            if self.stage != Stage::FirstStarted {
                return self.poll_both(Some(opening), cx);
            }
        } else if opening.slice_is_over() {
            self.stage = Stage::FirstStarted;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }

        // A panic must leave a stage in which nothing is offered or moved.
        self.stage = Stage::BothStarted;
        // SAFETY: the stage said that it is a future, and is no longer `New`.
        let first = opening.offer(&mut *self.second, || unsafe { self.first.poll_future(cx) });
        match first {
            Poll::Ready(first) if self.second.branch.is_future() => {
                if opening.slice_is_over_between_branches() {
                    return self.yield_with(Poll::Ready(first), Poll::Pending, cx);
                }
                // SAFETY: it is a future, and the stage is `BothStarted`.
                let second = unsafe { self.second.branch.poll_future(cx) };
                self.pair(Poll::Ready(first), second, Some(opening), cx)
            }
            _ => self.after_steal_or_wait(first, opening.forker(), cx),
        }
    }

    #[cold]
    #[inline(never)]
    fn after_steal_or_wait(
        &mut self,
        first: Poll<A::Output>,
        forker: Forker<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<(A::Output, B::Output)> {
        if self.second.branch.is_future() {
            if self.patience.lasts(forker, cx) {
                self.stage = Stage::FirstStarted;
                return Poll::Pending;
            }
            self.defer_second(forker);
        }
        let second = self
            .second
            .branch
            .poll_other(interest(first.is_ready()), cx);
        self.pair(first, second, None, cx)
    }

    /// Goes on in new tasks, which start again from the bottom of a native stack.
    #[cold]
    fn poll_too_deep(
        &mut self,
        forker: Forker<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<(A::Output, B::Output)> {
        let (site, scheduler) = (self.second.site, forker.scheduler());
        let stage = mem::replace(&mut self.stage, Stage::BothStarted);
        if stage == Stage::New {
            forker.defer(
                self.first
                    .spawn(|future| Spawned::create(future, site, scheduler)),
            );
        }
        if matches!(stage, Stage::New | Stage::FirstStarted) {
            self.defer_second(forker);
        }
        self.poll_both(None, cx)
    }

    #[cold]
    fn poll_off_worker(&mut self, cx: &mut Context<'_>) -> Poll<(A::Output, B::Output)> {
        let stage = mem::replace(&mut self.stage, Stage::BothStarted);
        if stage == Stage::New
            && let Some(runtime) = runtime_for_branches()
        {
            let site = self.second.site;
            (self.first).spawn(|future| ((), Spawned::on(&runtime, future, site)));
            (self.second.branch).spawn(|future| ((), Spawned::on(&runtime, future, site)));
        }
        self.poll_both(None, cx)
    }

    #[cold]
    fn defer_second(&mut self, forker: Forker<'_>) {
        forker.defer(self.second.split_off(forker.scheduler()).0);
    }

    #[cold]
    #[inline(never)]
    fn poll_both(
        &mut self,
        opening: Option<&Opening<'_>>,
        cx: &mut Context<'_>,
    ) -> Poll<(A::Output, B::Output)> {
        self.stage = Stage::BothStarted;
        // SAFETY: the stage is `BothStarted`.
        let first = unsafe { self.first.poll(Interest::AnyEnd, cx) };
        // SAFETY: as above.
        let second = unsafe { self.second.branch.poll(interest(first.is_ready()), cx) };
        self.pair(first, second, opening, cx)
    }

    /// What follows the join may compute too, so its end is a place to yield.
    #[inline(always)]
    fn pair(
        &mut self,
        first: Poll<A::Output>,
        second: Poll<B::Output>,
        opening: Option<&Opening<'_>>,
        cx: &Context<'_>,
    ) -> Poll<(A::Output, B::Output)> {
        match (first, second) {
            (Poll::Ready(first), Poll::Ready(second)) => {
                if opening.is_some_and(Opening::slice_is_over) {
                    return self.yield_with(Poll::Ready(first), Poll::Ready(second), cx);
                }
                self.stage = Stage::Ended;
                Poll::Ready((first, second))
            }
            (first, second) => self.keep(first, second),
        }
    }

    #[cold]
    #[inline(never)]
    fn yield_with<T>(
        &mut self,
        first: Poll<A::Output>,
        second: Poll<B::Output>,
        cx: &Context<'_>,
    ) -> Poll<T> {
        cx.waker().wake_by_ref();
        self.keep(first, second)
    }

    #[inline(always)]
    fn keep<T>(&mut self, first: Poll<A::Output>, second: Poll<B::Output>) -> Poll<T> {
        self.first.keep(first);
        self.second.branch.keep(second);
        Poll::Pending
    }
}
