//! Watches for workers that are stuck in a poll, and has their work done elsewhere.
//!
//! After one tick without progress, a worker's run-next job goes to the others. After three, the
//! worker is stuck: its queues are emptied at each tick, and a spare thread turns its reactor. For a
//! worker that waits in the kernel, that begins at the first tick. While every worker is stuck, a
//! stand-in thread runs the shared queue, and is replaced if it gets stuck too. The monitor never
//! runs a task itself, nor a subscriber if it can help it.

use std::io;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use tokio::runtime::RuntimeFlavor;

use super::Handle;
use super::probe::Probe;
use super::reporter::{Reporter, STACK_SIZE};
use super::threads::Afterwards;
use crate::job::contain;
use crate::reactor::Signal;
use crate::scheduler::{Phase, Vitals};
use crate::sync::Arc;
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::Relaxed;

const TICK: Duration = Duration::from_millis(3);
const TICKS_TO_STALL: u32 = 3;
/// Those in `block_in_place` do not count, up to `max_blocking_threads`.
const MAX_STAND_INS_PER_WORKER: usize = 16;

/// A stand-in thread, as the monitor and dumps see it.
#[derive(Default)]
pub(super) struct Runner {
    pub(super) vitals: Vitals,
    probe: OnceLock<Probe>,
}

impl Runner {
    fn is_blocking(&self) -> bool {
        self.vitals.blocking.get() > 0
    }
}

/// The monitor's memory of one thread.
#[derive(Default)]
struct Patient {
    progress: u64,
    still_ticks: u32,
    /// The thread's CPU time at the first tick without progress.
    cpu_time: Option<Duration>,
    is_stuck: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Condition {
    /// Asleep ever since the last tick.
    Resting,
    Working,
    Slow,
    /// Slow, and waiting in the kernel rather than computing.
    Blocked,
    JustStuck,
    Stuck,
}

impl Patient {
    fn examine(&mut self, vitals: &Vitals, probe: Option<&Probe>) -> Condition {
        let progress = vitals.progress();
        let has_moved = progress != self.progress;
        if has_moved || vitals.phase() == Phase::Asleep {
            *self = Self {
                progress,
                ..Self::default()
            };
            return if has_moved {
                Condition::Working
            } else {
                Condition::Resting
            };
        }
        if self.is_stuck {
            return Condition::Stuck;
        }
        self.still_ticks += 1;
        if self.still_ticks == 1 {
            self.cpu_time = probe.and_then(|probe| probe.cpu_time());
        }
        self.is_stuck = vitals.blocking.get() > 0
            || self.still_ticks >= TICKS_TO_STALL
                && !probe.is_some_and(|probe| self.lacks_cpu(probe));
        if self.is_stuck {
            Condition::JustStuck
        } else if probe.is_some_and(|probe| !probe.is_runnable()) {
            Condition::Blocked
        } else {
            Condition::Slow
        }
    }

