//! One thread of a serial scheduler: it waits for the permit, takes a step, and passes it on.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::permit::{Mode, Step};
use super::ready::{Entry, Twist};
use super::{AsSerial, CALLER};
use crate::bridge::{self, budget};
use crate::job::{Job, Kind, Place};
use crate::scheduler::role::Role;
use crate::scheduler::runner::Runner;
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Phase, Scheduler};
use crate::sync::{Arc, Signal};

/// How often a thread looks for events when it may not sleep in tokio.
const NAP: Duration = Duration::from_millis(1);

pub(in crate::scheduler) struct Participant {
    pub(in crate::scheduler) runner: Runner,
    pub(in crate::scheduler) afterwards: Cell<Afterwards>,
    number: usize,
    is_blocked: Cell<bool>,
    /// It only polls for events, though tokio calls the hooks for a park.
    is_polling: Cell<bool>,
    pub(in crate::scheduler) is_driving: Cell<bool>,
    forks_before_theft: Cell<Option<u8>>,
}

/// What a step leaves to be noted.
pub(super) enum After {
    Nothing,
    Yielded(Job),
    TokioPolled,
}

impl Participant {
    /// Call it on the thread that is to be the participant `number`.
    pub(super) fn new(owner: AsSerial<'_>, number: usize) -> Self {
        let shared = owner.edit(|state| state.members[number].shared.clone());
        let index = number.saturating_sub(1) % owner.scheduler.workers.len();
        Self {
            runner: Runner::new(owner.scheduler.clone(), shared, index),
            afterwards: Cell::new(Afterwards::Exit),
            number,
            is_blocked: Cell::new(false),
            is_polling: Cell::new(false),
            is_driving: Cell::new(false),
            forks_before_theft: Cell::new(None),
        }
    }

    /// The life of a worker or a backup.
    pub(super) fn serve(scheduler: &Arc<Scheduler>, number: usize) -> Afterwards {
        let this = Self::new(scheduler.as_serial().expect("it has participants"), number);
        // It stays in tokio's context throughout, since a pinned task may keep a guard on top.
        let run = || ControlFlow::Break(this.run(None, &mut || unreachable!()));
        crate::job::ignore_panic(|| _ = scheduler.tokio.repeat(run));
        this.runner.shared.busy.stop();
        this.afterwards.get()
    }

    /// Takes steps until `poll_main` breaks, or else until the drain or `deadline`.
    pub(super) fn run(
        &self,
        deadline: Option<Instant>,
        poll_main: &mut dyn FnMut() -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (runner, mut after) = (&self.runner, None);
        runner.move_to_this_thread(None);
        let whole = budget::Snapshot::take();
        Role::Serial(self).during(|| {
            runner.wake_up(Phase::Jobs);
            loop {
                let step = self.next_step(after.take(), deadline);
                whole.as_ref().inspect(|whole| whole.restore());
                after = Some(match step {
                    Step::Poll(job, twist) => self.poll(job, twist),
                    Step::PollMain(twist) => {
                        self.begin_poll(None, twist);
                        poll_main()?;
                        After::Nothing
                    }
                    Step::PollTokio => self.visit_tokio(|| self.poll_tokio()),
                    Step::Park => self.visit_tokio(|| {
                        match self.try_drive(Some(&runner.shared.signal)) {
                            true => runner.wake_up(Phase::Jobs),
                            false => runner.sleep(Some(NAP)),
                        }
                        runner.begin_allowances();
                    }),
                    Step::Nap => self.visit_tokio(|| {
                        runner.sleep(Some(NAP));
                        self.poll_tokio();
                    }),
                    Step::Unblock => unreachable!("only a blocking call waits for that"),
                    Step::Leave => {
                        self.owner().close_if_drained();
                        return ControlFlow::Continue(());
                    }
                });
            }
        })
    }

