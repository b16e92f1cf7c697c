//! A runner's time away from jobs: polling its reactor, sleeping, and waking others.

use std::cell::Cell;
use std::time::{Duration, Instant};

use super::Phase;
use super::role::Role;
use super::runner::Runner;
use crate::reactor::{Signal, Snooze};
use crate::sync::LOOM;

/// How often a busy runner polls for I/O and timers.
const REACTOR_GAP: Duration = Duration::from_micros(100);
/// How often a runner that goes to sleep gives its cached frames back.
const TRIM_GAP: Duration = Duration::from_millis(100);
/// How often a runner may wake a sleeper in vain. See `Runner::hint`.
const HINT_GAP: Duration = Duration::from_micros(if LOOM { 0 } else { 1000 });

pub(super) struct Parker {
    is_searching: Cell<bool>,
    /// It is on the list of sleepers, though it may be running the reactor's tasks.
    is_sleeper: Cell<bool>,
    /// The worker whose reactor it drives.
    driven: Cell<Option<usize>>,
    /// It only polls its reactor, though tokio calls the hooks for a park.
    is_polling: Cell<bool>,
    /// `None` if it is due at once.
    reactor_due: Cell<Option<Instant>>,
    hint_due: Cell<Instant>,
    trim_due: Cell<Instant>,
    snooze: Cell<Option<Snooze>>,
}

impl Parker {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            is_searching: Cell::new(false),
            is_sleeper: Cell::new(false),
            driven: Cell::new(None),
            is_polling: Cell::new(false),
            reactor_due: Cell::new(Some(now + REACTOR_GAP)),
            hint_due: Cell::new(now),
            trim_due: Cell::new(now + TRIM_GAP),
            snooze: Cell::new(None),
        }
    }

    #[inline(always)]
    pub(super) fn in_reactor(&self) -> bool {
        self.driven.get().is_some()
    }

    pub(super) fn is_searching(&self) -> bool {
        self.is_searching.get()
    }

    pub(super) fn is_reactor_due(&self, now: Instant) -> bool {
        Some(now) >= self.reactor_due.get()
    }

    pub(super) fn make_reactor_due(&self) {
        self.reactor_due.set(None);
    }
}

impl Runner {
    pub(super) fn try_start_search(&self) -> bool {
        let may = self.parker.is_searching() || self.scheduler.sleepers.try_start_search();
        self.parker.is_searching.set(may);
        may
    }

    #[inline(always)]
    pub(super) fn end_search(&self) {
        if self.parker.is_searching() {
            self.parker.is_searching.set(false);
            self.scheduler.end_search();
        }
    }

    /// Runs a batch of the reactor's tasks and polls for events, without waiting for any.
    pub(super) fn poll_reactor(&self) -> Instant {
        if !self.is_cancelling.get() {
            self.drive_once(self.index);
        }
        self.back_to_jobs()
    }

    /// The same for another worker's reactor. The jobs that it wakes come to this runner.
    pub(super) fn poll_reactor_of(&self, victim: usize) -> Instant {
        self.shared.vitals.victim.set(victim as u64);
        self.drive_once(victim);
        self.now()
    }

    fn drive_once(&self, worker: usize) {
        self.end_search();
        self.parker.is_polling.set(true);
        self.try_drive(worker, None);
        self.parker.is_polling.set(false);
        self.shared.vitals.set_phase(Phase::Jobs);
    }

    /// Sleeps in `sleep` until there may be a job. That must return once the signal is notified.
    pub(super) fn park(&self, sleep: impl FnOnce()) -> Instant {
        let (scheduler, parker) = (&self.scheduler, &self.parker);
        scheduler.add_sleeper(&self.shared, parker.is_searching.take(), self.is_backup());
        parker.is_sleeper.set(true);
        self.shared.vitals.parks.add(1);
        // It is near enough to the present, and saves reading the clock.
        if let Some(now) = parker.reactor_due.get()
            && now >= parker.trim_due.get()
        {
            parker.trim_due.set(now + TRIM_GAP);
            crate::frame::trim_pool();
        }
        sleep();
        if parker.is_sleeper.take() {
            let was_notified = scheduler.sleepers.remove(&self.shared);
            parker.is_searching.set(was_notified);
        }
        self.back_to_jobs()
    }

    /// Drives the reactor until the signal is notified. If the reactor cannot be had, this waits
    /// for the signal alone, and for no longer than `retry`.
    pub(super) fn sleep_in_reactor(&self, retry: Option<Duration>) {
        match self.try_drive(self.index, Some(&self.shared.signal)) {
            true => self.wake_up(Phase::Jobs),
            false => self.sleep(retry),
        }
    }

