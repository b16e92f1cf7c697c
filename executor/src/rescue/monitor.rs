//! The thread that samples the runners and carries out the plan. It runs no job, and no subscriber
//! if it can help it.

use std::io;
use std::time::{Duration, Instant};

use super::Spawner;
use super::backup::Backup;
use super::computing::GLANCE;
use super::crowding;
use super::detect::{Condition, TICK};
use super::plan::{Observations, Order, Shutdown, Thread, Worker, plan};
use super::pool::{PoolThreads, PoolWatcher};
use super::probe::Probe;
use super::report::{Report, Reporter, STACK_SIZE};
use super::watcher::{Trackers, Watcher};
use crate::reactor::{Pool, PoolSample};
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Duty, Phase, Scheduler, Stage};
use crate::sync::Arc;

struct Monitor {
    watcher: Watcher,
    probes: Arc<[Probe]>,
    trackers: Vec<Trackers>,
    backups: Vec<Backup>,
    spawn: Spawner,
    max_in_place: usize,
    pool: PoolSample,
    pool_watcher: PoolWatcher,
    cancelling_since: Option<Duration>,
    has_stopped_tokio: bool,
    /// Whether the last attempt to start a thread failed, and so has been reported.
    lacks_threads: bool,
}

/// `probes` are the workers'. Up to `max_in_place` backups may be in `block_in_place` uncounted.
pub(crate) fn start(
    scheduler: &Arc<Scheduler>,
    probes: Arc<[Probe]>,
    pool_threads: Arc<PoolThreads>,
    max_in_place: usize,
    spawn: Spawner,
) -> io::Result<()> {
    let monitor = Monitor {
        watcher: Watcher {
            scheduler: scheduler.clone(),
            reporter: Reporter::default(),
            needs_glance: false,
        },
        trackers: probes.iter().map(|_| Trackers::default()).collect(),
        probes,
        backups: Vec::new(),
        spawn,
        max_in_place,
        pool: PoolSample::default(),
        pool_watcher: PoolWatcher::new(pool_threads),
        cancelling_since: None,
        has_stopped_tokio: false,
        lacks_threads: false,
    };
    let scheduler = scheduler.clone();
    (scheduler.threads.clone()).spawn("dunlin-monitor", STACK_SIZE, move || {
        monitor.run();
        scheduler.stop_pools();
        Afterwards::Exit
    })
}

impl Monitor {
    fn run(mut self) {
        let (scheduler, start) = (self.watcher.scheduler.clone(), Instant::now());
        let mut next_tick = Duration::ZERO;
        while scheduler.stage() != Stage::Drained {
            let now = start.elapsed();
            let is_tick = now >= next_tick;
            if is_tick {
                scheduler.renew_closure_hints();
            }
            let was_glancing = self.watcher.needs_glance;
            self.watcher.needs_glance = scheduler.has_new_computation();
            let seen = self.observe(now);
            for (index, worker) in seen.workers.iter().enumerate() {
                scheduler.ration_background(index, worker.thread.is_parallel(), is_tick);
            }
            let plan = plan(&seen);
            for (worker, order) in plan.orders.into_iter().enumerate() {
                self.carry_out(worker, order);
            }
            self.queue_offers(&seen);
            self.wake_closure_thieves(&seen);
            if plan.stop_tokio && !self.has_stopped_tokio {
                let stopped = scheduler.stop_tokio_early(&self.spawn);
                self.has_stopped_tokio = self.note_start(stopped).is_some();
            }

            if is_tick {
                next_tick = now + TICK;
                let before = self.pool;
                self.pool = self.sample_pool();
                self.watch_pool(now);
                if !plan.may_doze || !self.pool.is_asleep() {
                    scheduler.reactors.thaw(before, self.pool);
                }
            }
            let left = next_tick.saturating_sub(start.elapsed());
            if self.watcher.needs_glance {
                scheduler.alarm.nap(left.min(GLANCE));
                continue;
            }
            scheduler.stop_watching_computations();
            if plan.may_doze && self.pool.is_asleep() {
                scheduler.alarm.doze(|| self.is_unchanged(&seen));
                next_tick = Duration::ZERO;
            } else if is_tick || was_glancing || seen.has_announced_wait() || scheduler.is_closed()
            {
                scheduler.alarm.nap(left);
            } else {
                // The wait that rang is over already, and a stream of those must not keep this busy.
                std::thread::sleep(left);
            }
        }
        self.report_ends(start.elapsed());
        self.watch_pool(start.elapsed());
    }

