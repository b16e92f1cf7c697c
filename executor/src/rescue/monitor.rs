//! The thread that samples the runners and carries out the plan. It runs no job, and no subscriber
//! if it can help it.

use std::io;
use std::time::{Duration, Instant};

use super::Spawner;
use super::backup::Backup;
use super::computing::GLANCE;
use super::cores::{self, CoreWatcher};
use super::detect::{Condition, TICK};
use super::green::GreenRescuer;
use super::plan::{Observations, Order, Thread, Worker, plan};
use super::report::{Report, Reporter, STACK_SIZE};
use super::watcher::{Trackers, Watcher};
use crate::bridge::SPARES;
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Duty, Phase, Scheduler, Stage, StalledPolls};
use crate::sync::Arc;

struct Monitor {
    watcher: Watcher,
    trackers: Vec<Trackers>,
    /// For each worker, its progress at the last tick if no thread was running its jobs.
    unattended: Vec<Option<u64>>,
    backups: Vec<Backup>,
    green_rescuer: GreenRescuer,
    spawn: Spawner,
    max_in_place: usize,
    core_watcher: CoreWatcher,
    /// How many of tokio's cores were not stuck at the last look.
    cores_left: usize,
    /// Those of them that were not on their way to another thread, which tokio may never get.
    sure_cores: usize,
    /// Whether the last attempt to start a thread failed, and so has been reported.
    lacks_threads: bool,
}

/// Up to `max_in_place` backups may be in `block_in_place` uncounted.
pub(crate) fn start(
    scheduler: &Arc<Scheduler>,
    max_in_place: usize,
    spawn: Spawner,
) -> io::Result<()> {
    let (workers, cores) = (scheduler.workers.len(), scheduler.tokio.cores.all.len());
    let monitor = Monitor {
        watcher: Watcher {
            scheduler: scheduler.clone(),
            reporter: Reporter::default(),
            needs_glance: false,
            in_slices: Vec::new(),
            stalled_polls: StalledPolls::default(),
        },
        trackers: (0..workers).map(|_| Trackers::default()).collect(),
        unattended: vec![None; workers],
        backups: Vec::new(),
        green_rescuer: GreenRescuer::default(),
        spawn,
        max_in_place,
        core_watcher: CoreWatcher::new(cores),
        cores_left: cores,
        sure_cores: cores,
        lacks_threads: false,
    };
    let scheduler = scheduler.clone();
    (scheduler.threads.clone()).spawn("dunlin-monitor", STACK_SIZE, move || {
        monitor.run();
        match scheduler.is_current_thread() {
            // Whoever drives it does the rest.
            true => scheduler.tokio.begin_stop(),
            false => scheduler.tokio.stop(None),
        }
        Afterwards::Exit
    })
}

