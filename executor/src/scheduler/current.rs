//! What running work can ask about, and of, the worker that it is on.

use std::cell::Cell;
use std::task::{Context, Poll};
use std::thread::panicking;

use super::rescue::{STANDS_IN_FOR, with_stand_in_vitals};
use super::worker::{WORKER, Worker};
use super::{Phase, Scheduler, Vitals};
use crate::job::{Kind, Place, Running};

crate::thread_local! {
    /// Inside `while_blocked`: the worker that this thread was.
    static BLOCKED_AS: Cell<Option<usize>> = const { Cell::new(None) };
}

/// The index of the worker that this thread is, or that it stands in for.
pub(crate) fn worker_index() -> Option<usize> {
    let index = on_worker(|worker| worker.index);
    index.or_else(|| {
        [&STANDS_IN_FOR, &BLOCKED_AS]
            .iter()
            .find_map(|key| key.try_with(Cell::get).ok()?)
    })
}

/// Whether this is a spare thread, and is not blocking in place.
pub(crate) fn is_rescuing() -> bool {
    is_stand_in() && BLOCKED_AS.get().is_none()
}

pub(crate) fn is_stand_in() -> bool {
    STANDS_IN_FOR.get().is_some()
}

fn on_worker<R>(action: impl FnOnce(&Worker) -> R) -> Option<R> {
    Worker::with(|worker| worker.map(action))
}

fn with_job<R>(action: impl FnOnce(&Worker, Running<'_>) -> R) -> Option<R> {
    Worker::with(|worker| Running::with(|running| Some(action(worker?, running?))))
}

/// Keeps the running job on this worker from now on.
///
/// # Panics
///
/// On a stand-in, which `poll_on_worker` rules out.
#[cfg(feature = "green")]
pub(crate) fn pin() {
    with_job(pin_to).expect("only a worker's job can be pinned");
}

fn pin_to(worker: &Worker, running: Running<'_>) {
    if running.route().place() != Place::Pinned {
        running.set_route(running.route().to(Place::Pinned, worker.index));
        worker.lane().vitals.pinned.add(1);
    }
}

/// Lets the running job go anywhere again.
#[cfg(feature = "green")]
pub(crate) fn unpin() {
    with_job(|worker, running| {
        if running.route().place() == Place::Pinned {
            running.set_route(running.route().to(Place::Anywhere, worker.index));
            worker.lane().vitals.pinned.add(-1);
        }
    });
}

/// Pins the running job for life: here, or after one move to a worker that has fewer such jobs.
pub(crate) fn settle(cx: &mut Context<'_>) -> Poll<()> {
    let pinned = with_job(|worker, running| {
        let (scheduler, route) = (&worker.scheduler, running.route());
        let here = worker.lane().vitals.pinned.get();
        let is_emptier = |&other: &usize| {
            let lane = &scheduler.lanes[other];
            lane.vitals.pinned.get() + (lane.inbox.len() as u64) < here
        };
        let may_move = here > 0 && !route.is_settled() && route.place() != Place::Pinned;
        let other =
            may_move.then(|| scheduler.another_worker(worker.index, worker.random_worker()));
        match other.flatten().filter(is_emptier) {
            Some(other) => running.set_route(route.settled().to(Place::Preferably, other)),
            None => pin_to(worker, running),
        }
        running.route().place() == Place::Pinned
    });
    match pinned {
        Some(true) => Poll::Ready(()),
        Some(false) => again(cx),
        None => poll_on_worker(cx),
    }
}

/// Is ready on a worker. On a stand-in, it sends the running job to the first that comes back.
pub(crate) fn poll_on_worker(cx: &mut Context<'_>) -> Poll<()> {
    match STANDS_IN_FOR.get() {
        None => Poll::Ready(()),
        Some(worker) => {
            Running::with(|running| {
                if let Some(running) = running {
                    running.set_route(running.route().to(Place::Preferably, worker));
                }
            });
            again(cx)
        }
    }
}

/// Why the running job cannot move.
pub(crate) enum Immovable {
    NoJob,
    Pinned,
    /// It is a green thread that may not switch away.
    Unwinding,
}

/// Is ready on worker `target`, which must exist, and sends the running job there otherwise.
pub(crate) fn poll_move(cx: &mut Context<'_>, target: usize) -> Poll<Result<(), Immovable>> {
    let here = on_worker(|worker| worker.index);
    let moves = Running::with(|running| {
        let running = running.filter(|_| worker_index().is_some() && BLOCKED_AS.get().is_none());
        let running = running.ok_or(Immovable::NoJob)?;
        match running.route().place() {
            _ if here == Some(target) => Ok(false),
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

/// The number of workers of the runtime that the running job belongs to.
pub(crate) fn worker_count() -> Option<usize> {
    with_scheduler(|scheduler| scheduler.lanes.len())
}

fn with_scheduler<R>(action: impl FnOnce(&Scheduler) -> R) -> Option<R> {
    Running::with(|running| running?.scheduler().downcast_ref().map(action))
}

fn again(cx: &mut Context<'_>) -> Poll<()> {
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// Whether this thread is a worker of a runtime that is shutting down.
#[cfg(feature = "green")]
pub(crate) fn is_shutting_down() -> bool {
    on_worker(|worker| worker.scheduler.is_closed()) == Some(true)
}

/// Keeps this worker's thread, and so its thread-locals, alive for as long as the process is.
#[cfg(feature = "green")]
pub(crate) fn keep_thread_alive() {
    on_worker(|worker| worker.must_not_exit.set(true));
}

/// Runs `block`, during which this thread is no worker: what it spawns or wakes goes to the others,
/// and the monitor relieves it at once. `block` must not suspend a green thread.
pub(crate) fn while_blocked<R>(block: impl FnOnce() -> R) -> R {
    struct Back<'a>(Option<&'a Worker>, Option<usize>);

    impl Drop for Back<'_> {
        fn drop(&mut self) {
            BLOCKED_AS.set(self.1);
            if let Some(worker) = self.0 {
                WORKER.set(worker);
                worker.lane().vitals.blocking.set(0);
            }
        }
    }

    Worker::with(|worker| {
        let _back = Back(worker, BLOCKED_AS.replace(worker_index()));
        if let Some(worker) = worker {
            WORKER.set(std::ptr::null());
            worker.lane().vitals.blocking.set(1);
            worker.scheduler.relieve(worker.index);
        }
        with_stand_in_vitals(|vitals| {
            let _blocked = vitals.map(BlockedStandIn::new);
            block()
        })
    })
}

/// Has the monitor replace a stand-in at once, and not count it as stalled.
struct BlockedStandIn<'a>(&'a Vitals);

impl<'a> BlockedStandIn<'a> {
    fn new(vitals: &'a Vitals) -> Self {
        vitals.blocking.add(1);
        with_scheduler(|scheduler| scheduler.alarm.ring());
        Self(vitals)
    }
}

impl Drop for BlockedStandIn<'_> {
    fn drop(&mut self) {
        self.0.blocking.add(-1);
    }
}

/// For tokio to call when the reactor on this thread has nothing left to do.
pub(crate) fn reactor_parks() {
    on_worker(|worker| worker.lane().vitals.set_phase(Phase::Asleep));
}

/// For tokio to call when the reactor on this thread wakes.
pub(crate) fn reactor_wakes() {
    on_worker(|worker| {
        worker
            .scheduler
            .alarm
            .worker_woke(&worker.lane().vitals, Phase::Reactor)
    });
}
