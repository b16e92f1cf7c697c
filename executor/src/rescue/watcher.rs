//! What the monitor does for each runner by itself.

use std::time::Duration;

use super::computing::{self, ComputingTracker};
use super::detect::{Condition, Sample, StallTracker};
use super::plan::Thread;
use super::report::{OpenStall, Reporter};
use super::stall::{Culprit, Stall, Task};
use crate::scheduler::{Phase, RunnerShared, Scheduler, Wait};
use crate::sync::Arc;

pub(super) struct Watcher {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) reporter: Reporter,
    /// Some runner may need cover for a computation before the next tick.
    pub(super) needs_glance: bool,
    /// The cores that runners have been seen on in this look, and those runners' conditions.
    pub(super) in_slices: Vec<(usize, Condition)>,
}

/// What the monitor remembers of one runner.
#[derive(Default)]
pub(super) struct Trackers {
    pub(super) stall: StallTracker,
    pub(super) reported: Option<OpenStall>,
    computing: ComputingTracker,
}

impl Watcher {
    /// `worker` is the one that the runner is, or covers for.
    pub(super) fn watch(
        &mut self,
        now: Duration,
        worker: usize,
        (runner, trackers): (&RunnerShared, &mut Trackers),
        is_worker: bool,
    ) -> Thread {
        let (scheduler, vitals, probe) = (&self.scheduler, &runner.vitals, &runner.probe);
        let mut sample = Sample {
            progress: vitals.progress(),
            phase: vitals.phase(),
            wait: vitals.wait(),
        };
        let core = vitals.core().filter(|_| sample.phase == Phase::Jobs);
        if core.is_some() && scheduler.is_current_thread() {
            // As on tokio, nothing takes over from the caller of `block_on`.
            if is_worker {
                scheduler.set_stalled(worker, false);
            }
            return Thread::STARTING;
        }
        let has_core =
            core.filter(|&it| scheduler.tokio.cores.all[it].probe.token() == probe.token());
        if core != has_core {
            // That is all that tokio's `block_in_place` shows.
            sample.wait = sample.wait.or(Some(Wait::InPlace));
        }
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
        self.in_slices
            .extend(has_core.map(|core| (core, condition)));
        self.needs_glance |= trackers.computing.needs_glance();
        if is_worker {
            scheduler.set_stalled(worker, condition.stall().is_some());
        }
        if condition != Condition::Asleep {
            runner.remind();
        }
        if matches!(condition, Condition::Slow | Condition::Stalled(..)) {
            scheduler.relieve(worker, runner);
        }
        let reported = &mut trackers.reported;
        self.reporter.end_if_over(reported, sample.progress, now);
        if tracker.take_report() && reported.is_none() {
            scheduler.workers[worker].stalls.add(1);
            let job = scheduler.heaps.find(&vitals.polled);
            let culprit = job.map_or(Culprit::Unknown, |job| Culprit::Task(Task::of(&job)));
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
