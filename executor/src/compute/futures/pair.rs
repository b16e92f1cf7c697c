//! A fork into two branches.

use std::hint::unreachable_unchecked;
use std::mem::{self, ManuallyDrop};
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use scopeguard::guard;

use super::branch::{Line, SlicesPassed, Spawned, interest, runtime_for_branches};
use crate::job::{Interest, Job};
use crate::scheduler::{Forker, Scheduler, Stealable};
use crate::sync::{Arc, cold_path};

/// Runs `a` and `b` concurrently, and in parallel if a worker is free to take `b`.
///
/// They must be `'static` because a future can be leaked while another thread runs its branch. To
/// share borrowed data, use `task::scope!`.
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
            line: Location::caller(),
        }),
        stage: Stage::New,
        slices_passed: SlicesPassed::default(),
    }
}

/// The branches are dropped by hand, so that dropping a join that has ended is one comparison.
struct Join<A: Future, B: Future> {
    first: ManuallyDrop<Branch<A>>,
    second: ManuallyDrop<Second<B>>,
    stage: Stage,
    slices_passed: SlicesPassed,
}

impl<A: Future, B: Future> Drop for Join<A, B> {
    #[inline(always)]
    fn drop(&mut self) {
        #[inline(never)]
        fn cancel<A: Future, B: Future>(join: &mut Join<A, B>) {
            // The second goes even if the first's destructor panics.
            let _second = guard(&mut join.second.branch, |it| *it = Branch::Gone);
            *join.first = Branch::Gone;
        }

        if self.stage != Stage::Ended {
            cancel(self);
        }
    }
}

/// A future is pinned from its first poll. Until then it may move out, into a task.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u16)] // One store sets it together with the slices_passed.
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
    line: Line,
}

impl<F: Future<Output: Send + 'static> + Send + 'static> Branch<F> {
    /// Polls the branch, unless it is done, and keeps its output.
    ///
    /// # Safety
    ///
    /// `self` does not move after this, and `spawn` is not called on it.
    unsafe fn advance(&mut self, interest: Interest, cx: &mut Context<'_>) {
        let poll = match self {
            // SAFETY: by the contract, and it is a future.
            Self::Future(_) => unsafe { self.poll_future(cx) },
            Self::Done(_) => return,
            // The task is gone if its panic resumes here.
            Self::Spawned(_) | Self::Gone => match mem::replace(self, Self::Gone) {
                Self::Spawned(mut task) => {
                    let poll = task.poll(interest, cx);
                    *self = Self::Spawned(task);
                    poll
                }
                _ => panic!("`fork::join` polled after it ended"),
            },
        };
        if let Poll::Ready(output) = poll {
            *self = Self::Done(output);
        }
    }

    /// # Safety
    ///
    /// As for `advance`, and the branch is a future.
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

    fn is_done(&self) -> bool {
        matches!(self, Self::Done(_))
    }

    #[cold]
    #[inline(never)]
    fn keep(&mut self, output: F::Output) {
        *self = Self::Done(output);
    }

    #[cold]
    #[inline(never)]
    fn take_output(&mut self) -> F::Output {
        match self.is_done().then(|| mem::replace(self, Self::Gone)) {
            Some(Self::Done(output)) => output,
            _ => unreachable!("a join is ready only when its branches are done"),
        }
    }
}

impl<B: Future<Output: Send + 'static> + Send + 'static> Stealable for Second<B> {
    fn split_off(&mut self, scheduler: &Arc<Scheduler>) -> (Job, bool) {
        let job = self
            .branch
            .spawn(|future| Spawned::create(future, self.line, scheduler));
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
        Forker::with(
            #[inline(always)]
            |forker| this.poll_with(forker, cx),
        )
    }
}