    fn lacks_cpu(&self, probe: &Probe) -> bool {
        let used = probe
            .cpu_time()
            .zip(self.cpu_time)
            .map(|(now, then)| now.saturating_sub(then));
        used.is_some_and(|used| used < TICK) && probe.is_runnable()
    }
}

/// A spare thread that turns a stuck worker's reactor, until this is dropped.
struct Turner(Arc<(AtomicBool, Signal)>);

impl Drop for Turner {
    fn drop(&mut self) {
        let (recalled, signal) = &*self.0;
        recalled.store(true, Relaxed);
        signal.notify();
    }
}

struct Monitor {
    handle: Handle,
    workers: Vec<(Patient, Option<Turner>)>,
    on_duty: Option<(Arc<Runner>, Patient)>,
    appointments: u64,
    /// Whether the last attempt to start a thread failed, and so has been reported.
    lacks_threads: bool,
    reporter: Reporter,
}

pub(super) fn start(handle: Handle) -> io::Result<()> {
    let threads = handle.0.threads.clone();
    let monitor = Monitor {
        workers: (0..handle.worker_count())
            .map(|_| Default::default())
            .collect(),
        handle,
        on_duty: None,
        appointments: 0,
        lacks_threads: false,
        reporter: Reporter::new(threads.clone()),
    };
    threads.spawn("dunlin-monitor", STACK_SIZE, || monitor.run())
}

impl Monitor {
    fn run(mut self) -> Afterwards {
        let shared = self.handle.0.clone();
        let scheduler = &shared.scheduler;
        let is_over =
            || scheduler.is_closed() && (shared.abandoned.load(Relaxed) || scheduler.has_drained());
        let mut next_tick = Instant::now();
        while !is_over() {
            if let Some(left) = next_tick.checked_duration_since(Instant::now()) {
                scheduler.alarm.nap(left);
                if self
                    .on_duty
                    .as_ref()
                    .is_some_and(|(runner, _)| runner.is_blocking())
                {
                    self.replace_stand_in();
                }
                continue;
            }
            if self.tick() {
                scheduler
                    .alarm
                    .doze(scheduler.lanes.iter().map(|lane| &*lane.vitals));
            } else {
                next_tick = Instant::now() + TICK;
            }
        }
        scheduler.appoint_stand_in(0);
        Afterwards::Exit
    }

    /// Returns whether every worker has slept since the last tick.
    fn tick(&mut self) -> bool {
        let (mut all_resting, mut all_stuck) = (true, true);
        for worker in 0..self.workers.len() {
            let condition = self.attend(worker);
            all_resting &= condition == Condition::Resting;
            all_stuck &= matches!(condition, Condition::JustStuck | Condition::Stuck);
        }
        let scheduler = self.handle.scheduler();
        if all_stuck {
            self.keep_stand_in();
        } else if scheduler.has_stand_in() {
            self.on_duty = None;
            scheduler.appoint_stand_in(0);
        }
        if !all_resting {
            self.nudge_host();
        }
        all_resting
    }

    fn attend(&mut self, worker: usize) -> Condition {
        let shared = self.handle.0.clone();
        let (scheduler, (patient, turner)) = (&shared.scheduler, &mut self.workers[worker]);
        let vitals = &scheduler.lanes[worker].vitals;
        let condition = patient.examine(vitals, shared.probes[worker].get());
        if vitals.stuck.get() != u64::from(patient.is_stuck) {
            vitals.stuck.set(patient.is_stuck.into());
        }
        match condition {
            // A closing worker leaves its reactor alone, but a green thread's destructor on another
            // worker may be blocked on one of its sockets.
            Condition::Resting
                if scheduler.is_closed()
                    && scheduler
                        .lanes
                        .iter()
                        .any(|lane| lane.vitals.blocking.get() > 0) =>
            {
                if turner.is_none() && scheduler.reactors[worker].is_own() {
                    self.workers[worker].1 = self.start_turner(worker);
                }
            }
            Condition::Resting => *turner = None,
            Condition::Working => {
                *turner = None;
                scheduler.remind(worker);
            }
            Condition::Slow => {
                scheduler.remind(worker);
                scheduler.relieve(worker);
            }
            Condition::Blocked | Condition::JustStuck | Condition::Stuck => {
                scheduler.remind(worker);
                scheduler.evacuate(worker);
                // A worker that is stuck in one of tokio's tasks still has hold of its reactor.
                if turner.is_none()
                    && vitals.phase() == Phase::Jobs
                    && scheduler.reactors[worker].is_own()
                {
                    self.workers[worker].1 = self.start_turner(worker);
                }
            }
        }
        if condition == Condition::JustStuck && vitals.blocking.get() == 0 {
            self.report(worker, vitals);
        }
        condition
    }

    fn start_turner(&mut self, worker: usize) -> Option<Turner> {
        let turner = Turner(Arc::default());
        let recall = turner.0.clone();
        let started = self.start_spare(worker, move |handle| {
            handle
                .scheduler()
                .turn_for(worker, &recall.0, &recall.1, TICK);
        });
        started.then_some(turner)
    }

