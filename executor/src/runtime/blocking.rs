//! Runs a function that blocks: on one of tokio's blocking threads, inside an ordinary cell, or in place.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::task::{Context, Poll, Waker};

use scopeguard::{ScopeGuard, guard};
use tokio::runtime::Handle as TokioHandle;

use super::carrier;
use crate::bridge::{self, budget};
use crate::compute::closures;
use crate::job::{Function, Job, JoinHandle, Kind, Origin, Priority, Running};
use crate::scheduler::threads::no_thread;
use crate::scheduler::{Scheduler, context, current};
use crate::serial::{AsSerial, ClockHold};
use crate::sync::{Arc, Signal};
use crate::tls::stack::{self, NoSuspending};

/// Runs `function` in the blocking pool of `scheduler`, or else of the current runtime, or else of the
/// current tokio runtime.
#[track_caller]
pub(crate) fn spawn_function<F, R>(
    scheduler: Option<&Arc<Scheduler>>,
    function: F,
    origin: Origin,
    priority: Option<Priority>,
) -> io::Result<JoinHandle<R>>
where
    F: FnOnce() -> R + Send + 'static,
    R: Send + 'static,
{
    let (work, current) = (Function(Some(function)), || {
        Some(context::scheduler()?.into_owned())
    });
    let (sent, handle) = if let Some(scheduler) = scheduler.cloned().or_else(current) {
        let (mut job, handle) = scheduler.create(work, origin);
        scheduler.prioritise(&mut job, priority);
        (send_to_pool(&scheduler, job), handle)
    } else {
        let tokio = carrier::current_tokio();
        let (job, handle) = carrier::reserve().fill(work, origin);
        (try_spawn_blocking(&tokio, run_or_cancel(job)), handle)
    };
    // tokio keeps a job that it had no thread for.
    sent.inspect_err(|_| handle.abort())?;
    Ok(handle)
}

fn send_to_pool(scheduler: &Arc<Scheduler>, job: Job) -> io::Result<()> {
    let tokio = (scheduler.tokio.handle())
        .expect("`spawn_blocking` needs tokio, and there is none under loom");
    if scheduler.is_closed() {
        scheduler.refuse(job);
        return Ok(());
    }
    let (scheduler, run) = (scheduler.clone(), run_or_cancel(job));
    try_spawn_blocking(tokio, move || {
        // The thread may have run a worker, until `block_in_place` took its core.
        if let Some(it) = &scheduler.config.cpus {
            it.follow(None);
        }
        context::with_current(&scheduler, run);
    })
}

/// A closure that runs the job, and cancels it if the pool drops that unrun.
fn run_or_cancel(job: Job) -> impl FnOnce() + Send {
    let job = guard(job, |job| job.run_to_end(true));
    move || {
        let mut job = ScopeGuard::into_inner(job);
        job.set_route(job.route().started());
        job.run_to_end(false);
    }
}

/// tokio's stable interface panics when the system refuses it a thread.
///
/// Never inlined, because it uses foreign thread-locals for a stack that may move.
#[inline(never)]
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
    closures::note_new_context();
    while_blocked(|| {
        if can_step_out {
            bridge::block_in_place(block)
        } else {
            budget::unlimited(block)
        }
    })
}

/// Blocks until `poll` is ready, while others cover for this thread if any can. Unlike `block_on`, it
/// works anywhere and drives nothing, so the wake must come from another thread.
#[inline(never)]
pub(crate) fn block_until(poll: impl FnMut(&mut Context<'_>) -> Poll<()>) {
    let wait = || poll_on_this_thread(poll, |signal, _| signal.wait(None));
    if context::scheduler().is_none() && bridge::is_in_multi_thread_tokio() {
        bridge::try_block_in_place(wait);
    } else {
        current::while_blocked(wait);
    }
}

/// Polls until `poll` is ready, and calls `sleep` in between, with the signal that a wake notifies. A
/// paused clock stands still whenever `poll` could go on.
pub(crate) fn poll_on_this_thread<T>(
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    mut sleep: impl FnMut(&Arc<Signal>, &ClockHold),
) -> T {
    let (signal, scheduler) = (Arc::<Signal>::default(), context::scheduler());
    let waker = Waker::from(signal.clone());
    let serial = scheduler.as_deref().and_then(AsSerial::of);
    let hold = serial.map(AsSerial::hold_clock).unwrap_or_default();
    loop {
        if let Poll::Ready(output) = hold.poll(&mut Context::from_waker(&waker), &mut poll) {
            return output;
        }
        sleep(&signal, &hold);
    }
}

/// As `current::while_blocked`, for a call that may wait on tokio's timers, which panic once it has stopped.
#[inline(never)]
pub(super) fn while_blocked<R>(block: impl FnOnce() -> R) -> R {
    catch_unwind(AssertUnwindSafe(|| current::while_blocked(block))).unwrap_or_else(|panic| {
        if let Some(hook) =
            context::scheduler().and_then(|it| Some(it.green_hooks.get()?.after_panic))
        {
            hook();
        }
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
    context::is_in_block_on()
        || Running::with(|running| running.is_some_and(|job| job.route().is(Kind::Blocking)))
        || context::scheduler().is_some_and(|it| it.owns_thread())
        || bridge::is_in_multi_thread_tokio()
}
