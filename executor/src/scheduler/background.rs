//! Jobs that run when no other is ready, and in one poll of 32 at least.
//!
//! They have queues of their own at each worker, so other jobs never pass through this file. Until
//! a runtime has its first, a spawn does not even ask whose child it is.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::modes::Mode;
use super::queues::{Branches, Inbox, Reach, round_robin};
use super::{Role, Runner, Scheduler, WorkerShared};
use crate::job::{Job, JoinHandle, Origin, Place, Priority, Running, Work};
use crate::sync::{Arc, Counter};
use crate::tuning::BACKGROUND_EVERY;

/// The polls that other jobs have had since a background job's, while one was waiting.
#[derive(Default)]
pub(crate) struct BackgroundShare(Counter);

impl BackgroundShare {
    /// Takes a job of one kind or the other. `background` is told whether it is due, or only asked
    /// because there is no other job.
    pub(crate) fn choose<J>(
        &self,
        background_waits: bool,
        other: impl FnOnce() -> Option<J>,
        mut background: impl FnMut(bool) -> Option<J>,
    ) -> Option<J> {
        if !background_waits {
            self.0.set(0);
        }
        let mut background = |is_due| background(is_due).inspect(|_| self.0.set(0));
        let is_due = self.0.get() + 1 >= BACKGROUND_EVERY;
        (is_due.then(|| background(true)).flatten())
            .or_else(|| other().inspect(|_| self.0.add(background_waits.into())))
            .or_else(|| background(false))
    }

    /// For a job that `choose` has not given.
    pub(super) fn count_poll(&self) {
        self.0.add(1);
    }
}

/// One worker's ready background jobs.
#[derive(Default)]
pub(super) struct BackgroundQueues {
    pub(super) inbox: Inbox,
    pub(super) branches: Branches,
    pub(super) share: BackgroundShare,
    /// The worker whose jobs are served next, by this one and its backups, while any is stalled.
    next_worker: Counter,
    /// The worker's count of polls, plus one, when its only job yielded. Until its next poll,
    /// thieves leave that job, or two workers would toss it to and fro.
    kept_at: Counter,
    /// One of the constants below. It is std's, because under loom nothing is throttled.
    throttle: AtomicU8,
}

/// While a join has the worker's CPU, these jobs would take half of that. So the monitor lets them
/// have one poll for each tick. Without that, `parallel/foreground` takes half as long again.
const UNTHROTTLED: u8 = 0;
const ONE_POLL: u8 = 1;
const NO_POLL: u8 = 2;

impl BackgroundQueues {
    pub(super) fn len(&self) -> usize {
        self.len_for(Reach::Home)
    }

    #[inline]
    pub(super) fn len_for(&self, reach: Reach) -> usize {
        self.inbox.len_for(reach) + self.branches.len()
    }

    /// As `len_for`, but none while the throttle holds them back.
    #[inline]
    pub(super) fn ready(&self, reach: Reach) -> usize {
        self.len_for(reach) * usize::from(self.throttle.load(Relaxed) != NO_POLL)
    }

    pub(super) fn is_throttled(&self) -> bool {
        self.throttle.load(Relaxed) != UNTHROTTLED
    }

    pub(super) fn pop(&self, reach: Reach) -> Option<Job> {
        if self.ready(reach) == 0 {
            return None;
        }
        if self.is_throttled() {
            _ = (self.throttle).compare_exchange(ONE_POLL, NO_POLL, Relaxed, Relaxed);
        }
        self.branches.pop_beside(|| self.inbox.pop(reach))
    }

    /// Takes a branch, or else the older half of the jobs: one to run now, and the rest for `thief`.
    fn steal_into(&self, thief: &Self) -> Option<(Job, usize)> {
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

    pub(super) fn is_kept(&self, polls: u64) -> bool {
        self.kept_at.get() == polls + 1 && self.len() == 1
    }
}

impl Scheduler {
    #[inline(always)]
    pub(super) fn uses_priorities(&self) -> bool {
        self.modes.any([Mode::Priorities])
    }

