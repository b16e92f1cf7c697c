//! The tokio runtimes behind dunlin's: where sockets, timers and libraries' tasks live.
//!
//! Each worker has a [`Reactor`], so an event is served by the thread that then runs its task. A
//! reactor's own tasks cannot be stolen and must not block, so `tokio::spawn` gets the [`Pool`].
//!
//! One that blocks all the same *holds* its reactor. Meanwhile, jobs see the pool in its place, and
//! sockets that can move wait in the *refuge*: drivers that no job sees, and so no task can hold.

mod alarm;
pub(crate) mod budget;
mod carried;
mod census;
mod descriptors;
mod drivers;
mod entered;
mod helpers;
pub(crate) mod hold;
mod pool;
mod rotation;
mod signal;
mod sources;
mod spawners;
mod timer;

use std::ops::ControlFlow;
use std::task::Waker;

use tokio::runtime::{Handle, RuntimeFlavor};

pub(crate) use alarm::{Alarm, Snooze};
#[allow(unused_imports, reason = "only some features use it")]
pub(crate) use carried::CarriedBudget;
pub(crate) use drivers::Reactor;
pub(crate) use entered::{Depth, Entered};
pub(crate) use pool::{Pool, PoolSample};
pub(crate) use rotation::Polling;
pub(crate) use signal::Signal;
pub(crate) use sources::has_sources;
pub(crate) use spawners::Chooser;

use self::descriptors::Descriptors;
use self::helpers::Helpers;
use self::spawners::Spawners;

/// With no tokio at all, as under loom, it is the default.
#[derive(Default)]
pub(crate) struct Reactors {
    /// One for each worker, one for all, or none if the application drives the events.
    reactors: Box<[Reactor]>,
    pool: Option<Pool>,
    pool_is_for_all: bool,
    refuge: Option<Pool>,
    /// The runtime that all work sees, if there is no pool.
    host: Option<Handle>,
    spawners: Spawners,
    helpers: Helpers,
    /// `Some` if sockets are spread over the reactors.
    descriptors: Option<Descriptors>,
}

impl Reactors {
    /// If `pool_is_for_all`, the pool is current in all work, and must be started before any runs.
    pub(crate) fn own(
        reactors: Box<[Reactor]>,
        pool: Pool,
        pool_is_for_all: bool,
        refuge: Pool,
    ) -> Self {
        let has_choice = !pool_is_for_all && reactors.len() > 1;
        Self {
            descriptors: has_choice.then(Descriptors::new).flatten(),
            reactors,
            pool: Some(pool),
            pool_is_for_all,
            refuge: Some(refuge),
            ..Self::default()
        }
    }

    pub(crate) fn borrowed(host: Handle) -> Self {
        Self {
            host: Some(host),
            ..Self::default()
        }
    }

    /// One reactor for all threads, and so one clock.
    pub(crate) fn single(reactor: Reactor) -> Self {
        Self {
            host: Some(reactor.handle.clone()),
            reactors: Box::new([reactor]),
            ..Self::default()
        }
    }

    /// Whether any reactor has tasks of its own.
    pub(crate) fn has_tasks(&self) -> bool {
        (self.reactors.iter()).any(|it| it.handle.metrics().num_alive_tasks() > 0)
    }

    /// The application's and its libraries' tasks, in all of tokio's runtimes.
    pub(crate) fn count_tasks(&self) -> usize {
        let reactors = self.reactors.iter().map(|reactor| &reactor.handle);
        let borrowed = self.host.as_ref().filter(|_| self.reactors.is_empty());
        let runtimes = reactors
            .chain(self.pool().and_then(Pool::handle))
            .chain(borrowed);
        (self.helpers).subtract_from(|| runtimes.map(|it| it.metrics().num_alive_tasks()).sum())
    }

    pub(crate) fn of(&self, worker: usize) -> Option<&Reactor> {
        match &*self.reactors {
            [for_all] => Some(for_all),
            own => own.get(worker),
        }
    }

    pub(crate) fn pool(&self) -> Option<&Pool> {
        self.pool.as_ref()
    }

    /// The refuge, started if need be.
    #[allow(dead_code, reason = "only some features move sockets")]
    pub(crate) fn start_refuge(&self) -> Option<&Handle> {
        self.spawners.begin_choosing();
        self.refuge.as_ref()?.started()
    }

    /// See [`Reactor::note_stall`].
    pub(crate) fn note_stall(&self, worker: usize) -> bool {
        let begins = self.of(worker).is_some_and(Reactor::note_stall);
        if begins && self.watched(worker).is_some() {
            self.spawners.begin_choosing();
        }
        begins
    }

    /// The runtime that work on `worker` sees, unless it has been seen to call `tokio::spawn`.
    pub(crate) fn usual(&self, worker: usize) -> Option<&Handle> {
        match self.pool() {
            Some(pool) if self.pool_is_for_all => pool.handle(),
            Some(_) => Some(&self.reactors[worker].handle),
            None => self.host.as_ref(),
        }
    }

    /// Makes `usual(worker)` current, unless the pool is.
    pub(crate) fn enter(&self, worker: usize) -> Option<Entered> {
        Entered::try_new(self.current_pool().or(self.usual(worker))?)
    }

