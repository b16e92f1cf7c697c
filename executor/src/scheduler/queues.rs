//! The part of a worker that other threads may touch: above all, its queues.

use super::background::BackgroundQueues;
use super::handover::Handover;
use super::queue::Queue;
use super::ring::{Ring, RunNext};
use super::worker::Worker;
use super::{Counter, RunnerShared};
use crate::job::{Job, Place};
use crate::sync::atomic::AtomicBool;
use crate::sync::{Arc, CachePadded};
use crate::tuning::{BRANCH_EVERY, OLDEST_BRANCH_EVERY};

pub(crate) struct WorkerShared {
    pub(crate) runner: Arc<RunnerShared>,
    pub(super) handover: CachePadded<Handover<Box<Worker>>>,
    /// Whether a call for help with its jobs is on its way to one of tokio's threads.
    pub(super) has_called: AtomicBool,
    pub(super) ring: Arc<Ring>,
    pub(super) next: CachePadded<RunNext>,
    pub(super) branches: CachePadded<Branches>,
    pub(super) inbox: CachePadded<Inbox>,
    pub(super) background: CachePadded<BackgroundQueues>,
    /// Live jobs that are pinned to the worker, and those of them that are in its pinned queue.
    pub(crate) pinned: Counter,
    pub(super) pinned_ready: Counter,
    rotation: Rotation,
    /// Any thread takes any of its jobs, and passes on those that it may not poll.
    is_in_order: bool,
    /// Not zero while others should serve these queues. See `Scheduler::set_stalled`.
    pub(super) stalled: Counter,
    /// How often it, or a backup for it, was reported as stalled.
    pub(crate) stalls: Counter,
    /// How many closures compute threads have stolen on its CPU.
    pub(crate) closure_steals: CachePadded<Counter>,
}

/// Jobs that other threads have queued for the worker, by who else may run them if it stalls.
#[derive(Default)]
pub(super) struct Inbox {
    /// Any runner may. This continues the ring, to which only the worker can append.
    pub(super) backlog: Queue,
    /// Other workers may. These, and the next, need the home.
    pub(super) preferred: Queue,
    /// Nobody may.
    pub(super) bound: Queue,
    /// One for each `Reach`. With a single one, rescuers could keep the home from the last queue.
    cursors: [Counter; 3],
}

/// How many of an inbox's queues a runner may take from.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    AnyRunner = 1,
    AnyWorker,
    Home,
}

/// Whose turn it is. It is shared, so that the order is the same whoever takes the jobs.
#[derive(Default)]
struct Rotation {
    /// Rescuers reach only some sources. With one cursor, they could keep the worker from the rest.
    own_source: Counter,
    rescued_source: Counter,
}

/// Forked branches that had to become tasks, oldest first.
#[derive(Default)]
pub(super) struct Branches {
    queue: Queue,
    picks: Counter,
    taken: Counter,
}

impl Branches {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    /// Puts `job` before the newest `newer` branches, or before all.
    pub(super) fn insert(&self, job: Job, newer: usize) {
        (self.queue).edit(|jobs| jobs.insert(jobs.len().saturating_sub(newer), job));
    }

    pub(super) fn steal(&self) -> Option<Job> {
        self.queue.pop()
    }

    /// Takes a branch or another job, each in its turn.
    pub(super) fn pop_beside(&self, take_other: impl FnOnce() -> Option<Job>) -> Option<Job> {
        let is_branches_turn = self.picks.advance().is_multiple_of(BRANCH_EVERY);
        (is_branches_turn.then(|| self.pop()).flatten())
            .or_else(take_other)
            .or_else(|| self.pop())
    }

    fn pop(&self) -> Option<Job> {
        (self.queue).take(
            |jobs| match (self.taken.advance() + 1) % OLDEST_BRANCH_EVERY {
                0 => jobs.pop_front(),
                _ => jobs.pop_back(),
            },
        )
    }
}

impl Inbox {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.backlog.len() + self.preferred.len() + self.bound.len()
    }

    pub(super) fn len_for(&self, reach: Reach) -> usize {
        self.queues(reach).map(Queue::len).sum()
    }

    pub(super) fn len_for_home(&self) -> usize {
        self.preferred.len() + self.bound.len()
    }

    /// Returns whether the job is the first in its queue.
    pub(super) fn push(&self, job: Job, place: Place) -> bool {
        match place {
            Place::Anywhere => self.backlog.push(job),
            Place::Preferably => self.preferred.push(job),
            Place::Once | Place::Pinned => self.bound.push(job),
        }
    }

    pub(super) fn pop(&self, reach: Reach) -> Option<Job> {
        let (count, take) = (reach as usize, |n| self.queues(reach).nth(n)?.pop());
        round_robin(&self.cursors[count - 1], count, take)
    }

    #[inline]
    fn queues(&self, reach: Reach) -> impl Iterator<Item = &Queue> {
        let all = [&self.backlog, &self.preferred, &self.bound];
        all.into_iter().take(reach as usize)
    }

    pub(super) fn pop_for_home(&self) -> Option<Job> {
        self.bound.pop().or_else(|| self.preferred.pop())
    }
}

