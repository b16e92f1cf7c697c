//! Which queue a new or woken job goes to.

use super::Scheduler;
use super::modes::Mode;
use super::role::Role;
use super::runner::Runner;
use super::worker::Worker;
use crate::job::{
    Allocator, Job, JoinHandle, Kind, Origin, Place, Reservation, ReservedSlot, Schedule, Shape,
    Work,
};
use crate::sync::Arc;
use crate::tls::barrier;

// SAFETY: `schedule_locally` queues only through this thread's runner, which has an `Arc` of `self`,
// or on one of tokio's cores. The scheduler outlives those, whose threads have a handle of it.
unsafe impl Schedule for Scheduler {
    #[inline(never)]
    fn schedule_locally(&self, job: Job) -> Result<(), Job> {
        Role::with_plain(barrier(), |role| {
            match role {
                Role::Worker(worker) if worker.runner.serves(self) => worker.queue_woken(job),
                _ => return self.schedule_off_worker(job),
            }
            Ok(())
        })
    }

    fn schedule_remotely(self: Arc<Self>, job: Job) {
        if let Some(dispatcher) = self.dispatcher() {
            return dispatcher.push(&self, job);
        }
        match self.destination(&job, || 0) {
            worker if job.route().is_background() => {
                self.queue_background(worker.or(job.route().worker()).unwrap_or(0), job);
            }
            Some(worker) => self.send(worker, job),
            None => self.inject([job]),
        }
    }
}

impl Scheduler {
    #[inline(never)]
    fn schedule_off_worker(&self, mut job: Job) -> Result<(), Job> {
        if self.modes.any([Mode::Serial, Mode::Recording]) {
            self.note_ready(&mut job);
            if self.is_serial() {
                return Err(job);
            }
        }
        Role::with_plain(barrier(), |role| match role {
            Role::Runner(runner) if runner.serves(self) => {
                runner.queue_as_backup(job);
                Ok(())
            }
            _ => {
                let route = job.route();
                let is_plain = self.inbox_place(&job) == Place::Anywhere && !route.is_background();
                match self.idle_core(role).filter(|_| is_plain) {
                    Some(core) => self.queue_on_core(core, job, |worker| {
                        worker.note_wake_between_slices(core);
                        true
                    }),
                    None => Err(job),
                }
            }
        })
    }

    #[inline(always)]
    pub(crate) fn spawn<W: Work<Output: Send>>(
        self: &Arc<Self>,
        work: W,
        origin: Origin,
    ) -> JoinHandle<W::Output> {
        self.spawn_with(work, origin, None)
    }

    /// Makes a job that the caller must queue or run.
    #[inline(always)]
    pub(crate) fn create<W: Work<Output: Send>>(
        self: &Arc<Self>,
        work: W,
        origin: Origin,
    ) -> (Job, JoinHandle<W::Output>) {
        // SAFETY: `reserve` passes the shape on to an allocator.
        unsafe { ReservedSlot::new(|shape| self.reserve(shape)) }.fill(work, origin)
    }

    #[inline(never)]
    pub(crate) fn reserve(self: &Arc<Self>, shape: &Shape) -> Reservation {
        Role::with_plain(barrier(), |role| match role {
            Role::Worker(worker) if worker.runner.serves(self) => {
                worker.allocator.borrow_mut().reserve(shape)
            }
            _ => self.reserve_off_worker(role, shape),
        })
    }

    #[inline(never)]
    fn reserve_off_worker(self: &Arc<Self>, role: Role<'_>, shape: &Shape) -> Reservation {
        let reserved = self.idle_core(role).and_then(|core| {
            let worker = &self.workers[core.worker.get() as usize].handover;
            worker.borrow(|worker| worker.allocator.borrow_mut().reserve(shape))
        });
        let reserved =
            reserved.or_else(|| self.outside.lock().as_mut().map(|it| it.reserve(shape)));
        reserved.unwrap_or_else(|| Allocator::new(self.host()).reserve(shape))
    }

    #[inline(never)]
    pub(super) fn submit(self: &Arc<Self>, job: Job) {
        Role::with_plain(barrier(), |role| match role {
            Role::Worker(worker) if worker.runner.serves(self) => worker.push_next(job),
            _ if self.is_serial() => self.submit_from_outside(job),
            Role::Runner(runner) if runner.serves(self) => runner.queue_as_backup(job),
            _ => {
                // Once the worker has closed, nobody would abort the job.
                let admit = |worker: &Worker| {
                    worker.note_spawn_between_slices();
                    !worker.runner.is_cancelling.get() && !self.is_closed()
                };
                let queued = match self.idle_core(role) {
                    Some(core) => self.queue_on_core(core, job, admit),
                    None => Err(job),
                };
                queued.unwrap_or_else(|job| self.submit_from_outside(job));
            }
        });
    }

