//! Children that borrow from their parent's stack.
//!
//! They are sound because [`scope`] does not return or unwind while a child can still reach what it
//! borrowed, and because a stack that is never resumed is leaked rather than freed.

use std::marker::PhantomData;
use std::panic::RefUnwindSafe;
use std::thread::{Result, panicking};
use std::{fmt, future, io, mem};

use super::abandon::is_shutdown;
use super::builder::{self, Builder};
use super::children::{Children, Membership};
use super::isolated::{self, Isolation};
use super::turn;
use super::{cancel, size, suspend};
use crate::job::JoinHandle;
use crate::runtime;
use crate::scheduler::Scheduler;
use crate::sync::{Arc, Mutex};
use crate::tls::stack::pinned;

/// Runs `f`, which may spawn green threads that borrow local variables, and waits for them all.
///
/// It is [`std::thread::scope`] for green threads. The children are isolated, except that those of an
/// `unsafe` spawn spread over the workers, and each stays where it starts. If `f` panics, or the caller
/// is aborted or shut down, the children are cancelled, and the unwind goes on once they have
/// finished. So if it returns, every child has run to its end.
///
/// # Panics
///
/// Where [`wait`](super::wait) does, and with the payload of a child whose panic was not joined.
///
/// ```
/// use dunlin::green;
///
/// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
/// let body = || {
///     let mut numbers = [1, 2, 3, 4];
///     green::scope(|scope| {
///         for half in numbers.chunks_mut(2) {
///             scope.spawn(|| half.reverse());
///         }
///     });
///     numbers
/// };
/// assert_eq!(green::spawn_isolated(body).await.unwrap(), [2, 1, 4, 3]);
/// # });
/// ```
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    if suspend::check_can_wait("green::scope") {
        suspend::yield_now();
    }
    let scope = Scope {
        parent_unwinds: pinned(panicking),
        parent_ignores_cancellation: suspend::ignores_cancellation(),
        has_contract: has_contract(),
        isolation: isolated::running_isolation(),
        scheduler: pinned(|| runtime::current().into_owned()),
        children: Arc::default(),
        scope: PhantomData,
        env: PhantomData,
    };
    let result = cancel::catch(|| f(&scope));
    let cancelled = wait_for_children(&scope.children, result.is_err());

    match (result, scope.children.take_panic()) {
        (Err(panic), _) if !cancel::is_payload(&*panic) => cancel::resume(panic),
        (_, Some(unwind)) | (Err(unwind), None) => cancel::resume(unwind),
        (Ok(_), None) if cancelled || scope.children.was_cut_short() => give_up(),
        (Ok(output), None) => output,
    }
}

fn has_contract() -> bool {
    let mut has_contract = false;
    turn::with_running(|control| has_contract = control.has_contract);
    has_contract
}

/// Ends a parent that must not go on, because it or one of its children has been cancelled.
#[cold]
fn give_up() -> ! {
    if cancel::POSSIBLE {
        cancel::raise();
    }
    // Only a shutdown leads here, and that leaks the stack once it is suspended.
    suspend::wait(future::pending())
}

/// Returns whether the parent has been cancelled.
///
/// An unwind from here would free what the children borrow; the ABI turns one into an abort.
extern "C" fn wait_for_children(children: &Children, body_unwound: bool) -> bool {
    let mut is_cancelled = false;
    suspend::wait_regardless(|cx, cancelled| {
        is_cancelled = cancelled;
        if cancelled || body_unwound {
            children.cancel();
        }
        if is_shutdown(|it| it.tokio.is_stopping()) && children.has_live_child() {
            turn::with_running(|control| control.cancellation.awaits_child.set(true));
        }
        children.poll_finished(cx)
    });
    is_cancelled
}

/// Spawns the children of a [`scope`]. The lifetimes are those of [`std::thread::Scope`].
pub struct Scope<'scope, 'env: 'scope> {
    children: Arc<Children>,
    scheduler: Arc<Scheduler>,
    // As the scope began.
    parent_unwinds: bool,
    parent_ignores_cancellation: bool,
    // These two are the parent's.
    has_contract: bool,
    isolation: Option<Isolation>,
    // Invariant, or a child could be given a borrow that ends before the scope does.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

// A panic leaves nothing half done that a shared reference could see.
impl RefUnwindSafe for Scope<'_, '_> {}

