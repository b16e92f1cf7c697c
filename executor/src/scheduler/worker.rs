//! A worker's loop: run jobs, turn the reactor, sleep.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::ptr::{NonNull, null};
use std::time::Duration;

use super::fork::Forks;
use super::pace::{Moment, Pacer};
use super::pick::MAX_STREAK;
use super::ring::Producer;
use super::{Lane, Phase, Scheduler};
use crate::job::{Allocator, Job, contain};
use crate::reactor::Reactor;
use crate::sync::atomic::Ordering::{Acquire, Relaxed};
use crate::sync::{Arc, LOOM};

/// The most polls between two looks at the shared queue and the clock.
const MAX_POLLS_UNCHECKED: u32 = if LOOM { 2 } else { 64 };
/// How often a busy worker polls for I/O and timers.
const TURN_GAP: Duration = Duration::from_micros(100);
/// How often a worker that goes to sleep gives its cached frames back.
const TRIM_GAP: Duration = Duration::from_millis(100);
/// How often a worker may wake a sleeper in vain. See `Worker::hint`.
const HINT_GAP: Duration = Duration::from_micros(if LOOM { 0 } else { 1000 });

crate::thread_local! {
    pub(super) static WORKER: Cell<*const Worker> = const { Cell::new(null()) };
}

/// The right to be one of a scheduler's workers.
pub(crate) struct Seat {
    scheduler: Arc<Scheduler>,
    index: usize,
    ring: Producer,
}

/// The part of a worker that only its own thread sees.
pub(super) struct Worker {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) index: usize,
    /// Points into `scheduler`.
    lane: NonNull<Lane>,
    pub(super) ring: Producer,
    pub(super) pinned: RefCell<VecDeque<Job>>,
    pub(super) allocator: RefCell<Allocator>,
    pub(super) random: RefCell<fastrand::Rng>,
    pub(super) streak: Cell<u32>,
    pub(super) next_source: Cell<u32>,
    pub(super) rotations: Cell<u32>,
    pub(super) branches_taken: Cell<u32>,
    /// The number of the last poll that `look_up` gave to the shared queue.
    last_shared_poll: Cell<Option<u64>>,

    pub(super) searching: Cell<bool>,
    /// On the roster of sleepers. The worker may still be running tokio's tasks.
    on_roster: Cell<bool>,
    pub(super) in_reactor: Cell<bool>,
    /// The runtime is shutting down, so jobs are cancelled rather than resumed.
    pub(super) closing: Cell<bool>,
    pub(super) must_not_exit: Cell<bool>,

    pub(super) poll_pacer: Pacer,
    pub(super) last_turn: Cell<Moment>,
    pub(super) last_hint: Cell<Moment>,
    last_trim: Cell<Moment>,
    /// When the worker last stole, unless it has slept since.
    pub(super) last_theft: Cell<Option<Moment>>,
    pub(super) forks: Forks,
}

enum Pause {
    Turn,
    Sleep,
    Close,
}

impl Seat {
    pub(super) fn new(scheduler: Arc<Scheduler>, index: usize, ring: Producer) -> Self {
        Self {
            scheduler,
            index,
            ring,
        }
    }

    pub(crate) fn index(&self) -> usize {
        self.index
    }

    /// Works until the runtime has shut down and every job has ended. Returns whether this thread
    /// may exit.
    #[must_use]
    pub(crate) fn work(self, stack_size: usize) -> bool {
        let (
            Self {
                scheduler,
                index,
                ring,
            },
            now,
        ) = (self, Moment::now());
        let worker = Worker {
            lane: NonNull::from(&scheduler.lanes[index]),
            allocator: RefCell::new(scheduler.new_allocator()),
            scheduler,
            index,
            ring,
            pinned: RefCell::default(),
            random: RefCell::new(fastrand::Rng::with_seed(index as u64)),
            streak: Cell::new(0),
            next_source: Cell::new(0),
            rotations: Cell::new(0),
            branches_taken: Cell::new(0),
            last_shared_poll: Cell::new(None),
            searching: Cell::new(false),
            on_roster: Cell::new(false),
            in_reactor: Cell::new(false),
            closing: Cell::new(false),
            must_not_exit: Cell::new(false),
            poll_pacer: Pacer::new(MAX_POLLS_UNCHECKED),
            last_turn: Cell::new(now),
            last_hint: Cell::new(now),
            last_trim: Cell::new(now),
            last_theft: Cell::new(None),
            forks: Forks::new(stack_size),
        };
        WORKER.set(&raw const worker);
        let _seated = Seated;
        worker.run();
        !worker.must_not_exit.get()
    }
}

struct Seated;

impl Drop for Seated {
    fn drop(&mut self) {
        WORKER.set(null());
    }
}

impl Worker {
    /// Calls `use_worker` with this thread's worker.
    #[inline(always)]
    pub(super) fn with_plain<R>(
        barrier: crate::tls::Barrier,
        use_worker: impl FnOnce(Option<&Worker>) -> R,
    ) -> R {
        let worker = WORKER.try_with_plain(barrier, Cell::get).unwrap_or(null());
        // SAFETY: the pointer is set only while `Seat::work` has the worker on this thread's stack.
        use_worker(unsafe { worker.as_ref() })
    }

    /// As `with_plain`, from any stack. `use_worker` must not suspend a green thread.
    #[inline(always)]
    pub(super) fn with<R>(use_worker: impl FnOnce(Option<&Worker>) -> R) -> R {
        crate::tls::afresh(|barrier| Self::with_plain(barrier, use_worker))
    }

