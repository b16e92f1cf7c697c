//! A fork into any number of branches.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{mem, vec};

use futures_util::future::{self, BoxFuture};

use super::branch::{Line, SlicesPassed, Spawned, interest, runtime_for_branches};
use crate::job::Job;
use crate::scheduler::{Forker, Opening, Scheduler, Stealable};
use crate::sync::Arc;

/// Runs the futures concurrently, and in parallel as far as workers are free, as [`join`](super::join)
/// does. The outputs are in the futures' order.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// let squares = dunlin::fork::join_all((1..=4).map(|n| async move { n * n })).await;
/// assert_eq!(squares, [1, 4, 9, 16]);
/// # }
/// ```
#[inline]
#[track_caller]
pub fn join_all<I, F>(futures: I) -> JoinAll<F>
where
    I: IntoIterator<Item = F>,
    F: Future<Output: Send + 'static> + Send + 'static,
{
    JoinAll::new(Vec::from_iter(futures).into_iter(), Location::caller())
}

pin_project_lite::pin_project! {
    /// The future of [`join_all`].
    ///
    /// It has a name so that its type does not carry the iterator's, which may borrow.
    #[must_use = "futures do nothing unless they are awaited"]
    pub struct JoinAll<F: Future> {
        outputs: Vec<F::Output>,
        #[pin]
        current: Option<F>,
        rest: Rest<F>,
        slices_passed: SlicesPassed,
        // It is a task, so no other stack would have more room for it.
        is_task: bool,
        has_ended: bool,
    }
}

/// The branches after the current one.
struct Rest<F: Future> {
    unstarted: vec::IntoIter<F>,
    /// Runs of branches that were split off the back of `unstarted`, so the last run is first.
    tails: Vec<Tail<F::Output>>,
    line: Line,
}

enum Tail<T> {
    Spawned(Spawned<Vec<T>>),
    /// Outside a runtime.
    Local(BoxFuture<'static, Vec<T>>),
    Done(Vec<T>),
}

impl<F: Future<Output: Send + 'static> + Send + 'static> Rest<F> {
    #[inline]
    fn is_all_started(&self) -> bool {
        self.unstarted.len() == 0
    }

    fn spawn_from(&mut self, start: usize, scheduler: &Arc<Scheduler>) -> Job {
        let count = self.unstarted.len() - start;
        let mut tail = Vec::from_iter(self.unstarted.by_ref().rev().take(count));
        tail.reverse();
        let mut run = JoinAll::new(tail.into_iter(), self.line);
        run.is_task = true;
        let (job, task) = Spawned::create(run, self.line, scheduler);
        self.tails.push(Tail::Spawned(task));
        job
    }

    /// Makes tasks of all unstarted branches. Halving keeps the tree of tasks shallow.
    #[cold]
    fn defer(&mut self, forker: Forker<'_>) {
        let halves = std::iter::from_fn(|| {
            (!self.is_all_started()).then(|| self.split_off(forker.scheduler()).0)
        });
        Vec::from_iter(halves)
            .into_iter()
            .rev()
            .for_each(|job| forker.defer(job));
    }

    /// Moves the results that are next in order to `outputs`, while `is_next` says that nothing comes
    /// before the tails. Polls the other tails too, so that a panic in any is noticed.
    #[cold]
    fn collect_tails(
        &mut self,
        mut is_next: bool,
        outputs: &mut Vec<F::Output>,
        cx: &mut Context<'_>,
    ) {
        for index in (0..self.tails.len()).rev() {
            let poll = match &mut self.tails[index] {
                Tail::Spawned(task) => task.poll(interest(is_next), cx),
                Tail::Local(futures) => futures.as_mut().poll(cx),
                Tail::Done(results) => Poll::Ready(mem::take(results)),
            };
            match poll {
                Poll::Ready(results) if is_next => {
                    self.tails.pop();
                    outputs.extend(results);
                }
                Poll::Ready(results) => self.tails[index] = Tail::Done(results),
                Poll::Pending => is_next = false,
            }
        }
    }
}

impl<F: Future<Output: Send + 'static> + Send + 'static> Stealable for Rest<F> {
    fn split_off(&mut self, scheduler: &Arc<Scheduler>) -> (Job, bool) {
        let job = self.spawn_from(self.unstarted.len() / 2, scheduler);
        (job, !self.is_all_started())
    }
}

impl<F: Future<Output: Send + 'static> + Send + 'static> JoinAll<F> {
    #[inline]
    fn new(unstarted: vec::IntoIter<F>, line: Line) -> Self {
        Self {
            outputs: Vec::with_capacity(unstarted.len()),
            current: None,
            rest: Rest {
                unstarted,
                tails: Vec::new(),
                line,
            },
            slices_passed: SlicesPassed::default(),
            is_task: false,
            has_ended: false,
        }
    }

