//! Jobs that run when no other is ready, and in one poll of 32 at least.
//!
//! They have queues of their own at each worker, so other jobs never pass through this file. Until
//! a runtime has its first, a spawn does not even ask whose child it is.

use super::queues::{Branches, Inbox, in_turn};
use super::role::Role;
use super::runner::Runner;
use super::{RunnerShared, Scheduler, Tally};
use crate::job::{Job, JoinHandle, Origin, Place, Priority, Running, Work};
use crate::sync::Arc;

/// While background jobs wait for a runner, they get one of this many polls.
pub(super) const BACKGROUND_EVERY: u64 = 32;

#[derive(Default)]
pub(super) struct Priorities {
    /// Not zero once there has been a background job.
    in_use: Tally,
    /// Deals those from other threads out to the workers.
    next_worker: Tally,
}

/// One worker's ready background jobs.
#[derive(Default)]
pub(super) struct BackgroundQueues {
    pub(super) inbox: Inbox,
    pub(super) branches: Branches,
    /// Rescuers reach only some queues, so they have a cursor of their own.
    own_source: Tally,
    rescued_source: Tally,
    /// The polls that backups have given to other jobs since one of these.
    pub(super) passed_over: Tally,
    /// The worker whose background jobs those backups serve next.
    pub(super) next_rescued: Tally,
    /// The worker's count of polls, plus one, when its only job yielded. Until its next poll,
    /// thieves leave that job, or two workers would toss it to and fro.
    kept_at: Tally,
    /// One of the constants below.
    ration: Tally,
    /// How many backups may be in background computations with no loss of the ration, and for how
    /// many ticks there have been more.
    tolerated: Tally,
    withheld: Tally,
}

/// While a computation has a worker's CPU, its backup would take half of that if it ran these jobs
/// whenever it is idle. So it gets them one at a time from the monitor.
const UNRATIONED: u64 = 0;
const RATION_GRANTED: u64 = 1;
const RATION_SPENT: u64 = 2;
/// About a second, after which a background computation may be waiting for a job that is queued.
const MAX_TICKS_WITHHELD: u64 = 333;

impl BackgroundQueues {
    pub(super) fn len(&self) -> usize {
        self.inbox.len() + self.branches.len()
    }

    /// How many any runner may take.
    pub(super) fn free(&self) -> usize {
        self.inbox.backlog.len() + self.branches.len()
    }

    /// Whether a worker that rescues could take one.
    pub(super) fn has_movable(&self) -> bool {
        self.free() + self.inbox.preferred.len() > 0
    }

    pub(super) fn len_for(&self, is_home: bool) -> usize {
        if is_home { self.len() } else { self.free() }
    }

    pub(super) fn pop(&self, is_home: bool) -> Option<Job> {
        self.branches
            .pop_beside(|| self.inbox.pop(&self.own_source, is_home))
    }

    /// As `WorkerShared::take_in_place`.
    pub(super) fn take_in_place(&self, as_worker: bool) -> Option<Job> {
        let take = |source| match source {
            0 => self.inbox.backlog.pop(),
            _ => as_worker.then(|| self.inbox.preferred.pop())?,
        };
        self.branches
            .pop_beside(|| in_turn(&self.rescued_source, 2, take))
    }

    /// Takes a branch, or else the older half of the jobs: one to run now, and the rest for `thief`.
    pub(super) fn steal_into(&self, thief: &Self) -> Option<(Job, usize)> {
        let half = self.inbox.backlog.take(|jobs| {
            let first = jobs.pop_front()?;
            Some((first, Vec::from_iter(jobs.drain(..jobs.len() / 2))))
        });
        let Some((first, rest)) = half else {
            return self.branches.steal().map(|job| (job, 1));
        };
        let count = 1 + rest.len();
        thief.inbox.backlog.edit(|jobs| jobs.extend(rest));
        Some((first, count))
    }

    /// Whether a backup that has nothing else to do may take one.
    pub(super) fn has_job_for_idle_backup(&self) -> bool {
        self.free() > 0 && self.ration.get() != RATION_SPENT
    }

    pub(super) fn spend_ration(&self) {
        if self.ration.get() == RATION_GRANTED {
            self.ration.set(RATION_SPENT);
        }
    }

    /// For each tick, with the number of backups that are in background computations. Each job may
    /// begin one more, which would take its share of the CPUs from the foreground.
    fn earns_ration(&self, computations: u64) -> bool {
        let is_earned =
            computations <= self.tolerated.get() || self.withheld.advance() >= MAX_TICKS_WITHHELD;
        if is_earned {
            self.tolerated.set(computations);
            self.withheld.set(0);
        }
        is_earned
    }

    pub(super) fn is_kept(&self, polls: u64) -> bool {
        self.kept_at.get() == polls + 1 && self.len() == 1
    }

    /// Returns whether the job is the first in its queue.
    pub(super) fn push(&self, job: Job, place: Place) -> bool {
        self.inbox.push(job, place)
    }
}

impl Scheduler {
    #[inline(always)]
    pub(super) fn uses_priorities(&self) -> bool {
        self.priorities.in_use.get() != 0
    }

    /// The priority of the work of this runtime that the thread is running.
    #[inline]
    pub(crate) fn inherited_priority(&self) -> Priority {
        match self.uses_priorities() {
            true => self.running_priority(),
            false => Priority::Normal,
        }
    }

