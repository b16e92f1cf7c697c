//! What the monitor does for each runner by itself.

use std::time::Duration;

use super::computing::{self, ComputingTracker};
use super::detect::{Cause, Condition, Sample, StallTracker};
use super::plan::Thread;
use super::stall::{Culprit, OpenStall, Reporter, Task};
use crate::scheduler::{Phase, RunnerShared, Scheduler, StalledPolls};
use crate::sync::Arc;
use crate::tuning::TICK;

pub(super) struct Watcher {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) reporter: Reporter,
    /// Some runner may need cover for a computation before the next tick.
    pub(super) needs_quick_tick: bool,
    /// The cores that runners have been seen on in this look, and those runners' conditions.
    pub(super) in_slices: Vec<(usize, Condition)>,
    /// Those that have been seen in this look.
    pub(super) stalled_polls: StalledPolls,
}

/// What the monitor remembers of one runner.
#[derive(Default)]
pub(super) struct Trackers {
    pub(super) stall: StallTracker,
    pub(super) reported: Option<OpenStall>,
    computing: ComputingTracker,
    /// When its CPU clock was last read for `note_brief_block`, and what that said.
    cpu_time: (Duration, Option<Duration>),
}

impl Trackers {
    pub(super) fn is_stalled(&self) -> bool {
        self.stall.condition().stall().is_some()
    }

    /// Tells a turn in place that it was seen blocked, which no stall would show if it is shorter than a tick.
    fn note_brief_block(&mut self, now: Duration, runner: &RunnerShared) {
        let elapsed = now - self.cpu_time.0;
        if elapsed < TICK {
            return;
        }
        let (_, before) =
            std::mem::replace(&mut self.cpu_time, (now, runner.probe.thread().cpu_time()));
        let used = (self.cpu_time.1.zip(before)).and_then(|(now, before)| now.checked_sub(before));
        // Asking is slow, and a thread that has mostly computed is in good use anyway.
        if used.is_none_or(|used| used < elapsed / 2 || used > 2 * elapsed) {
            (runner.stats).note_if_blocked(|| {
                runner.idle_locals.seem_aside()
                    && runner.probe.thread().is_runnable() == Some(false)
            });
        }
    }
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
        let (scheduler, stats, probe) = (&self.scheduler, &runner.stats, &runner.probe);
        let (progress, phase, thread) = (stats.progress(), stats.phase(), probe.thread());
        let mut sample = Sample {
            progress,
            is_awake: phase != Phase::Asleep,
            is_waiting: stats.is_waiting(),
        };
        let core = stats.core().filter(|_| phase == Phase::Jobs);
        if core.is_some() && scheduler.is_current_thread() {
            // As on tokio, nothing takes over from the caller of `block_on`.
            if is_worker {
                scheduler.set_stalled(worker, false);
            }
            return Thread::STARTING;
        }
        if phase == Phase::Jobs && scheduler.green_hooks.get().is_some() {
            trackers.note_brief_block(now, runner);
        }
        let has_core =
            core.filter(|&it| scheduler.tokio.cores.all[it].probe.token() == probe.token());
        if core != has_core {
            // That is all that tokio's `block_in_place` shows.
            sample.is_waiting = true;
        }
        let computing = computing::Sample {
            progress,
            begun: stats.computations.get(),
            is_computing: stats.is_computing(),
        };
        let tracker = &mut trackers.stall;
        let condition = match trackers.computing.observe(now, computing) {
            Some(length) if !sample.is_waiting => tracker.observe_parallel(length),
            _ => tracker.observe(now, sample, &thread),
        };
        self.in_slices
            .extend(has_core.map(|core| (core, condition)));
        if let Some((cause, _)) = condition.stall()
            && phase == Phase::Jobs
            && stats.is_cancelling.get() == 0
        {
            self.stalled_polls.all += 1;
            self.stalled_polls.in_place += usize::from(cause == Cause::Announced);
        }
        self.needs_quick_tick |= trackers.computing.needs_quick_tick();
        if is_worker {
            scheduler.set_stalled(worker, condition.stall().is_some());
        }
        if condition != Condition::Asleep {
            runner.request_maintenance();
        }
        if matches!(condition, Condition::Slow | Condition::Stalled(..)) {
            scheduler.wake_helper_for(worker, runner);
        }
        let reported = &mut trackers.reported;
        self.reporter.end_if_over(reported, progress, now);
        if tracker.take_report() && reported.is_none() {
            scheduler.workers[worker].stalls.add(1);
            let job = scheduler.heaps.find(&stats.polled);
            let culprit = job.map_or(Culprit::Unknown, |job| Culprit::Task(Task::of(&job)));
            // Had the poll just returned, this would blame the next task, or the next request.
            if stats.progress() == progress {
                let stall = (worker, thread, culprit);
                *reported = Some(self.reporter.begin(stall, progress, tracker.since()));
            }
        }
        Thread { condition, phase }
    }
}