    /// Runs the branches one after another, for as long as each is ready at once. It is pending only
    /// if it yields between two of them.
    #[inline]
    fn advance(self: Pin<&mut Self>, opening: &Opening<'_>, cx: &mut Context<'_>) -> Poll<()> {
        let (mut this, forker) = (self.project(), opening.forker());
        let mut must_yield = this.current.is_none() && opening.slice_is_over();
        while !must_yield {
            if this.current.is_none() {
                this.current.set(this.rest.unstarted.next());
            }
            let Some(current) = this.current.as_mut().as_pin_mut() else {
                return Poll::Ready(());
            };
            let poll = if this.rest.is_all_started() {
                current.poll(cx)
            } else {
                opening.offer(this.rest, || current.poll(cx))
            };
            let Poll::Ready(output) = poll else {
                if !this.rest.is_all_started() && !this.slices_passed.may_wait(forker, cx) {
                    this.rest.defer(forker);
                }
                return Poll::Ready(());
            };
            this.current.set(None);
            this.outputs.push(output);
            must_yield = opening.slice_is_over_between_branches();
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    /// Hands on the unstarted branches, because this thread cannot offer them.
    #[cold]
    fn advance_without_offers(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        hand_on: impl FnOnce(&mut Rest<F>),
    ) {
        let mut this = self.project();
        if !this.rest.is_all_started() {
            hand_on(this.rest);
        }
        if let Some(Poll::Ready(output)) = this
            .current
            .as_mut()
            .as_pin_mut()
            .map(|current| current.poll(cx))
        {
            this.current.set(None);
            this.outputs.push(output);
        }
    }

    /// Runs one branch and defers the others, on a stack that has no room for even one fork.
    #[cold]
    #[inline(never)]
    fn poll_cramped(
        mut self: Pin<&mut Self>,
        forker: Forker<'_>,
        cx: &mut Context<'_>,
    ) -> Poll<Vec<F::Output>> {
        let mut this = self.as_mut().project();
        if this.current.is_none() {
            this.current.set(this.rest.unstarted.next());
        }
        self.as_mut()
            .advance_without_offers(cx, |rest| rest.defer(forker));
        self.finish(cx)
    }

    #[inline]
    fn finish(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Vec<F::Output>> {
        let this = self.project();
        let is_own_part_done = this.current.is_none() && this.rest.is_all_started();
        if !this.rest.tails.is_empty() {
            this.rest.collect_tails(is_own_part_done, this.outputs, cx);
        }
        if !is_own_part_done || !this.rest.tails.is_empty() {
            return Poll::Pending;
        }
        *this.has_ended = true;
        Poll::Ready(mem::take(this.outputs))
    }
}

impl<F: Future<Output: Send + 'static> + Send + 'static> Future for JoinAll<F> {
    type Output = Vec<F::Output>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        assert!(!self.has_ended, "`fork::join_all` polled after it ended");
        Forker::with(|forker| match forker.map(Forker::opening) {
            Some(Ok(opening)) => {
                ready!(self.as_mut().advance(&opening, cx));
                self.finish(cx)
            }
            Some(Err(forker)) if self.is_task => forker.hold(|| self.poll_cramped(forker, cx)),
            // Too deep: go on in a new task, from the bottom of a native stack.
            Some(Err(forker)) => {
                let defer =
                    |rest: &mut Rest<F>| forker.defer(rest.spawn_from(0, forker.scheduler()));
                forker.hold(|| self.as_mut().advance_without_offers(cx, defer));
                self.finish(cx)
            }
            None => {
                self.as_mut().advance_without_offers(cx, |rest| {
                    let (futures, line) = (mem::take(&mut rest.unstarted), rest.line);
                    rest.tails.push(match runtime_for_branches() {
                        Some(runtime) => {
                            Tail::Spawned(Spawned::on(&runtime, Self::new(futures, line), line))
                        }
                        None => Tail::Local(Box::pin(future::join_all(futures))),
                    });
                });
                self.finish(cx)
            }
        })
    }
}

impl<F: Future> std::fmt::Debug for JoinAll<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("JoinAll").finish_non_exhaustive()
    }
}
