//! One thread of a serial scheduler: it waits for the permit, takes a step, and passes it on.

use std::ops::ControlFlow;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use super::permit::{Mode, State, Step};
use super::ready::Entry;
use super::seed::{End, Name, SeededRun};
use super::{AsSerial, CALLER};
use crate::bridge::{self, budget};
use crate::frame::trace;
use crate::job::{Job, Kind, Place, ignore_panic, noting_awaits};
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Phase, Role, Runner, Scheduler};
use crate::sync::{Arc, Signal};
use crate::tuning::RETRY;

#[derive(Clone, Copy)]
pub(super) struct Participant<'a> {
    owner: AsSerial<'a>,
    runner: &'a Runner,
    number: usize,
}

/// What a step leaves to be noted.
pub(super) enum After {
    Nothing,
    Yielded(Job),
    TokioPolled,
}

impl<'a> Participant<'a> {
    /// Makes this thread the participant `number` during `f`.
    pub(super) fn with<R>(
        owner: AsSerial<'_>,
        number: usize,
        f: impl FnOnce(Participant<'_>) -> R,
    ) -> R {
        let shared = owner.edit(|state| state.members[number].shared.clone());
        let (workers, is_current_thread) = (
            owner.scheduler.workers.len(),
            owner.config().is_current_thread,
        );
        let mut runner = Runner::new(
            owner.scheduler.clone(),
            shared,
            number.saturating_sub(1) % workers,
        );
        runner.move_to_this_thread(None);
        runner.is_backup = number > workers;
        runner.polls_jobs = number != CALLER || is_current_thread;
        runner.is_home.set(!runner.is_backup);
        runner.is_caller.set(number == CALLER && is_current_thread);
        f(Participant {
            owner,
            runner: &runner,
            number,
        })
    }

    /// The one that `runner` belongs to.
    pub(super) fn of(runner: &'a Runner) -> Self {
        let owner = AsSerial::of(&runner.scheduler).expect("the runner is a participant's");
        let state = owner.serial.state.lock();
        let number = (state.members.iter()).position(|it| Arc::ptr_eq(&it.shared, &runner.shared));
        Self {
            owner,
            runner,
            number: number.expect("each has a member"),
        }
    }

    /// The life of a worker or a backup.
    pub(super) fn serve(scheduler: &Arc<Scheduler>, number: usize) -> Afterwards {
        let owner = AsSerial::of(scheduler).expect("it has participants");
        Participant::with(owner, number, |this| {
            // Each entry into tokio draws from its random numbers, so this one must wait its turn.
            let is_needed = |state: &mut State| {
                let is_needed = state.members[number].step.is_some() || state.mode == Mode::Drained;
                state.members[number].set_sleeping(!is_needed);
                is_needed
            };
            while !owner.edit(is_needed) {
                this.wait(None);
            }
            // It stays in tokio's context throughout, since a pinned task may keep a guard on top.
            let run = || ControlFlow::Break(this.run(None, &mut |_| unreachable!()));
            ignore_panic(|| _ = scheduler.tokio.repeat(run));
            this.runner.shared.busy.stop();
            if scheduler.forgo_monitor() {
                scheduler.tokio.stop(None);
            }
            this.runner.afterwards.get()
        })
    }

    /// Takes steps until `poll_main` breaks, or else until the drain or `deadline`.
    pub(super) fn run(
        &self,
        deadline: Option<Instant>,
        poll_main: &mut dyn FnMut(Participant<'_>) -> ControlFlow<()>,
    ) -> ControlFlow<()> {
        let (runner, mut after) = (self.runner, None);
        let whole = budget::Snapshot::take();
        Role::Runner(runner).during(|| {
            runner.wake_up(Phase::Jobs);
            loop {
                let step = self.next_step(after.take(), deadline);
                if let Some(whole) = &whole {
                    whole.restore();
                }
                after = Some(match step {
                    Step::Poll(job) => self.poll(job),
                    Step::PollMain => {
                        poll_main(*self)?;
                        After::Nothing
                    }
                    Step::PollTokio => self.visit_tokio(|| self.poll_tokio()),
                    Step::Park => self.visit_tokio(|| {
                        if self.try_drive(Some(&runner.shared.signal)) {
                            runner.wake_up(Phase::Jobs)
                        } else {
                            runner.sleep(Some(RETRY))
                        }
                        runner.restart_time_limits();
                    }),
                    Step::Wait => self.visit_tokio(|| {
                        runner.sleep(Some(RETRY));
                        self.poll_tokio();
                    }),
                    Step::Unblock => unreachable!("only a blocking call waits for that"),
                    Step::Leave => return ControlFlow::Continue(()),
                });
            }
        })
    }

    /// Ends the step before, if there was one, and waits for another.
    #[inline]
    fn next_step(&self, mut after: Option<After>, deadline: Option<Instant>) -> Step {
        let (owner, runner, me) = (self.owner, self.runner, self.number);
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
                let member = &mut state.members[me];
                let step = member.step.take();
                member.set_sleeping(step.is_none() && leave.is_none() && deadline.is_none());
                if matches!(step, Some(Step::Park | Step::Wait)) {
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
                limit => self.wait(limit),
            }
        }
    }

    /// For a thread that has no step.
    fn wait(&self, limit: Option<Duration>) {
        self.runner.sleep(
            limit
                .into_iter()
                .chain(self.owner.start_watchdog_if_due())
                .min(),
        );
    }

    #[inline]
    fn poll(&self, job: Job) -> After {
        let runner = self.runner;
        if self.number != CALLER && self.owner.config().is_current_thread {
            runner.worker.runner.stats.polls.add(1);
        }
        let woken = if !runner.is_cancelling.get() {
            match self.owner.run() {
                Some(run) => self.poll_seeded(run, job),
                None => runner.poll(job),
            }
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
        let (owner, route) = (self.owner, job.route());
        let is_callers = owner.config().is_current_thread && route.is(Kind::Task);
        !(is_callers && route.place() == Place::Pinned) || owner.scheduler.is_pinned_caller()
    }

    #[inline(never)]
    fn poll_seeded(&self, run: &SeededRun, job: Job) -> Option<Job> {
        let (name, reference, mut trace) = (Name::of(&job), job.reference(), None);
        if run.options.is_traced {
            reference.trace();
        }
        self.begin_poll(run, name);
        let woken = self.runner.poll_then(job, |id, it| {
            self.runner.scheduler.traces.record(id, it.clone());
            trace = Some(it);
        });
        let end = match woken {
            Some(_) => End::Yields,
            None if reference.is_finished() => End::Returns,
            None => End::Waits,
        };
        run.end_poll(name, end, trace);
        woken
    }

    /// Calls `poll`, which polls the caller's future.
    pub(super) fn poll_main(
        &self,
        waker: &Waker,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        let Some(run) = self.owner.run() else {
            return poll(&mut Context::from_waker(waker));
        };
        self.begin_poll(run, Name::Main);
        scopeguard::defer_on_unwind!(run.end_poll(Name::Main, End::Panics(None), None));
        let (polled, trace) = if run.options.is_traced {
            let (polled, trace) = trace::capture(|| noting_awaits(waker, poll));
            (polled, Some(trace))
        } else {
            (poll(&mut Context::from_waker(waker)), None)
        };
        let end = if polled.is_ready() {
            End::Returns
        } else {
            End::Waits
        };
        run.end_poll(Name::Main, end, trace);
        polled
    }

    fn begin_poll(&self, run: &SeededRun, name: Name) {
        let perturbation = run.begin_poll(name, self.worker_index());
        if let Some(left) = perturbation.budget {
            budget::cut_to(left);
        }
        (self.runner.forks.before_theft).set(perturbation.forks_before_theft);
    }

    /// Leaves tokio's context for `visit` as `block_in_place` does, which keeps any guard in place.
    fn visit_tokio(&self, visit: impl FnOnce()) -> After {
        if let Some(run) = self.owner.run() {
            let has_tasks = !cfg!(tokio_unstable) && self.runner.scheduler.tokio.count_tasks() > 0;
            run.begin_visit(self.worker_index(), has_tasks);
        }
        if self.number == CALLER && self.runner.is_cancelling.get() {
            // It is not in that context then.
            self.runner.sleep(Some(RETRY))
        } else {
            bridge::block_in_place(visit)
        }
        self.runner.restart_forks();
        After::TokioPolled
    }

    /// Runs a batch of tokio's tasks and polls for events, without waiting for any.
    fn poll_tokio(&self) {
        self.try_drive(None);
        self.runner.restart_time_limits();
    }

    fn try_drive(&self, until: Option<&Signal>) -> bool {
        let stats = &self.runner.shared.stats;
        stats.set_phase(Phase::Tokio);
        let has_driven = self.runner.scheduler.tokio.try_drive(until);
        stats.set_phase(Phase::Jobs);
        has_driven
    }

    fn worker_index(&self) -> Option<usize> {
        self.runner.polls_jobs.then_some(self.runner.index)
    }
}

/// For tokio to call when it has nothing left to do.
pub(crate) fn tokio_parks() {
    Role::with(|role| {
        if let Some(this) = role
            .runner()
            .filter(|it| it.scheduler.is_serial())
            .map(Participant::of)
            && this.owner.edit(|state| state.members[this.number].parks)
        {
            this.runner.fall_asleep();
        }
    });
}

/// For tokio to call when it wakes.
pub(crate) fn tokio_wakes() {
    Role::with(|role| role.runner().map(|runner| runner.wake_up(Phase::Tokio)));
}

// A call that blocks.
impl Participant<'_> {
    /// Lets the others go on.
    pub(super) fn begin_block(self) {
        let (owner, me) = (self.owner, self.number);
        // There may be no other thread that waits, and could start it later.
        _ = owner.scheduler.start_monitor();
        owner.edit(|state| {
            state.members[me].is_waiting = true;
            match state.holder == Some(me) {
                // A call that ends soon leaves the run as the seed has it. The watchdog waits for that.
                true if owner.config().is_seeded && state.mode == Mode::Open => {
                    owner.scheduler.alarm.wake();
                }
                true => state.overtake(owner),
                false => state.notify(owner),
            }
        });
    }

    /// Waits for the permit.
    pub(super) fn end_block(self) {
        let (owner, me, stats) = (self.owner, self.number, &self.runner.shared.stats);
        let is_overtaken = owner.edit(|state| {
            (state.members[me].is_waiting, state.members[me].is_awaiting) = (false, false);
            let is_overtaken = state.members[me].is_overtaken;
            if is_overtaken {
                state.push(owner, Entry::Unblocked(me));
            }
            is_overtaken
        });
        if is_overtaken {
            let phase = stats.phase();
            self.next_step(None, None);
            stats.set_phase(phase);
            // One of tokio's tasks may have blocked within a park, which no later wake would end:
            // this thread has the permit again, and does not count as parked.
            if phase != Phase::Jobs {
                self.runner.shared.signal.notify();
            }
        }
    }

    /// For a call that waits on a future: lets the others go on now, and the clock with them, or
    /// undoes that.
    pub(super) fn set_awaiting(self, is_awaiting: bool) {
        let (owner, me) = (self.owner, self.number);
        owner.edit(|state| {
            state.members[me].is_awaiting = is_awaiting;
            if state.holder == Some(me) {
                state.overtake(owner)
            } else {
                state.notify(owner)
            }
        });
    }
}