    /// The priority of the work of this runtime that the thread is running.
    #[inline]
    pub(crate) fn inherited_priority(&self) -> Priority {
        if self.uses_priorities() {
            self.running_priority()
        } else {
            Priority::Normal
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
                self.modes.set(Mode::Priorities, true);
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
        let (job, handle) = self.create(work, origin);
        self.start(job, priority);
        handle
    }

    /// Queues a new job.
    #[inline(always)]
    pub(crate) fn start(self: &Arc<Self>, job: Job, priority: Option<Priority>) {
        if priority.is_some() || self.modes.any([Mode::Priorities, Mode::Recording]) {
            self.submit_with(job, priority)
        } else {
            self.submit(job)
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn submit_with(self: &Arc<Self>, mut job: Job, priority: Option<Priority>) {
        self.prioritise(&mut job, priority);
        self.note_ready(&mut job);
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
        let worker = self.next_background_worker.advance() as usize % self.workers.len();
        // Under the lock that `close` takes, so that the job is queued before that or not at all.
        let refused = self.shared.edit(|_| {
            if self.refuses(&job) {
                Err(job)
            } else {
                Ok(self.workers[worker]
                    .background
                    .inbox
                    .push(job, Place::Anywhere))
            }
        });
        match refused {
            Ok(is_first) => self.announce_background(worker, is_first, Place::Anywhere),
            Err(job) => self.refuse(job),
        }
    }

    /// For each of the monitor's ticks: says whether a join has the CPU that `worker` stands for.
    pub(crate) fn throttle_background(&self, worker: usize, is_computing: bool) {
        let queues = &self.workers[worker].background;
        let throttle = if is_computing { ONE_POLL } else { UNTHROTTLED };
        if self.uses_priorities() && queues.throttle.swap(throttle, Relaxed) == NO_POLL {
            let needs_home = queues.inbox.len_for_home() > 0;
            let place = if needs_home {
                Place::Pinned
            } else {
                Place::Anywhere
            };
            self.announce_background(worker, true, place);
        }
    }

    /// If so, there must be another tick, for nothing else lifts the throttle.
    pub(crate) fn is_any_throttled(&self) -> bool {
        self.workers.iter().any(|it| it.background.is_throttled())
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
        let is_first = self.workers[worker].background.inbox.push(job, place);
        self.announce_background(worker, is_first, place);
    }

    /// The worker empties its queues before it sleeps, so only a queue's first job is news to it.
    fn announce_background(&self, worker: usize, is_first: bool, place: Place) {
        if is_first {
            self.workers[worker].runner.request_maintenance();
            self.wake_worker(worker, place);
        }
        if !self.is_current_thread() {
            self.notify();
        }
    }
}

impl Runner {
    /// Takes a background job if one is due, or else the job that `take_other` gives, if any.
    pub(super) fn take_by_priority(&self, take_other: impl FnOnce() -> Option<Job>) -> Option<Job> {
        let (own, workers) = (&self.worker.background, &self.scheduler.workers);
        let take = |index: usize| {
            let reach = self.background_reach(&workers[index])?;
            workers[index].background.pop(reach)
        };
        own.share
            .choose(self.has_background_job(), take_other, |_| {
                if self.scheduler.has_stalled_worker() {
                    round_robin(&own.next_worker, workers.len(), take)
                } else {
                    take(self.index)
                }
            })
    }

    /// Whether any is this runner's to poll: its own worker's, or a stalled one's.
    pub(super) fn has_background_job(&self) -> bool {
        let scheduler = &self.scheduler;
        let has_job = |worker: &Arc<WorkerShared>| {
            (self.background_reach(worker)).is_some_and(|reach| worker.background.ready(reach) > 0)
        };
        scheduler.uses_priorities()
            && (has_job(&self.worker)
                || scheduler.has_stalled_worker() && scheduler.workers.iter().any(has_job))
    }

    fn background_reach(&self, worker: &Arc<WorkerShared>) -> Option<Reach> {
        if !self.is_backup && Arc::ptr_eq(worker, &self.worker) {
            Some(self.reach())
        } else {
            self.rescue_reach(worker)
        }
    }

    /// Looks at each other worker once.
    pub(super) fn steal_background(&self) -> Option<Job> {
        let (own, workers) = (&self.worker.background, &self.scheduler.workers);
        if !self.scheduler.uses_priorities() || own.is_throttled() {
            return None;
        }
        let (job, count) = (self.index + 1..workers.len())
            .chain(0..self.index)
            .filter(|&victim| workers[victim].has_free_background_job())
            .find_map(|victim| workers[victim].background.steal_into(own))?;
        self.shared.stats.steals.add(count as i64);
        Some(job)
    }

    /// Notes that the poll that has just been counted is that of a background job.
    #[cold]
    pub(super) fn begin_background_poll(&self) {
        self.shared.stats.note_background_poll();
        // The poll may be long, and a timer must not wait behind a second one.
        self.shared.request_maintenance();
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
        queues.kept_at.set(self.shared.stats.polls.get() + 1);
        queues.inbox.push(job, place);
        if queues.len_for(Reach::AnyRunner) > 1 && self.wants_help() {
            self.notify();
        }
    }
}
