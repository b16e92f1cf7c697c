//! What running work can ask about, and of, the thread that it is on.
#![allow(dead_code, reason = "each feature uses its own subset")]

use std::task::{Context, Poll};
use std::thread::panicking;

use super::lend::Proxy;
use super::role::Role;
use super::runner::Runner;
use super::threads::Afterwards;
use crate::bridge;
use crate::job::{Kind, Place, Running};
use crate::tls::stack::{self, NoSuspending};

/// The index of the worker that this thread is, or covers for.
pub(crate) fn worker_index() -> Option<usize> {
    Role::with(|role| match role {
        Role::Serial(thread) => thread.worker_index(),
        Role::Helper(_) => Some(Proxy::current()?.worker),
        Role::Caller(_) => bridge::is_on_core().then_some(0),
        _ => role.runner().map(|runner| runner.index),
    })
}

/// The number of workers of the runtime that this thread runs jobs for.
pub(crate) fn worker_count() -> Option<usize> {
    on_runner(|runner| runner.scheduler.workers.len()).or_else(|| Some(Proxy::current()?.workers))
}

/// Whether this thread runs jobs for a runtime that is shutting down.
pub(crate) fn is_shutting_down() -> bool {
    on_runner(|runner| runner.scheduler.is_closed()) == Some(true)
}

/// Whether this thread covers for a worker that has stalled.
pub(crate) fn is_backup() -> bool {
    Role::with(|role| match role {
        Role::Serial(thread) => thread.is_backup(),
        _ => matches!(role, Role::Backup(_)),
    })
}

/// Whether this thread is driving the tokio of a serial scheduler. `None` if it runs no jobs.
pub(crate) fn is_driving_tokio() -> Option<bool> {
    Role::with(|role| match role {
        Role::Serial(thread) => Some(thread.is_driving.get()),
        _ => role.runner().map(|_| false),
    })
}

/// Whether this thread runs the tasks of a current-thread runtime.
pub(crate) fn is_sole_task_thread() -> bool {
    Role::with(|role| match role {
        Role::Serial(thread) => thread.is_sole_task_thread(),
        Role::Caller(_) => true,
        _ => role.runner().is_some_and(Runner::is_caller),
    })
}

fn on_runner<R>(action: impl FnOnce(&Runner) -> R) -> Option<R> {
    Role::with(|role| role.runner().map(action))
}

/// The runner, if this thread is one that jobs can be pinned to.
fn resident(role: Role<'_>) -> Option<&Runner> {
    match role {
        Role::Serial(thread) => (!thread.is_backup()).then_some(&thread.runner),
        _ => role.active_runner().filter(|runner| {
            let is_green = || Running::with(|job| job.is_some_and(|it| it.route().is(Kind::Green)));
            runner.is_home.get() || runner.is_caller() && !is_green()
        }),
    }
}

fn with_workers_job<R>(action: impl FnOnce(&Runner, Running<'_>) -> R) -> Option<R> {
    Role::with(|role| {
        let runner = resident(role)?;
        match role {
            Role::Serial(thread) => thread.note_pin(),
            _ if runner.is_caller() => runner.scheduler.note_pinned_task(),
            _ => {}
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
    match is_tokios {
        true => bridge::defer(cx.waker()),
        false => cx.waker().wake_by_ref(),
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
        Role::Backup(runner) if runner.is_cancelling.get() => Some((Place::Once, runner.index)),
        _ => role
            .runner()
            .map(|runner| (Place::Preferably, runner.index)),
    });
    let Some((place, worker)) = covered else {
        return Poll::Ready(());
    };
    Running::with(|running| {
        running.inspect(|job| job.set_route(job.route().to(place, worker)));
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
    let (takes_jobs, is_there) = Role::with(|role| {
        let is_there = resident(role).is_some_and(|runner| runner.index == target);
        // To a caller that only polls its own future, the running job is another runtime's.
        let is_caller = matches!(role, Role::Serial(thread) if thread.worker_index().is_none());
        (role.active_runner().is_some() && !is_caller, is_there)
    });
    let moves = Running::with(|running| {
        let is_green = running.is_some_and(|it| it.route().is(Kind::Green));
        if !takes_jobs
            && is_green
            && let Some(proxy) = Proxy::current().filter(|proxy| !proxy.is_blocked)
        {
            return Ok(proxy.move_to(target));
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
    Role::with(|role| match role {
        Role::Worker(worker) => worker.afterwards.set(Afterwards::Linger),
        Role::Serial(thread) => thread.afterwards.set(Afterwards::Linger),
        _ => {}
    });
}

/// Blocks for ever, and has the shutdown go on without this thread and its job.
pub(crate) fn abandon_thread() -> ! {
    on_runner(Runner::abandon);
    loop {
        crate::sync::thread::park();
    }
}

/// Blocks in `sleep` until `poll` is ready. `sleep` returns once `cx` has been woken.
pub(crate) fn wait_in_place<T>(
    cx: &mut Context<'_>,
    mut poll: impl FnMut(&mut Context<'_>) -> Poll<T>,
    sleep: impl Fn(),
) -> T {
    let hold = on_runner(|runner| Some(runner.scheduler.as_serial()?.hold_clock())).flatten();
    loop {
        let polled = match &hold {
            Some(hold) => hold.poll(cx, &mut poll),
            None => poll(cx),
        };
        if let Poll::Ready(output) = polled {
            return output;
        }
        // What the future waits for may be this worker's own timer, socket or task.
        while_blocked(|| {
            hold.as_ref().inspect(|hold| hold.await_wake());
            sleep();
        });
    }
}

/// Runs `block`, during which this thread takes no jobs: what it spawns or wakes goes to the others,
/// and it may be covered for at once. The stack cannot suspend meanwhile.
pub(crate) fn while_blocked<R>(block: impl FnOnce() -> R) -> R {
    let reason = &NoSuspending("inside a call that blocks its worker");
    stack::forbidding(reason, || announce_block(block))
}

fn announce_block<R>(block: impl FnOnce() -> R) -> R {
    struct Announced<'a>(&'a Runner, bool);

    impl Drop for Announced<'_> {
        fn drop(&mut self) {
            self.0.shared.vitals.set_waiting(self.1);
        }
    }

    Role::with(|role| {
        let Some(runner) = role.runner() else {
            return Proxy::while_blocked(block);
        };
        let (scheduler, vitals) = (&runner.scheduler, &runner.shared.vitals);
        let _announced = Announced(runner, vitals.is_waiting());
        vitals.set_waiting(true);
        if let Role::Serial(thread) = role {
            return thread.while_blocked(block);
        }
        // An idle worker can take the jobs. Only the monitor can find a thread for sockets and timers.
        scheduler.alarm.ring();
        scheduler.relieve(runner.index, &runner.shared);
        Role::Blocked(runner).during(|| runner.give_up_core(block))
    })
}
