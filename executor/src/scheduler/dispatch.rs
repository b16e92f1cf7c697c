//! Takes new and woken jobs to the queue where they belong.

use super::pace::Moment;
use super::pick::MAX_STREAK;
use super::worker::Worker;
use super::{Lane, Scheduler};
use crate::frame::trace::Chain;
use crate::job::{
    Allocator, Id, Job, JoinHandle, Origin, Place, Reservation, Shape, Vacancy, Work,
};
use crate::sync::Arc;
use crate::sync::atomic::Ordering::Relaxed;

/// Queues a job that was woken. It never runs user code.
#[inline(never)]
pub(super) fn schedule(job: Job) {
    let barrier = crate::tls::barrier();
    Worker::with_plain(barrier, |worker| match worker {
        Some(worker) if std::ptr::addr_eq(&**job.scheduler(), &*worker.scheduler) => {
            worker.accept(job);
        }
        _ => schedule_from_outside(job),
    });
}

#[inline(never)]
fn schedule_from_outside(job: Job) {
    let scheduler = job.scheduler().clone().downcast::<Scheduler>();
    scheduler
        .expect("jobs come from schedulers")
        .requeue_from_outside(job);
}

impl Scheduler {
    #[inline(always)]
    pub(crate) fn spawn<W: Work>(
        self: &Arc<Self>,
        work: W,
        origin: Origin,
    ) -> JoinHandle<W::Output> {
        let (job, handle) = self.create(work, origin);
        self.submit(job);
        handle
    }

    /// Makes a job that the caller must queue or run.
    #[inline(always)]
    pub(crate) fn create<W: Work>(
        self: &Arc<Self>,
        work: W,
        origin: Origin,
    ) -> (Job, JoinHandle<W::Output>) {
        // SAFETY: `reserve` passes the shape on to an allocator.
        unsafe { Vacancy::new(|shape| self.reserve(shape)) }.fill(work, origin)
    }

    #[inline(never)]
    fn reserve(self: &Arc<Self>, shape: &Shape) -> Reservation {
        let barrier = crate::tls::barrier();
        Worker::with_plain(barrier, |worker| match self.own(worker) {
            Some(worker) => worker.allocator.borrow_mut().reserve(shape),
            None => self.reserve_from_outside(shape),
        })
    }

    #[inline(never)]
    fn reserve_from_outside(self: &Arc<Self>, shape: &Shape) -> Reservation {
        let reserved = self
            .outside
            .lock()
            .as_mut()
            .map(|outside| outside.reserve(shape));
        reserved.unwrap_or_else(|| Allocator::new(self.host()).reserve(shape))
    }

    #[inline(never)]
    fn submit(&self, job: Job) {
        let barrier = crate::tls::barrier();
        Worker::with_plain(barrier, |worker| match self.own(worker) {
            Some(worker) => worker.push_next(job),
            None => self.submit_from_outside(job),
        });
    }

    #[inline(never)]
    fn submit_from_outside(&self, job: Job) {
        // Under the queue's lock, so that the job is queued before the closing or not at all.
        let refused = self.shared.edit(|jobs| {
            if self.is_closed() {
                return Some(job);
            }
            jobs.push_back(job);
            None
        });
        match refused {
            None => self.announce_shared(),
            Some(job) => self.refuse(job),
        }
    }

    #[inline(always)]
    fn own<'a>(&self, worker: Option<&'a Worker>) -> Option<&'a Worker> {
        worker.filter(|worker| std::ptr::eq(&*worker.scheduler, self))
    }

    pub(super) fn requeue_from_outside(&self, job: Job) {
        match self.destination(&job, || 0) {
            Some(worker) => self.lanes[worker].send(job),
            None => self.share([job]),
        }
    }

    /// The worker that must run the job, if it is not free to go anywhere.
    #[inline(always)]
    fn destination(&self, job: &Job, random: impl FnOnce() -> usize) -> Option<usize> {
        let route = job.route();
        match route.place() {
            Place::Anywhere if !self.shuffle => None,
            Place::Anywhere => self.another_worker(route.worker()?, random()),
            Place::Preferably | Place::Once | Place::Pinned => route.worker(),
        }
    }

    /// A worker other than `this` that is not stuck.
    pub(super) fn another_worker(&self, this: usize, random: usize) -> Option<usize> {
        let others = self.lanes.len() - 1;
        let mut candidates = (0..others).map(|n| (this + 1 + (random + n) % others) % (others + 1));
        candidates.find(|&worker| self.lanes[worker].vitals.stuck.get() == 0)
    }

    /// Puts jobs in the shared queue.
    pub(super) fn share(&self, jobs: impl IntoIterator<Item = Job>) {
        self.shared.edit(|shared| shared.extend(jobs));
        self.announce_shared();
    }

    fn announce_shared(&self) {
        self.summon();
        self.stand_ins.announce();
    }

    /// Makes sure that a job which was just queued is found. See `idle`.
    #[inline(always)]
    pub(super) fn summon(&self) {
        if let Some(worker) = self.idle.summon() {
            self.lanes[worker].signal.notify();
        }
    }

    /// The second look at the queues that `idle` asks for.
    pub(super) fn summon_if_work_waits(&self) {
        let has_work = |lane: &Lane| lane.ring.len() + lane.branches.len() > 0;
        if self.idle.lacks_searcher() && (self.shared.len() > 0 || self.lanes.iter().any(has_work))
        {
            self.summon();
        }
    }

    /// Takes a worker that will not search off the roster, and passes on its summons if it had one.
    #[cold]
    pub(super) fn strike_from_roster(&self, worker: usize) {
        if self.idle.get_up(worker) {
            self.idle.end_search();
            self.summon_if_work_waits();
        }
    }

    #[cold]
    pub(super) fn record_trace(&self, id: Id, chains: Vec<Chain>) {
        if let Some(traces) = &mut *self.traces.lock() {
            traces.insert(id, chains);
        }
    }
}