    fn keep_stand_in(&mut self) {
        if let Some((runner, patient)) = &mut self.on_duty {
            match patient.examine(&runner.vitals, runner.probe.get()) {
                Condition::JustStuck if !runner.is_blocking() => {
                    let runner = runner.clone();
                    self.report(
                        (self.appointments as usize - 1) % self.workers.len(),
                        &runner.vitals,
                    );
                }
                Condition::JustStuck | Condition::Stuck => {}
                _ => return,
            }
        }
        self.replace_stand_in();
    }

    fn has_room_for_stand_in(&self) -> bool {
        let shared = &self.handle.0;
        let stand_ins = shared.stand_ins.lock();
        let blocking = stand_ins.iter().filter(|runner| runner.is_blocking());
        let excused = blocking.take(shared.settings.max_blocking_threads).count();
        stand_ins.len() - excused < MAX_STAND_INS_PER_WORKER * self.workers.len()
    }

    fn replace_stand_in(&mut self) {
        let shared = self.handle.0.clone();
        let worker = self.appointments as usize % self.workers.len();
        if shared.scheduler.shared_queue_depth() == 0 || !self.has_room_for_stand_in() {
            return;
        }

        let (runner, number) = (Arc::new(Runner::default()), self.appointments + 1);
        let theirs = runner.clone();
        shared.scheduler.appoint_stand_in(number);
        let started = self.start_spare(worker, move |handle| {
            if let Some(probe) = Probe::of_this_thread() {
                theirs.probe.get_or_init(|| probe);
            }
            handle.0.stand_ins.lock().push(theirs.clone());
            contain(|| {
                handle
                    .scheduler()
                    .stand_in(worker, number, &theirs.vitals, TICK)
            });
            handle
                .0
                .stand_ins
                .lock()
                .retain(|other| !Arc::ptr_eq(other, &theirs));
        });
        self.appointments = number;
        self.on_duty = started.then(|| (runner, Patient::default()));
    }

    fn start_spare(&mut self, worker: usize, body: impl FnOnce(&Handle) + Send + 'static) -> bool {
        let started = self.handle.spawn_runner(move |handle| {
            handle.between_hooks(worker, || body(handle));
            Afterwards::Exit
        });
        let was_reported = std::mem::replace(&mut self.lacks_threads, started.is_err());
        if let (Err(error), false) = (started, was_reported) {
            self.reporter.send(move || {
                tracing::error!(worker, "cannot rescue a stalled worker for now: {error}");
            });
        }
        !self.lacks_threads
    }

    fn report(&mut self, worker: usize, vitals: &Vitals) {
        let scheduler = self.handle.scheduler();
        scheduler.lanes[worker].vitals.stalls.add(1);
        let address = vitals.running.get() as usize;
        let job = (address != 0).then(|| scheduler.job_at(address)).flatten();
        let phase = vitals.phase();
        self.reporter.send(move || match &job {
            Some(job) => tracing::warn!(
                worker,
                task.id = %job.id(),
                task.name = job.origin().name(),
                task.spawned_at = %job.origin().location(),
                "worker {worker} has stalled: task {} {} has not returned from its poll",
                job.id(),
                job.origin(),
            ),
            None if phase == Phase::Reactor => tracing::warn!(
                worker,
                "worker {worker} has stalled in a task from `tokio::spawn`, which holds up its reactor",
            ),
            None => tracing::warn!(worker, "worker {worker} has stalled"),
        });
    }

    /// An application's multi-thread tokio may have no thread watching its drivers while one of its
    /// tasks blocks. Any spawn wakes one.
    fn nudge_host(&self) {
        let reactor = &self.handle.scheduler().reactors[0];
        if let Some(host) = reactor.handle()
            && host.runtime_flavor() == RuntimeFlavor::MultiThread
        {
            host.spawn(async {});
        }
    }
}
