//! How other threads cover for a worker that is stuck in a poll. Higher floors decide when.
//!
//! Nothing is moved. The worker's jobs stay in its queues, and whoever covers takes the first and
//! polls it at once. A backup also queues jobs where the worker would have, at the back of its
//! queues. So the jobs keep their order, whichever thread serves them and however often that changes.
//!
//! tokio's threads run a backup in slices, as they do a worker. Where they cannot, it gets a thread.

use std::ops::ControlFlow;

use super::clock::StepCounter;
use super::current_thread::Admission;
use super::queues::{Reach, round_robin};
use super::runner::Pause;
use super::{Phase, Role, Runner, RunnerShared, Scheduler, Stage, WorkerShared};
use crate::bridge::{Call, Next, Slice, budget};
use crate::job::{GreenKind, Job, Place};
use crate::sync::Arc;
use crate::tuning::MAX_POLLS_UNCHECKED;

/// A backup that is covering for a worker.
pub(super) struct Cover {
    runner: Arc<RunnerShared>,
    worker: usize,
    /// Whether tokio's threads are to run it, and whether some thread does.
    is_offered: bool,
    is_running: bool,
}

impl Scheduler {
    /// Has even busy workers serve the queues of `worker`, or no longer. One thread calls this.
    pub(crate) fn set_stalled(&self, worker: usize, is_stalled: bool) {
        let worker = &self.workers[worker];
        if worker.is_stalled() != is_stalled {
            worker.stalled.set(is_stalled.into());
            self.stalled_workers.add(if is_stalled { 1 } else { -1 });
            self.home_released.notify();
        }
    }

    pub(super) fn has_stalled_worker(&self) -> bool {
        self.stalled_workers.get() != 0
    }

