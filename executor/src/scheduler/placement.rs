//! Which queue a new or woken job goes to.

use super::Scheduler;
use super::role::Role;
use super::runner::Runner;
use super::worker::Worker;
use crate::job::{
    Allocator, Job, JoinHandle, Origin, Place, Reservation, ReservedSlot, Schedule, Shape, Work,
};
use crate::sync::Arc;
use crate::tls::barrier;

// SAFETY: `schedule_locally` queues only through this thread's runner, which has an `Arc` of `self`.
unsafe impl Schedule for Scheduler {
    #[inline(never)]
    fn schedule_locally(&self, job: Job) -> Result<(), Job> {
        Role::with_plain(barrier(), |role| {
            match role {
                Role::Worker(worker) if worker.runner.serves(self) => worker.queue_woken(job),
                _ => return self.schedule_off_worker(role, job),
            }
            Ok(())
        })
    }

    fn schedule_remotely(self: Arc<Self>, job: Job) {
        if let Some(serial) = self.as_serial() {
            return serial.push(job);
        }
        match self.destination(&job, || 0) {
            worker if job.route().is_background() => {
                self.queue_background(worker.or(job.route().worker()).unwrap_or(0), job);
            }
            Some(worker) => self.workers[worker].send(job),
            None => self.inject([job]),
        }
    }
}

impl Scheduler {
    #[inline(never)]
    fn schedule_off_worker(&self, role: Role<'_>, job: Job) -> Result<(), Job> {
        match role {
            Role::Backup(runner) if runner.serves(self) => runner.queue_as_backup(job),
            Role::Serial(thread) if thread.runner.serves(self) => thread.push(job),
            _ => return Err(job),
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn spawn<W: Work<Output: Send>>(
        self: &Arc<Self>,
        work: W,
        origin: Origin,
    ) -> JoinHandle<W::Output> {
        self.spawn_with(work, origin, None)
    }

    /// Spawns a task whose first poll sees `reactor`, which has its socket.
    #[allow(dead_code, reason = "only some features place sockets")]
    pub(crate) fn spawn_for_socket<W: Work<Output: Send>>(
        self: &Arc<Self>,
        reactor: usize,
        work: W,
        origin: Origin,
    ) -> JoinHandle<W::Output> {
        let (mut job, handle) = self.create(work, origin);
        job.set_route(job.route().inheriting(reactor));
        self.submit_with(job, None);
        handle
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
    fn reserve(self: &Arc<Self>, shape: &Shape) -> Reservation {
        Role::with_plain(barrier(), |role| match role {
            Role::Worker(worker) if worker.runner.serves(self) => {
                worker.allocator.borrow_mut().reserve(shape)
            }
            _ => self.reserve_from_outside(shape),
        })
    }

    #[inline(never)]
    fn reserve_from_outside(self: &Arc<Self>, shape: &Shape) -> Reservation {
        let reserved = self.outside.lock().as_mut().map(|it| it.reserve(shape));
        reserved.unwrap_or_else(|| Allocator::new(self.host()).reserve(shape))
    }

    #[inline(never)]
    pub(super) fn submit(self: &Arc<Self>, mut job: Job) {
        let barrier = barrier();
        if let Some(reactor) = self.reactors.note_spawn(barrier)
            && !job.route().has_event()
        {
            job.set_route(job.route().inheriting(reactor));
        }
        Role::with_plain(barrier, |role| match role {
            Role::Worker(worker) if worker.runner.serves(self) => worker.push_next(job),
            Role::Backup(runner) if runner.serves(self) => runner.queue_as_backup(job),
            _ => self.submit_from_outside(job),
        });
    }

    /// Puts jobs in the shared queue.
    pub(super) fn inject(&self, jobs: impl IntoIterator<Item = Job>) {
        self.shared.edit(|shared| shared.extend(jobs));
        self.sleepers.notify();
    }

    /// The worker that must run the job, if it is not free to go anywhere.
    #[inline(always)]
    fn destination(&self, job: &Job, random: impl FnOnce() -> usize) -> Option<usize> {
        let route = job.route();
        match route.place() {
            Place::Anywhere if !self.config.shuffle => None,
            Place::Anywhere => self.another_worker(route.worker()?, random()),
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
    fn queue_woken(&self, job: Job) {
        if job.route().is_background() {
            return self.runner.queue_woken_background(job);
        }
        match self.runner.destination(&job) {
            Some(worker) => self.send(worker, job),
            None if self.runner.parker.in_reactor() => self.push_event(job),
            None => self.push_next(job),
        }
    }

    /// Queues a job that woke during its own poll.
    #[inline(always)]
    pub(super) fn requeue(&self, job: Job) {
        if job.route().is_background() {
            return self.runner.requeue_background(job);
        }
        match self.runner.destination(&job) {
            Some(worker) => self.send(worker, job),
            None => self.push_last(job),
        }
    }

    #[inline(always)]
    fn send(&self, worker: usize, job: Job) {
        if worker == self.runner.index && job.route().place() == Place::Pinned {
            self.push_pinned(job);
        } else {
            self.runner.scheduler.workers[worker].send(job);
        }
    }
}

impl Runner {
    /// Queues any job behind those of the worker that this thread covers for.
    #[inline(never)]
    pub(super) fn queue_as_backup(&self, mut job: Job) {
        if job.route().is_background() {
            return self.queue_woken_background(job);
        }
        let destination = self.destination(&job);
        if destination.is_none() && self.parker.in_reactor() {
            self.worker.events.add(1);
            job.set_route(job.route().with_event(true));
            // The worker is in a series of long polls, and another has time.
            if !self.worker.is_stalled() {
                return self.scheduler.inject([job]);
            }
        }
        self.scheduler.workers[destination.unwrap_or(self.index)].send(job);
        self.unpark_or_notify();
    }

    #[inline(always)]
    pub(super) fn destination(&self, job: &Job) -> Option<usize> {
        self.scheduler.destination(job, || self.random_worker())
    }
}