impl WorkerShared {
    pub(super) fn new(ring: Arc<Ring>, is_in_order: bool) -> Self {
        Self {
            runner: Arc::default(),
            handover: CachePadded::default(),
            has_called: AtomicBool::new(false),
            ring,
            next: CachePadded::default(),
            branches: CachePadded::default(),
            inbox: CachePadded::default(),
            background: CachePadded::default(),
            pinned: Counter::default(),
            pinned_ready: Counter::default(),
            rotation: Rotation::default(),
            is_in_order,
            stalled: Counter::default(),
            stalls: Counter::default(),
            closure_steals: CachePadded::default(),
        }
    }

    pub(crate) fn is_stalled(&self) -> bool {
        self.stalled.get() != 0
    }

    pub(crate) fn background_queue_depth(&self) -> usize {
        self.background.len()
    }

    /// Not counting background jobs.
    pub(crate) fn queue_depth(&self) -> usize {
        let queued = self.ring.len() + self.branches.len() + self.inbox.len();
        queued + usize::from(self.next.is_filled()) + self.pinned_ready.get() as usize
    }

    /// Whether any runner that looked would find a job here.
    pub(super) fn has_free_job(&self) -> bool {
        self.ring.len() > 0
            || self.branches.len() > 0
            || self.is_stalled() && (self.next.is_filled() || self.inbox.backlog.len() > 0)
            || self.is_stalled() && self.background.ready(Reach::AnyRunner) > 0
    }

    /// Whether any worker that looked would find one here.
    pub(super) fn has_free_background_job(&self) -> bool {
        self.background.len_for(Reach::AnyRunner) > 0
            && (self.is_stalled() || !self.background.is_kept(self.runner.stats.polls.get()))
    }

    /// Whether it has a job that need not wait for its home.
    #[inline]
    pub(super) fn has_job_for_any_thread(&self) -> bool {
        let for_home = if self.is_in_order {
            self.inbox.len() + self.background.len()
        } else {
            0
        };
        let queued = self.ring.len() + self.branches.len() + self.inbox.backlog.len();
        self.next.is_filled() || queued + self.background.ready(Reach::AnyRunner) + for_home > 0
    }

    pub(super) fn branches_for(&self, job: &Job) -> &Branches {
        if job.route().is_background() {
            &self.background.branches
        } else {
            &self.branches
        }
    }

    /// For the worker: takes from the branches and from `sources` other places, each in its turn.
    pub(super) fn pick(&self, sources: usize, take: impl Fn(usize) -> Option<Job>) -> Option<Job> {
        self.branches
            .pop_beside(|| round_robin(&self.rotation.own_source, sources, take))
    }

    /// The job that the worker would have run next, of those that any runner may, or else any worker.
    ///
    /// The taker polls it at once. So no job ever loses its place through a rescue, and it does no
    /// harm if the worker comes back at any moment.
    pub(super) fn take_in_place(&self, reach: Reach) -> Option<Job> {
        let take = |source| match source {
            0 => self.take_next().or_else(|| self.inbox.backlog.pop()),
            _ => matches!(reach, Reach::AnyWorker).then(|| self.inbox.preferred.pop())?,
        };
        self.branches
            .pop_beside(|| round_robin(&self.rotation.rescued_source, 2, take))
    }

    /// Takes out the jobs that are wanted. A ring has no way to skip one, so its others go to the
    /// front of the backlog, and the caller must resume the worker.
    pub(super) fn extract(&self, is_wanted: fn(&Job) -> bool) -> Vec<Job> {
        let first = std::iter::from_fn(|| self.take_next()).take(self.ring.len() + 1);
        let first = Vec::from_iter(first);
        (self.inbox.backlog)
            .edit(|jobs| first.into_iter().rev().for_each(|it| jobs.push_front(it)));
        let queues = [&self.inbox, &self.background.inbox].map(|it| [&it.backlog, &it.bound]);
        let queues = queues.into_iter().flatten();
        queues.flat_map(|it| it.extract(is_wanted)).collect()
    }

    pub(crate) fn is_with_home(&self) -> bool {
        self.handover.is_with_home()
    }

    /// The job in the run-next slot, or else the ring's first.
    pub(super) fn take_next(&self) -> Option<Job> {
        (self.next.take()).or_else(|| self.ring.steal_up_to(1).next())
    }

    /// Whether `take_in_place` or a thief has anything to get.
    pub(super) fn has_movable_work(&self) -> bool {
        self.has_free_job() || self.next.is_filled() || self.has_job_for_workers()
    }

    /// Whether another worker could take a job that a backup would not.
    pub(super) fn has_job_for_workers(&self) -> bool {
        self.inbox.preferred.len() > 0 || self.background.ready(Reach::AnyWorker) > 0
    }
}

/// Tries each of `sources`, and begins after the one that gave the last job.
pub(super) fn round_robin(
    cursor: &Counter,
    sources: usize,
    take: impl Fn(usize) -> Option<Job>,
) -> Option<Job> {
    let first = cursor.get() as usize;
    (first..sources)
        .chain(0..first)
        .find_map(|source| take(source).inspect(|_| cursor.set(((source + 1) % sources) as u64)))
}
