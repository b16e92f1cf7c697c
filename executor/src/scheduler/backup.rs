//! How other threads cover for a worker that is stuck in a poll. Higher floors decide when.
//!
//! Nothing is moved. The worker's jobs stay in its queues, and whoever covers takes the first and
//! polls it at once. A backup also queues jobs where the worker would have, at the back of its
//! queues. So the jobs keep their order, whichever thread serves them and however often that changes.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::Duration;

use super::background::BACKGROUND_EVERY;
use super::clock::Pacer;
use super::queues::in_turn;
use super::role::Role;
use super::runner::{MAX_POLLS_UNCHECKED, Pause, Runner};
use super::{AsSerial, Phase, RunnerShared, Scheduler, Stage, WorkerShared};
use crate::job::{Job, Place};
use crate::reactor::Chooser;
use crate::sync::Arc;

/// How often a backup tries for a reactor that another thread still has.
const RETRY: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Duty {
    /// Drive the worker's reactor, and leave the jobs to other workers.
    Reactor,
    /// Drive the reactor, and run jobs.
    Jobs,
    /// Steal the closures of parallel computations, in place of a worker that must stay free.
    Closures,
}

impl Scheduler {
    /// Has even busy workers serve the queues of `worker`, or no longer. One thread calls this.
    pub(crate) fn set_stalled(&self, worker: usize, is_stalled: bool) {
        let worker = &self.workers[worker];
        if worker.is_stalled() != is_stalled {
            worker.stalled.set(is_stalled.into());
            self.stalled_workers.add(if is_stalled { 1 } else { -1 });
        }
    }

    pub(super) fn has_stalled_worker(&self) -> bool {
        self.stalled_workers.get() != 0
    }

    /// For a runner that has been in one poll for a while, in the place of `worker`: wakes a sleeper
    /// for the work that the runner had meant to do itself.
    pub(crate) fn relieve(&self, worker: usize, runner: &RunnerShared) {
        if runner.vitals.phase() == Phase::Reactor {
            // In one of the reactor's tasks it may count as a sleeper, and swallow a notification.
            // If it is only busy with many, or has just parked, the signal has it come round.
            self.excuse_sleeper(runner);
            runner.signal.notify();
        }
        self.workers[worker].ring.release();
        if self.workers[worker].has_movable_work() || runner.offers.oldest().is_some() {
            self.sleepers.notify();
        }
        self.notify_rescuer(worker);
    }

    /// Wakes a worker for the jobs of `worker` that no backup would run. An ordinary notification
    /// could go to a backup, or be left to one that searches.
    fn notify_rescuer(&self, worker: usize) {
        if self.workers[worker].has_job_for_workers() {
            self.notify_worker(|other| other != worker);
        }
    }

    /// Makes a task of the oldest branch that a stalled runner offers, for threads that do not steal.
    pub(crate) fn queue_offer(self: &Arc<Self>, worker: usize, runner: &RunnerShared) {
        // A shutdown sees the new task, for the runner cannot rest before the theft is over.
        if let Some(job) = (runner.offers.oldest()).and_then(|it| runner.steal_branch(it, self)) {
            let worker = &self.workers[worker];
            worker.branches_for(&job).insert(job, usize::MAX);
            worker.runner.signal.notify();
            self.sleepers.notify();
        }
    }

    /// The backups that are covering for a worker.
    pub(crate) fn backups(&self) -> Vec<Arc<RunnerShared>> {
        self.backups.lock().clone()
    }

    /// As `backups`, for either kind of scheduler.
    pub(crate) fn covering_threads(self: &Arc<Self>) -> Vec<Arc<RunnerShared>> {
        (self.as_serial()).map_or_else(|| self.backups(), AsSerial::backups)
    }

    /// Covers for `worker` on this thread, until `duty` gives none. Whoever changes its answer must
    /// interrupt `shared`. It breaks if the scheduler will never need a backup again.
    pub(crate) fn cover(
        self: &Arc<Self>,
        worker: usize,
        shared: &Arc<RunnerShared>,
        duty: impl Fn() -> Option<Duty>,
    ) -> ControlFlow<()> {
        let runner = Runner::new(self.clone(), shared.clone(), worker);
        let pacer = Pacer::new(runner.now(), MAX_POLLS_UNCHECKED);
        let backup = Backup { runner, pacer };
        self.backups.lock().push(shared.clone());
        if backup.runner.join() {
            Role::Backup(&backup.runner).during(|| backup.run(duty));
            backup.runner.leave();
        }
        self.backups.lock().retain(|it| !Arc::ptr_eq(it, shared));
        match self.stage() {
            Stage::Drained => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }
}

/// Its first job may be its last, so it must not begin any rotation afresh.
struct Backup {
    runner: Runner,
    pacer: Pacer,
}

impl Backup {
    fn run(&self, duty: impl Fn() -> Option<Duty>) {
        let runner = &self.runner;
        runner.wake_up(Phase::Jobs);
        runner.parker.make_reactor_due();
        loop {
            self.pacer.restart(runner.now(), 1);
            let pause = runner.run_steps(|tokio| self.step(&duty, tokio));
            match (pause, duty()) {
                (Pause::Close, _) => runner.close(),
                (_, None) => break,
                (Pause::PollReactor, _) => _ = runner.poll_reactor(),
                (Pause::StealEvents(_), _) => unreachable!("only workers do that"),
                (Pause::Park, Some(duty)) => {
                    if runner.rest(|| self.park(duty)).is_break() {
                        break;
                    }
                }
            }
        }
        runner.end_search();
        runner.fall_asleep();
    }

