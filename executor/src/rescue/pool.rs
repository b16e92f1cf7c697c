//! Reports the workers of tokio's pool that are stuck. Nothing covers for them.
//!
//! tokio shows a worker's progress only when that parks, and after each batch of 61 tasks. So many
//! short polls look like one long one, and only a worker that blocks can be told at once.

use std::time::Duration;

use tokio::runtime::RuntimeMetrics;

use super::detect::{Cause, Condition, STALL, Sample, StallTracker, SystemView};
use super::probe::Probe;
use super::report::{OpenStall, Reporter};
use super::stall::{Culprit, Stall};
use crate::scheduler::Phase;
use crate::sync::{Arc, Mutex};

/// A batch this long is reported even if it computes.
const LONG_BATCH: Duration = Duration::from_millis(100);

/// For each of the pool's workers. `block_in_place` moves a worker to another thread.
pub(crate) struct PoolThreads(Box<[Mutex<PoolThread>]>);

#[derive(Default)]
struct PoolThread {
    /// Of the last thread that parked as this worker.
    probe: Probe,
    is_stalled: bool,
}

impl PoolThreads {
    pub(crate) fn new(workers: usize) -> Self {
        Self((0..workers).map(|_| Mutex::default()).collect())
    }

    /// For a worker of the pool that is about to park.
    pub(crate) fn attach_this_thread(&self) {
        std::thread_local!(static PROBE: Probe = Probe::default());

        if let Some(worker) = tokio::runtime::worker_index() {
            PROBE.with(Probe::attach_to_this_thread);
            self.0[worker].lock().probe = PROBE.with(Probe::clone);
        }
    }

    /// Each worker that is stuck, with the system's number for its thread.
    pub(crate) fn stalled(&self) -> Vec<(usize, Option<u64>)> {
        let threads = self.0.iter().map(Mutex::lock).enumerate();
        let stalled = threads.filter(|(_, thread)| thread.is_stalled);
        (stalled.map(|(worker, thread)| (worker, thread.probe.thread_id()))).collect()
    }
}

pub(super) struct PoolWatcher {
    threads: Arc<PoolThreads>,
    workers: Vec<(BatchTracker, Option<OpenStall>)>,
}

impl PoolWatcher {
    pub(super) fn new(threads: Arc<PoolThreads>) -> Self {
        let workers = threads.0.iter().map(|_| Default::default()).collect();
        Self { threads, workers }
    }

    /// The `metrics` lag behind `all_sleep`, after which the monitor may not look again for long.
    pub(super) fn watch(
        &mut self,
        now: Duration,
        metrics: &RuntimeMetrics,
        all_sleep: bool,
        reporter: &mut Reporter,
    ) {
        for (worker, (tracker, reported)) in self.workers.iter_mut().enumerate() {
            let changes = metrics.worker_park_unpark_count(worker);
            let busy = metrics.worker_total_busy_duration(worker).as_nanos() as u64;
            let is_parked = all_sleep || changes % 2 == 1;
            let sample = Sample {
                progress: if is_parked { 0 } else { 1 + changes + busy },
                phase: if is_parked {
                    Phase::Asleep
                } else {
                    Phase::Reactor
                },
                wait: None,
            };
            let probe = self.threads.0[worker].lock().probe.clone();
            reporter.end_if_over(reported, sample.progress, now);
            if tracker.is_stuck(now, sample, &probe) && reported.is_none() {
                let stall = Stall {
                    worker,
                    thread: probe.thread_id(),
                    culprit: Culprit::PoolTask,
                };
                *reported = Some(reporter.begin(stall, sample.progress, tracker.batch.since()));
            }
            self.threads.0[worker].lock().is_stalled = reported.is_some();
        }
    }
}

#[derive(Default)]
struct BatchTracker {
    batch: StallTracker,
    /// How long the batch had taken when it was last seen not to block.
    unblocked: Duration,
}

impl BatchTracker {
    fn is_stuck(&mut self, now: Duration, sample: Sample, system: &impl SystemView) -> bool {
        let condition = self.batch.observe(now, sample, system);
        let length = self.batch.length();
        if !matches!(condition, Condition::Stalled(Cause::Blocked, _)) {
            self.unblocked = length;
        }
        length - self.unblocked >= STALL || length >= LONG_BATCH
    }
}

#[cfg(test)]
mod tests {
    use super::super::detect::TICK;
    use super::*;

    /// A CPU clock, and whether the thread is runnable.
    impl SystemView for (Duration, bool) {
        fn cpu_time(&self) -> Option<Duration> {
            Some(self.0)
        }

        fn is_runnable(&self) -> Option<bool> {
            Some(self.1)
        }
    }

    /// One letter for each tick: a batch ends, or it computes, blocks or waits for a CPU.
    fn is_stuck_after(ticks: &str) -> bool {
        let (mut tracker, mut progress, mut cpu) = (BatchTracker::default(), 0, Duration::ZERO);
        let verdicts = (1..).zip(ticks.chars()).map(|(count, tick)| {
            progress += u64::from(tick == 'e');
            cpu += TICK * u32::from(tick == 'c');
            let (phase, wait) = (Phase::Reactor, None);
            let sample = Sample {
                progress,
                phase,
                wait,
            };
            tracker.is_stuck(TICK * count, sample, &(cpu, tick != 'b'))
        });
        verdicts.collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn a_batch_is_stuck_when_it_blocks_for_9_ms_or_takes_100() {
        for (ticks, is_stuck) in [
            ("ebb".into(), false),
            ("ebbb".into(), true),
            ("ebbbe".into(), false),
            ("ecccccbcbbcb".into(), false),
            ("ecccccbbb".into(), true),
            (format!("e{}", "c".repeat(33)), false),
            (format!("e{}", "c".repeat(34)), true),
            (format!("e{}", "w".repeat(100)), false),
        ] {
            assert_eq!(is_stuck_after(&ticks), is_stuck, "{ticks}");
        }
    }
}
