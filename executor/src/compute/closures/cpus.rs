//! Which threads compute, and the rule for how many may.
//!
//! Each worker stands for one CPU, and each thread that computes has a *seat* on one of those.
//!
//! 1. A compute thread takes only a CPU that is free, and leaves it once it has company.
//! 2. A computation begins on a CPU that has no other. Otherwise it waits, with its worker handed on.
//!    One in the foreground does not wait for those in the background.
//! 3. The others may be waiting for it. So a thread that is suspended or blocked does not count, and
//!    a CPU takes one more computation when its last has run long.
//!
//! The counts are read without a lock, and each wait has a limit. A race costs time, or lets in one
//! thread too many.

use std::time::{Duration, Instant};

use super::is_parallel;
use crate::job::Priority;
use crate::rescue::{Sample, StallTracker};
use crate::scheduler::{Scheduler, current};
use crate::sync::{CachePadded, Counter, LOOM, Mutex, OsThread, Signal};
use crate::tuning::{LONG_COMPUTATION, PATIENCE, STALL, TICK};

pub(super) struct Cpus {
    all: Box<[CachePadded<Cpu>]>,
    /// The computations that wait to begin, in the foreground and in the background.
    waiters: [Waiters; 2],
    is_closed: Counter,
}

#[derive(Default)]
struct Cpu {
    state: Mutex<State>,
    /// The threads that have a seat, those that are not blocked, and those of them in the foreground.
    seated: Counter,
    running: Counter,
    in_foreground: Counter,
}

#[derive(Default)]
struct State {
    threads: Vec<Seated>,
    seats_given: u64,
}

struct Seated {
    seat: Seat,
    thread: OsThread,
    tracker: StallTracker,
}

#[derive(Clone, Copy)]
pub(super) struct Seat {
    pub(super) cpu: usize,
    id: u64,
    priority: Priority,
    /// When its computation began. `None` for a compute thread.
    since: Option<Instant>,
}

/// Whoever has the lock is the first, and waits on the signal.
#[derive(Default)]
struct Waiters {
    lock: Mutex<()>,
    signal: Signal,
    has_waiter: Counter,
}

impl Cpus {
    pub(super) fn new(count: usize) -> Self {
        Self {
            all: (0..count).map(|_| CachePadded::default()).collect(),
            waiters: Default::default(),
            is_closed: Counter::default(),
        }
    }

    /// For an outermost join, by rules 2 and 3.
    pub(super) fn admit(&self, scheduler: &Scheduler, priority: Priority) -> Seat {
        let own = current::worker_index().unwrap_or(0) % self.all.len();
        let is_exempt = || LOOM || !is_parallel(scheduler) || self.is_closed.get() != 0;
        let try_sit = |waiting_since: Option<Instant>| {
            let now = Instant::now();
            let cpus = || (own..self.all.len()).chain(0..own);
            let has_room = |state: &State| state.has_room(priority, now, waiting_since);
            let sit = |cpu| self.sit(cpu, priority, Some(now), |it| has_room(it) || is_exempt());
            (cpus().filter(|&cpu| self.is_free(cpu)).find_map(sit)).or_else(|| cpus().find_map(sit))
        };
        let seat = try_sit(None).unwrap_or_else(|| {
            current::while_blocked(|| {
                let waiters = &self.waiters[usize::from(priority == Priority::Background)];
                let (_first, start) = (waiters.lock.lock(), Instant::now());
                waiters.has_waiter.set(1);
                loop {
                    if let Some(seat) = try_sit(Some(start)) {
                        waiters.has_waiter.set(0);
                        return seat;
                    }
                    scheduler.alarm.note_awake();
                    waiters.signal.wait(Some(TICK));
                }
            })
        });
        scheduler.alarm.note_awake();
        seat
    }

    /// For a compute thread, by rule 1.
    pub(super) fn take_free(&self) -> Option<Seat> {
        let is_free = |state: &State| state.running().next().is_none();
        let mut free = (0..self.all.len()).filter(|&cpu| self.is_free(cpu) && !self.has_waiter());
        free.find_map(|cpu| self.sit(cpu, Priority::Background, None, is_free))
    }

