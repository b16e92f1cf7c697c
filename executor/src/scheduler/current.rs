//! What running work can ask about, and of, the thread that it is on.

use std::task::{Context, Poll};
use std::thread::panicking;

use scopeguard::defer;

use super::role::Proxy;
use super::threads::Afterwards;
use super::{Phase, Role, Runner};
use crate::bridge;
use crate::job::{Kind, Place, Running};
use crate::sync::OsThread;
use crate::tls::stack::{self, NoSuspending};

/// The index of the worker that this thread is, or stands for.
pub(crate) fn worker_index() -> Option<usize> {
    Role::with(|role| match role {
        Role::Proxy(proxy) => Some(proxy.worker.into()),
        Role::Caller(_) => bridge::is_on_core().then_some(0),
        _ => role.runner().filter(|it| it.polls_jobs).map(|it| it.index),
    })
}

/// The number of workers of the runtime that this thread runs jobs for.
pub(crate) fn worker_count() -> Option<usize> {
    Role::with(|role| match role {
        Role::Proxy(proxy) => Some(proxy.workers.into()),
        _ => role.runner().map(|it| it.scheduler.workers.len()),
    })
}

/// Whether this thread runs jobs for a runtime that is shutting down.
pub(crate) fn is_shutting_down() -> bool {
    on_runner(|runner| runner.scheduler.is_closed()) == Some(true)
}

/// Whether this thread covers for a worker that has stalled.
pub(crate) fn is_backup() -> bool {
    on_runner(|runner| runner.is_backup) == Some(true)
}

/// Whether this runner is driving tokio between two polls. `None` on other threads.
pub(crate) fn is_driving_tokio() -> Option<bool> {
    on_runner(|it| it.scheduler.is_serial() && it.shared.stats.phase() != Phase::Jobs)
}

/// Whether this thread runs the tasks of a current-thread runtime.
pub(crate) fn is_sole_task_thread() -> bool {
    Role::with(|role| match role {
        Role::Caller(_) => true,
        _ => role.runner().is_some_and(|it| it.is_caller.get()),
    })
}

/// The thread that executes the caller, which need not be the one whose thread-locals it has.
pub(crate) fn os_thread() -> OsThread {
    on_runner(|runner| runner.shared.probe.thread()).unwrap_or_else(OsThread::current)
}

fn on_runner<R>(action: impl FnOnce(&Runner) -> R) -> Option<R> {
    Role::with(|role| role.runner().map(action))
}

/// The runner, if this thread is one that jobs can be pinned to.
fn resident(role: Role<'_>) -> Option<&Runner> {
    let is_green = || Running::with(|job| job.is_some_and(|it| it.route().is(Kind::Green)));
    (role.active_runner()).filter(|it| it.is_home.get() || it.is_caller.get() && !is_green())
}