    /// Puts jobs in the shared queue.
    pub(super) fn inject(&self, jobs: impl IntoIterator<Item = Job>) {
        self.shared.edit(|shared| shared.extend(jobs));
        self.notify();
    }

    /// Puts a job in a worker's inbox. The worker empties that before it is left alone, so only the
    /// first job of a queue is news.
    #[inline(never)]
    pub(super) fn send(&self, worker: usize, job: Job) {
        let place = self.inbox_place(&job);
        if self.workers[worker].inbox.push(job, place) {
            self.wake_worker(worker, place);
        }
    }

    /// For a worker that has been given a job for `place`.
    pub(super) fn wake_worker(&self, worker: usize, place: Place) {
        if place != Place::Anywhere && self.uses_tokio_threads() && !self.is_current_thread() {
            self.call_home(worker)
        } else {
            self.resume(worker)
        }
    }

    /// Which queue of an inbox takes the job. On the current-thread flavour no task needs the home.
    #[inline]
    pub(super) fn inbox_place(&self, job: &Job) -> Place {
        if self.is_current_thread() && !job.route().is(Kind::Green) {
            Place::Anywhere
        } else {
            job.route().place()
        }
    }

    /// The worker that must run the job, if it is not free to go anywhere.
    #[inline(always)]
    fn destination(&self, job: &Job, random: impl FnOnce() -> usize) -> Option<usize> {
        let route = job.route();
        match route.place() {
            Place::Anywhere if !self.config.shuffle => None,
            Place::Anywhere => self.another_worker(route.worker()?, random()),
            _ if self.is_current_thread() => None,
            Place::Preferably | Place::Once | Place::Pinned => route.worker(),
        }
    }

    /// A worker other than `this` that has not stalled.
    pub(super) fn another_worker(&self, this: usize, random: usize) -> Option<usize> {
        let others = self.workers.len() - 1;
        let mut candidates = (0..others).map(|n| (this + 1 + (random + n) % others) % (others + 1));
        candidates.find(|&worker| !self.workers[worker].is_stalled())
    }
}

impl Worker {
    #[inline(always)]
    fn queue_woken(&self, mut job: Job) {
        let scheduler = &self.runner.scheduler;
        if job.route().is_plain() && !scheduler.modes.any([Mode::Shuffle, Mode::Recording]) {
            return self.push_next(job);
        }
        scheduler.note_ready(&mut job);
        if job.route().is_background() {
            return self.runner.queue_woken_background(job);
        }
        match self.runner.destination(&job) {
            Some(worker) => self.send(worker, job),
            None => self.push_next_out_of_line(job),
        }
    }

    #[inline(never)]
    fn push_next_out_of_line(&self, job: Job) {
        self.push_next(job);
    }

    /// Queues a job that woke during its own poll.
    #[inline(always)]
    pub(super) fn requeue(&self, job: Job) {
        if job.route().is_plain() && !self.runner.scheduler.config.shuffle {
            return self.push_last(job);
        }
        if job.route().is_background() {
            return self.runner.requeue_background(job);
        }
        match self.runner.destination(&job) {
            Some(worker) => self.send(worker, job),
            None => self.push_last_out_of_line(job),
        }
    }

    #[inline(never)]
    fn push_last_out_of_line(&self, job: Job) {
        self.push_last(job);
    }

    #[inline(always)]
    fn send(&self, worker: usize, job: Job) {
        let runner = &self.runner;
        if worker == runner.index && runner.is_home.get() && job.route().place() == Place::Pinned {
            self.push_pinned(job);
        } else {
            runner.scheduler.send(worker, job);
        }
    }
}

impl Runner {
    /// Queues any job behind those of the worker that this thread covers for.
    #[inline(never)]
    pub(super) fn queue_as_backup(&self, job: Job) {
        if job.route().is_background() {
            return self.queue_woken_background(job);
        }
        let scheduler = &self.scheduler;
        scheduler.send(self.destination(&job).unwrap_or(self.index), job);
        // Rather than call another thread for each job, it looks for one after each poll.
        if self.shared.stats.core().is_none() {
            scheduler.notify();
        }
    }

    #[inline(always)]
    pub(super) fn destination(&self, job: &Job) -> Option<usize> {
        self.scheduler.destination(job, || self.random_worker())
    }
}