    /// Ends the step before, if there was one, and waits for another.
    #[inline]
    fn next_step(&self, mut after: Option<After>, deadline: Option<Instant>) -> Step {
        let (owner, runner, me) = (self.owner(), &self.runner, self.number);
        loop {
            let step = owner.edit(|state| {
                if let Some(after) = after.take() {
                    match after {
                        After::Nothing => {}
                        After::Yielded(job) => state.ready.push_yielded(job),
                        After::TokioPolled => state.tokio_polled(),
                    }
                    if state.members[me].is_overtaken {
                        state.readmit(me);
                        state.notify(owner);
                    } else {
                        state.pass(owner, Some(me));
                    }
                }
                runner.set_cancelling(state.mode != Mode::Open);
                let leave = (state.mode == Mode::Drained).then_some(Step::Leave);
                let step = state.members[me].step.take();
                if matches!(step, Some(Step::Park | Step::Nap)) {
                    if !state.is_parked {
                        // The wake that ends the park may have merged with the one that brought it.
                        runner.shared.signal.notify();
                    } else if owner.config().is_seeded {
                        // Whether a wake is left over depends on timing, so take one in any case.
                        runner.shared.signal.notify();
                        runner.shared.signal.wait(None);
                    }
                }
                step.or(leave)
            });
            if let Some(step) = step {
                return step;
            }
            match deadline.map(|deadline| deadline.saturating_duration_since(Instant::now())) {
                Some(Duration::ZERO) => return Step::Leave,
                limit => runner.sleep(limit),
            }
        }
    }

    #[inline]
    fn poll(&self, job: Job, twist: Twist) -> After {
        let runner = &self.runner;
        if self.number != CALLER && self.owner().config().is_current_thread {
            runner.worker.runner.vitals.polls.add(1);
        }
        let woken = if !runner.is_cancelling.get() {
            self.begin_poll(Some(&job), twist);
            runner.poll(job)
        } else if self.may_drop(&job) {
            budget::unlimited(|| runner.poll(job))
        } else {
            runner.leak(job);
            None
        };
        runner.restore_thread();
        woken.map_or(After::Nothing, After::Yielded)
    }

    /// While the runtime is open, `Caller::claim` keeps other threads from a caller's pinned tasks.
    fn may_drop(&self, job: &Job) -> bool {
        let (owner, route) = (self.owner(), job.route());
        let is_callers = owner.config().is_current_thread && route.is(Kind::Task);
        !(is_callers && route.place() == Place::Pinned)
            || owner.edit(|state| state.last_caller) == Some(crate::sync::thread::current().id())
    }

    #[inline]
    fn begin_poll(&self, job: Option<&Job>, twist: Twist) {
        if let Some(history) = &self.owner().serial.history {
            history.lock().record(job, self.worker_index(), twist);
            twist.budget.into_iter().for_each(budget::cut_to);
            self.forks_before_theft.set(twist.forks_before_theft);
        }
    }

    /// Leaves tokio's context for `visit` as `block_in_place` does, which keeps any guard in place.
    fn visit_tokio(&self, visit: impl FnOnce()) -> After {
        if let Some(history) = &self.owner().serial.history
            && self.runner.scheduler.tokio.count_tasks() > 0
        {
            history.lock().record_tokio(self.worker_index());
        }
        match self.number == CALLER && self.runner.is_cancelling.get() {
            // It is not in that context then.
            true => self.runner.sleep(Some(NAP)),
            false => bridge::block_in_place(visit),
        }
        self.runner.restart_forks();
        After::TokioPolled
    }

    /// Runs a batch of tokio's tasks and polls for events, without waiting for any.
    fn poll_tokio(&self) {
        self.is_polling.set(true);
        self.try_drive(None);
        self.is_polling.set(false);
        self.runner.begin_allowances();
    }

    fn try_drive(&self, until: Option<&Signal>) -> bool {
        let vitals = &self.runner.shared.vitals;
        vitals.set_phase(Phase::Tokio);
        self.is_driving.set(true);
        let has_driven = self.runner.scheduler.tokio.try_drive(until);
        self.is_driving.set(false);
        vitals.set_phase(Phase::Jobs);
        has_driven
    }

    #[inline]
    fn owner(&self) -> AsSerial<'_> {
        (self.runner.scheduler.as_serial()).expect("it has participants")
    }
}

