//! What the monitor does for each runner by itself.

use std::time::Duration;

use super::computing::{self, ComputingTracker};
use super::crowding::CrowdingTracker;
use super::detect::{Condition, Sample, StallTracker};
use super::plan::Thread;
use super::probe::Probe;
use super::report::{OpenStall, Reporter};
use super::stall::{Culprit, Stall, Task};
use crate::scheduler::{Phase, RunnerShared, Scheduler};
use crate::sync::Arc;

pub(super) struct Watcher {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) reporter: Reporter,
    /// Some runner may need cover for a computation before the next tick.
    pub(super) needs_glance: bool,
}

/// What the monitor remembers of one runner.
#[derive(Default)]
pub(super) struct Trackers {
    pub(super) stall: StallTracker,
    pub(super) reported: Option<OpenStall>,
    computing: ComputingTracker,
    pub(super) crowding: CrowdingTracker,
}

impl Watcher {
    /// `worker` is the one that the runner is, or covers for.
    pub(super) fn watch(
        &mut self,
        now: Duration,
        worker: usize,
        (runner, probe, trackers): (&RunnerShared, &Probe, &mut Trackers),
        is_worker: bool,
    ) -> Thread {
        let (scheduler, vitals) = (&self.scheduler, &runner.vitals);
        let sample = Sample {
            progress: vitals.progress(),
            phase: vitals.phase(),
            wait: vitals.wait(),
        };
        let computing = computing::Sample {
            progress: sample.progress,
            begun: vitals.computations.get(),
            is_computing: vitals.is_computing(),
        };
        let (tracker, phase) = (&mut trackers.stall, sample.phase);
        let condition = match trackers.computing.observe(now, computing) {
            Some(length) if sample.wait.is_none() => tracker.observe_parallel(length),
            _ => tracker.observe(now, sample, probe),
        };
        self.needs_glance |= trackers.computing.needs_glance();
        if is_worker {
            scheduler.set_stalled(worker, condition.stall().is_some());
        }
        if condition != Condition::Asleep {
            runner.remind();
        }
        let driven = match phase {
            Phase::Reactor => Some(worker),
            Phase::OtherReactor => Some(vitals.victim.get() as usize),
            Phase::Asleep | Phase::Jobs => None,
        };
        if driven.is_some_and(|it| scheduler.reactors.find_spawner(it)) {
            runner.signal.notify();
        }
        if let Some(owner) = driven.filter(|_| condition.stall().is_some())
            && scheduler.reactors.note_stall(owner)
        {
            // A thief's drive may have ended by now, and then the owner's must end the hold.
            scheduler.workers[owner].runner.signal.notify();
        }
        if matches!(condition, Condition::Slow | Condition::Stalled(..)) {
            scheduler.relieve(worker, runner);
        }
        let reported = &mut trackers.reported;
        self.reporter.end_if_over(reported, sample.progress, now);
        if tracker.take_report() && reported.is_none() {
            scheduler.workers[worker].stalls.add(1);
            let culprit = match (scheduler.heaps.find(&vitals.polled), driven) {
                (Some(job), _) => Culprit::Task(Task::of(&job)),
                (None, Some(_)) => Culprit::ReactorTask,
                (None, None) => Culprit::Unknown,
            };
            // Had the poll just returned, this would blame the next task, or the next request.
            if vitals.progress() == sample.progress {
                let stall = Stall {
                    worker,
                    thread: probe.thread_id(),
                    culprit,
                };
                *reported = Some(self.reporter.begin(stall, sample.progress, tracker.since()));
            }
        }
        Thread { condition, phase }
    }
}
