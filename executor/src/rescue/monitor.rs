//! The thread that samples the runners and carries out the plan. It runs no job, and no subscriber
//! if it can help it.

use std::io;
use std::time::{Duration, Instant};

use super::backup::Backup;
use super::cores::{self, CoreWatcher};
use super::detect::Condition;
use super::green::GreenRescuer;
use super::plan::{Decision, Observations, Thread, Worker, plan};
use super::stall::{Report, Reporter};
use super::watcher::{Trackers, Watcher};
use crate::scheduler::threads::{Afterwards, HELPER_STACK_SIZE};
use crate::scheduler::{Phase, Scheduler, Stage, StalledPolls};
use crate::sync::coarse_clock;
use crate::sync::{Arc, request_short_time_slices};
use crate::tuning::{QUICK_TICK, SPARE_CORES, TICK};

struct Monitor {
    watcher: Watcher,
    trackers: Vec<Trackers>,
    /// For each worker, its progress at the last tick if no thread was running its jobs.
    unattended: Vec<Option<u64>>,
    backups: Vec<Backup>,
    green_rescuer: GreenRescuer,
    core_watcher: CoreWatcher,
    /// How many of tokio's cores were not stuck at the last look.
    cores_left: usize,
    /// Those of them that were not on their way to another thread, which tokio may never get.
    sure_cores: usize,
    /// Whether the last attempt to start a thread failed, and so has been reported.
    lacks_threads: bool,
}

/// `report` must not block.
pub(crate) fn start_monitor(
    scheduler: &Arc<Scheduler>,
    report: impl FnMut(Report) + Send + 'static,
) -> io::Result<()> {
    let (workers, cores) = (scheduler.workers.len(), scheduler.tokio.cores.all.len());
    let monitor = Monitor {
        watcher: Watcher {
            scheduler: scheduler.clone(),
            reporter: Reporter {
                send: Box::new(report),
                stalls: 0,
            },
            needs_quick_tick: false,
            in_slices: Vec::new(),
            stalled_polls: StalledPolls::default(),
        },
        trackers: (0..workers).map(|_| Trackers::default()).collect(),
        unattended: vec![None; workers],
        backups: Vec::new(),
        green_rescuer: GreenRescuer::default(),
        core_watcher: CoreWatcher::new(cores),
        cores_left: cores,
        sure_cores: cores,
        lacks_threads: false,
    };
    let scheduler = scheduler.clone();
    (scheduler.threads.clone()).spawn("dunlin-monitor", HELPER_STACK_SIZE, move || {
        // It must get a CPU when all are taken: `http/beside-join`.
        request_short_time_slices();
        monitor.run();
        if scheduler.is_current_thread() {
            // Whoever drives it does the rest.
            scheduler.tokio.begin_stop()
        } else {
            scheduler.tokio.stop(None)
        }
        Afterwards::Exit
    })
}