/// For tokio to call when it has nothing left to do.
pub(crate) fn tokio_parks() {
    Role::with(|role| match role {
        Role::Serial(thread) if !thread.is_polling.get() => thread.runner.fall_asleep(),
        _ => {}
    });
}

/// For tokio to call when it wakes.
pub(crate) fn tokio_wakes() {
    Role::with(|role| role.runner().map(|runner| runner.wake_up(Phase::Tokio)));
}

// What running work asks of its thread.
impl Participant {
    #[inline]
    pub(in crate::scheduler) fn push(&self, job: Job) {
        self.owner().push(job);
    }

    /// `None` for a caller that only polls its own future.
    pub(in crate::scheduler) fn worker_index(&self) -> Option<usize> {
        let runs_jobs = self.number != CALLER || self.owner().config().is_current_thread;
        runs_jobs.then_some(self.runner.index)
    }

    pub(in crate::scheduler) fn is_backup(&self) -> bool {
        self.number > self.runner.scheduler.workers.len()
    }

    pub(in crate::scheduler) fn is_blocked(&self) -> bool {
        self.is_blocked.get()
    }

    /// Whether no other thread may run this one's tasks.
    pub(in crate::scheduler) fn is_sole_task_thread(&self) -> bool {
        self.number == CALLER && self.owner().config().is_current_thread
    }

    pub(in crate::scheduler) fn note_pin(&self) {
        if self.is_sole_task_thread() {
            self.owner().serial.has_pinned_task.store(true, Relaxed);
        }
    }

    /// Counts a fork, and says whether it runs here. If not, its branches become tasks.
    #[inline(never)]
    pub(in crate::scheduler) fn forks_in_place(&self) -> bool {
        let left = self.forks_before_theft.get();
        (self.forks_before_theft).set(left.and_then(|left| left.checked_sub(1)));
        left != Some(0) && !self.is_blocked()
    }

    /// Runs `block`, while the others may go on, and then waits for the permit.
    pub(in crate::scheduler) fn while_blocked<R>(&self, block: impl FnOnce() -> R) -> R {
        struct Unblock<'a>(&'a Participant);

        impl Drop for Unblock<'_> {
            fn drop(&mut self) {
                self.0.unblock();
            }
        }

        if self.is_sole_task_thread() || self.is_blocked.replace(true) {
            return block();
        }
        let (owner, me) = (self.owner(), self.number);
        owner.edit(|state| {
            state.members[me].is_waiting = true;
            match state.holder == Some(me) {
                // A call that ends soon leaves the run as the seed has it. The watchdog waits for that.
                true if owner.config().is_seeded && state.mode == Mode::Open => {
                    owner.scheduler.alarm.ring();
                }
                true => state.overtake(owner),
                false => state.notify(owner),
            }
        });
        let _unblock = Unblock(self);
        block()
    }

    fn unblock(&self) {
        let (owner, me) = (self.owner(), self.number);
        self.is_blocked.set(false);
        let is_overtaken = owner.edit(|state| {
            (state.members[me].is_waiting, state.members[me].is_awaiting) = (false, false);
            let is_overtaken = state.members[me].is_overtaken;
            if is_overtaken {
                state.push(owner, Entry::Unblocked(me));
            }
            is_overtaken
        });
        if is_overtaken {
            self.next_step(None, None);
            // One of tokio's tasks may have blocked within a park, which no later wake would end:
            // this thread has the permit again, and does not count as parked.
            if self.is_driving.get() {
                self.runner.shared.signal.notify();
            }
        }
    }

    /// For a blocking call that waits on a future: lets the others go on now, and the clock with
    /// them, or undoes that.
    pub(super) fn set_awaiting(&self, is_awaiting: bool) {
        let (owner, me) = (self.owner(), self.number);
        if self.is_blocked() {
            owner.edit(|state| {
                state.members[me].is_awaiting = is_awaiting;
                match state.holder == Some(me) {
                    true => state.overtake(owner),
                    false => state.notify(owner),
                }
            });
        }
    }
}