    /// For every runner, also those that are no longer sampled.
    fn report_ends(&mut self, now: Duration) {
        let workers = self.watcher.scheduler.workers.iter().map(|it| &*it.runner);
        let backups = self.backups.iter_mut().map(Backup::parts);
        let backups = backups.map(|(runner, _, trackers)| (runner, trackers));
        for (runner, trackers) in workers.zip(&mut self.trackers).chain(backups) {
            let progress = runner.vitals.progress();
            (self.watcher.reporter).end_if_over(&mut trackers.reported, progress, now);
        }
    }

    fn watch_pool(&mut self, now: Duration) {
        let reactors = &self.watcher.scheduler.reactors;
        if let Some(pool) = reactors.pool().and_then(Pool::handle)
            && !self.has_stopped_tokio
        {
            let (is_asleep, reporter) = (self.pool.is_asleep(), &mut self.watcher.reporter);
            (self.pool_watcher).watch(now, &pool.metrics(), is_asleep, reporter);
        }
    }

    fn observe(&mut self, now: Duration) -> Observations {
        let scheduler = self.watcher.scheduler.clone();
        let mut seen = Observations {
            max_in_place: self.max_in_place,
            has_reactors: scheduler.reactors.of(0).is_some() && !self.has_stopped_tokio,
            closures_wait: scheduler.advertise_closures(),
            has_computation: scheduler.has_computation(),
            ..Observations::default()
        };
        seen.shutdown = scheduler.remainder().map(|remainder| Shutdown {
            age: now - *self.cancelling_since.get_or_insert(now),
            is_awaited: scheduler.is_shutdown_awaited(),
            remainder,
        });
        self.report_ends(now);
        let any_has_spare_time = self.observe_crowding(now);
        for (index, worker) in scheduler.workers.iter().enumerate() {
            let is_crowded = (self.trackers[index].crowding).needs_cover(now, any_has_spare_time);
            let parts = (
                &*worker.runner,
                &self.probes[index],
                &mut self.trackers[index],
            );
            seen.workers.push(Worker {
                thread: self.watcher.watch(now, index, parts, true),
                backup: None,
                backup_runs_jobs: false,
                has_pinned_jobs: worker.pinned.get() > 0,
                is_reserved: scheduler.is_reserved(index),
                is_lent: scheduler.is_lent(index),
                is_crowded,
            });
        }
        self.backups.retain(|backup| !backup.state().is_retired);
        for backup in &mut self.backups {
            let state = backup.state();
            let thread = match state.covering {
                Some(worker) => self.watcher.watch(now, worker, backup.parts(), false),
                None => Thread::STARTING,
            };
            match (state.assignment, state.covering) {
                (Some((worker, duty)), _) => {
                    seen.workers[worker].backup = Some(thread);
                    seen.workers[worker].backup_runs_jobs = duty == Duty::Jobs;
                }
                (None, Some(_)) => seen.dismissed.push(thread),
                (None, None) => {}
            }
        }
        // A backup can cancel even the jobs that it could not run.
        let is_cancellable = |it: &Shutdown| it.remainder.has_movable_job;
        seen.work_waits =
            scheduler.work_waits() || seen.shutdown.as_ref().is_some_and(is_cancellable);
        seen
    }

    /// Returns whether any worker has time to spare.
    fn observe_crowding(&mut self, now: Duration) -> bool {
        for (worker, trackers) in self
            .watcher
            .scheduler
            .workers
            .iter()
            .zip(&mut self.trackers)
        {
            let vitals = &worker.runner.vitals;
            let sample = crowding::Sample {
                polls: vitals.polls.get(),
                parks: vitals.parks.get(),
                events: worker.events.get(),
                is_asleep: vitals.phase() == Phase::Asleep,
            };
            trackers.crowding.observe(now, sample);
        }
        self.trackers.iter().any(|it| it.crowding.has_spare_time())
    }

