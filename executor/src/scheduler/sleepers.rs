//! Which threads sleep and which search, so that no wake is lost and few are wasted.
//!
//! A runner is *running*, *searching* for something to steal, or *asleep*. The invariant:
//!
//! > While a job waits in the shared queue or in a ring, and a runner sleeps,
//! > some runner searches, or a call for help is on its way to one of tokio's threads.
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
//!
//! tokio keeps the list of its own sleepers. So all the workers that its threads could claim count
//! as one sleeper, `FREE`, and to notify that is to call for help. Such a call wakes a thread only if
//! one is parked. It is made once until it is answered, so the answer has the duties of a runner
//! that stops searching.
//!
//! A call that a core makes waits in its own queue, which only a core that is out of work steals from.
//! Such a core counts itself as parked, fences, and looks for jobs anyway. So for the jobs of a
//! worker that it runs, a core calls only if another is parked. Calling always costs `io/echo-4` a sixth.
//! But a core whose tasks keep yielding steals and never parks. So a worker that fills its slices calls
//! once in each, whoever is parked: `scheduler/beside-yields`.

use super::{RunnerShared, Scheduler};
use crate::bridge::Call;
use crate::sync::atomic::Ordering::{Relaxed, SeqCst};
use crate::sync::atomic::{AtomicU64, fence};
use crate::sync::{Arc, Mutex, MutexGuard};

const SLEEPING: u64 = 1;
const FREE: u64 = 1 << 30;
const SEARCHING: u64 = 1 << 32;

pub(super) struct Sleepers {
    counts: AtomicU64,
    parked_cores: AtomicU64,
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
            parked_cores: AtomicU64::new(0),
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

    #[inline]
    pub(super) fn has_free(&self) -> bool {
        self.counts.load(Relaxed) & FREE != 0
    }

    /// Whether any thread sleeps, besides the caller's core if `own`. Without a fence, this is only a hint.
    #[inline]
    pub(super) fn has_parked_thread(&self, own: bool) -> bool {
        self.parked_cores.load(Relaxed) > own.into()
            || !self.counts.load(Relaxed).is_multiple_of(FREE)
    }

    pub(super) fn set_core_parked(&self, is_parked: bool) {
        if is_parked {
            self.parked_cores.fetch_add(1, Relaxed)
        } else {
            self.parked_cores.fetch_sub(1, Relaxed)
        };
    }

    pub(super) fn set_free(&self, has_free: bool) {
        if has_free {
            self.counts.fetch_or(FREE, Relaxed)
        } else {
            self.counts.fetch_and(!FREE, Relaxed)
        };
    }

    fn notify_sleeper(&self) {
        if self.counts.load(Relaxed).is_multiple_of(FREE) {
            return;
        }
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

/// The producer's side.
impl Scheduler {
    /// Makes sure that a job which was just queued is found.
    #[inline]
    pub(super) fn notify(&self) {
        fence(SeqCst);
        if self.sleepers.lack_searcher() {
            self.wake_searcher(None);
        }
    }

    /// `caller` is the worker whose queues have the job, if any.
    #[cold]
    pub(super) fn wake_searcher(&self, caller: Option<usize>) {
        // A backup too, for tokio's threads may all be stuck.
        self.sleepers.notify_sleeper();
        let (has_called, call) = match caller {
            Some(worker) => (&self.workers[worker].has_called, Call::Help(worker as u16)),
            None => (&*self.has_called, Call::HelpAny),
        };
        let is_alone = caller.is_some() && self.workers.len() == 1;
        if is_alone || !self.sleepers.has_free() || has_called.load(Relaxed) {
            return;
        }
        if caller.is_some() && self.would_wake_nobody() {
            return;
        }
        // Some thread must be woken. Work that has needed a home will probably need it again.
        let may_call_home = !self.is_current_thread() && self.tokio.cores.current().is_none();
        let mut workers = self.workers.iter().filter(|_| may_call_home);
        match workers.position(|it| it.handover.seems_free_at_home()) {
            Some(worker) => self.call_home(worker),
            None if has_called.swap(true, Relaxed) => {}
            None => self.tokio.call(call),
        }
    }

    /// Calls for help with the jobs of `worker`, even if no core is parked.
    pub(super) fn call_any_core(&self, worker: usize) {
        if self.workers.len() > 1
            && self.sleepers.has_free()
            && !self.workers[worker].has_called.swap(true, Relaxed)
        {
            self.tokio.call(Call::Help(worker as u16));
        }
    }

    /// A core counts as parked while it delivers events, too.
    fn would_wake_nobody(&self) -> bool {
        (self.tokio.cores.current())
            .is_some_and(|it| !self.sleepers.has_parked_thread(it.is_asleep()))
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

    /// Wakes a worker for jobs that no backup would take, whoever searches already.
    pub(super) fn notify_worker(&self, can_do_it: impl Fn(usize) -> bool) {
        if self.uses_tokio_threads() {
            let is_free = |worker: usize| self.workers[worker].handover.seems_free();
            if (0..self.workers.len()).any(|it| is_free(it) && can_do_it(it)) {
                self.wake_searcher(None);
            }
            return;
        }
        let sleepers = &self.sleepers;
        let mut able = (0..self.workers.len())
            .filter(|&worker| can_do_it(worker))
            .peekable();
        if sleepers.counts.load(Relaxed).is_multiple_of(FREE) || able.peek().is_none() {
            return;
        }
        let lists = sleepers.lists.lock();
        let position = able.find_map(|worker| {
            let runner = &self.workers[worker].runner;
            lists.asleep.iter().rposition(|it| Arc::ptr_eq(it, runner))
        });
        if let Some(position) = position {
            sleepers.wake(lists, position);
        }
    }

    pub(super) fn look_again(&self) {
        if !self.sleepers.lack_searcher() {
            return;
        }
        if self.work_waits() {
            let lacks_worker = self.shared.len() > 0 || self.has_stalled_worker();
            if lacks_worker || !self.would_wake_nobody() {
                self.notify();
            }
        } else if self.background_waits() {
            self.notify_worker(|it| !self.workers[it].background.is_throttled());
        }
    }
}
