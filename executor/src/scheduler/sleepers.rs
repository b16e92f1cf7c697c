//! Which threads sleep and which search, so that no wake is lost and few are wasted.
//!
//! A runner is *running*, *searching* for something to steal, or *asleep*. The invariant:
//!
//! > While a job waits in the shared queue, or in a ring that is not kept, and a runner sleeps,
//! > some runner searches.
//!
//! Two sides keep it, each with a write, a `SeqCst` fence and a read:
//!
//! - A producer queues its job, fences, and reads the counts. If nobody searches, it notifies a
//!   sleeper, who counts as searching from that moment.
//! - A runner that stops searching or goes to sleep changes the counts, fences, and looks at the
//!   queues again. If it sees a job, it acts as that job's producer.
//!
//! One of the two fences comes first, so either the producer sees the new counts or the runner sees
//! the job. While nobody sleeps, producers only read.

use super::{Phase, RunnerShared, Scheduler};
use crate::job::Job;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicU64, fence};
use crate::sync::{Arc, Mutex, MutexGuard};

const SLEEPING: u64 = 1;
const SEARCHING: u64 = 1 << 32;

pub(super) struct Sleepers {
    counts: AtomicU64,
    lists: Mutex<Lists>,
    max_searching: u64,
}

struct Lists {
    /// The last to fall asleep has the warmest cache, and is notified first. Backups come after
    /// all workers, which can do more, and at less cost.
    asleep: Vec<Arc<RunnerShared>>,
    /// They count as searching, and have yet to learn that.
    notified: Vec<Arc<RunnerShared>>,
}

impl Sleepers {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            counts: AtomicU64::new(0),
            lists: Mutex::new(Lists {
                asleep: Vec::with_capacity(workers),
                notified: Vec::with_capacity(workers),
            }),
            max_searching: workers.div_ceil(2) as u64,
        }
    }

    /// Whether somebody sleeps and nobody searches. Without a fence, this is only a hint.
    #[inline]
    pub(super) fn lack_searcher(&self) -> bool {
        (SLEEPING..=SEARCHING / 2).contains(&self.counts.load(Relaxed))
    }

    /// The producer's side: makes sure that a job which was just queued is found.
    #[inline]
    pub(super) fn notify(&self) {
        fence(SeqCst);
        if self.lack_searcher() {
            self.notify_sleeper();
        }
    }

    #[cold]
    fn notify_sleeper(&self) {
        let lists = self.lists.lock();
        if self.lack_searcher()
            && let Some(last) = lists.asleep.len().checked_sub(1)
        {
            self.wake(lists, last);
        }
    }

    fn wake(&self, mut lists: MutexGuard<'_, Lists>, position: usize) {
        let sleeper = lists.asleep.remove(position);
        lists.notified.push(sleeper.clone());
        self.counts.fetch_add(SEARCHING - SLEEPING, Relaxed);
        drop(lists);
        sleeper.signal.notify();
    }

    /// Refuses when half of the workers search already. The limit need not be exact.
    pub(super) fn try_start_search(&self) -> bool {
        let allowed = self.counts.load(Relaxed) / SEARCHING < self.max_searching;
        if allowed {
            self.counts.fetch_add(SEARCHING, Relaxed);
        }
        allowed
    }

    /// Takes a runner off the lists, if it is on one. Returns whether it was notified, in which case
    /// the caller now has the duties of a searcher.
    #[must_use]
    pub(super) fn remove(&self, runner: &RunnerShared) -> bool {
        let remove_from = |list: &mut Vec<Arc<RunnerShared>>| {
            let position = list.iter().rposition(|it| std::ptr::eq(&**it, runner));
            position.map(|position| list.remove(position)).is_some()
        };
        let mut lists = self.lists.lock();
        if remove_from(&mut lists.asleep) {
            self.counts.fetch_sub(SLEEPING, Relaxed);
        }
        remove_from(&mut lists.notified)
    }
}

/// The runner's side.
impl Scheduler {
    pub(super) fn add_sleeper(
        &self,
        runner: &Arc<RunnerShared>,
        was_searching: bool,
        is_backup: bool,
    ) {
        let change = SLEEPING.wrapping_sub(u64::from(was_searching) * SEARCHING);
        let mut lists = self.sleepers.lists.lock();
        let position = if is_backup { 0 } else { lists.asleep.len() };
        lists.asleep.insert(position, runner.clone());
        self.sleepers.counts.fetch_add(change, Relaxed);
        drop(lists);
        fence(SeqCst);
        self.look_again();
    }

    #[cold]
    pub(super) fn end_search(&self) {
        self.sleepers.counts.fetch_sub(SEARCHING, Relaxed);
        fence(SeqCst);
        self.look_again();
    }

    /// Wakes a sleeper for work that only some workers can do, whoever searches already. Returns
    /// whether there was one.
    pub(super) fn notify_worker(&self, can_do_it: impl Fn(usize) -> bool) -> bool {
        let sleepers = &self.sleepers;
        let mut able = (0..self.workers.len())
            .filter(|&worker| can_do_it(worker))
            .peekable();
        if sleepers.counts.load(Relaxed).is_multiple_of(SEARCHING) || able.peek().is_none() {
            return false;
        }
        let lists = sleepers.lists.lock();
        let position = able.find_map(|worker| {
            let runner = &self.workers[worker].runner;
            lists.asleep.iter().rposition(|it| Arc::ptr_eq(it, runner))
        });
        position.map(|it| sleepers.wake(lists, it)).is_some()
    }

    /// Wakes a worker other than `this` to run `job`, if one sleeps.
    pub(super) fn hand_to_sleeper(&self, this: usize, job: Job) -> Result<(), Job> {
        let sleepers = &self.sleepers;
        if sleepers.counts.load(Relaxed).is_multiple_of(SEARCHING) {
            return Err(job);
        }
        let lists = sleepers.lists.lock();
        let others = (this + 1..self.workers.len()).chain(0..this);
        // One that is on the list may be running its reactor's tasks.
        let found = (others.map(|it| &self.workers[it]))
            .filter(|worker| worker.runner.vitals.phase() == Phase::Asleep)
            .find_map(|worker| {
                let is_it = |it| Arc::ptr_eq(it, &worker.runner);
                Some((worker, lists.asleep.iter().rposition(is_it)?))
            });
        let Some((worker, position)) = found else {
            return Err(job);
        };
        worker.inbox.push(job);
        sleepers.wake(lists, position);
        Ok(())
    }

    /// Takes a runner that will not search off the lists, and passes on its notification.
    #[cold]
    pub(super) fn excuse_sleeper(&self, runner: &RunnerShared) {
        if self.sleepers.remove(runner) {
            self.end_search();
        }
    }

    fn look_again(&self) {
        if !self.sleepers.lack_searcher() {
            return;
        }
        if self.work_waits() {
            self.sleepers.notify();
        } else if self.background_waits() {
            self.notify_worker(|_| true);
        }
    }
}