impl Monitor {
    fn run(mut self) {
        let (scheduler, start) = (self.watcher.scheduler.clone(), Instant::now());
        let (mut next_tick, mut has_slept_long) = (Duration::ZERO, false);
        while scheduler.stage() != Stage::Drained {
            let now = start.elapsed();
            let is_tick = now >= next_tick;
            if is_tick {
                scheduler
                    .extensions
                    .iter()
                    .for_each(|it| it.tick(&scheduler));
            }
            coarse_clock::advance_to(start + now);
            let was_quick = self.watcher.needs_quick_tick;
            self.watcher.needs_quick_tick = scheduler.quick_ticks.take_request();
            let seen = self.observe(now);
            self.watch_cores(now, is_tick);
            let plan = plan(&seen);
            if is_tick && scheduler.green_hooks.get().is_some() {
                self.rescue_green_threads(now, plan.rescues_green_threads);
            }
            for (worker, decision) in plan.decisions.into_iter().enumerate() {
                let backup = seen.workers[worker].backup;
                self.carry_out(worker, decision, backup.is_some_and(Thread::is_stalled));
            }
            self.queue_offers(&seen);
            let started = scheduler.start_homes();
            let lacks_home = started
                .map_err(|error| self.note_start::<()>(Err(error)))
                .is_err();

            if is_tick {
                next_tick = now + TICK;
                self.resume_unattended_workers();
            }
            let left = next_tick.saturating_sub(start.elapsed());
            if self.watcher.needs_quick_tick {
                scheduler.alarm.sleep_for(left.min(QUICK_TICK));
                continue;
            }
            scheduler.quick_ticks.turn_off();
            // What has ended a long sleep, such as one tick of a timer, is mostly over by now:
            // `scheduler/ticker-cpu`.
            let is_over = std::mem::take(&mut has_slept_long) && seen.is_idle_now();
            let is_needed = lacks_home || scheduler.is_closed() && !seen.is_left_running;
            if (plan.may_sleep || is_over) && !is_needed && self.is_unchanged(&seen) {
                scheduler.alarm.sleep_while(|| self.is_unchanged(&seen));
                has_slept_long = start.elapsed() >= now + TICK;
                next_tick = Duration::ZERO;
            } else if is_tick || was_quick || seen.has_announced_wait() || scheduler.is_closed() {
                scheduler.alarm.sleep_for(left);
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
        let backups = (self.backups.iter_mut()).map(|it| (&*it.runner, &mut it.trackers));
        for (runner, trackers) in workers.zip(&mut self.trackers).chain(backups) {
            let progress = runner.stats.progress();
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
                    .all(|it| it.runner.stats.phase() == Phase::Asleep)
        };
        if has_fewer || is_tick && (cores.iter().any(is_slow) || is_unknown()) {
            tokio.wake_parked_core();
        }
    }

    fn rescue_green_threads(&mut self, now: Duration, lacks_runner: bool) {
        let scheduler = &self.watcher.scheduler;
        let lacks_timers = if scheduler.is_current_thread() {
            self.green_rescuer.is_caller_blocked(now, scheduler)
        } else {
            self.cores_left == 0 && !scheduler.tokio.cores.all.is_empty()
        };
        if lacks_runner || lacks_timers {
            let called = self.green_rescuer.call(scheduler);
            self.note_start(called);
        }
    }

    /// The slice that is to resume a worker may be behind one of tokio's tasks that is stuck.
    fn resume_unattended_workers(&mut self) {
        let scheduler = &self.watcher.scheduler;
        for (index, before) in self.unattended.iter_mut().enumerate() {
            let is_unattended = !scheduler.is_current_thread() && scheduler.is_unattended(index);
            let now = is_unattended.then(|| scheduler.workers[index].runner.stats.progress());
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
            max_in_place: scheduler.config.max_blocking_threads,
            ..Observations::default()
        };
        self.report_ends(now);
        for (index, worker) in scheduler.workers.iter().enumerate() {
            let parts = (&*worker.runner, &mut self.trackers[index]);
            seen.workers.push(Worker {
                thread: self.watcher.watch(now, index, parts, true),
                backup: None,
            });
        }
        for backup in &mut self.backups {
            let covering = backup.runner.covering();
            let thread = match covering {
                Some(worker) => {
                    self.watcher
                        .watch(now, worker, (&backup.runner, &mut backup.trackers), false)
                }
                None => Thread::STARTING,
            };
            match (backup.assignment, covering) {
                (Some(worker), _) => seen.workers[worker].backup = Some(thread),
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

    fn carry_out(&mut self, worker: usize, decision: Decision, is_backup_stalled: bool) {
        let present = (self.backups.iter()).position(|it| it.assignment == Some(worker));
        let lacks_core = present.is_some_and(|it| !self.backups[it].has_thread())
            && !is_backup_stalled
            && !self.has_core_to_spare(0);
        let is_dismissed = match decision {
            Decision::Dismiss => true,
            Decision::Keep => lacks_core && self.appoint(worker),
            Decision::Appoint => self.appoint(worker),
        };
        if let Some(present) = present.filter(|_| is_dismissed) {
            self.backups[present].assign(None);
        }
    }

    /// Whether tokio would still have a core for sockets and timers, were `more` to get stuck.
    fn has_core_to_spare(&self, more: usize) -> bool {
        let scheduler = &self.watcher.scheduler;
        scheduler.is_driven_by_caller() || scheduler.uses_tokio_threads() && self.sure_cores > more
    }

    /// Returns whether there was a backup to be had.
    fn appoint(&mut self, worker: usize) -> bool {
        let scheduler = &self.watcher.scheduler;
        let on_cores = || (self.backups.iter()).filter(|it| !it.has_thread() && !it.is_idle());
        let may_get_stuck =
            on_cores().filter(|it| it.assignment.is_some() && !it.trackers.is_stalled());
        // Samples come late. This bound leaves tokio one thread whatever they say.
        let most = SPARE_CORES.saturating_add(scheduler.config.max_blocking_threads);
        let needs_thread =
            on_cores().count() + 1 >= most || !self.has_core_to_spare(may_get_stuck.count() + 1);
        let idle =
            (self.backups.iter_mut()).filter(|it| it.has_thread() == needs_thread && it.is_idle());
        if let Some(idle) = idle.min_by_key(|it| it.is_starting()) {
            idle.assign(Some(worker));
            return true;
        }
        let started = Backup::new(scheduler, needs_thread);
        let Some(mut backup) = self.note_start(started) else {
            return false;
        };
        backup.assign(Some(worker));
        self.backups.push(backup);
        true
    }

    /// A busy worker does not steal offers, nor does a backup, so those of a stalled thread are queued.
    fn queue_offers(&mut self, seen: &Observations) {
        let scheduler = &self.watcher.scheduler;
        if seen.workers.iter().all(|it| it.thread.is_stalled())
            && self.backups.iter().all(|it| it.assignment.is_none())
        {
            return;
        }
        for (index, worker) in scheduler.workers.iter().enumerate() {
            if worker.is_stalled() {
                scheduler.queue_offer(index, &worker.runner);
            }
        }
        for backup in self.backups.iter().filter(|it| it.trackers.is_stalled()) {
            if let Some(worker) = backup.runner.covering() {
                scheduler.queue_offer(worker, &backup.runner);
            }
        }
    }

    /// The second look that `Alarm::sleep_while` asks for.
    fn is_unchanged(&self, seen: &Observations) -> bool {
        let scheduler = &self.watcher.scheduler;
        let mut workers = scheduler.workers.iter().zip(&seen.workers);
        workers.all(|(now, then)| now.runner.stats.phase() == then.thread.phase)
            && self.is_tokio_asleep()
            && (scheduler.is_closed()
                || !scheduler
                    .extensions
                    .iter()
                    .any(|it| it.needs_ticks(scheduler)))
    }

    /// The threads of a tokio that has been stopped leave without parking, and so seem awake.
    fn is_tokio_asleep(&self) -> bool {
        let scheduler = &self.watcher.scheduler;
        scheduler.tokio.is_stopping()
            || scheduler.is_current_thread() && scheduler.green_hooks.get().is_none()
            || scheduler.tokio.cores.are_asleep() && !self.core_watcher.has_seen_stall()
    }

    fn note_start<T>(&mut self, started: io::Result<T>) -> Option<T> {
        let was_reported = std::mem::replace(&mut self.lacks_threads, started.is_err());
        let report =
            |error| (!was_reported).then(|| (self.watcher.reporter.send)(Report::NoThread(error)));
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
