//! Lets dunlin's own loom models reach one protocol at a time. This is no stable interface.
//!
//! A whole runtime has locks and fences enough to hide a weak ordering in any of its parts. These
//! wrappers add no synchronisation that loom can see.

use std::cell::RefCell;
use std::ops::ControlFlow;
use std::panic::Location;
use std::time::Duration;

use crate::job::{
    self, Allocator, Heap, Host, Id, JoinHandle, Origin, Place, Ran, ReservedSlot, Task,
};
use crate::runtime::Handle;
use crate::scheduler::Vitals;
pub use crate::scheduler::parts::*;
use crate::sync::Arc;
pub use crate::sync::atomic::explore_stale_loads;

crate::thread_local! {
    static WOKEN: RefCell<Vec<job::Job>> = const { RefCell::new(Vec::new()) };
}

/// Makes tasks that have no scheduler: a woken one waits for its waker's thread to call
/// [`run_woken`]. A page has three cells, and loom reports one that is never freed.
pub struct Cells(Allocator);

impl Default for Cells {
    fn default() -> Self {
        Self(Allocator::new(Host {
            scheduler: Arc::new(loom::alloc::Track::new(())),
            schedule: |job| {
                let route = job.route();
                assert_eq!(
                    route.worker(),
                    Some(0),
                    "a wake missed the last poll's route"
                );
                WOKEN.with_borrow_mut(|woken| woken.push(job));
            },
            on_unjoined_panic: None,
        }))
    }
}

impl Cells {
    pub fn spawn<F>(&mut self, future: F) -> (Job, JoinHandle<F::Output>)
    where
        F: Future<Output: Send + 'static> + Send + 'static,
    {
        // SAFETY: the reservation comes straight from an allocator, for the same shape.
        let vacancy = unsafe { ReservedSlot::new(|shape| self.0.reserve(shape)) };
        let (job, handle) = vacancy.fill(Task { future }, Origin::new(None, Location::caller()));
        (Job(job), handle)
    }

    pub fn scanner(&self) -> Scanner {
        Scanner(self.0.heap().clone())
    }
}

impl Job {
    /// Polls the work until it waits or ends, and changes its route as a worker does.
    #[inline(never)]
    pub fn run(mut self) {
        self.0.set_route(self.0.route().to(Place::Anywhere, 0));
        while let Ran::Woken(job) = self.0.run(crate::tls::barrier(), false, |_, _| ()) {
            self = Self(job);
        }
    }

    pub fn address(&self) -> usize {
        self.0.address()
    }
}

/// Runs the jobs from [`Cells`] that this thread has woken.
pub fn run_woken() {
    while let Some(job) = WOKEN.with_borrow_mut(Vec::pop) {
        Job(job).run();
    }
}

/// Finds tasks through their pages, as a shutdown or a dump does.
pub struct Scanner(Arc<Heap>);

impl Scanner {
    /// Aborts the live tasks, and returns their ids.
    pub fn abort_all(&self) -> Vec<Id> {
        let mut jobs = Vec::new();
        let _: ControlFlow<()> = self.0.scan(|sighted| {
            jobs.extend(sighted.upgrade());
            ControlFlow::Continue(())
        });
        let ids = jobs.iter().map(|job| job.id()).collect();
        jobs.iter().for_each(|job| job.abort());
        ids
    }
}

/// What the monitor can do to a runtime. It acts by the clock, so under loom a model takes its place.
#[derive(Clone)]
pub struct Monitor(pub Handle);

impl Monitor {
    pub fn remind(&self, worker: usize) {
        self.0.scheduler().remind(worker);
    }

    pub fn relieve(&self, worker: usize) {
        self.0.scheduler().relieve(worker);
    }

    pub fn evacuate(&self, worker: usize) {
        self.0.scheduler().evacuate(worker);
    }

    pub fn appoint_stand_in(&self, number: u64) {
        self.0.scheduler().appoint_stand_in(number);
    }

    pub fn stand_in(&self, worker: usize, number: u64) {
        let scheduler = self.0.scheduler();
        scheduler.stand_in(worker, number, &Vitals::default(), Duration::MAX);
    }
}
