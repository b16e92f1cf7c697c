//! How a worker takes jobs from the others.

use std::cell::Cell;
use std::time::Instant;

use super::Worker;
use crate::bridge::Core;
use crate::job::Job;
use crate::scheduler::queues::{Reach, round_robin};
use crate::scheduler::{Counter, WorkerShared};
use crate::sync::LOOM;
use crate::tuning::{SEARCH_ROUNDS, SLICE, STEAL_PAUSE};

/// How many looks a worker takes if it has no reason to expect work. Under loom it is enough for any
/// steal, so that small models move jobs.
const HASTY_ROUNDS: u32 = if LOOM { SEARCH_ROUNDS } else { 1 };

#[derive(Default)]
pub(super) struct StealState {
    /// When the worker last stole, unless it has slept since.
    last_theft: Cell<Option<Instant>>,
    /// tokio has woken a job without sleeping first, since the worker last yielded in a pause.
    has_had_wake: Cell<bool>,
    next_stalled: Counter,
    /// What the look before the last background poll saw.
    last_candidate: Cell<Candidate>,
    /// When it last looked for a worker that is held up, at which one, and that one's progress.
    watched: Cell<Option<(Instant, usize, u64)>>,
}

/// Work that its owner is likely to reach at once. It is stolen only if it outlasts a pause.
#[derive(Clone, Copy)]
enum Lingering {
    Offer,
    RunNext { progress: u64 },
}

/// A worker, and what the last look saw there.
type Candidate = Option<(usize, Lingering)>;

impl Lingering {
    fn on(worker: &WorkerShared) -> Option<Self> {
        let offers = &worker.runner.offers;
        if offers.oldest().is_some() {
            offers.lingering();
            return Some(Self::Offer);
        }
        worker.next.is_filled().then(|| Self::RunNext {
            progress: worker.runner.stats.progress(),
        })
    }
}

impl Worker {
    pub(super) fn forget_thefts(&self) {
        self.stealing.last_theft.set(None);
    }

    pub(super) fn has_stolen(&self) -> bool {
        self.stealing.last_theft.get().is_some()
    }

    #[inline]
    pub(in crate::scheduler) fn note_wake_between_slices(&self, core: &Core) {
        if !core.is_asleep() {
            self.stealing.has_had_wake.set(true);
        }
    }

    /// For a worker whose own queues are empty: whether to give tokio a turn in the pause that follows
    /// a theft. Its jobs may have yielded to tokio, and wait for that: `default/tokio-yield-300`.
    #[inline]
    pub(super) fn yields_in_pause(&self) -> bool {
        let (runner, state) = (&self.runner, &self.stealing);
        let is_recent = |theft| runner.now() < theft + STEAL_PAUSE;
        state.has_had_wake.get()
            && !runner.is_home.get()
            && state.last_theft.get().is_some_and(is_recent)
            && state.has_had_wake.take()
    }

    /// For a worker whose own queues are empty. It stays counted as searching, if it searched.
    #[inline(never)]
    pub(super) fn search(&self) -> Option<Job> {
        if let Some(job) = self.pop_shared().or_else(|| self.take_from_stalled()) {
            return Some(job);
        }
        let (runner, last_theft) = (&self.runner, &self.stealing.last_theft);
        if runner.has_background_job() {
            // One look between two background polls. It is no searcher, so it tells the others.
            let mut candidate = self.stealing.last_candidate.get();
            let job = self.steal(&mut candidate);
            self.stealing.last_candidate.set(candidate);
            return job.inspect(|_| runner.notify());
        }
        let rounds = match runner.parker.is_searching() || self.has_stolen() {
            true => SEARCH_ROUNDS,
            false if runner.is_home.get() || self.may_steal_first() => HASTY_ROUNDS,
            false => return None,
        };
        if !runner.try_start_search() {
            return None;
        }
        let (mut last_look, mut candidate) = (last_theft.get(), None);
        for round in 1..=rounds {
            if let Some(look) = last_look {
                runner.scheduler.config.clock.spin_until(look + STEAL_PAUSE);
            }
            let job = self.steal(&mut candidate).or_else(|| self.pop_shared());
            if let Some(job) = job.or_else(|| runner.steal_background()) {
                last_theft.set(Some(runner.now()));
                return Some(job);
            }
            // tokio's thread has sockets to get back to.
            let is_hopeless = !runner.is_home.get() && candidate.is_none();
            let has_own_job = runner.worker.inbox.len() > 0 || runner.has_background_job();
            if round == rounds || is_hopeless || has_own_job {
                break;
            }
            last_look = Some(runner.now());
        }
        self.pop_inbox()
    }