    /// For a runner that has been in one poll for a while, in the place of `worker`: wakes a sleeper
    /// for the work that the runner had meant to do itself.
    pub(crate) fn wake_helper_for(&self, worker: usize, runner: &RunnerShared) {
        if self.workers[worker].has_movable_work() || runner.offers.oldest().is_some() {
            self.notify();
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
        // A shutdown sees the new task, for the runner cannot become idle before the theft is over.
        if let Some(job) = (runner.offers.oldest()).and_then(|it| runner.steal_branch(it, self)) {
            (self.workers[worker].branches_for(&job)).insert(job, usize::MAX);
            self.resume(worker);
            self.notify();
        }
    }

    /// The backups that are covering for a worker.
    pub(crate) fn backups(&self) -> Vec<Arc<RunnerShared>> {
        (self.covers.lock().iter().map(|it| it.runner.clone())).collect()
    }

    /// Has tokio's threads run the backup `runner` for `worker`, or no longer. Unless the worker
    /// stays the same, it must not be covering.
    pub(crate) fn offer_cover(&self, runner: &Arc<RunnerShared>, worker: Option<usize>) {
        let is_offered = worker.is_some();
        self.edit_cover(runner, worker.unwrap_or(0), |it| it.is_offered = is_offered);
        runner.request_maintenance();
        if is_offered {
            self.offer_to_tokio();
            self.notify();
        }
    }

    /// A backup is listed for as long as it is offered or running.
    fn edit_cover<R>(
        &self,
        runner: &Arc<RunnerShared>,
        worker: usize,
        edit: impl FnOnce(&mut Cover) -> R,
    ) -> R {
        let mut covers = self.covers.lock();
        let listed = covers.iter().position(|it| Arc::ptr_eq(&it.runner, runner));
        let position = listed.unwrap_or_else(|| {
            runner.covers_for.set(worker as u64 + 1);
            covers.push(Cover {
                runner: runner.clone(),
                worker,
                is_offered: false,
                is_running: false,
            });
            covers.len() - 1
        });
        let result = edit(&mut covers[position]);
        if !covers[position].is_offered && !covers[position].is_running {
            runner.covers_for.set(0);
            covers.remove(position);
        }
        result
    }

    /// For a slice that has found no worker free.
    pub(super) fn cover_in_slice(self: &Arc<Self>, slice: &Slice<'_>) -> Next {
        let is_vacant = |it: &&mut Cover| it.is_offered && !it.is_running;
        let mut covers = self.covers.lock();
        let mut vacant = covers.iter_mut().filter(is_vacant);
        let is_only_driving = self.is_current_thread() && self.is_closed();
        let Some(cover) = vacant
            .next()
            .filter(|_| !is_only_driving && self.may_run_pinned_tasks())
        else {
            return Next::Done;
        };
        cover.is_running = true;
        let (shared, worker, has_more) = (cover.runner.clone(), cover.worker, vacant.count() > 0);
        drop(covers);
        if has_more {
            self.offer_to_tokio();
        }

        let is_wanted = || self.edit_cover(&shared, worker, |it| it.is_offered);
        let pause = self.with_backup(worker, &shared, |backup| {
            backup.begin();
            backup.runner.begin_slice();
            backup.runner.run_slice(slice, || backup.step(is_wanted))
        });
        let is_offered = self.edit_cover(&shared, worker, |cover| {
            cover.is_running = false;
            cover.is_offered
        });
        match pause {
            Some(Pause::Continue) if is_offered && (self.work_waits() || self.is_closed()) => {
                Next::Continue(Call::Search)
            }
            Some(Pause::Yield) if is_offered => Next::Yield(Call::Search),
            // The shutdown calls for help again once the polls in progress are over.
            Some(Pause::Close) | None => {
                self.sleepers.set_free(true);
                Next::Done
            }
            Some(_) => {
                self.offer_to_tokio();
                self.look_again();
                Next::Done
            }
        }
    }

    /// Covers for `worker` on this thread, for as long as it `is_wanted`. Whoever changes its answer must
    /// interrupt `shared`. It breaks if the scheduler will never need a backup again.
    pub(crate) fn cover(
        self: &Arc<Self>,
        worker: usize,
        shared: &Arc<RunnerShared>,
        is_wanted: impl Fn() -> bool,
    ) -> ControlFlow<()> {
        self.edit_cover(shared, worker, |it| it.is_running = true);
        self.with_backup(worker, shared, |backup| backup.run(is_wanted));
        self.edit_cover(shared, worker, |it| it.is_running = false);
        match self.stage() {
            Stage::Drained => ControlFlow::Break(()),
            _ => ControlFlow::Continue(()),
        }
    }

    /// For the thread that drops a current-thread runtime: cancels the jobs that it may.
    ///
    /// Never inlined, because it uses foreign thread-locals for a stack that may have moved.
    #[inline(never)]
    pub(super) fn cover_here(self: &Arc<Self>) {
        let _current = self.tokio.enter();
        self.with_backup(0, &Arc::default(), |backup| {
            backup.runner.move_to_this_thread(None);
            budget::unlimited(|| while backup.step(|| true).is_continue() {});
        });
    }

    /// Polls the ready isolated green threads, wherever they are queued, and no other job. As a
    /// backup's, these polls only send their turns to the donors.
    pub(crate) fn rescue_green_threads(self: &Arc<Self>, shared: &Arc<RunnerShared>) {
        let _current = self.tokio.enter();
        self.with_backup(0, shared, |backup| {
            let runner = &backup.runner;
            runner.move_to_this_thread(None);
            if let Some(hooks) = self.green_hooks.get() {
                (hooks.wake_sleepers)();
            }
            let mut jobs = self.shared.extract(is_ready_for_donor);
            for (index, worker) in self.workers.iter().enumerate() {
                jobs.extend(worker.extract(is_ready_for_donor));
                if worker.has_job_for_any_thread() {
                    self.resume(index);
                }
            }
            for job in jobs {
                if runner.must_close() {
                    runner.close();
                }
                budget::unlimited(|| backup.poll(job));
            }
        });
    }

    /// `None` if there is nothing left to run.
    fn with_backup<R>(
        self: &Arc<Self>,
        worker: usize,
        shared: &Arc<RunnerShared>,
        run: impl FnOnce(&Backup) -> R,
    ) -> Option<R> {
        let runner = Runner::new(self.clone(), shared.clone(), worker);
        let step_counter = StepCounter::new(runner.now(), MAX_POLLS_UNCHECKED);
        let backup = Backup {
            runner,
            step_counter,
        };
        backup.runner.join().then(|| {
            let result = Role::Runner(&backup.runner).during(|| run(&backup));
            backup.runner.leave();
            result
        })
    }
}

fn is_ready_for_donor(job: &Job) -> bool {
    job.route().green_kind() == Some(GreenKind::Isolated) && job.route().place() == Place::Anywhere
}

/// It may poll only once, so it goes on with the round robins of those before it.
struct Backup {
    runner: Runner,
    step_counter: StepCounter,
}

impl Backup {
    fn begin(&self) {
        self.step_counter
            .restart(self.runner.restart_time_limits(), 1);
    }