    fn carry_out(&mut self, worker: usize, order: Order) {
        let is_its = |it: &Backup| it.state().assignment.is_some_and(|(its, _)| its == worker);
        let present = self.backups.iter().position(is_its);
        let assignment = match order {
            Order::Appoint(duty) if self.appoint(worker, duty) => None,
            Order::Appoint(duty) | Order::Keep(duty) => Some((worker, duty)),
            Order::Dismiss => None,
        };
        present.inspect(|&present| _ = self.backups[present].assign(assignment));
    }

    fn appoint(&mut self, worker: usize, duty: Duty) -> bool {
        let assignment = Some((worker, duty));
        // The first few get all the work, so that the others can retire.
        for has_started in [true, false] {
            let is_idle = |backup: &&Backup| {
                let state = backup.state();
                state.has_started == has_started
                    && state.assignment.is_none()
                    && state.covering.is_none()
            };
            if (self.backups.iter().filter(is_idle)).any(|backup| backup.assign(assignment)) {
                return true;
            }
        }
        let started = Backup::start(&self.watcher.scheduler, &self.spawn);
        let backup = self.note_start(started).filter(|it| it.assign(assignment));
        backup.map(|backup| self.backups.push(backup)).is_some()
    }

    /// A busy worker does not steal offers, nor does a backup, so those of a stalled thread are queued.
    fn queue_offers(&mut self, seen: &Observations) {
        let scheduler = &self.watcher.scheduler;
        let runs_jobs = |it: &Backup| matches!(it.state().assignment, Some((_, Duty::Jobs)));
        if seen.workers.iter().all(|it| it.thread.is_stalled())
            && !self.backups.iter().any(runs_jobs)
        {
            return;
        }
        for (index, worker) in scheduler.workers.iter().enumerate() {
            if worker.is_stalled() {
                scheduler.queue_offer(index, &worker.runner);
            }
        }
        for backup in &mut self.backups {
            if let (Some(worker), (runner, _, tracker)) = (backup.state().covering, backup.parts())
                && tracker.stall.condition().stall().is_some()
            {
                scheduler.queue_offer(worker, runner);
            }
        }
    }

    /// Backups that steal closures are on no list of sleepers, so this looks often while one has work.
    fn wake_closure_thieves(&mut self, seen: &Observations) {
        for backup in &self.backups {
            if let Some((worker, Duty::Closures)) = backup.state().assignment
                && !seen.workers[worker].is_lent
                && seen.closures_wait
            {
                self.watcher.needs_glance = true;
                backup.wake();
            }
        }
    }

    /// The second look that `Alarm::doze` asks for.
    fn is_unchanged(&self, seen: &Observations) -> bool {
        let scheduler = &self.watcher.scheduler;
        let mut workers = scheduler.workers.iter().zip(&seen.workers);
        workers.all(|(now, then)| now.runner.vitals.phase() == then.thread.phase)
            && self.sample_pool().is_asleep()
            && scheduler.has_computation() == seen.has_computation
    }

    /// The threads of a pool that has been stopped leave without parking, and so seem awake.
    fn sample_pool(&self) -> PoolSample {
        match self.has_stopped_tokio {
            true => PoolSample::default(),
            false => self.watcher.scheduler.reactors.sample_pool(),
        }
    }

    fn note_start<T>(&mut self, started: io::Result<T>) -> Option<T> {
        let was_reported = std::mem::replace(&mut self.lacks_threads, started.is_err());
        let report =
            |error| (!was_reported).then(|| self.watcher.reporter.send(Report::NoThread(error)));
        started.map_err(report).ok()
    }
}

impl Thread {
    /// A backup that has yet to take up its assignment.
    const STARTING: Self = Self {
        condition: Condition::Running,
        phase: Phase::Jobs,
    };
}