    pub(super) fn sleep(&self, limit: Option<Duration>) {
        self.while_asleep(|| self.shared.signal.wait(limit));
    }

    pub(super) fn while_asleep(&self, wait: impl FnOnce()) {
        self.fall_asleep();
        wait();
        self.wake_up(Phase::Jobs);
    }

    pub(super) fn wake_up(&self, phase: Phase) {
        self.shared.busy.start();
        self.shared.vitals.set_phase(phase);
        let snooze = &self.parker.snooze;
        match self.scheduler.is_closed() {
            // The monitor has a part in each step of a shutdown.
            true => self.scheduler.alarm.end_doze(),
            false => snooze.set(snooze.take().or_else(|| self.scheduler.alarm.snooze())),
        }
    }

    pub(super) fn fall_asleep(&self) {
        if let Some(snooze) = self.parker.snooze.take() {
            self.scheduler.alarm.back_to_sleep(snooze);
        }
        self.shared.vitals.set_phase(Phase::Asleep);
        if !self.parker.is_polling.get() {
            self.shared.busy.stop();
        }
    }

    /// Ends the runner's sleep, if what it does inside its reactor has just given it a job.
    #[inline(always)]
    pub(super) fn unpark(&self) {
        if self.parker.is_sleeper.get() {
            self.parker.is_sleeper.set(false);
            self.scheduler.excuse_sleeper(&self.shared);
            self.shared.signal.notify();
        }
    }

    /// For a backup that has queued a job. One that ends its own sleep needs no second thread, as in
    /// a worker's run-next slot, and `Scheduler::relieve` makes up for it if the backup gets stuck.
    pub(super) fn unpark_or_notify(&self) {
        match self.parker.is_sleeper.get() {
            true => self.unpark(),
            false => self.scheduler.sleepers.notify(),
        }
    }

    /// Wakes a sleeper for work that this runner will probably get to first: its run-next job, or a
    /// forked branch. Waking costs more than most such work, so after one hint there are no more
    /// until a thief has got something or a millisecond has passed. Should the runner block in the
    /// meantime, `Scheduler::relieve` makes up for it.
    #[inline(always)]
    pub(super) fn hint(&self) {
        if self.scheduler.sleepers.lack_searcher() && self.shared.hint_spent.get() == 0 {
            self.spend_hint();
        }
    }

    #[cold]
    fn spend_hint(&self) {
        self.shared.hint_spent.set(1);
        self.parker.hint_due.set(self.now() + HINT_GAP);
        self.scheduler.sleepers.notify();
    }

    pub(super) fn renew_hint(&self, now: Instant) {
        if now >= self.parker.hint_due.get() {
            self.shared.hint_spent.set(0);
        }
    }

    fn try_drive(&self, worker: usize, until: Option<&Signal>) -> bool {
        self.shared.vitals.set_phase(self.phase_in(worker));
        self.parker.driven.set(Some(worker));
        let has_driven = self.scheduler.reactors.try_drive(worker, until);
        self.parker.driven.set(None);
        // The worker may be back, and asleep outside its reactor. This thread's next job may block.
        if has_driven && (self.is_backup() || worker != self.index) {
            self.scheduler.workers[worker].runner.signal.notify();
        }
        has_driven
    }

    fn phase_in(&self, reactor: usize) -> Phase {
        match reactor == self.index {
            true => Phase::Reactor,
            false => Phase::OtherReactor,
        }
    }

    fn back_to_jobs(&self) -> Instant {
        let now = self.now();
        self.parker.reactor_due.set(Some(now + REACTOR_GAP));
        self.renew_allowances(now);
        now
    }
}

/// For tokio to call when the reactor on this thread has nothing left to do.
pub(crate) fn reactor_parks() {
    with_driver(|runner, reactor| {
        runner.fall_asleep();
        if runner.scheduler.reactors.on_park(reactor) {
            runner.shared.signal.notify();
        }
    });
}

/// For tokio to call when the reactor on this thread wakes.
pub(crate) fn reactor_wakes() {
    with_driver(|runner, reactor| {
        runner.wake_up(runner.phase_in(reactor));
        runner.scheduler.reactors.on_unpark(reactor);
    });
}

/// Passes this thread's runner, and the worker whose reactor that drives.
fn with_driver(action: impl FnOnce(&Runner, usize)) {
    Role::with(|role| {
        let runner = role.runner()?;
        action(runner, runner.parker.driven.get().unwrap_or(runner.index));
        Some(())
    });
}