    fn run(&self, is_wanted: impl Fn() -> bool) {
        let runner = &self.runner;
        runner.move_to_this_thread(None);
        runner.wake_up(Phase::Jobs);
        loop {
            self.begin();
            match runner.run_steps(|| self.step(&is_wanted)) {
                Pause::Close => runner.close(),
                _ if !is_wanted() => break,
                Pause::Park
                    if runner
                        .while_idle(|| runner.park(|| runner.sleep(None)))
                        .is_break() =>
                {
                    break;
                }
                _ => {}
            }
        }
        runner.end_search();
        runner.fall_asleep();
    }

    fn step(&self, is_wanted: impl Fn() -> bool) -> ControlFlow<Pause> {
        let (runner, scheduler) = (&self.runner, &self.runner.scheduler);
        if self.step_counter.step() || runner.shared.needs_maintenance() {
            runner.shared.begin_maintenance();
            self.maintain(is_wanted())?;
        }
        let Some(job) = runner.take_by_priority(|| self.take()) else {
            return ControlFlow::Break(Pause::Park);
        };
        match scheduler.is_current_thread().then(|| runner.admit(&job)) {
            None | Some(Admission::Here) => self.poll(job),
            Some(Admission::Elsewhere) => {
                runner.worker.inbox.push(job, Place::Once);
                scheduler.resume(runner.index);
            }
            Some(Admission::Never) => runner.leak(job),
        }
        ControlFlow::Continue(())
    }

    fn poll(&self, job: Job) {
        let runner = &self.runner;
        if let Some(job) = runner.poll(job) {
            let needs_worker = job.route().place() == Place::Preferably;
            runner.queue_as_backup(job);
            if needs_worker {
                runner.scheduler.notify_rescuer(runner.index);
            }
        }
    }

    fn maintain(&self, is_wanted: bool) -> ControlFlow<Pause> {
        let (runner, now) = (&self.runner, self.runner.now());
        self.step_counter.adjust(now);
        if runner.must_close() {
            return ControlFlow::Break(Pause::Close);
        }
        if !is_wanted {
            return ControlFlow::Break(Pause::Park);
        }
        if runner.parker.is_slice_over(now) {
            return ControlFlow::Break(Pause::Yield);
        }
        runner.renew_time_limits(now);
        ControlFlow::Continue(())
    }

    /// A job of a stalled worker or of the shared queue, or else one that any thief could take.
    fn take(&self) -> Option<Job> {
        let scheduler = &self.runner.scheduler;
        let take = |source: usize| match scheduler.workers.get(source) {
            Some(worker) => worker.take_in_place(self.runner.rescue_reach(worker)?),
            None => scheduler.shared.pop(),
        };
        let steal = |worker: &Arc<WorkerShared>| {
            worker
                .ring
                .steal_up_to(1)
                .next()
                .or_else(|| worker.branches.steal())
        };
        round_robin(
            &scheduler.next_backup_source,
            scheduler.workers.len() + 1,
            take,
        )
        .or_else(|| scheduler.workers.iter().find_map(steal))
    }
}

impl Runner {
    /// Which jobs of `worker` this runner may take in its place, if any.
    pub(super) fn rescue_reach(&self, worker: &WorkerShared) -> Option<Reach> {
        let is_cancelling = self.is_cancelling.get();
        if !(worker.is_stalled() || is_cancelling && self.scheduler.is_current_thread()) {
            None
        } else if self.is_backup && !is_cancelling {
            Some(Reach::AnyRunner)
        } else {
            // Work that needs a worker to run on may need none to be cancelled.
            Some(Reach::AnyWorker)
        }
    }
}