    /// For the end of a slice: takes jobs from a worker that has got nowhere during it, as when its
    /// thread has lost the CPU. Events may keep this one from ever running out of jobs and searching.
    pub(super) fn steal_from_held_up(&self, now: Instant) {
        let (runner, workers) = (&self.runner, &self.runner.scheduler.workers);
        let progress = |worker: usize| workers[worker].runner.stats.progress();
        if let Some((then, victim, before)) = self.stealing.watched.get() {
            if now - then < SLICE {
                return;
            }
            // After a long poll here, the jobs might wait no less.
            if now - then < 3 * SLICE && progress(victim) == before {
                (self.steal_queued(&workers[victim]).into_iter())
                    .for_each(|job| self.push_ring(job));
            }
        }
        let victim = (runner.scheduler).another_worker(runner.index, runner.random_worker());
        (self.stealing.watched).set(victim.map(|victim| (now, victim, progress(victim))));
    }

    /// One job of a stalled worker, to poll at once.
    pub(super) fn take_from_stalled(&self) -> Option<Job> {
        let (runner, workers) = (&self.runner, &self.runner.scheduler.workers);
        if !runner.scheduler.has_stalled_worker() {
            return None;
        }
        let job = round_robin(&self.stealing.next_stalled, workers.len(), |victim| {
            let is_stalled = victim != runner.index && workers[victim].is_stalled();
            is_stalled.then(|| workers[victim].take_in_place(Reach::AnyWorker))?
        })?;
        runner.shared.stats.steals.add(1);
        Some(job)
    }

    /// Looks at each other worker once.
    fn steal(&self, candidate: &mut Candidate) -> Option<Job> {
        let workers = &self.runner.scheduler.workers;
        if let Some((victim, seen)) = candidate.take()
            && let Some(job) = self.steal_lingering(&workers[victim], seen)
        {
            return Some(job);
        }
        let first = self.runner.random_worker();
        (first..workers.len())
            .chain(0..first)
            .filter(|&victim| victim != self.runner.index)
            .find_map(|victim| {
                let job = self.steal_queued(&workers[victim]);
                if job.is_none() && candidate.is_none() {
                    *candidate = Lingering::on(&workers[victim]).map(|seen| (victim, seen));
                }
                job
            })
    }

    fn steal_queued(&self, victim: &WorkerShared) -> Option<Job> {
        let mut batch = victim.ring.steal();
        let job = batch.next().or_else(|| victim.branches.steal())?;
        self.runner.shared.stats.steals.add(1 + batch.len() as i64);
        batch.for_each(|job| self.push_ring(job));
        Some(job)
    }

    fn steal_lingering(&self, victim: &WorkerShared, seen: Lingering) -> Option<Job> {
        let (runner, offers) = (&self.runner, &victim.runner.offers);
        let job = match seen {
            Lingering::Offer => victim
                .runner
                .steal_branch(offers.lingering()?, &runner.scheduler),
            Lingering::RunNext { progress } => {
                (victim.runner.stats.progress() == progress).then(|| victim.next.take())?
            }
        }?;
        runner.shared.stats.steals.add(1);
        // The hint paid off. More may follow, from the victim and from what was stolen.
        victim.runner.hint_spent.set(0);
        runner.shared.hint_spent.set(0);
        if offers.oldest().is_some() {
            runner.end_search();
            runner.scheduler.notify();
        }
        Some(job)
    }
}
