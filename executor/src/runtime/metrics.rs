//! A snapshot of a runtime's counters.

use std::ops::ControlFlow;

use crate::scheduler::{Scheduler, WorkerShared};

/// What [`Handle::metrics`](super::Handle::metrics) saw. The workers do not pause for it, so its
/// figures are from slightly different moments.
///
/// Unlike tokio's type of this name, which is a live view, it is a snapshot and never changes. Call
/// `metrics` again for new figures.
///
/// ```
/// let runtime = dunlin::runtime::Runtime::new()?;
/// runtime.block_on(runtime.spawn(dunlin::task::yield_now()))?;
///
/// let polls: u64 = runtime.metrics().workers().iter().map(|worker| worker.polls).sum();
/// assert_eq!(polls, 2);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct RuntimeMetrics {
    workers: Vec<WorkerMetrics>,
    alive_tasks: usize,
    background_tasks: usize,
    global_queue_depth: usize,
}

/// One worker's counts since the runtime started, and its queue's present depth.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerMetrics {
    /// Polls of tasks and resumes of green threads. Tasks from `tokio::spawn` do not count.
    pub polls: u64,
    /// Tasks, forked branches and closures that it took from other workers.
    pub steals: u64,
    /// Tasks that came to it after running on another worker.
    pub moves: u64,
    /// Times that it ran out of work and went to sleep.
    pub parks: u64,
    /// Times that it was found stuck in a poll.
    pub stalls: u64,
    /// Tasks that are ready and wait for it.
    pub queue_depth: usize,
    /// Those of them whose priority is `Background`.
    pub background_queue_depth: usize,
}

impl RuntimeMetrics {
    pub(super) fn of(scheduler: &Scheduler) -> Self {
        let (mut alive_tasks, mut background_tasks) = (0, 0);
        scheduler.heaps.scan(|job| {
            if !job.seems_blocking() {
                alive_tasks += 1;
                background_tasks += usize::from(job.seems_background());
            }
            ControlFlow::<()>::Continue(())
        });
        Self {
            workers: scheduler
                .workers
                .iter()
                .map(|it| WorkerMetrics::of(it))
                .collect(),
            alive_tasks,
            background_tasks,
            global_queue_depth: scheduler.shared_queue_depth(),
        }
    }

    /// The number of workers.
    pub fn num_workers(&self) -> usize {
        self.workers.len()
    }

    /// Tasks and green threads that have been spawned and have not ended.
    pub fn num_alive_tasks(&self) -> usize {
        self.alive_tasks
    }

    /// Those of the alive tasks whose priority is `Background`.
    pub fn num_background_tasks(&self) -> usize {
        self.background_tasks
    }

    /// Tasks that are ready and wait for any worker.
    pub fn global_queue_depth(&self) -> usize {
        self.global_queue_depth
    }

    /// The [`parks`](WorkerMetrics::parks) of one worker.
    ///
    /// # Panics
    ///
    /// If there is no such worker.
    #[track_caller]
    pub fn worker_park_count(&self, worker: usize) -> u64 {
        self.workers[worker].parks
    }

    /// Each worker's figures, by index.
    pub fn workers(&self) -> &[WorkerMetrics] {
        &self.workers
    }
}

impl WorkerMetrics {
    fn of(worker: &WorkerShared) -> Self {
        let (vitals, background) = (&worker.runner.vitals, worker.background_queue_depth());
        Self {
            polls: vitals.polls.get(),
            steals: vitals.steals.get(),
            moves: vitals.moves.get(),
            parks: vitals.parks.get(),
            stalls: worker.stalls.get(),
            queue_depth: worker.queue_depth() + background,
            background_queue_depth: background,
        }
    }
}
