//! Tasks that borrow from the coroutine that spawns them.
//!
//! `frame::supervisor` has the argument that a scope always ends before its borrows do. This module
//! ends the children by then: `shared` lists them, and `child` lets any thread drop one.

mod child;
mod in_child;
mod shared;

use std::fmt;
use std::marker::PhantomData;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use self::child::Claim;
use self::shared::Shared;
use crate::bridge::budget;
use crate::frame::{Children, Orphan};
use crate::job::{Id, Interest, JoinError, Payload, is_bulky};
use crate::scheduler::closing;
use crate::sync::Arc;

/// Runs a block that spawns tasks which borrow local variables, and then awaits them all.
///
/// It is written like a closure, but the block is part of the function: it can `.await`, and `?`,
/// `return` and `break` leave it. The name between the bars is a [`&Scope`](crate::task::Scope), and the
/// macro's value is the block's.
///
/// It must stand directly in the body of a [`#[coroutine]`](macro@crate::coroutine) whose parameters
/// are all `'static`, or of `#[dunlin::main]` or `#[dunlin::test]`.
///
/// ```
/// #[dunlin::coroutine]
/// async fn lengths(words: Vec<String>) -> Vec<usize> {
///     let mut lengths = vec![0; words.len()];
///     dunlin::task::scope!(|scope| {
///         for (word, length) in words.iter().zip(&mut lengths) {
///             scope.spawn(async { *length = word.len() });
///         }
///     });
///     lengths
/// }
///
/// # #[dunlin::main] async fn main() {
/// assert_eq!(lengths(vec!["knot".into(), "dunlin".into()]).await, [4, 6]);
/// # }
/// ```
///
/// If the block is left early, or the coroutine is dropped, the children and their results are
/// dropped on the spot. That blocks the thread until any poll of a child that is in progress is over.
///
/// # Panics
///
/// With the payload of a child whose panic is not taken from its handle: at whichever await the block
/// has reached, once the handle has been dropped, and otherwise at the end. Also if a shutdown has
/// dropped a child, and not the parent.
#[doc(hidden)]
#[macro_export]
macro_rules! __task_scope {
    (@rewritten $local:ident, $name:ident, $block:expr) => {
        $local!($crate::task::Scope<'_>, $name, $block)
    };
    (@rewritten $error:expr) => {
        $error
    };
    ($($misplaced:tt)*) => {
        ::core::compile_error!(
            "write `task::scope!(|scope| { .. })`, under that name, directly in the body of a \
             `#[dunlin::coroutine]`, `#[dunlin::main]` or `#[dunlin::test]`; if this is a plain \
             `async fn`, put `#[dunlin::coroutine]` on it"
        )
    };
}

/// Spawns the children of a [`scope!`](crate::task::scope), which may borrow whatever lasts for `'env`.
///
/// Children and helper functions can spawn more, through a reference or a clone.
///
/// ```
/// use dunlin::task::Scope;
/// use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
///
/// fn visit<'env>(scope: &Scope<'env>, depth: u32, count: &'env AtomicU32) {
///     let inner = scope.clone();
///     scope.spawn(async move {
///         count.fetch_add(1, Relaxed);
///         (0..depth).for_each(|depth| visit(&inner, depth, count));
///     });
/// }
///
/// # #[dunlin::main] async fn main() {
/// let count = AtomicU32::new(0);
/// dunlin::task::scope!(|scope| visit(scope, 10, &count));
/// assert_eq!(count.into_inner(), 1024);
/// # }
/// ```
#[derive(Clone)]
pub struct Scope<'env> {
    shared: Arc<Shared>,
    /// Invariant, or a child could be given a borrow that ends before the scope does.
    env: PhantomData<fn(&'env ()) -> &'env ()>,
}

impl UnwindSafe for Scope<'_> {}
impl RefUnwindSafe for Scope<'_> {}

impl<'env> Scope<'env> {
    /// Runs `future` as a task, which any worker may resume, with the caller's priority and in its
    /// `tracing` span. After [`cancel`](Self::cancel), it drops the future instead.
    ///
    /// On a thread that has no runtime, it uses the one in which the scope began.
    ///
    /// # Panics
    ///
    /// If there is no runtime, of dunlin's or of tokio's, or if this is a clone that has outlived a
    /// scope which ran to its end.
    #[inline]
    #[track_caller]
    pub fn spawn<F>(&self, future: F) -> ScopedJoinHandle<'env, F::Output>
    where
        F: Future + Send + 'env,
        F::Output: Send + 'env,
    {
        // SAFETY: `'env` outlasts the guard that ends or cancels this scope.
        let claim = unsafe {
            if const { is_bulky::<F>() } {
                child::spawn(&self.shared, Box::pin(future))
            } else {
                child::spawn(&self.shared, future)
            }
        };
        ScopedJoinHandle {
            claim,
            is_cancelled: false,
            env: PhantomData,
        }
    }

    /// Aborts every child, and any that is spawned later. The block goes on, and its end waits until
    /// they have been dropped. Those that have finished keep their results.
    pub fn cancel(&self) {
        self.shared.abort_all();
    }
}

// SAFETY: `env` is invariant. Both methods have `Shared` refuse further children, and see each of the
// others without its future.
unsafe impl Children for Scope<'_> {
    #[inline]
    fn new() -> Self {
        Self {
            shared: Arc::new(Shared::new()),
            env: PhantomData,
        }
    }

    fn poll_end(&self, cx: &mut Context<'_>) -> Poll<()> {
        self.shared.poll_end(cx)
    }

    fn cancel(&self, may_panic: bool) {
        self.shared.cancel(may_panic);
    }

    fn register(&self, cx: &mut Context<'_>) {
        self.shared.register(cx);
    }

    fn take_panic(&self) -> Option<Payload> {
        self.shared.take_panic()
    }

    fn is_in_child(&self) -> bool {
        in_child::is_in_child_of(&self.shared)
    }

    fn drop_after_child(&self, orphan: Orphan) {
        in_child::drop_after_child_of(&self.shared, orphan);
    }
}