    pub(super) fn has_free(&self) -> bool {
        (0..self.all.len()).any(|cpu| self.is_free(cpu)) && !self.has_waiter()
    }

    pub(super) fn has_company(&self, seat: Seat) -> bool {
        self.all[seat.cpu].running.get() > 1 || self.has_waiter()
    }

    /// For a compute thread, which has the priority of what it has stolen last.
    pub(super) fn set_priority(&self, seat: &mut Seat, priority: Priority) {
        if std::mem::replace(&mut seat.priority, priority) != priority {
            self.all[seat.cpu].edit(|state| {
                let own = state.threads.iter_mut().filter(|it| it.seat.id == seat.id);
                own.for_each(|it| it.seat = *seat);
            });
        }
    }

    /// For a thread that has left its seat while it was suspended. It does not wait.
    pub(super) fn come_back(&self, seat: Seat) {
        self.all[seat.cpu].edit(|state| state.add(seat));
    }

    pub(super) fn leave(&self, seat: Seat) {
        self.all[seat.cpu].edit(|state| state.threads.retain(|it| it.seat.id != seat.id));
        let waiting = self.waiters.iter().find(|it| it.has_waiter.get() != 0);
        if let Some(waiters) = waiting {
            waiters.signal.notify();
        }
    }

    pub(super) fn find_blocked_threads(&self, now: Duration) {
        for cpu in self.all.iter().filter(|it| it.seated.get() > 0) {
            cpu.edit(|state| {
                for it in &mut state.threads {
                    // One that runs between short sleeps keeps its seat.
                    let progress = it.thread.cpu_time().unwrap_or(now).as_nanos() as u64;
                    it.tracker.observe(now, Sample::awake(progress), &it.thread);
                }
            });
        }
    }

    pub(super) fn runs_foreground(&self, cpu: usize) -> bool {
        self.all[cpu].in_foreground.get() > 0
    }

    pub(super) fn is_any_taken(&self) -> bool {
        self.all.iter().any(|it| it.seated.get() > 0)
    }

    /// Nobody waits from now on, since the monitor will end.
    pub(super) fn close(&self) {
        self.is_closed.set(1);
    }

    fn is_free(&self, cpu: usize) -> bool {
        self.all[cpu].running.get() == 0
    }

    fn has_waiter(&self) -> bool {
        self.waiters.iter().any(|it| it.has_waiter.get() != 0)
    }

    fn sit(
        &self,
        cpu: usize,
        priority: Priority,
        since: Option<Instant>,
        may_sit: impl FnOnce(&State) -> bool,
    ) -> Option<Seat> {
        self.all[cpu].edit(|state| {
            state.seats_given += 1;
            let id = state.seats_given;
            let seat = Seat {
                cpu,
                id,
                priority,
                since,
            };
            may_sit(state).then(|| state.add(seat)).map(|()| seat)
        })
    }
}

impl Cpu {
    fn edit<R>(&self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let in_foreground = state.running().filter(|it| it.priority == Priority::Normal);
        self.in_foreground.set(in_foreground.count() as u64);
        self.running.set(state.running().count() as u64);
        self.seated.set(state.threads.len() as u64);
        result
    }
}

impl State {
    fn add(&mut self, seat: Seat) {
        self.threads.push(Seated {
            seat,
            thread: current::os_thread(),
            tracker: StallTracker::default(),
        });
    }

    fn running(&self) -> impl Iterator<Item = &Seat> {
        let running = (self.threads.iter()).filter(|it| it.tracker.blocked_for() < STALL);
        running.map(|it| &it.seat)
    }

    /// Later computations may keep overtaking the first waiter, so its own wait counts too.
    fn has_room(&self, priority: Priority, now: Instant, waiting_since: Option<Instant>) -> bool {
        let counts = |it: &&Seat| it.priority == Priority::Normal || it.priority == priority;
        let starts = || self.running().filter(counts).filter_map(|it| it.since);
        let patience = (LONG_COMPUTATION * starts().count() as u32).min(PATIENCE);
        let earliest = |latest: Instant| latest.min(waiting_since.unwrap_or(latest));
        (starts().max()).is_none_or(|latest| now - earliest(latest) >= patience)
    }
}
