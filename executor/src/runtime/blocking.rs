//! Runs a function that blocks: on one of tokio's blocking threads, inside an ordinary cell, or in place.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::runtime::{Handle as TokioHandle, RuntimeFlavor};

use super::{Handle, carrier, context};
use crate::bridge::{self, budget};
use crate::job::{Job, JoinHandle, Kind, Origin, Priority, Running, Work};
use crate::scheduler::current;
use crate::scheduler::threads::no_thread;
use crate::tls::stack::{self, NoSuspending};

struct Function<F>(Option<F>);

impl<F> Unpin for Function<F> {}

impl<F, R> Work for Function<F>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    type Output = R;

    const KIND: Kind = Kind::Blocking;

    fn resume(mut self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<R> {
        Poll::Ready(self.0.take().expect("blocking work runs once")())
    }
}

/// Cancels the job if the pool drops it unrun.
struct Waiting(Option<Job>);

impl Waiting {
    fn run(mut self) {
        if let Some(mut job) = self.0.take() {
            job.set_route(job.route().started());
            job.run_to_end(false);
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0
            .take()
            .into_iter()
            .for_each(|job| job.run_to_end(true));
    }
}

impl Handle {
    pub(crate) fn spawn_function<F, R>(
        &self,
        function: F,
        origin: Origin,
        priority: Option<Priority>,
    ) -> io::Result<JoinHandle<R>>
    where
        F: FnOnce() -> R + Send + 'static,
        R: Send + 'static,
    {
        let (mut job, handle) = self.scheduler().create(Function(Some(function)), origin);
        self.scheduler().prioritise(&mut job, priority);
        // tokio keeps a job that it had no thread for.
        self.send_to_thread(job).inspect_err(|_| handle.abort())?;
        Ok(handle)
    }

    /// Never inlined, because it uses foreign thread-locals for a stack that may move.
    #[inline(never)]
    fn send_to_thread(&self, job: Job) -> io::Result<()> {
        let scheduler = self.scheduler();
        let tokio = (scheduler.tokio.handle())
            .expect("`spawn_blocking` needs tokio, and there is none under loom");
        if scheduler.is_closed() {
            scheduler.refuse(job);
            return Ok(());
        }
        let (handle, job) = (self.clone(), Waiting(Some(job)));
        let run = move || {
            // The thread may have run a worker, until `block_in_place` took its core.
            handle.0.cpus.iter().for_each(|cpus| cpus.follow(None));
            context::lend(&handle, || job.run());
        };
        try_spawn_blocking(tokio, run)
    }
}

/// Runs `function` in the current runtime's blocking pool, or else in the current tokio runtime's.
#[track_caller]
pub(crate) fn spawn_function<F, R>(
    function: F,
    origin: Origin,
    priority: Option<Priority>,
) -> io::Result<JoinHandle<R>>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    if let Some(runtime) = context::try_current() {
        return runtime.spawn_function(function, origin, priority);
    }
    let tokio = carrier::current_tokio();
    let (job, handle) = carrier::reserve().fill(Function(Some(function)), origin);
    send_to_tokio(&tokio, Waiting(Some(job))).inspect_err(|_| handle.abort())?;
    Ok(handle)
}

/// Never inlined, because it uses foreign thread-locals for a stack that may move.
#[inline(never)]
fn send_to_tokio(tokio: &TokioHandle, job: Waiting) -> io::Result<()> {
    try_spawn_blocking(tokio, || job.run())
}

/// tokio's stable interface panics when the system refuses it a thread.
fn try_spawn_blocking(tokio: &TokioHandle, run: impl FnOnce() + Send + 'static) -> io::Result<()> {
    catch_unwind(AssertUnwindSafe(|| drop(tokio.spawn_blocking(run))))
        .map_err(|_| no_thread(io::Error::other("the blocking pool has none")))
}

/// Runs `block` on this thread, while others cover for it.
#[inline(never)]
#[track_caller]
pub(crate) fn block_in_place<R>(block: impl FnOnce() -> R) -> R {
    let barrier = crate::tls::barrier();
    assert!(
        !current::is_sole_task_thread(),
        "`block_in_place` needs a multi-threaded runtime: on a current-thread one, no other thread \
         can run the tasks. Use `spawn_blocking`"
    );
    let reason = &NoSuspending("inside `block_in_place`");
    let block = || stack::without_suspending(barrier, reason, block);
    let can_step_out = can_step_out();
    while_blocked(|| match can_step_out {
        true => bridge::block_in_place(block),
        false => budget::unlimited(block),
    })
}

/// As `current::while_blocked`, for a call that may wait on tokio's timers, which panic once it has stopped.
#[inline(never)]
pub(super) fn while_blocked<R>(block: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(|| current::while_blocked(block))).unwrap_or_else(|panic| {
        let hook = |it: &Handle| Some(it.scheduler().green_hooks.get()?.after_panic);
        let after_panic = context::try_current().as_deref().and_then(hook);
        after_panic.into_iter().for_each(|hook| hook());
        resume_unwind(panic)
    })
}

/// Whether tokio lets this thread step out of its context. It does except in the tasks of a
/// current-thread runtime, which it has no way to ask about.
fn can_step_out() -> bool {
    // The flavour would mislead: a serial scheduler polls its jobs outside its current-thread tokio.
    if let Some(is_driving) = current::is_driving_tokio() {
        return !is_driving;
    }
    let is_multi_thread = |tokio: TokioHandle| tokio.runtime_flavor() == RuntimeFlavor::MultiThread;
    context::is_in_block_on()
        || Running::with(|running| running.is_some_and(|job| job.route().is(Kind::Blocking)))
        || context::try_current().is_some_and(|runtime| runtime.scheduler().owns_thread())
        || TokioHandle::try_current().is_ok_and(is_multi_thread)
}