impl Monitor {
    fn run(mut self) {
        let (scheduler, start) = (self.watcher.scheduler.clone(), Instant::now());
        let (mut next_tick, mut has_dozed_long) = (Duration::ZERO, false);
        while scheduler.stage() != Stage::Drained {
            let now = start.elapsed();
            let is_tick = now >= next_tick;
            if is_tick {
                scheduler.renew_closure_hints();
            }
            let was_glancing = self.watcher.needs_glance;
            self.watcher.needs_glance = scheduler.has_new_computation();
            let seen = self.observe(now);
            self.watch_cores(now, is_tick);
            for (index, worker) in seen.workers.iter().enumerate() {
                scheduler.ration_background(index, worker.thread.is_parallel(), is_tick);
            }
            let plan = plan(&seen);
            if is_tick && scheduler.green_hooks.get().is_some() {
                self.rescue_green_threads(now, plan.rescues_green_threads);
            }
            for (worker, order) in plan.orders.into_iter().enumerate() {
                let backup = seen.workers[worker].backup;
                self.carry_out(worker, order, backup.is_some_and(Thread::is_stalled));
            }
            self.queue_offers(&seen);
            self.wake_closure_thieves(&seen);
            let started = scheduler.start_homes();
            let lacks_home = started
                .map_err(|error| self.note_start::<()>(Err(error)))
                .is_err();

            if is_tick {
                next_tick = now + TICK;
                self.resume_unattended_workers();
            }
            let left = next_tick.saturating_sub(start.elapsed());
            if self.watcher.needs_glance {
                scheduler.alarm.nap(left.min(GLANCE));
                continue;
            }
            scheduler.stop_watching_computations();
            // What has ended a long doze, such as one tick of a timer, is mostly over by now.
            let is_over = std::mem::take(&mut has_dozed_long) && seen.is_idle_now();
            let is_needed = lacks_home || scheduler.is_closed() && !seen.is_left_running;
            if (plan.may_doze || is_over) && !is_needed && self.is_tokio_asleep() {
                scheduler.alarm.doze(|| self.is_unchanged(&seen));
                has_dozed_long = start.elapsed() >= now + TICK;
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
        self.watch_cores(start.elapsed(), false);
    }

    /// For every runner, also those that are no longer sampled.
    fn report_ends(&mut self, now: Duration) {
        let workers = self.watcher.scheduler.workers.iter().map(|it| &*it.runner);
        let backups = self.backups.iter_mut().map(Backup::parts);
        for (runner, trackers) in workers.zip(&mut self.trackers).chain(backups) {
            let progress = runner.vitals.progress();
            (self.watcher.reporter).end_if_over(&mut trackers.reported, progress, now);
        }
    }

    fn watch_cores(&mut self, now: Duration, is_tick: bool) {
        let (scheduler, in_slices) = (&self.watcher.scheduler, &mut self.watcher.in_slices);
        let (tokio, in_slices) = (&scheduler.tokio, std::mem::take(in_slices));
        if tokio.is_stopping() || scheduler.is_current_thread() {
            return;
        }
        let cores =
            (self.core_watcher).watch(now, scheduler, &in_slices, &mut self.watcher.reporter);
        tokio.want_spares(cores::spares_wanted(&cores, scheduler.workers.len()));
        let left = cores.iter().filter(|&&it| !cores::is_stuck(it)).count();
        self.sure_cores = cores.iter().filter(|it| it.stall().is_none()).count();
        let has_fewer = left < std::mem::replace(&mut self.cores_left, left);
        let is_slow = |it: &Condition| matches!(it, Condition::Slow | Condition::Stalled(..));
        // The application's runtime shows nothing of its threads.
        let is_unknown = || {
            cores.is_empty()
                && !scheduler
                    .workers
                    .iter()
                    .all(|it| it.runner.vitals.phase() == Phase::Asleep)
        };
        if has_fewer || is_tick && (cores.iter().any(is_slow) || is_unknown()) {
            tokio.wake_parked_core();
        }
    }

    fn rescue_green_threads(&mut self, now: Duration, lacks_runner: bool) {
        let scheduler = &self.watcher.scheduler;
        let lacks_timers = match scheduler.is_current_thread() {
            true => self.green_rescuer.is_caller_blocked(now, scheduler),
            false => self.cores_left == 0 && !scheduler.tokio.cores.all.is_empty(),
        };
        if lacks_runner || lacks_timers {
            let called = self.green_rescuer.call(scheduler, &self.spawn);
            self.note_start(called);
        }
    }

    /// The slice that is to resume a worker may be behind one of tokio's tasks that is stuck.
    fn resume_unattended_workers(&mut self) {
        let scheduler = &self.watcher.scheduler;
        for (index, before) in self.unattended.iter_mut().enumerate() {
            let is_unattended = !scheduler.is_current_thread() && scheduler.is_unattended(index);
            let now = is_unattended.then(|| scheduler.workers[index].runner.vitals.progress());
            match now.is_some() && std::mem::replace(before, now) == now {
                true if self.cores_left == 0 => scheduler.call_home(index),
                true => scheduler.resume(index),
                false => *before = now,
            }
        }
    }

    fn observe(&mut self, now: Duration) -> Observations {
        let scheduler = self.watcher.scheduler.clone();
        let mut seen = Observations {
            max_in_place: self.max_in_place,
            closures_wait: scheduler.advertise_closures(),
            has_computation: scheduler.has_computation(),
            ..Observations::default()
        };
        self.report_ends(now);
        for (index, worker) in scheduler.workers.iter().enumerate() {
            let parts = (&*worker.runner, &mut self.trackers[index]);
            seen.workers.push(Worker {
                thread: self.watcher.watch(now, index, parts, true),
                backup: None,
                is_reserved: scheduler.is_reserved(index) && !scheduler.is_current_thread(),
                is_lent: scheduler.is_lent(index),
            });
        }
        for backup in &mut self.backups {
            let covering = backup.covering();
            let thread = match covering {
                Some(worker) => self.watcher.watch(now, worker, backup.parts(), false),
                None => Thread::STARTING,
            };
            match (backup.assignment(), covering) {
                (Some((worker, _)), _) => seen.workers[worker].backup = Some(thread),
                (None, Some(_)) => seen.dismissed.push(thread),
                (None, None) => {}
            }
        }
        // A backup can cancel even the jobs that it could not run.
        seen.work_waits =
            scheduler.work_waits() || scheduler.is_closed() && scheduler.has_movable_job();
        let stalled_polls = std::mem::take(&mut self.watcher.stalled_polls);
        seen.is_left_running = scheduler.is_closed() && !scheduler.oversee(stalled_polls);
        seen
    }

    fn carry_out(&mut self, worker: usize, order: Order, is_backup_stalled: bool) {
        let is_its = |it: &Backup| it.assignment().is_some_and(|(its, _)| its == worker);
        let present = self.backups.iter().position(is_its);
        let lacks_core = |duty| {
            let is_served = duty == Duty::Jobs && self.has_core_to_spare(0);
            present.is_some_and(|it| !self.backups[it].has_thread)
                && !is_served
                && !is_backup_stalled
        };
        let order = match order {
            Order::Keep(duty) if lacks_core(duty) => Order::Appoint(duty),
            order => order,
        };
        let assignment = match order {
            Order::Appoint(duty) if self.appoint(worker, duty) => None,
            Order::Appoint(Duty::Closures) | Order::Dismiss => None,
            Order::Appoint(duty) | Order::Keep(duty) => Some((worker, duty)),
        };
        present.inspect(|&present| self.backups[present].assign(assignment));
    }

    /// Whether tokio would still have a core for sockets and timers, were `more` to get stuck.
    fn has_core_to_spare(&self, more: usize) -> bool {
        let scheduler = &self.watcher.scheduler;
        scheduler.is_driven_by_caller() || scheduler.uses_tokio_threads() && self.sure_cores > more
    }

    fn appoint(&mut self, worker: usize, duty: Duty) -> bool {
        let may_get_stuck = |it: &mut Backup| {
            let is_offered = !it.has_thread && it.assignment().is_some();
            usize::from(is_offered && it.parts().1.stall.condition().stall().is_none())
        };
        let offered: usize = self.backups.iter_mut().map(may_get_stuck).sum();
        // Samples come late. This bound leaves tokio one thread whatever they say.
        let is_on_core =
            |it: &&Backup| !it.has_thread && (it.assignment().is_some() || it.covering().is_some());
        let has_room = self.backups.iter().filter(is_on_core).count() + 1
            < SPARES.saturating_add(self.max_in_place);
        let needs_thread =
            duty == Duty::Closures || !has_room || !self.has_core_to_spare(offered + 1);
        let is_idle = |it: &&Backup| {
            it.has_thread == needs_thread && it.assignment().is_none() && it.covering().is_none()
        };
        let assignment = Some((worker, duty));
        if let Some(idle) = (self.backups.iter().filter(is_idle)).min_by_key(|it| it.is_starting())
        {
            idle.assign(assignment);
            return true;
        }
        let mut backup = Some(Backup::new(&self.watcher.scheduler));
        if needs_thread {
            let started = backup.map(|it| it.with_thread(&self.spawn));
            backup = started.and_then(|it| self.note_start(it));
        }
        backup
            .inspect(|it| it.assign(assignment))
            .map(|it| self.backups.push(it))
            .is_some()
    }

    /// A busy worker does not steal offers, nor does a backup, so those of a stalled thread are queued.
    fn queue_offers(&mut self, seen: &Observations) {
        let scheduler = &self.watcher.scheduler;
        let runs_jobs = |it: &Backup| matches!(it.assignment(), Some((_, Duty::Jobs)));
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
            if let (Some(worker), (runner, tracker)) = (backup.covering(), backup.parts())
                && tracker.stall.condition().stall().is_some()
            {
                scheduler.queue_offer(worker, runner);
            }
        }
    }

    /// Backups that steal closures are on no list of sleepers, so this looks often while one has work.
    fn wake_closure_thieves(&mut self, seen: &Observations) {
        for backup in &self.backups {
            if let Some((worker, Duty::Closures)) = backup.assignment()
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
            && self.is_tokio_asleep()
            && scheduler.has_computation() == seen.has_computation
    }

    /// The threads of a tokio that has been stopped leave without parking, and so seem awake.
    fn is_tokio_asleep(&self) -> bool {
        let scheduler = &self.watcher.scheduler;
        scheduler.tokio.is_stopping()
            || scheduler.is_current_thread() && scheduler.green_hooks.get().is_none()
            || scheduler.tokio.cores.are_asleep()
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
    pub(super) const STARTING: Self = Self {
        condition: Condition::Running,
        phase: Phase::Jobs,
    };
}
