//! How a worker with nothing to do finds another that is in a long poll, or has lost its CPU in one.
//! What that worker has kept, and the events of its reactor, would wait for the poll to end.

use std::cell::Cell;
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::Worker;
use super::events::THEFT;
use crate::job::Job;
use crate::scheduler::runner::Pause;
use crate::scheduler::{Phase, WorkerShared};

/// How long a poll lasts before others step in, and the least time between two of their looks.
const PATIENCE: Duration = THEFT.saturating_mul(2);

/// It watches one worker at a time, so its cost does not grow with their number.
pub(super) struct Lookout {
    worker: Cell<usize>,
    /// That worker's progress, if it was running jobs.
    progress: Cell<Option<u64>>,
    next_look: Cell<Instant>,
}

impl Lookout {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            worker: Cell::new(0),
            progress: Cell::new(None),
            next_look: Cell::new(now),
        }
    }
}

/// `None` if it sleeps or drives a reactor, or if the monitor has taken up its case.
fn progress_in_jobs(worker: &WorkerShared) -> Option<u64> {
    let vitals = &worker.runner.vitals;
    (vitals.phase() == Phase::Jobs && !worker.is_stalled()).then(|| vitals.progress())
}

impl Worker {
    /// The next job of a worker that is in a long poll, or else the pause that gets its events.
    pub(super) fn steal_from_long_poll(&self) -> Option<ControlFlow<Pause, Job>> {
        let victim = self.find_long_poll()?;
        let Some(job) = self.runner.scheduler.workers[victim].take_next() else {
            return Some(ControlFlow::Break(Pause::StealEvents(victim)));
        };
        self.runner.shared.vitals.steals.add(1);
        Some(ControlFlow::Continue(job))
    }

    pub(super) fn steal_events(&self, victim: usize) {
        let now = self.take_batch(|| self.runner.poll_reactor_of(victim));
        self.lookout.next_look.set(now + PATIENCE);
        self.maintenance.resume_at(now);
    }

    fn find_long_poll(&self) -> Option<usize> {
        let (runner, lookout) = (&self.runner, &self.lookout);
        let (workers, watched) = (&runner.scheduler.workers, lookout.worker.get());
        let now = self.time_between_polls();
        if now < lookout.next_look.get() || runner.is_cancelling.get() {
            return None;
        }
        let seen = lookout.progress.get();
        if seen.is_some() && seen == progress_in_jobs(&workers[watched]) {
            return Some(watched);
        }
        let next = (watched + 1..workers.len())
            .chain(0..=watched)
            .filter(|&worker| worker != runner.index)
            .find_map(|worker| Some((worker, progress_in_jobs(&workers[worker])?)));
        lookout.worker.set(next.map_or(watched, |it| it.0));
        lookout.progress.set(next.map(|it| it.1));
        lookout.next_look.set(now + PATIENCE);
        None
    }
}
