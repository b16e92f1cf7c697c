//! Tells from samples of one thread whether it has stalled. It reads no clock and no thread itself.

use std::time::Duration;

use crate::sync::OsThread;
use crate::tuning::{STALL, TICK};

#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub(super) progress: u64,
    pub(super) is_awake: bool,
    /// It has announced that it blocks.
    pub(super) is_waiting: bool,
}

impl Sample {
    pub(crate) fn awake(progress: u64) -> Self {
        Self::of(progress, true)
    }

    pub(super) fn of(progress: u64, is_awake: bool) -> Self {
        Self {
            progress,
            is_awake,
            is_waiting: false,
        }
    }
}

/// What the system knows of a thread. Asking costs a system call.
pub(crate) trait SystemView {
    fn cpu_time(&self) -> Option<Duration>;
    /// Whether it is on a CPU or waits for one.
    fn is_runnable(&self) -> Option<bool>;
}

impl SystemView for OsThread {
    fn cpu_time(&self) -> Option<Duration> {
        Self::cpu_time(*self)
    }

    fn is_runnable(&self) -> Option<bool> {
        Self::is_runnable(*self)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Condition {
    /// Ever since the last sample.
    #[default]
    Asleep,
    Running,
    /// It is in the same poll as at the last sample.
    Slow,
    /// With the time that the poll has taken, not counting its waits for a CPU.
    Stalled(Cause, Duration),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    /// Or the system does not say.
    Computing,
    Blocked,
    Announced,
    /// It is in a `parallel::join`, or just was.
    Parallel,
}

impl Condition {
    pub(super) fn stall(self) -> Option<(Cause, Duration)> {
        match self {
            Self::Stalled(cause, length) => Some((cause, length)),
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct StallTracker {
    condition: Condition,
    progress: u64,
    /// When it was first seen at that progress, and when last.
    since: Duration,
    sampled_at: Duration,
    cpu_time: Option<Duration>,
    length: Duration,
    /// The length when it was last seen not to block.
    unblocked: Duration,
    is_reported: bool,
}

impl StallTracker {
    pub(crate) fn observe(
        &mut self,
        now: Duration,
        sample: Sample,
        system: &impl SystemView,
    ) -> Condition {
        let (has_moved, is_awake) = (sample.progress != self.progress, sample.is_awake);
        if has_moved || !is_awake {
            *self = Self {
                condition: match sample.is_waiting {
                    true => Condition::Stalled(Cause::Announced, Duration::ZERO),
                    false if has_moved => Condition::Running,
                    false => Condition::Asleep,
                },
                progress: sample.progress,
                since: now,
                sampled_at: now,
                cpu_time: is_awake.then(|| system.cpu_time()).flatten(),
                ..Self::default()
            };
        } else if now - self.sampled_at >= TICK || sample.is_waiting {
            self.condition = self.examine(now, sample.is_waiting, system);
        }
        self.condition
    }

    /// For a thread that has been in one poll since the last sample.
    fn examine(&mut self, now: Duration, is_waiting: bool, system: &impl SystemView) -> Condition {
        let elapsed = now - std::mem::replace(&mut self.sampled_at, now);
        if is_waiting {
            self.length += elapsed;
            return Condition::Stalled(Cause::Announced, self.length);
        }
        let before = std::mem::replace(&mut self.cpu_time, system.cpu_time());
        let used = (self.cpu_time.zip(before)).map(|(after, before)| after.saturating_sub(before));
        let is_runnable = match used {
            Some(used) if used >= elapsed / 2 => Some(true),
            // Asking is slow, and it has not run since it was found blocked.
            Some(Duration::ZERO) if self.blocked_for() > Duration::ZERO => Some(false),
            _ => system.is_runnable(),
        };
        // Covering for a thread that waits for a CPU would add one to a machine that has too many.
        self.length += used
            .filter(|_| is_runnable == Some(true))
            .unwrap_or(elapsed);
        if is_runnable == Some(false) {
            return Condition::Stalled(Cause::Blocked, self.length);
        }
        self.unblocked = self.length;
        if self.length >= STALL {
            Condition::Stalled(Cause::Computing, self.length)
        } else {
            Condition::Slow
        }
    }

    /// In place of `observe`, for a thread that a computation has had for `length`.
    pub(super) fn observe_parallel(&mut self, length: Duration) -> Condition {
        *self = Self {
            condition: Condition::Stalled(Cause::Parallel, length),
            // No progress equals it, so a stall is timed from the first sample after the computation.
            progress: u64::MAX,
            ..Self::default()
        };
        self.condition
    }

    pub(super) fn condition(&self) -> Condition {
        self.condition
    }

    pub(super) fn since(&self) -> Duration {
        self.since
    }

    /// Of the poll so far, not counting its waits for a CPU.
    pub(super) fn length(&self) -> Duration {
        self.length
    }

    /// For how long each sample has found it blocked.
    pub(crate) fn blocked_for(&self) -> Duration {
        self.length - self.unblocked
    }

    /// True once for each stall that is long enough, and was not announced.
    pub(super) fn take_report(&mut self) -> bool {
        let is_due = matches!(self.condition, Condition::Stalled(Cause::Computing | Cause::Blocked, length) if length >= STALL);
        is_due && !std::mem::replace(&mut self.is_reported, true)
    }
}

#[cfg(test)]
mod tests;
