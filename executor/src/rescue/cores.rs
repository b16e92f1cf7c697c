//! Finds those of tokio's cores that are stuck, in dunlin's jobs or in tokio's tasks, and has spare
//! ones serve the sockets, timers and other tasks meanwhile.
//!
//! 1. A core that blocks, or is in a parallel computation, gets a spare at once.
//! 2. Cores that compute keep their CPUs. One spare is freed when no regular core is left.
//! 3. A spare that is stuck is replaced: at once if it blocks, and after a second if it computes.

use std::time::Duration;

use super::detect::{Cause, Condition, Sample, StallTracker};
use super::stall::{Culprit, OpenStall, Reporter};
use crate::scheduler::Scheduler;
use crate::tuning::{LONG_COMPUTATION, PATIENCE, STALL, TICK};

/// What the monitor remembers of each core.
pub(super) struct CoreWatcher(Vec<(StallTracker, Option<OpenStall>)>);

impl CoreWatcher {
    pub(super) fn new(cores: usize) -> Self {
        Self((0..cores).map(|_| Default::default()).collect())
    }

    /// Whether the last look found one. Even if that core has parked since, it takes another look to
    /// report the end, and to hold the spares again.
    pub(super) fn has_seen_stall(&self) -> bool {
        (self.0.iter())
            .any(|(tracker, open)| open.is_some() || tracker.condition().stall().is_some())
    }

    /// The condition of each core. `in_slices` has those of the runners that are on one.
    pub(super) fn watch(
        &mut self,
        now: Duration,
        scheduler: &Scheduler,
        in_slices: &[(usize, Condition)],
        reporter: &mut Reporter,
    ) -> Vec<Condition> {
        let Some(metrics) = scheduler.tokio.handle().map(|tokio| tokio.metrics()) else {
            return Vec::new();
        };
        let cores = scheduler.tokio.cores.all.iter().zip(&mut self.0);
        let conditions = cores.map(|(core, (tracker, reported))| {
            let in_slice = in_slices.iter().find(|it| it.0 == core.index);
            let (progress, thread) = (core.progress(&metrics), core.probe.thread());
            let is_in_batch = in_slice.is_none() && !core.is_asleep();
            let condition = tracker.observe(now, Sample::of(progress, is_in_batch), &thread);
            reporter.end_if_over(reported, progress, now);
            if is_worth_reporting(tracker) && reported.is_none() {
                let worker = core.index % scheduler.workers.len();
                scheduler.workers[worker].stalls.add(1);
                let stall = (worker, thread, Culprit::TokioTask);
                *reported = Some(reporter.begin(stall, progress, tracker.since()));
            }
            core.is_stuck.set(reported.is_some().into());
            in_slice.map_or(condition, |it| it.1)
        });
        conditions.collect()
    }
}

pub(super) fn is_stuck(core: Condition) -> bool {
    match core.stall() {
        // Most such waits give the core to another thread, which has yet to show that.
        Some((Cause::Announced, length)) => length >= TICK,
        stall => stall.is_some(),
    }
}

/// How many spares should be free, where the first `workers` cores are the regular ones.
pub(super) fn spares_wanted(cores: &[Condition], workers: usize) -> usize {
    let (regular, spares) = cores.split_at(workers.min(cores.len()));
    let earns_spare = |core: Condition, patience| match core.stall() {
        Some((Cause::Computing, length)) => length >= patience,
        _ => is_stuck(core),
    };
    let count = |cores: &[Condition], patience| {
        (cores.iter().filter(|&&core| earns_spare(core, patience))).count()
    };
    let is_none_left = regular.iter().all(|&core| is_stuck(core));
    let for_regular = count(regular, Duration::MAX).max(is_none_left.into());
    let wanted = if for_regular > 0 {
        for_regular + count(spares, PATIENCE)
    } else {
        0
    };
    wanted.min(spares.len())
}

/// A batch of tokio's tasks may be many short polls.
fn is_worth_reporting(batch: &StallTracker) -> bool {
    batch.blocked_for() >= STALL || batch.length() >= LONG_COMPUTATION
}

#[cfg(test)]
mod tests {
    use super::super::detect::SystemView;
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
        let (mut tracker, mut progress, mut cpu) = (StallTracker::default(), 0, Duration::ZERO);
        let verdicts = (1..).zip(ticks.chars()).map(|(count, tick)| {
            progress += u64::from(tick == 'e');
            cpu += TICK * u32::from(tick == 'c');
            tracker.observe(TICK * count, Sample::awake(progress), &(cpu, tick != 'b'));
            is_worth_reporting(&tracker)
        });
        verdicts.collect::<Vec<_>>().pop().unwrap()
    }

    #[test]
    fn spares_are_freed_by_the_rules() {
        let stalled = |cause, millis| Condition::Stalled(cause, Duration::from_millis(millis));
        let condition = |letter| match letter {
            'b' => stalled(Cause::Blocked, 3),
            'p' => stalled(Cause::Parallel, 0),
            'c' => stalled(Cause::Computing, 9),
            'C' => stalled(Cause::Computing, 1000),
            'a' => stalled(Cause::Announced, 0),
            'A' => stalled(Cause::Announced, 3),
            _ => Condition::Running,
        };
        // Two regular cores, and four spares.
        for (cores, wanted) in [
            ("......", 0),
            ("b.....", 1),
            ("bp....", 2),
            ("bbb...", 3),
            ("bbbbbb", 4),
            ("..bb..", 0),
            ("C.....", 0),
            ("cc....", 1),
            ("bc....", 1),
            ("CCc...", 1),
            ("CCC...", 2),
            ("ccb...", 2),
            ("aa....", 0),
            ("aA....", 1),
        ] {
            let conditions = Vec::from_iter(cores.chars().map(condition));
            assert_eq!(spares_wanted(&conditions, 2), wanted, "{cores}");
        }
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