    fn step(&self, duty: impl Fn() -> Option<Duty>, tokio: &Chooser<'_>) -> ControlFlow<Pause> {
        let runner = &self.runner;
        if self.pacer.step() || runner.shared.needs_maintenance() {
            runner.shared.begin_maintenance();
            self.maintain(duty())?;
        }
        let Some(job) = self.take_by_priority() else {
            return ControlFlow::Break(Pause::Park);
        };
        if let Some(job) = runner.poll(job, tokio) {
            let needs_worker = job.route().place() == Place::Preferably;
            runner.queue_as_backup(job);
            if needs_worker {
                runner.scheduler.notify_rescuer(runner.index);
            }
        }
        ControlFlow::Continue(())
    }

    fn maintain(&self, duty: Option<Duty>) -> ControlFlow<Pause> {
        let (runner, now) = (&self.runner, self.runner.now());
        self.pacer.adjust(now);
        if runner.must_close() {
            return ControlFlow::Break(Pause::Close);
        }
        if duty != Some(Duty::Jobs) {
            return ControlFlow::Break(Pause::Park);
        }
        if runner.parker.is_reactor_due(now) {
            return ControlFlow::Break(Pause::PollReactor);
        }
        runner.renew_allowances(now);
        ControlFlow::Continue(())
    }

    fn take_by_priority(&self) -> Option<Job> {
        if !self.runner.scheduler.uses_priorities() {
            return self.take();
        }
        let passed_over = &self.runner.worker.background.passed_over;
        let is_due = passed_over.advance() + 1 >= BACKGROUND_EVERY;
        (is_due.then(|| self.take_background(true)).flatten())
            .or_else(|| self.take())
            .or_else(|| self.take_background(false))
    }

    /// A background job of a stalled worker.
    fn take_background(&self, is_due: bool) -> Option<Job> {
        let (runner, workers) = (&self.runner, &self.runner.scheduler.workers);
        let (own, is_cancelling) = (&runner.worker.background, runner.is_cancelling.get());
        own.passed_over.set(0);
        in_turn(&own.next_rescued, workers.len(), |worker| {
            let queues = &workers[worker].background;
            let may_take = is_due || is_cancelling || queues.has_job_for_idle_backup();
            let job = (may_take && workers[worker].is_stalled())
                .then(|| queues.take_in_place(is_cancelling))??;
            queues.spend_ration();
            Some(job)
        })
    }

    /// A job of a stalled worker or of the shared queue, or else one that any thief could take.
    fn take(&self) -> Option<Job> {
        let scheduler = &self.runner.scheduler;
        let take = |source: usize| match scheduler.workers.get(source) {
            // Work that needs a worker to run on may need none to be cancelled.
            Some(worker) if worker.is_stalled() => {
                worker.take_in_place(self.runner.is_cancelling.get())
            }
            Some(_) => None,
            None => scheduler.shared.pop(),
        };
        let steal = |worker: &Arc<WorkerShared>| {
            worker
                .ring
                .steal_up_to(1)
                .next()
                .or_else(|| worker.branches.steal())
        };
        in_turn(
            &scheduler.next_backup_source,
            scheduler.workers.len() + 1,
            take,
        )
        .or_else(|| scheduler.workers.iter().find_map(steal))
    }

    fn park(&self, duty: Duty) {
        match duty {
            Duty::Jobs => _ = self.runner.park(|| self.sleep()),
            Duty::Reactor => {
                self.runner.end_search();
                self.sleep();
            }
            Duty::Closures => self.steal_closure_or_sleep(),
        }
    }

    /// The monitor wakes it while closures are on offer.
    fn steal_closure_or_sleep(&self) {
        let runner = &self.runner;
        runner.end_search();
        let Some(thief) = runner.search_for_closure() else {
            return runner.sleep(None);
        };
        let thief = Cell::new(Some(thief));
        runner.run_steps(|tokio| {
            let _ended = thief.take().map(|thief| runner.poll(thief, tokio));
            ControlFlow::Break(Pause::Park)
        });
    }

    fn sleep(&self) {
        let runner = &self.runner;
        let sleep = || runner.sleep_in_reactor(Some(RETRY));
        match runner.is_cancelling.get() {
            false => sleep(),
            // The last job may end meanwhile, so what the reactor's tasks spawn must be refused.
            true => Role::Blocked(runner).during(sleep),
        }
    }
}