impl Lane {
    /// Puts a job in the inbox. The worker empties that before it sleeps, so only the first job
    /// needs to wake it.
    fn send(&self, job: Job) {
        let is_first = self.inbox.edit(|jobs| {
            jobs.push_back(job);
            jobs.len() == 1
        });
        if is_first {
            self.signal.notify();
        }
    }
}

impl Worker {
    /// Queues a job that this thread woke.
    #[inline(always)]
    fn accept(&self, mut job: Job) {
        if self.in_reactor.get() && self.scheduler.reactors.are_several() {
            job.set_route(job.route().with_watched(true));
        }
        match self.destination(&job) {
            Some(worker) => self.send(worker, job),
            None => self.push_next(job),
        }
    }

    /// Queues a job that woke during its own poll, behind the others.
    #[inline(always)]
    pub(super) fn requeue(&self, job: Job) {
        if let Some(worker) = self.destination(&job) {
            return self.send(worker, job);
        }
        // A job that is alone stays where thieves leave it, or two workers would toss it to and fro.
        let job = match self.ring.len() {
            0 => match self.lane().next.fill(job) {
                Ok(()) => return self.streak.set(MAX_STREAK),
                Err(job) => job,
            },
            _ => job,
        };
        self.push_back(job);
    }

    #[inline(always)]
    fn destination(&self, job: &Job) -> Option<usize> {
        self.scheduler.destination(job, || self.random_worker())
    }

    pub(super) fn random_worker(&self) -> usize {
        self.random.borrow_mut().usize(..self.scheduler.lanes.len())
    }

    #[inline(always)]
    fn send(&self, worker: usize, job: Job) {
        if worker == self.index && job.route().place() == Place::Pinned {
            self.pinned.borrow_mut().push_back(job);
            self.lane().vitals.pinned_ready.add(1);
            self.rouse();
        } else {
            self.scheduler.lanes[worker].send(job);
        }
    }

    #[inline(always)]
    fn push_next(&self, job: Job) {
        self.rouse();
        match self.lane().next.fill(job) {
            Ok(()) if self.in_reactor.get() => {}
            Ok(()) => self.hint(),
            Err(job) => {
                self.push_ring(job);
                self.scheduler.summon();
            }
        }
    }

    /// Queues a job between two polls. The worker takes another at once, so there is no more work
    /// waiting than before, and no need for a fence.
    #[inline(always)]
    pub(super) fn push_back(&self, job: Job) {
        self.push_ring(job);
        if self.scheduler.idle.lacks_searcher() {
            self.scheduler.summon();
        }
    }

    #[inline(always)]
    pub(super) fn push_ring(&self, job: Job) {
        if let Err(job) = self.ring.push(job) {
            self.overflow(job);
        }
    }

    #[cold]
    fn overflow(&self, job: Job) {
        self.scheduler.share(self.lane().ring.steal().chain([job]));
    }

    /// Wakes a sleeper for work that this worker will probably get to first: its run-next job, or a
    /// forked branch. Waking costs more than most such work, so after one hint there are no more
    /// until a thief has got something or a millisecond has passed. Should the worker block in the
    /// meantime, the monitor steps in.
    #[inline(always)]
    pub(super) fn hint(&self) {
        if self.scheduler.idle.lacks_searcher() && self.lane().may_hint.load(Relaxed) {
            self.spend_hint();
        }
    }

    #[cold]
    fn spend_hint(&self) {
        self.lane().may_hint.store(false, Relaxed);
        self.last_hint.set(Moment::now());
        self.scheduler.summon();
    }
}
