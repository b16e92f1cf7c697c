//! Which threads compute, and the rule for how many may.
//!
//! Each worker stands for one CPU, and each thread that computes has a *seat* on one of those.
//!
//! 1. A compute thread takes only a CPU that is free, and leaves it once it has company.
//! 2. A computation begins on a CPU that has no other. Otherwise it waits, with its worker handed on.
//! 3. The others may be long, or waiting for it. So a thread that is suspended or asleep does not count,
//!    and a CPU takes one more computation when its last has run for a while: the more it has, the longer.
//! 4. For the foreground, nothing in the background counts.
//!
//! The counts are read without a lock, and each wait has a limit. A race costs time, or lets in one
//! thread too many.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::is_parallel;
use crate::job::Priority;
use crate::scheduler::{Scheduler, current};
use crate::sync::{CachePadded, Counter, LOOM, Mutex, OsThread, Signal};
use crate::tuning::{PATIENCE, PATIENCE_GROWTH, QUICK_TICK, STALL, TICK};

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
    /// When it was last looked at, and its CPU time then.
    last_look: Option<(Instant, Duration)>,
    asleep_since: Option<Instant>,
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
    count: AtomicUsize,
}

impl Cpus {
    pub(super) fn new(count: usize) -> Self {
        Self {
            all: (0..count).map(|_| CachePadded::default()).collect(),
            waiters: Default::default(),
            is_closed: Counter::default(),
        }
    }

    /// For an outermost join, by rules 2 to 4.
    pub(super) fn admit(&self, scheduler: &Scheduler, priority: Priority) -> Seat {
        let own = current::worker_index().unwrap_or(0) % self.all.len();
        let waiters = &self.waiters[usize::from(priority == Priority::Background)];
        let is_exempt = || LOOM || !is_parallel(scheduler) || self.is_closed.get() != 0;
        let try_sit = |waiting_since: Option<Instant>| {
            let now = Instant::now();
            let cpus = || (own..self.all.len()).chain(0..own);
            // Letting one more in would do little for a crowd, and slow the rest: `parallel/behind-100`.
            let is_crowded = waiters.count.load(Relaxed) > self.all.len();
            let has_room = |state: &State| state.has_room(priority, now, waiting_since, is_crowded);
            let sit = |cpu| self.sit(cpu, priority, Some(now), |it| has_room(it) || is_exempt());
            let is_free = |&cpu: &usize| self.all[cpu].count(Priority::Background) == 0;
            (cpus().filter(is_free).find_map(sit)).or_else(|| cpus().find_map(sit))
        };
        let seat = try_sit(None).unwrap_or_else(|| {
            current::while_blocked(|| {
                waiters.count.fetch_add(1, Relaxed);
                let (_first, start) = (waiters.lock.lock(), Instant::now());
                loop {
                    if let Some(seat) = try_sit(Some(start)) {
                        waiters.count.fetch_sub(1, Relaxed);
                        return seat;
                    }
                    scheduler.alarm.note_awake();
                    // After a while, the monitor's looks will do.
                    let is_early = start.elapsed() < TICK;
                    let limit = if is_early { QUICK_TICK } else { TICK };
                    if !waiters.signal.take(Some(limit)) && is_early {
                        self.find_sleeping_threads();
                    }
                }
            })
        });
        scheduler.alarm.note_awake();
        seat
    }

    /// For a compute thread, by rule 1.
    pub(super) fn take_free(&self) -> Option<Seat> {
        [Priority::Background, Priority::Normal]
            .into_iter()
            .find_map(|priority| {
                let is_free = |state: &State| !state.running().any(|it| it.counts_for(priority));
                (self.free(priority)).find_map(|cpu| self.sit(cpu, priority, None, is_free))
            })
    }

    pub(super) fn has_free(&self, priority: Priority) -> bool {
        self.free(priority).next().is_some()
    }

    /// Whether a compute thread must leave closures of `priority` alone.
    pub(super) fn has_company(&self, seat: Seat, priority: Priority) -> bool {
        self.all[seat.cpu].count(priority) > seat.counts_for(priority).into()
            || self.has_waiter(priority)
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
        let waiting = self.waiters.iter().find(|it| it.count.load(Relaxed) != 0);
        if let Some(waiters) = waiting {
            waiters.signal.notify();
        }
    }

    pub(super) fn find_sleeping_threads(&self) {
        for cpu in self.all.iter().filter(|it| it.seated.get() > 0) {
            cpu.edit(|state| state.threads.iter_mut().for_each(Seated::look));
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

    fn free(&self, priority: Priority) -> impl Iterator<Item = usize> {
        (0..self.all.len())
            .filter(move |&cpu| self.all[cpu].count(priority) == 0 && !self.has_waiter(priority))
    }

    fn has_waiter(&self, priority: Priority) -> bool {
        let [foreground, background] = self
            .waiters
            .each_ref()
            .map(|it| it.count.load(Relaxed) != 0);
        foreground || background && priority == Priority::Background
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

impl Seat {
    fn counts_for(&self, priority: Priority) -> bool {
        self.priority == Priority::Normal || self.priority == priority
    }
}

impl Seated {
    fn look(&mut self) {
        let (now, Some(used)) = (Instant::now(), self.thread.cpu_time()) else {
            return;
        };
        // Asking the system is slow, and its clock mostly answers.
        self.asleep_since = match self.last_look.replace((now, used)) {
            Some((_, before)) if before == used && self.asleep_since.is_some() => self.asleep_since,
            Some((then, before)) if used.saturating_sub(before) >= (now - then) / 2 => None,
            _ => (self.thread.is_runnable() == Some(false)).then_some(now),
        };
    }

    fn is_asleep(&self) -> bool {
        self.asleep_since.is_some() && self.last_look.map(|it| it.1) == self.thread.cpu_time()
    }

    /// Only then is its CPU free for thieves. They would multiply behind a lock that is often held.
    fn is_blocked(&self) -> bool {
        (self.asleep_since.zip(self.last_look))
            .is_some_and(|(since, (now, _))| now - since >= STALL)
    }
}

impl Cpu {
    /// The threads that count for `priority`.
    fn count(&self, priority: Priority) -> u64 {
        match priority {
            Priority::Background => self.running.get(),
            _ => self.in_foreground.get(),
        }
    }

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
            last_look: None,
            asleep_since: None,
        });
    }

    fn running(&self) -> impl Iterator<Item = &Seat> {
        let running = (self.threads.iter()).filter(|it| !it.is_blocked());
        running.map(|it| &it.seat)
    }

    /// Later computations may keep overtaking the first waiter, so its own wait counts too.
    fn has_room(
        &self,
        priority: Priority,
        now: Instant,
        waiting_since: Option<Instant>,
        is_crowded: bool,
    ) -> bool {
        let counts =
            |it: &&Seated| it.seat.counts_for(priority) && !it.is_blocked() && !it.is_asleep();
        let starts = (self.threads.iter().filter(counts)).filter_map(|it| it.seat.since);
        let mut patience = if is_crowded {
            TICK
        } else {
            TICK / PATIENCE_GROWTH
        };
        let mut latest = None;
        for start in starts {
            latest = latest.max(Some(start));
            patience = PATIENCE.min(patience * PATIENCE_GROWTH);
        }
        latest.is_none_or(|latest| now - latest.min(waiting_since.unwrap_or(latest)) >= patience)
    }
}
