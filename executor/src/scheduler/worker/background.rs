//! When a worker polls a background job.

use std::cell::Cell;
use std::time::Instant;

use super::steal::Sighting;
use super::{GAP, Worker};
use crate::job::Job;
use crate::scheduler::Tally;
use crate::scheduler::background::BACKGROUND_EVERY;
use crate::scheduler::queues::in_turn;

#[derive(Default)]
pub(super) struct BackgroundTurns {
    /// The count of polls after which the next is a background job's, if any waits.
    due: Cell<Option<u64>>,
    next_worker: Tally,
    /// The last look for other workers' jobs between two background polls, and what it saw.
    last_look: Cell<Option<(Instant, Sighting)>>,
}

impl Worker {
    /// For a maintenance: a background job whose turn has come. If one has yet to come, there will
    /// be a maintenance then.
    pub(super) fn take_overdue_background(&self) -> Option<Job> {
        let (runner, due) = (&self.runner, &self.background.due);
        if !self.has_background_job() {
            due.set(None);
            return None;
        }
        let polls = runner.shared.vitals.polls.get();
        let turn = due.get().unwrap_or(polls + BACKGROUND_EVERY - 1);
        if polls >= turn {
            return self.take_background();
        }
        due.set(Some(turn));
        // If the job was kept for this worker, the next maintenance offers it to a sleeper.
        let is_kept = runner.worker.background.is_kept(polls);
        self.maintain_within(if is_kept { 1 } else { (turn - polls) as u32 });
        if runner.wants_help() && runner.worker.has_free_background_job() {
            runner.notify();
        }
        None
    }

    /// For a worker with no other job of its own. Those of other workers come first too.
    pub(super) fn take_background_if_idle(&self) -> Option<Job> {
        if !self.has_background_job() {
            return None;
        }
        self.steal_before_background()
            .or_else(|| self.take_background())
    }

    fn steal_before_background(&self) -> Option<Job> {
        let (now, last_look) = (self.runner.now(), &self.background.last_look);
        let mut sighting = match last_look.get() {
            Some((then, _)) if now < then + GAP => return None,
            look => look.and_then(|(_, sighting)| sighting),
        };
        let job = self.steal(&mut sighting);
        last_look.set(Some((now, sighting)));
        // It is no searcher, so nobody else looks again at what it has moved to its ring.
        job.inspect(|_| self.runner.notify())
    }

    /// Whether any is this worker's to run: its own, or a stalled worker's.
    fn has_background_job(&self) -> bool {
        let scheduler = &self.runner.scheduler;
        let mut stalled = scheduler.workers.iter().filter(|it| it.is_stalled());
        self.runner
            .worker
            .background
            .len_for(self.runner.is_home.get())
            > 0
            || scheduler.has_stalled_worker() && stalled.any(|it| it.background.has_movable())
    }

    fn take_background(&self) -> Option<Job> {
        let (runner, workers) = (&self.runner, &self.runner.scheduler.workers);
        self.background.due.set(None);
        if !runner.scheduler.has_stalled_worker() {
            return runner.worker.background.pop(runner.is_home.get());
        }
        in_turn(&self.background.next_worker, workers.len(), |worker| {
            let queues = &workers[worker].background;
            match worker == runner.index {
                true => queues.pop(runner.is_home.get()),
                false => workers[worker]
                    .is_stalled()
                    .then(|| queues.take_in_place(true))?,
            }
        })
    }

    /// Looks at each other worker once.
    pub(super) fn steal_background(&self) -> Option<Job> {
        let (runner, workers) = (&self.runner, &self.runner.scheduler.workers);
        let (job, count) = (runner.index + 1..workers.len())
            .chain(0..runner.index)
            .filter(|&victim| workers[victim].has_free_background_job())
            .find_map(|victim| {
                workers[victim]
                    .background
                    .steal_into(&runner.worker.background)
            })?;
        runner.shared.vitals.steals.add(count as i64);
        Some(job)
    }
}