    #[inline(never)]
    fn running_priority(&self) -> Priority {
        let priority = Running::with(|job| job.map(|job| job.route().priority()));
        priority.filter(|_| self.owns_thread()).unwrap_or_default()
    }

    /// Gives a new job `priority`, or else that of the work that makes it.
    #[inline]
    pub(crate) fn prioritise(&self, job: &mut Job, priority: Option<Priority>) {
        if priority.unwrap_or_else(|| self.inherited_priority()) == Priority::Background {
            if !self.uses_priorities() {
                self.priorities.in_use.set(1);
            }
            job.set_route(job.route().with_priority(Priority::Background));
        }
    }

    /// As `spawn`, with a priority that need not be the inherited one.
    #[inline(always)]
    pub(crate) fn spawn_with<W: Work<Output: Send>>(
        self: &Arc<Self>,
        work: W,
        origin: Origin,
        priority: Option<Priority>,
    ) -> JoinHandle<W::Output> {
        if W::NEEDS_WORKER {
            self.note_green_thread();
        }
        let (job, handle) = self.create(work, origin);
        match priority.is_some() || self.uses_priorities() {
            true => self.submit_with(job, priority),
            false => self.submit(job),
        }
        handle
    }

    #[cold]
    #[inline(never)]
    pub(super) fn submit_with(self: &Arc<Self>, mut job: Job, priority: Option<Priority>) {
        self.prioritise(&mut job, priority);
        if !job.route().is_background() || self.is_serial() {
            return self.submit(job);
        }
        let own_worker = Role::with(|role| {
            let runner = role.active_runner().filter(|runner| runner.serves(self));
            runner.map(|runner| runner.index)
        });
        if let Some(worker) = own_worker {
            return self.queue_background(worker, job);
        }
        let worker = self.priorities.next_worker.advance() as usize % self.workers.len();
        // Under the lock that `close` takes, so that the job is queued before that or not at all.
        let refused = self.shared.edit(|_| match self.refuses(&job) {
            true => Err(job),
            false => Ok(self.workers[worker].background.push(job, Place::Anywhere)),
        });
        match refused {
            Ok(is_first) => self.announce_background(worker, is_first, Place::Anywhere),
            Err(job) => self.refuse(job),
        }
    }

    /// For the monitor: rations the background jobs of `worker` while a computation has it, at one
    /// for each tick at most.
    pub(crate) fn ration_background(&self, worker: usize, is_computing: bool, is_tick: bool) {
        if !self.uses_priorities() {
            return;
        }
        let queues = &self.workers[worker].background;
        let is_at_it = |it: &&Arc<RunnerShared>| {
            let vitals = &it.vitals;
            vitals.is_computing()
                && vitals.priority() == Priority::Background
                && !vitals.is_waiting()
        };
        let computations = || self.backups().iter().filter(is_at_it).count() as u64;
        let ration = match queues.ration.get() {
            _ if !is_computing => {
                queues.tolerated.set(0);
                queues.withheld.set(0);
                UNRATIONED
            }
            _ if is_tick && queues.earns_ration(computations()) => RATION_GRANTED,
            UNRATIONED => RATION_SPENT,
            ration => ration,
        };
        if ration != queues.ration.get() {
            queues.ration.set(ration);
            if queues.has_job_for_idle_backup() {
                self.notify();
            }
        }
    }

    /// Whether a worker that looked would find a background job to steal.
    pub(super) fn background_waits(&self) -> bool {
        self.uses_priorities() && self.workers.iter().any(|it| it.has_free_background_job())
    }

    /// Queues a background job at `worker`, from any thread.
    #[cold]
    #[inline(never)]
    pub(super) fn queue_background(&self, worker: usize, job: Job) {
        let place = self.inbox_place(&job);
        let is_first = self.workers[worker].background.push(job, place);
        self.announce_background(worker, is_first, place);
    }

    /// The worker empties its queues before it sleeps, so only a queue's first job is news to it.
    fn announce_background(&self, worker: usize, is_first: bool, place: Place) {
        if is_first {
            self.workers[worker].runner.remind();
            self.wake_worker(worker, place);
        }
        if !self.is_current_thread() {
            self.notify();
        }
    }
}

impl Runner {
    /// Notes that the poll that has just been counted is that of a background job.
    #[cold]
    pub(super) fn begin_background_poll(&self) {
        self.shared.vitals.note_background_poll();
        // The poll may be long, and a timer must not wait behind a second one.
        self.shared.remind();
    }

    #[cold]
    #[inline(never)]
    pub(super) fn queue_woken_background(&self, job: Job) {
        let worker = self.destination(&job).unwrap_or(self.index);
        self.scheduler.queue_background(worker, job);
    }

    /// For a worker: queues a background job that woke during its own poll.
    #[cold]
    #[inline(never)]
    pub(super) fn requeue_background(&self, job: Job) {
        let queues = &self.worker.background;
        let worker = self.destination(&job).unwrap_or(self.index);
        let place = self.scheduler.inbox_place(&job);
        if worker != self.index || place != Place::Anywhere && !self.is_home.get() {
            return self.scheduler.queue_background(worker, job);
        }
        queues.kept_at.set(self.shared.vitals.polls.get() + 1);
        queues.push(job, place);
        if queues.free() > 1 && self.wants_help() {
            self.notify();
        }
    }
}