    #[inline(always)]
    pub(super) fn lane(&self) -> &Lane {
        // SAFETY: `self.scheduler` keeps its lanes alive and in place.
        unsafe { self.lane.as_ref() }
    }

    pub(super) fn reactor(&self) -> &Reactor {
        &self.scheduler.reactors[self.index]
    }

    fn run(&self) {
        let (scheduler, vitals) = (&self.scheduler, &self.lane().vitals);
        scheduler.alarm.worker_woke(vitals, Phase::Jobs);
        loop {
            match self.work_until_pause() {
                Pause::Turn => self.turn(),
                Pause::Sleep if self.closing.get() && scheduler.is_drained() => break,
                Pause::Sleep => self.sleep(),
                Pause::Close => {
                    self.closing.set(true);
                    self.end_search();
                    vitals.set_phase(Phase::Asleep);
                    scheduler.stop_polling();
                    scheduler.alarm.worker_woke(vitals, Phase::Jobs);
                }
            }
        }
        vitals.set_phase(Phase::Asleep);
    }

    fn work_until_pause(&self) -> Pause {
        let mut pause = Pause::Turn;
        let mut work = || {
            self.reactor()
                .repeat(|| self.step().map_break(|reason| pause = reason))
        };
        // Leaving tokio's context panics if a pinned task has kept a guard of its own on top. Under
        // loom there is no such context, and a panic here is loom's verdict.
        if LOOM {
            work()
        } else {
            contain(work)
        }
        pause
    }

    #[inline(always)]
    fn step(&self) -> ControlFlow<Pause> {
        let mut job = None;
        if self.poll_pacer.step() || self.lane().attention.load(Relaxed) {
            job = self.look_up()?;
        }
        match job.or_else(|| self.next_job()).or_else(|| self.search()) {
            Some(job) => self.run_job(job),
            None => return ControlFlow::Break(Pause::Sleep),
        }
        ControlFlow::Continue(())
    }

    /// Attends to what the worker's own queues would otherwise starve.
    #[cold]
    fn look_up(&self) -> ControlFlow<Pause, Option<Job>> {
        let now = self.poll_pacer.read();
        self.streak.set(MAX_STREAK);
        let lane = self.lane();
        if lane.attention.load(Relaxed) {
            lane.attention.swap(false, Acquire);
        }
        if !self.closing.get() && self.scheduler.is_closed() {
            return ControlFlow::Break(Pause::Close);
        }
        if now.since(self.last_turn.get()) >= TURN_GAP {
            // Come back here after the turn, for the shared queue.
            self.poll_pacer.expire();
            return ControlFlow::Break(Pause::Turn);
        }
        self.renew_allowances(now);
        // After a long poll there is always a look, so the shared queue must not get two in a row.
        let polls = lane.vitals.polls.get();
        if self.last_shared_poll.take() == Some(polls) {
            self.poll_pacer.expire();
            return ControlFlow::Continue(None);
        }
        let job = self.take_shared();
        self.last_shared_poll.set(job.as_ref().map(|_| polls + 1));
        ControlFlow::Continue(job)
    }

    fn renew_allowances(&self, now: Moment) {
        self.forks.start_slice(now);
        if now.since(self.last_hint.get()) >= HINT_GAP {
            self.lane().may_hint.store(true, Relaxed);
        }
    }

    fn turn(&self) {
        if !self.closing.get() {
            self.end_search();
            self.visit_reactor(Reactor::turn);
            self.lane().vitals.set_phase(Phase::Jobs);
        }
        self.return_from_reactor();
    }

    fn sleep(&self) {
        let (scheduler, lane) = (&self.scheduler, self.lane());
        scheduler.idle.lie_down(self.index, self.searching.take());
        self.on_roster.set(true);
        scheduler.summon_if_work_waits();
        lane.vitals.parks.add(1);
        self.last_theft.set(None);
        if self.last_turn.get().since(self.last_trim.get()) >= TRIM_GAP {
            self.last_trim.set(self.last_turn.get());
            crate::frame::trim_pool();
        }

        if self.closing.get() || !self.visit_reactor(|reactor| reactor.try_park(&lane.signal)) {
            lane.vitals.set_phase(Phase::Asleep);
            lane.signal.wait(None);
        }

        scheduler.alarm.worker_woke(&lane.vitals, Phase::Jobs);
        if self.on_roster.take() {
            self.searching.set(scheduler.idle.get_up(self.index));
        }
        self.return_from_reactor();
    }

    fn visit_reactor<R>(&self, visit: impl FnOnce(&Reactor) -> R) -> R {
        self.lane().vitals.set_phase(Phase::Reactor);
        self.in_reactor.set(true);
        let result = visit(self.reactor());
        self.in_reactor.set(false);
        result
    }

    fn return_from_reactor(&self) {
        let now = Moment::now();
        self.last_turn.set(now);
        self.poll_pacer.skip_to(now);
        self.renew_allowances(now);
    }

    /// Ends the worker's sleep, if what it does inside its reactor has just given it a job.
    #[inline(always)]
    pub(super) fn rouse(&self) {
        if self.on_roster.get() {
            self.on_roster.set(false);
            self.scheduler.strike_from_roster(self.index);
            self.lane().signal.notify();
        }
    }
}