fn with_workers_job<R>(action: impl FnOnce(&Runner, Running<'_>) -> R) -> Option<R> {
    Role::with(|role| {
        let runner = resident(role)?;
        if runner.is_caller.get() {
            runner.scheduler.note_pinned_task();
        }
        Running::with(|running| Some(action(runner, running?)))
    })
}

/// Has the running job woken once others have run.
#[inline]
pub(crate) fn yield_now(cx: &Context<'_>) {
    let is_tokios = Role::with(|role| {
        if let Role::Worker(worker) = role {
            worker.yielding();
        }
        role.runner().is_none()
    });
    if is_tokios {
        bridge::defer(cx.waker())
    } else {
        cx.waker().wake_by_ref()
    }
}

/// Keeps the running job on this worker from now on.
///
/// # Panics
///
/// Off a home, which `poll_on_worker` rules out.
pub(crate) fn pin() {
    with_workers_job(pin_to).expect("only a worker's job can be pinned");
}

fn pin_to(runner: &Runner, running: Running<'_>) {
    if running.route().place() != Place::Pinned {
        running.set_route(running.route().to(Place::Pinned, runner.index));
        runner.worker.pinned.add(1);
    }
}

/// Lets the running job go anywhere again.
pub(crate) fn unpin() {
    with_workers_job(|runner, running| {
        if running.route().place() == Place::Pinned {
            running.set_route(running.route().to(Place::Anywhere, runner.index));
            runner.worker.pinned.add(-1);
        }
    });
}

/// Pins the running job for life: here, or after one move to a worker that has fewer such jobs.
pub(crate) fn settle(cx: &mut Context<'_>) -> Poll<()> {
    let pinned = with_workers_job(|runner, running| {
        let (scheduler, route) = (&runner.scheduler, running.route());
        let here = runner.worker.pinned.get();
        let is_emptier = |&other: &usize| {
            let other = &scheduler.workers[other];
            other.pinned.get() + (other.inbox.len() as u64) < here
        };
        let may_move = here > 0 && !route.is_settled() && route.place() != Place::Pinned;
        let other =
            may_move.then(|| scheduler.another_worker(runner.index, runner.random_worker()));
        match other.flatten().filter(is_emptier) {
            Some(other) => running.set_route(route.settled().to(Place::Preferably, other)),
            None => pin_to(runner, running),
        }
        running.route().place() == Place::Pinned
    });
    match pinned {
        Some(true) => Poll::Ready(()),
        Some(false) => again(cx),
        None => poll_on_worker(cx),
    }
}

/// Is ready on a worker's home. Elsewhere it sends the running job there, or if that has stalled, to
/// the first worker that comes back.
#[inline]
pub(crate) fn poll_on_worker(cx: &mut Context<'_>) -> Poll<()> {
    let covered = Role::with(|role| match role {
        Role::Worker(worker) if worker.runner.is_home.get() => None,
        _ if resident(role).is_some() => None,
        // Or it would take the job again, in the hope of cancelling it.
        Role::Runner(runner) if runner.is_cancelling.get() => Some((Place::Once, runner.index)),
        _ => role
            .runner()
            .map(|runner| (Place::Preferably, runner.index)),
    });
    let Some((place, worker)) = covered else {
        return Poll::Ready(());
    };
    Running::with(|running| {
        if let Some(job) = running {
            job.set_route(job.route().to(place, worker));
        }
    });
    again(cx)
}

/// Why the running job cannot move.
pub(crate) enum Immovable {
    NoJob,
    Pinned,
    /// It has a stack of its own, which may not switch away.
    Unwinding,
}

/// Is ready on worker `target`, which must exist, and sends the running job there otherwise.
pub(crate) fn poll_move(cx: &mut Context<'_>, target: usize) -> Poll<Result<(), Immovable>> {
    let (takes_jobs, is_there, proxy) = Role::with(|role| {
        let proxy = match role {
            Role::Proxy(proxy) if !proxy.is_blocked => Some(proxy),
            _ => None,
        };
        let takes_jobs = role.active_runner().is_some_and(|it| it.polls_jobs);
        let is_there = resident(role).is_some_and(|it| it.index == target);
        (takes_jobs, is_there, proxy)
    });
    let moves = Running::with(|running| {
        match proxy.zip(running.map(|it| it.route())) {
            Some((proxy, route)) if route.is(Kind::Green) => return Ok(proxy.move_to(target)),
            // A stolen closure keeps its thread, which stands for that worker from now on.
            Some((mut proxy, route)) if route.is_stolen() => {
                proxy.worker = target as u16;
                return Ok(proxy.move_to(target));
            }
            _ => {}
        }
        let running = running.filter(|_| takes_jobs).ok_or(Immovable::NoJob)?;
        match running.route().place() {
            _ if is_there => Ok(false),
            Place::Pinned => Err(Immovable::Pinned),
            _ if running.route().is(Kind::Green) && panicking() => Err(Immovable::Unwinding),
            _ => {
                running.set_route(running.route().to(Place::Once, target));
                Ok(true)
            }
        }
    })?;
    if moves {
        again(cx).map(Ok)
    } else {
        Poll::Ready(Ok(()))
    }
}

fn again(cx: &mut Context<'_>) -> Poll<()> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// Keeps this worker's thread, and so its thread-locals, alive for as long as the process is.
pub(crate) fn keep_thread_alive() {
    on_runner(|runner| runner.afterwards.set(Afterwards::Linger));
}

/// Runs `block`, during which this thread takes no jobs: what it spawns or wakes goes to the others,
/// and it may be covered for at once. The stack cannot suspend meanwhile.
pub(crate) fn while_blocked<R>(block: impl FnOnce() -> R) -> R {
    let reason = &NoSuspending("inside a call that blocks its worker");
    stack::forbidding(reason, || announce_block(block))
}

fn announce_block<R>(block: impl FnOnce() -> R) -> R {
    Role::with(|role| {
        let Some(runner) = role.runner() else {
            let Role::Proxy(proxy) = role else {
                return block();
            };
            let is_blocked = true;
            return Role::Proxy(Proxy {
                is_blocked,
                ..proxy
            })
            .during(block);
        };
        let (scheduler, stats) = (&runner.scheduler, &runner.shared.stats);
        let was_waiting = stats.is_waiting();
        stats.set_waiting(true);
        defer!(stats.set_waiting(was_waiting));
        let Some(dispatcher) = scheduler.dispatcher() else {
            // An idle worker can take the jobs. Only the monitor can find a thread for sockets and timers.
            scheduler.alarm.wake();
            scheduler.wake_helper_for(runner.index, &runner.shared);
            return Role::Blocked(runner).during(|| runner.give_up_core(block));
        };
        if was_waiting || runner.is_caller.get() {
            return block();
        }
        dispatcher.begin_block(runner);
        defer!(dispatcher.end_block(runner));
        Role::Blocked(runner).during(block)
    })
}