impl<'scope> Scope<'scope, '_> {
    /// Starts a child, which may borrow anything that outlives the scope.
    ///
    /// # Panics
    ///
    /// If no stack or thread can be had. [`Builder::spawn_scoped`] returns that as an error.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        builder::or_panic(Builder::new().spawn_scoped(self, f))
    }

    #[track_caller]
    fn start(&self, child: Child, builder: Builder) -> io::Result<JoinHandle<()>> {
        let isolation = builder.isolation.or(self.isolation);
        // The waits of an unwind may block a worker's home, and there may be only one.
        let is_isolated =
            isolation.is_some() || !self.has_contract || self.parent_unwinds || pinned(panicking);
        let mut label = builder.into_label(if is_isolated {
            pinned(size::isolated)
        } else {
            size::SMALL
        });
        if self.parent_ignores_cancellation || suspend::ignores_cancellation() {
            label.canceller = Some(self.children.clone());
        }
        let (scheduler, body) = (&self.scheduler, || child.run());
        pinned(|| {
            let job = if is_isolated {
                isolated::start(scheduler, body, label, isolation)
            } else {
                builder::start::<_, _, false>(scheduler, body, label)
            }?;
            self.children.register(job.abort_handle());
            Ok(job)
        })
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl Builder {
    /// Like [`Scope::spawn`], with these settings.
    ///
    /// # Errors
    ///
    /// As for [`Builder::spawn_isolated`].
    ///
    /// ```
    /// use dunlin::green::{self, Builder};
    ///
    /// # dunlin::runtime::Runtime::new().unwrap().block_on(async {
    /// let body = || {
    ///     let text = String::from("borrowed");
    ///     green::scope(|scope| {
    ///         let child = Builder::new().name("counter").spawn_scoped(scope, || text.len());
    ///         child.unwrap().join().unwrap()
    ///     })
    /// };
    /// assert_eq!(green::spawn_isolated(body).await.unwrap(), 8);
    /// # });
    /// ```
    #[track_caller]
    pub fn spawn_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let outcome = Arc::new(Outcome {
            result: Mutex::new(None),
            children: Arc::clone(&scope.children),
        });
        let theirs = Arc::clone(&outcome);
        let body: Body<'scope> = Box::new(move || {
            let result = cancel::catch(f);
            if !is_cancellation(&result) {
                theirs.children.report_completion();
            }
            *theirs.result.lock() = Some(result);
        });
        let child = Child {
            // SAFETY: the scope outlasts the membership, and a `Child` drops that after its body.
            body: unsafe { mem::transmute::<Body<'scope>, Body<'static>>(body) },
            membership: scope.children.admit(),
        };
        let job = scope.start(child, self)?;
        scope.children.report_spawn();
        Ok(ScopedJoinHandle {
            job,
            outcome,
            scope: PhantomData,
        })
    }
}

type Body<'scope> = Box<dyn FnOnce() + Send + 'scope>;

/// A child that has not run yet. The order of the fields is their order of dropping.
struct Child {
    body: Body<'static>,
    membership: Membership,
}

impl Child {
    fn run(self) {
        let _membership = self.membership;
        (self.body)();
    }
}

fn is_cancellation<T>(result: &Result<T>) -> bool {
    matches!(result, Err(payload) if cancel::is_payload(&**payload))
}

/// How a child ended. The child and its handle share it, and both are gone before the scope ends.
struct Outcome<T> {
    result: Mutex<Option<Result<T>>>,
    children: Arc<Children>,
}

impl<T> Drop for Outcome<T> {
    fn drop(&mut self) {
        let result = self.result.lock().take();
        if let Some(Err(panic)) = result
            && !cancel::is_payload(&*panic)
        {
            self.children.report_panic(panic);
        }
    }
}

/// The right to join a child of a [`scope`]. Dropping it leaves the child to the scope.
pub struct ScopedJoinHandle<'scope, T> {
    job: JoinHandle<()>,
    outcome: Arc<Outcome<T>>,
    scope: PhantomData<&'scope ()>,
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the child, and returns its result or the payload of its panic.
    ///
    /// # Panics
    ///
    /// Where [`wait`](super::wait) does.
    #[track_caller]
    pub fn join(self) -> Result<T> {
        // The body catches every unwind, so all that the job can add is that it never ran.
        drop(suspend::wait(self.job));
        let result = self.outcome.result.lock().take();
        let result = result.unwrap_or_else(|| Err(cancel::payload()));
        if is_cancellation(&result) {
            // Whatever cancelled the child is cancelling its joiner too: let that arrive first.
            suspend::yield_now();
        }
        result
    }

    /// Whether the child has finished, so that [`join`](Self::join) would not wait.
    pub fn is_finished(&self) -> bool {
        self.job.is_finished()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").finish_non_exhaustive()
    }
}
