//! A snapshot of a runtime's counters.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::job::{GreenKind, Kind};
use crate::scheduler::Scheduler;
use crate::serial::AsSerial;
use crate::sync::{Arc, BusyTime};

/// What `Handle::metrics` saw. The workers do not pause for it, so its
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
    jobs: JobCounts,
    global_queue_depth: usize,
    tokio_tasks: usize,
    blocking_threads: usize,
    backup_threads: usize,
}

/// They are counted for each snapshot, so that no spawn has to.
#[derive(Clone, Debug, Default)]
struct JobCounts {
    alive: usize,
    background: usize,
    isolated_green: usize,
    pinned_green: usize,
    migrating_green: usize,
    queued_blocking: usize,
    running_blocking: usize,
}

/// One worker's counts since the runtime started, and its queue's present depth.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct WorkerMetrics {
    /// Polls of tasks and resumes of green threads. Tasks from `tokio::spawn` do not count.
    pub polls: u64,
    /// Tasks and forked branches that it took from other workers, and closures stolen for its CPU.
    pub steals: u64,
    /// Tasks that came to it after running on another worker.
    pub moves: u64,
    /// Times that its threads ran out of work and went to sleep.
    pub parks: u64,
    /// Times that it was found stuck in a poll, of dunlin's task or of tokio's.
    pub stalls: u64,
    /// Tasks that are ready and wait for it.
    pub queue_depth: usize,
    /// Those of them whose priority is `Background`.
    pub background_queue_depth: usize,
    /// The real time for which its threads have been awake, up to this snapshot: its home, and
    /// the one of tokio's that has its index. That includes tokio's tasks and a poll that blocks, but
    /// not the time of spare threads, backups or compute threads.
    pub busy: Duration,
    parks_and_unparks: u64,
}

impl RuntimeMetrics {
    pub(crate) fn of(scheduler: &Arc<Scheduler>) -> Self {
        let (jobs, workers) = (JobCounts::of(scheduler), 0..scheduler.workers.len());
        let serial_depth = AsSerial::of(scheduler).map_or(0, AsSerial::queue_depth);
        Self {
            workers: workers.map(|it| WorkerMetrics::of(scheduler, it)).collect(),
            global_queue_depth: scheduler.shared_queue_depth() + serial_depth,
            tokio_tasks: scheduler.tokio.count_tasks(),
            blocking_threads: (scheduler.tokio.blocking_threads()).max(jobs.running_blocking),
            backup_threads: super::backups(scheduler).len(),
            jobs,
        }
    }

    /// The number of workers.
    pub fn num_workers(&self) -> usize {
        self.workers.len()
    }

    /// Tasks and green threads that have been spawned and have not ended.
    pub fn num_alive_tasks(&self) -> usize {
        self.jobs.alive
    }

    /// Those of the alive tasks whose priority is `Background`.
    pub fn num_background_tasks(&self) -> usize {
        self.jobs.background
    }

    /// Those of the alive tasks that are from `green::spawn_isolated`, or are their scoped children.
    pub fn num_isolated_green_threads(&self) -> usize {
        self.jobs.isolated_green
    }

    /// Those of the alive tasks that are from `green::spawn`, or are scoped children of either
    /// `unsafe` spawn.
    pub fn num_pinned_green_threads(&self) -> usize {
        self.jobs.pinned_green
    }

    /// Those of the alive tasks that are from `green::spawn_migrating`.
    pub fn num_migrating_green_threads(&self) -> usize {
        self.jobs.migrating_green
    }

    /// Tasks from `tokio::spawn` that have not ended: in the runtime's own tokio, or in the one
    /// that was given to `Builder::tokio_handle`.
    pub fn num_tokio_tasks(&self) -> usize {
        self.tokio_tasks
    }

    /// Threads for blocking jobs, whether dunlin's or tokio's, busy or idle.
    ///
    /// Of a runtime that was given to `Builder::tokio_handle`, it
    /// sees only the threads that are running a job from dunlin's `spawn_blocking`.
    pub fn num_blocking_threads(&self) -> usize {
        self.blocking_threads
    }

    /// Those of the blocking threads that run no job from dunlin's `spawn_blocking`. It cannot see
    /// tokio's own jobs, such as those of `tokio::fs`, so their threads count as idle.
    pub fn num_idle_blocking_threads(&self) -> usize {
        self.blocking_threads - self.jobs.running_blocking
    }

    /// Jobs from dunlin's `spawn_blocking` that wait for a thread. It cannot see tokio's own.
    pub fn blocking_queue_depth(&self) -> usize {
        self.jobs.queued_blocking
    }

    /// Threads that are covering for a worker. An idle one, which is kept for reuse, does not count.
    pub fn num_backup_threads(&self) -> usize {
        self.backup_threads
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

    /// How often one worker has gone to sleep or woken. It is odd while the worker sleeps, so an
    /// even count that stands still means that the worker is saturated or stuck.
    ///
    /// # Panics
    ///
    /// If there is no such worker.
    #[track_caller]
    pub fn worker_park_unpark_count(&self, worker: usize) -> u64 {
        self.workers[worker].parks_and_unparks
    }

    /// The [`busy`](WorkerMetrics::busy) time of one worker.
    ///
    /// # Panics
    ///
    /// If there is no such worker.
    #[track_caller]
    pub fn worker_total_busy_duration(&self, worker: usize) -> Duration {
        self.workers[worker].busy
    }

    /// Each worker's figures, by index.
    pub fn workers(&self) -> &[WorkerMetrics] {
        &self.workers
    }
}

impl JobCounts {
    fn of(scheduler: &Scheduler) -> Self {
        let (mut counts, mut blocking) = (Self::default(), Vec::new());
        scheduler.heaps.scan(|job| {
            let route = job.seeming_route();
            if route.is(Kind::Blocking) {
                // Any job seems so once it has ended.
                blocking.extend(job.upgrade());
                return ControlFlow::Continue(());
            }
            counts.alive += 1;
            counts.background += usize::from(route.is_background());
            match route.green_kind() {
                Some(GreenKind::Isolated) => counts.isolated_green += 1,
                Some(GreenKind::Pinned) => counts.pinned_green += 1,
                Some(GreenKind::Migrating) => counts.migrating_green += 1,
                None => {}
            }
            ControlFlow::<()>::Continue(())
        });
        let routes = blocking.iter().map(|job| job.route());
        for route in routes.filter(|route| route.is(Kind::Blocking) && !route.is_stolen()) {
            if route.is_started() {
                counts.running_blocking += 1;
            } else {
                counts.queued_blocking += 1;
            }
        }
        counts
    }
}

impl WorkerMetrics {
    fn of(scheduler: &Arc<Scheduler>, index: usize) -> Self {
        let worker = &scheduler.workers[index];
        let green = AsSerial::of(scheduler).and_then(AsSerial::green_runner);
        let runners = green.iter().chain([&worker.runner]).map(|it| &it.busy);
        let core = scheduler.tokio.cores.all.get(index).map(|it| &it.busy);
        let (busy, parks_and_unparks) = BusyTime::sum(runners.chain(core));
        let (stats, background) = (&worker.runner.stats, worker.background_queue_depth());
        Self {
            polls: stats.polls.get(),
            steals: stats.steals.get() + worker.closure_steals.get(),
            moves: stats.moves.get(),
            parks: (parks_and_unparks - 1) / 2,
            stalls: worker.stalls.get(),
            queue_depth: worker.queue_depth() + background,
            background_queue_depth: background,
            busy,
            parks_and_unparks,
        }
    }
}