/// These methods take `self` pinned, in all but its type. Those that are out of line leave the
/// outputs in the branches, and are ready once both are there. So the outputs of a fork that is
/// neither stolen nor kept waiting never pass through memory.
impl<A, B> Join<A, B>
where
    A: Future<Output: Send + 'static> + Send + 'static,
    B: Future<Output: Send + 'static> + Send + 'static,
{
    #[inline(always)]
    fn poll_with(
        &mut self,
        forker: Option<Forker<'_>>,
        cx: &mut Context<'_>,
    ) -> Poll<(A::Output, B::Output)> {
        ready!('unusual: {
            let Some(Ok(opening)) = forker.map(Forker::opening) else {
                break 'unusual self.poll_without_offer(forker, cx);
            };
            let forker = opening.forker();
            if self.stage != Stage::New {
                cold_path();
                if self.stage != Stage::FirstStarted {
                    break 'unusual self.poll_both(Some(forker), cx);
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
            let Poll::Ready(first) = first else {
                break 'unusual self.after_steal_or_wait(forker, cx);
            };
            if !self.second.branch.is_future() {
                self.first.keep(first);
                break 'unusual self.after_steal_or_wait(forker, cx);
            }
            if opening.slice_is_over_between_branches() {
                self.first.keep(first);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            // SAFETY: it is a future, and the stage is `BothStarted`.
            let Poll::Ready(second) = (unsafe { self.second.branch.poll_future(cx) }) else {
                self.first.keep(first);
                return Poll::Pending;
            };
            // What follows the join may compute too, so its end is a place to yield.
            if opening.slice_is_over() {
                self.first.keep(first);
                self.second.branch.keep(second);
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            // In this order, the optimiser sees that the drop which follows has nothing to do.
            drop(opening);
            self.stage = Stage::Ended;
            return Poll::Ready((first, second));
        });
        let outputs = (self.first.take_output(), self.second.branch.take_output());
        self.stage = Stage::Ended;
        Poll::Ready(outputs)
    }

    #[cold]
    #[inline(never)]
    fn after_steal_or_wait(&mut self, forker: Forker<'_>, cx: &mut Context<'_>) -> Poll<()> {
        if self.second.branch.is_future() {
            if self.slices_passed.may_wait(forker, cx) {
                self.stage = Stage::FirstStarted;
                return Poll::Pending;
            }
            self.defer_second(forker);
        }
        // SAFETY: the stage is `BothStarted`.
        unsafe { self.poll_second(cx) }
    }

    #[cold]
    #[inline(never)]
    fn poll_without_offer(&mut self, forker: Option<Forker<'_>>, cx: &mut Context<'_>) -> Poll<()> {
        match forker {
            Some(forker) => forker.hold(|| self.poll_too_deep(forker, cx)),
            None => self.poll_off_worker(cx),
        }
    }

    /// Goes on in new tasks, which start again from the bottom of a native stack.
    fn poll_too_deep(&mut self, forker: Forker<'_>, cx: &mut Context<'_>) -> Poll<()> {
        let (line, scheduler) = (self.second.line, forker.scheduler());
        let stage = mem::replace(&mut self.stage, Stage::BothStarted);
        if stage == Stage::New {
            forker.defer(
                self.first
                    .spawn(|future| Spawned::create(future, line, scheduler)),
            );
        }
        if matches!(stage, Stage::New | Stage::FirstStarted) {
            self.defer_second(forker);
        }
        self.poll_both(None, cx)
    }

    fn poll_off_worker(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let stage = mem::replace(&mut self.stage, Stage::BothStarted);
        if stage == Stage::New
            && let Some(runtime) = runtime_for_branches()
        {
            let line = self.second.line;
            (self.first).spawn(|future| ((), Spawned::on(&runtime, future, line)));
            (self.second.branch).spawn(|future| ((), Spawned::on(&runtime, future, line)));
        }
        self.poll_both(None, cx)
    }

    #[cold]
    fn defer_second(&mut self, forker: Forker<'_>) {
        forker.defer(self.second.split_off(forker.scheduler()).0);
    }

    /// With a `forker`, it may yield at the end.
    #[cold]
    #[inline(never)]
    fn poll_both(&mut self, forker: Option<Forker<'_>>, cx: &mut Context<'_>) -> Poll<()> {
        self.stage = Stage::BothStarted;
        // SAFETY: the stage is `BothStarted`.
        unsafe {
            self.first.advance(Interest::AnyEnd, cx);
            ready!(self.poll_second(cx));
        }
        if forker.is_some_and(Forker::slice_is_over) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        Poll::Ready(())
    }

    /// # Safety
    ///
    /// The stage is `BothStarted`.
    unsafe fn poll_second(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let is_first_done = self.first.is_done();
        // SAFETY: by the contract.
        unsafe { self.second.branch.advance(interest(is_first_done), cx) };
        if is_first_done && self.second.branch.is_done() {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}
