//! How a worker with nothing to do finds a job.

use std::collections::VecDeque;
use std::time::Duration;

use super::Lane;
use super::offers::Seen;
use super::pace::Moment;
use super::ring::BATCH;
use super::worker::Worker;
use crate::job::Job;
use crate::sync::LOOM;
use crate::sync::atomic::Ordering::Relaxed;

/// The pause between two looks at other workers. Each look costs the victim a cache miss, so a
/// thief that is faster than a spawner waits for a batch rather than take jobs one by one.
const GAP: Duration = Duration::from_micros(3);
/// How many looks a worker takes before it sleeps, if it has reason to expect work.
const ROUNDS: u32 = if LOOM { 2 } else { 8 };
/// How many it takes otherwise. Under loom it is enough for any steal, so that small models move jobs.
const HASTY_ROUNDS: u32 = if LOOM { ROUNDS } else { 1 };

/// Work that its owner is likely to reach at once. It is stolen only if it outlasts a pause.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lingering {
    Offer(Seen),
    RunNext { progress: u64 },
}

impl Lane {
    fn lingering(&self) -> Option<Lingering> {
        let run_next = || Lingering::RunNext {
            progress: self.vitals.progress(),
        };
        let offer = self.offers.oldest().map(Lingering::Offer);
        offer.or_else(|| self.next.is_filled().then(run_next))
    }
}

impl Worker {
    /// Leaves the worker counted as searching, if it searched.
    #[inline(never)]
    pub(super) fn search(&self) -> Option<Job> {
        if let Some(job) = self.take_shared() {
            return Some(job);
        }
        let was_summoned = self.searching.get();
        if !was_summoned && !self.scheduler.idle.try_start_search() {
            return None;
        }
        self.searching.set(true);

        // A worker that lives on its own reactor's events should get back to them.
        let rounds = if was_summoned || self.last_theft.get().is_some() {
            ROUNDS
        } else {
            HASTY_ROUNDS
        };
        let (mut last_look, mut sighting) = (self.last_theft.get(), None);
        for round in 1..=rounds {
            last_look.inspect(|look| look.spin_for(GAP));
            if let Some(job) = self.steal(&mut sighting).or_else(|| self.take_shared()) {
                self.last_theft.set(Some(Moment::now()));
                return Some(job);
            }
            if round == rounds || self.lane().inbox.len() > 0 {
                break;
            }
            last_look = Some(Moment::now());
        }
        self.lane().inbox.take(VecDeque::pop_front)
    }

    #[inline(always)]
    pub(super) fn end_search(&self) {
        if self.searching.get() {
            self.hand_search_on();
        }
    }

    #[cold]
    fn hand_search_on(&self) {
        let scheduler = &self.scheduler;
        self.searching.set(false);
        scheduler.idle.end_search();
        scheduler.summon_if_work_waits();
    }

    /// Takes this worker's share of the shared queue: one job to run now, the rest for its ring.
    pub(super) fn take_shared(&self) -> Option<Job> {
        let (job, took_more) = self.scheduler.shared.take(|jobs| {
            let job = jobs.pop_front()?;
            // No more than half a ring, or jobs would overflow again and change cores at each poll.
            let room = BATCH.saturating_sub(self.ring.len());
            let more = room.min(jobs.len() / self.scheduler.lanes.len());
            for _ in 0..more {
                if let Some(Err(job)) = jobs.pop_front().map(|job| self.ring.push(job)) {
                    jobs.push_front(job);
                }
            }
            Some((job, more > 0))
        })?;
        // A worker that looked while the jobs were in neither queue may have gone to sleep.
        if took_more {
            self.scheduler.summon();
        }
        Some(job)
    }

    /// Looks at each other worker once.
    fn steal(&self, sighting: &mut Option<(usize, Lingering)>) -> Option<Job> {
        let lanes = &self.scheduler.lanes;
        if let Some((victim, seen)) = sighting.take()
            && let Some(job) = self.steal_lingering(&lanes[victim], seen)
        {
            return Some(job);
        }
        let first = self.random_worker();
        (first..lanes.len())
            .chain(0..first)
            .filter(|&victim| victim != self.index)
            .find_map(|victim| {
                let job = self.steal_queued(&lanes[victim]);
                if job.is_none() && sighting.is_none() {
                    *sighting = lanes[victim].lingering().map(|seen| (victim, seen));
                }
                job
            })
    }

    fn steal_queued(&self, victim: &Lane) -> Option<Job> {
        let mut batch = victim.ring.steal();
        let job = batch
            .next()
            .or_else(|| victim.branches.take(VecDeque::pop_front))?;
        self.lane().vitals.steals.add(1 + batch.len() as i64);
        batch.for_each(|job| self.push_ring(job));
        Some(job)
    }

    fn steal_lingering(&self, victim: &Lane, seen: Lingering) -> Option<Job> {
        let job = match victim.lingering().filter(|&now| now == seen)? {
            Lingering::Offer(offer) => victim.offers.steal(offer, &self.scheduler),
            Lingering::RunNext { .. } => victim.next.take(),
        }?;
        self.lane().vitals.steals.add(1);
        // The hint paid off. More may follow, from the victim and from what was stolen.
        victim.may_hint.store(true, Relaxed);
        self.lane().may_hint.store(true, Relaxed);
        if victim.offers.oldest().is_some() {
            self.end_search();
            self.scheduler.summon();
        }
        Some(job)
    }
}
