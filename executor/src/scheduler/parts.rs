//! The scheduler's private parts, one by one, for the loom models.
#![expect(
    missing_docs,
    reason = "each method is that of the part, which explains it"
)]

use super::{Config, Phase, Scheduler, Stats, Stealable, fork, offers, ring};
use crate::job;
use crate::sync::{self, Arc};

/// Work that is ready to run.
#[must_use]
pub struct Job(pub(crate) job::Job);

/// The owner's end of a ring, which holds two jobs.
pub struct Producer(ring::Producer);

/// The thieves' end of a ring.
#[derive(Clone)]
pub struct Ring(Arc<ring::Ring>);

/// Both ends of a new ring.
pub fn ring() -> (Producer, Ring) {
    let producer = ring::Producer::new();
    let ring = Ring(producer.ring());
    (Producer(producer), ring)
}

impl Producer {
    pub fn push(&self, job: Job) -> Result<(), Job> {
        self.0.push(job.0).map_err(Job)
    }

    pub fn pop(&self) -> Option<Job> {
        self.0.pop().map(Job)
    }
}

impl Ring {
    pub fn steal(&self) -> impl Iterator<Item = Job> {
        self.0.steal().map(Job)
    }
}

#[derive(Default)]
pub struct RunNext(ring::RunNext);

impl RunNext {
    pub fn fill(&self, job: Job) -> Result<(), Job> {
        self.0.fill(job.0).map_err(Job)
    }

    pub fn take(&self) -> Option<Job> {
        self.0.take().map(Job)
    }
}

/// One worker's offers, and a closed scheduler to satisfy `steal`.
pub struct Offers(offers::Offers, Arc<Scheduler>);

struct Split<F>(F);

impl<F: FnMut() -> (Job, bool) + Send> Stealable for Split<F> {
    fn split_off(&mut self, _: &Arc<Scheduler>) -> (job::Job, bool) {
        let (job, more) = self.0();
        (job.0, more)
    }
}

impl Offers {
    /// With `heavy_fence`, the owner does without its own fence where it can.
    pub fn new(heavy_fence: bool) -> Self {
        Self::of(offers::Offers::new(heavy_fence))
    }

    pub fn with_refused_fence() -> Self {
        Self::of(offers::Offers::with_refused_fence())
    }

    fn of(offers: offers::Offers) -> Self {
        let scheduler = Scheduler::new(Config {
            workers: 1,
            ..Config::default()
        });
        scheduler.shut_down(None, false);
        Self(offers, scheduler)
    }

    /// A thief calls `split`, which gives a job and says whether any work is left.
    pub fn offer(&self, split: impl FnMut() -> (Job, bool) + Send, meanwhile: impl FnOnce()) {
        let level = self.0.descend().expect("offers are nested too deep");
        // SAFETY: only `steal` takes these offers.
        unsafe { fork::offer(&level, &mut Split(split), meanwhile) };
    }

    pub fn steal(&self) -> Option<Job> {
        // SAFETY: only `offer` makes these offers.
        unsafe { fork::split(&self.0, self.0.oldest()?, &self.1, Default::default) }.map(Job)
    }
}

#[derive(Default)]
pub struct IdleLocals(super::IdleLocals);

impl IdleLocals {
    pub fn while_aside(&self, turn: impl FnOnce()) {
        self.0.put_aside(1);
        turn();
        self.0.take_back();
    }

    pub fn borrow(&self, use_them: impl FnOnce()) {
        self.0.borrow(|_| use_them());
    }
}

/// An alarm, and the two workers that it watches.
#[derive(Default)]
pub struct Alarm(sync::Alarm, [Stats; 2]);

impl Alarm {
    pub fn worker_wakes(&self, worker: usize) {
        self.1[worker].set_phase(Phase::Jobs);
        self.0.note_awake();
    }

    pub fn worker_sleeps(&self, worker: usize) {
        self.1[worker].set_phase(Phase::Asleep);
    }

    pub fn sleep_while(&self) {
        (self.0).sleep_while(|| self.1.iter().all(|it| it.phase() == Phase::Asleep));
    }

    pub fn wake(&self) {
        self.0.wake();
    }
}