impl fmt::Debug for Scope<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

/// Awaits the result of a scope's child, as a [`JoinHandle`](super::JoinHandle) does.
///
/// Dropping it lets the child run on, and leaves its panic to the scope. If it outlives a scope that
/// ran to its end, it still has the result.
pub struct ScopedJoinHandle<'env, T> {
    claim: Claim<T>,
    is_cancelled: bool,
    env: PhantomData<&'env ()>,
}

impl<T> Unpin for ScopedJoinHandle<'_, T> {}
impl<T> UnwindSafe for ScopedJoinHandle<'_, T> {}
impl<T> RefUnwindSafe for ScopedJoinHandle<'_, T> {}

impl<T> ScopedJoinHandle<'_, T> {
    /// As [`JoinHandle::abort`](super::JoinHandle::abort).
    pub fn abort(&self) {
        self.claim.abort();
    }

    /// As [`JoinHandle::is_finished`](super::JoinHandle::is_finished).
    pub fn is_finished(&self) -> bool {
        self.claim.is_finished()
    }

    /// The child's id.
    pub fn id(&self) -> Id {
        self.claim.task.id()
    }
}

impl<T> Future for ScopedJoinHandle<'_, T> {
    type Output = Result<T, JoinError>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if self.is_cancelled {
            if closing::hides_cancellation(cx) {
                return Poll::Pending;
            }
            return Poll::Ready(Err(JoinError::new(self.id(), None)));
        }
        assert!(
            !self.claim.is_used(),
            "`ScopedJoinHandle` polled after it gave its result"
        );
        ready!(budget::spend(cx, |cx| {
            if self.claim.is_finished() {
                return Poll::Ready(());
            }
            self.claim.task.poll_for(Interest::AnyEnd, cx).map(drop)
        }));
        if let Some(outcome) = self.claim.take() {
            return Poll::Ready(outcome.map_err(|panic| panic.error));
        }
        // If a sibling's panic is the cause, that ends the parent before it can see this.
        self.is_cancelled = true;
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle")
            .field("id", &self.id())
            .finish()
    }
}
