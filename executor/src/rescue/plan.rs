//! Decides who covers for whom. It is a pure function of what the monitor saw.
//!
//! 1. The workers that have not stalled run the jobs of those that have.
//! 2. While every worker is stalled, backups run jobs: one for each CPU that is left over, where
//!    each worker stands for one CPU, and each stalled thread that computes takes one.
//! 3. If none is left over, one backup runs jobs all the same once the computing has lasted long.
//! 4. A backup that stalls is replaced. Backups are limited, and come slowly beyond the first few.
//! 5. While jobs wait and no worker sleeps, a worker that stays in `block_in_place` leaves its CPU
//!    to a backup.
//! 6. A worker in a parallel computation gets a backup that runs jobs, whatever the CPUs do.
//! 7. If all of these are stuck, they may be waiting for a lock that a ready green thread holds.

use super::detect::{Cause, Condition};
use crate::scheduler::Phase;
use crate::tuning::{LONG_COMPUTATION, MAX_BACKUPS_PER_WORKER, MIN_PROMPT_BACKUPS, PATIENCE, TICK};

#[derive(Clone, Copy, Debug)]
pub(super) struct Thread {
    pub(super) condition: Condition,
    pub(super) phase: Phase,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Worker {
    pub(super) thread: Thread,
    pub(super) backup: Option<Thread>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Observations {
    pub(super) workers: Vec<Worker>,
    /// Backups that cover for nobody any more, and have yet to finish a poll.
    pub(super) dismissed: Vec<Thread>,
    /// How many backups may be in `block_in_place` or a computation without counting toward the limits.
    pub(super) max_in_place: usize,
    pub(super) work_waits: bool,
    /// Nobody waits for the shutdown, and only polls are left of it.
    pub(super) is_left_running: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Decision {
    Dismiss,
    Keep,
    /// In place of the present backup, if there is one.
    Appoint,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    /// For each worker's backup.
    pub(super) decisions: Vec<Decision>,
    pub(super) rescues_green_threads: bool,
    /// Nothing will need doing until some thread wakes.
    pub(super) may_sleep: bool,
}

pub(super) fn plan(seen: &Observations) -> Plan {
    let is_given_up = seen.is_given_up();
    let has_slept = (seen.workers.iter()).all(|it| it.thread.condition == Condition::Asleep);
    let decisions = if is_given_up {
        vec![Decision::Dismiss; seen.workers.len()]
    } else {
        seen.decisions()
    };
    let may_wait = |it: Thread| it.cause() != Some(Cause::Computing) || it.seems_deadlocked();
    Plan {
        rescues_green_threads: seen.threads().all(Thread::is_stalled)
            && seen.threads().any(may_wait)
            && !decisions.contains(&Decision::Appoint),
        decisions,
        may_sleep: is_given_up || has_slept && seen.is_idle_now(),
    }
}

impl Thread {
    pub(super) fn is_stalled(self) -> bool {
        self.condition.stall().is_some()
    }

    fn cause(self) -> Option<Cause> {
        self.condition.stall().map(|(cause, _)| cause)
    }

    fn has_announced(self) -> bool {
        self.cause() == Some(Cause::Announced)
    }

    fn is_parallel(self) -> bool {
        self.cause() == Some(Cause::Parallel)
    }

    fn seems_deadlocked(self) -> bool {
        self.condition
            .stall()
            .is_some_and(|(_, length)| length >= PATIENCE)
    }
}

impl Observations {
    fn decisions(&self) -> Vec<Decision> {
        let (mut cpus, mut places) = (self.cpus_for_jobs(), self.places());
        let decision = |worker: &Worker| {
            let decision = match worker.backup {
                _ if !worker.thread.is_stalled() => Decision::Dismiss,
                _ if cpus == 0 && !worker.thread.is_parallel() => Decision::Dismiss,
                Some(backup) if !backup.is_stalled() => Decision::Keep,
                _ if places > 0 => Decision::Appoint,
                // It goes on when its poll returns, and until then it needs no CPU.
                Some(_) => return Decision::Keep,
                None => Decision::Dismiss,
            };
            places -= usize::from(decision == Decision::Appoint);
            if decision != Decision::Dismiss {
                cpus = cpus.saturating_sub(1);
            }
            decision
        };
        self.workers.iter().map(decision).collect()
    }

    /// How many backups may run jobs.
    fn cpus_for_jobs(&self) -> usize {
        if !self.workers.iter().all(|worker| worker.thread.is_stalled()) {
            return self.cpus_left_in_place();
        }
        let computing_for = |thread: Thread| match thread.condition {
            Condition::Stalled(Cause::Computing, length) => Some(length),
            _ => None,
        };
        let computing = self.threads().filter_map(computing_for).count();
        let shortest = self
            .threads()
            .filter_map(computing_for)
            .min()
            .unwrap_or_default();
        match self.workers.len().checked_sub(computing) {
            Some(0) => (shortest >= LONG_COMPUTATION).into(),
            Some(left_over) => left_over,
            None => (shortest >= PATIENCE).into(),
        }
    }

    /// How many backups may run jobs beside the workers that have not stalled. A worker that sleeps
    /// can do more than a backup, and must not lose a notification to one.
    fn cpus_left_in_place(&self) -> usize {
        let workers = || self.workers.iter().map(|worker| worker.thread);
        if !self.work_waits || workers().any(|it| it.phase == Phase::Asleep) {
            return 0;
        }
        // A backup polls at a higher cost than a worker, which a shorter wait would not repay.
        let stays_in_place = |it: &Thread| match it.condition {
            Condition::Stalled(Cause::Announced, length) => length >= TICK,
            _ => false,
        };
        let computes = |it: &Thread| it.cause() == Some(Cause::Computing);
        let given_up = workers().filter(stays_in_place).count();
        given_up.saturating_sub(self.backups().filter(computes).count())
    }

    /// How many more backups may be appointed, and so may get stuck.
    fn places(&self) -> usize {
        let (mut excused, mut counted, mut recent) = (0, 0, 0);
        for backup in self.backups() {
            if (backup.has_announced() || backup.is_parallel()) && excused < self.max_in_place {
                excused += 1;
            } else {
                counted += 1;
                recent += usize::from(!backup.seems_deadlocked());
            }
        }
        let workers = self.workers.len();
        let prompt = workers.max(MIN_PROMPT_BACKUPS).saturating_sub(recent);
        prompt.min((MAX_BACKUPS_PER_WORKER * workers).saturating_sub(counted))
    }

    /// Whether the polls that are left of a shutdown may never return.
    fn is_given_up(&self) -> bool {
        let is_over = |it: Thread| it.condition == Condition::Asleep || it.seems_deadlocked();
        self.is_left_running
            && !(self.work_waits && self.places() > 0)
            && self.workers.iter().all(|worker| is_over(worker.thread))
            && (self.backups()).all(|it| it.phase != Phase::Jobs || it.seems_deadlocked())
    }

    pub(super) fn is_idle_now(&self) -> bool {
        let is_idle = |it: &Worker| {
            it.thread.phase == Phase::Asleep && !it.thread.is_stalled() && it.backup.is_none()
        };
        self.workers.iter().all(is_idle) && self.dismissed.is_empty()
    }

    pub(super) fn has_announced_wait(&self) -> bool {
        self.threads().any(Thread::has_announced)
    }

    fn backups(&self) -> impl Iterator<Item = Thread> {
        let covering = self.workers.iter().filter_map(|worker| worker.backup);
        covering.chain(self.dismissed.iter().copied())
    }

    fn threads(&self) -> impl Iterator<Item = Thread> {
        let workers = self.workers.iter().map(|worker| worker.thread);
        workers.chain(self.backups())
    }
}

#[cfg(test)]
mod tests;