    /// Repeats `step` in tokio's context until it breaks. Each step gets the whole budget, as a poll
    /// does on tokio, so that tokio's resources yield when they would there. Like tokio, it sets
    /// no limit on the destructors that a shutdown runs.
    #[inline(always)]
    pub(crate) fn repeat<B>(
        &self,
        worker: usize,
        is_shutdown: bool,
        mut step: impl FnMut(&Chooser<'_>) -> ControlFlow<B>,
    ) -> B {
        let mut steps = || {
            let whole = budget::Snapshot::take().expect("a new poll has a budget");
            let chooser = Chooser::new(self, worker);
            loop {
                if let ControlFlow::Break(reason) = step(&chooser) {
                    return reason;
                }
                whole.restore();
            }
        };
        // Behind a reference, so that the loop is compiled once.
        let steps: &mut dyn FnMut() -> B = &mut steps;
        let mut steps = || match is_shutdown {
            true => budget::unlimited(&mut *steps),
            false => steps(),
        };
        match self.usual(worker) {
            Some(handle) => handle.block_on(async { steps() }),
            None => steps(),
        }
    }

    /// See [`Reactor::try_drive`]. A reactor's tasks see the pool no sooner than one of them spawns:
    /// code that finds the multi-thread flavour may call `block_in_place`, which panics there.
    pub(crate) fn try_drive(&self, worker: usize, until: Option<&Signal>) -> bool {
        let pool = || self.watched(worker).and_then(|_| self.start_pool());
        (self.of(worker)).is_some_and(|reactor| reactor.try_drive(until, pool))
    }

    /// For the thread that drives a reactor, when that is about to park. Returns whether the drive
    /// should begin anew, because the reactor's tasks are to see the pool from now on.
    pub(crate) fn on_park(&self, worker: usize) -> bool {
        self.watched(worker).is_some_and(|it| it.census.end_batch())
    }

    /// As `on_park`, for another thread, while the reactor runs its tasks.
    pub(crate) fn find_spawner(&self, worker: usize) -> bool {
        self.watched(worker)
            .is_some_and(|it| it.census.find_spawner())
    }

    /// For the thread that drives a reactor, when that has woken.
    pub(crate) fn on_unpark(&self, worker: usize) {
        self.watched(worker).inspect(|it| it.census.begin_batch());
    }

    /// See [`Reactor::begin_stop`].
    pub(crate) fn begin_stop(&self) {
        self.reactors.iter().for_each(Reactor::begin_stop);
    }

    /// Stops the refuge and the pool. See [`Pool::stop`].
    pub(crate) fn stop_pools(&self) {
        self.refuge.iter().chain(&self.pool).for_each(Pool::stop);
    }

    /// Has `waker` woken when the current tokio runtime drops its tasks. Returns false if that has
    /// happened, or if the runtime is not one of these.
    pub(crate) fn wake_at_stop(&self, waker: &Waker) -> bool {
        struct WakeOnDrop(Waker);

        impl Drop for WakeOnDrop {
            fn drop(&mut self) {
                self.0.wake_by_ref();
            }
        }

        let reactors = self.reactors.iter().map(|reactor| &reactor.handle);
        let current = reactors
            .chain(self.pool().and_then(Pool::handle))
            .find(|runtime| is_current(runtime));
        let waker = WakeOnDrop(waker.clone());
        let hold = async move {
            let _waker = waker;
            std::future::pending::<()>().await;
        };
        current.is_some_and(|runtime| !self.helpers.spawn(runtime, hold).is_finished())
    }

    pub(crate) fn sample_pool(&self) -> PoolSample {
        self.pool().map(Pool::sample).unwrap_or_default()
    }

    /// Has a multi-threaded tokio attend to its drivers, if a task that blocks may have left them
    /// unattended since `before`. Any spawn wakes a thread, which takes them as it parks again.
    pub(crate) fn thaw(&self, before: PoolSample, now: PoolSample) {
        // The application's runtime shows nothing of its threads.
        let is_multi_thread = |host: &&Handle| host.runtime_flavor() == RuntimeFlavor::MultiThread;
        let frozen = match self.pool() {
            Some(pool) => pool.handle().filter(|_| pool.may_be_frozen(before, now)),
            None => self.host.as_ref().filter(is_multi_thread),
        };
        frozen.inspect(|runtime| drop(self.helpers.spawn(runtime, async {})));
    }

    /// The pool, started if need be. `None` if it cannot be had, and the tasks stay on the reactors.
    fn start_pool(&self) -> Option<&Handle> {
        self.pool()?.started()
    }

    /// Whether the pool takes new timers and sockets, because the reactor of `worker` is held.
    /// A lone worker keeps its one clock, unless a server has taken refuge.
    fn pool_stands_in(&self, worker: usize) -> bool {
        let has_server = || self.refuge.as_ref().and_then(Pool::handle).is_some();
        self.of(worker).is_some_and(|reactor| reactor.hold.is_on())
            && (self.watched(worker).is_some() || has_server())
    }

    fn descriptors(&self) -> Option<&Descriptors> {
        self.descriptors.as_ref()
    }

    fn current_pool(&self) -> Option<&Handle> {
        self.pool()?.handle().filter(|pool| is_current(pool))
    }

    /// The reactor of `worker`, if calls of `tokio::spawn` on it lead to the pool. With one worker
    /// they do not: there is one clock then, which `tokio::time::pause` can stop.
    fn watched(&self, worker: usize) -> Option<&Reactor> {
        let has_choice = !self.pool_is_for_all && self.reactors.len() > 1;
        self.of(worker).filter(|_| has_choice)
    }
}

/// Never inlined, because it reads tokio's thread-local on a stack that may have moved.
#[inline(never)]
fn is_current(runtime: &Handle) -> bool {
    Handle::try_current().is_ok_and(|current| current.id() == runtime.id())
}
