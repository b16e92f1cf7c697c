//! Decides which worker runs which job, and when.
//!
//! A ready job waits in one of these places:
//!
//! | Place | Filled by | Emptied by |
//! |---|---|---|
//! | run-next slot | its worker | its worker; a thief, if the worker lingers in one poll |
//! | ring | its worker | its worker and thieves, oldest first |
//! | branches | its worker, with forks that had to become tasks | its worker, newest first; thieves, oldest first |
//! | pinned queue | its worker | its worker |
//! | inbox | any thread, with jobs for this worker | its worker |
//! | shared queue | other threads, and rings that overflow | every worker |
//!
//! A worker's own spawns, wakes and yields write only to that worker's memory.

mod closing;
pub(crate) mod current;
mod dispatch;
mod fork;
mod idle;
mod offers;
mod pace;
#[cfg(dunlin_loom)]
pub(crate) mod parts;
mod pick;
mod poll;
mod queue;
mod rescue;
mod ring;
mod search;
mod vitals;
mod worker;

use std::collections::HashMap;
use std::ops::ControlFlow;

pub(crate) use fork::{Forker, Opening};
pub(crate) use offers::Stealable;
pub(crate) use vitals::{Alarm, Phase, Vitals};
pub(crate) use worker::Seat;

use self::closing::Closing;
use self::idle::Idle;
use self::offers::Offers;
use self::queue::Queue;
use self::ring::{Producer, Ring, RunNext};
use crate::frame::trace::Chain;
use crate::job::{Allocator, Heap, Host, Id, JobRef, PanicHook, Sighted};
use crate::reactor::{Reactors, Signal};
use crate::sync::atomic::AtomicBool;
use crate::sync::{Arc, CachePadded, Mutex, Weak};

pub(crate) struct Scheduler {
    pub(crate) lanes: Box<[Lane]>,
    pub(crate) reactors: Reactors,
    pub(crate) alarm: Alarm,
    /// Where traced polls leave their chains. `Some` while a dump is being taken.
    pub(crate) traces: Mutex<Option<HashMap<Id, Vec<Chain>>>>,
    shared: CachePadded<Queue>,
    idle: CachePadded<Idle>,
    closing: Closing,
    stand_ins: rescue::StandIns,
    /// For spawns from other threads. It refers back to the scheduler, so it goes when that is drained.
    outside: CachePadded<Mutex<Option<Allocator>>>,
    heaps: Mutex<Vec<Weak<Heap>>>,
    shuffle: bool,
    on_unjoined_panic: Option<PanicHook>,
}

/// The part of a worker that other threads can see.
pub(crate) struct Lane {
    pub(crate) vitals: CachePadded<Vitals>,
    ring: Arc<Ring>,
    next: CachePadded<RunNext>,
    branches: CachePadded<Queue>,
    inbox: CachePadded<Queue>,
    offers: CachePadded<Offers>,
    signal: Signal,
    /// Makes the worker look up from its queues before the next poll.
    attention: AtomicBool,
    /// Whether the worker may wake a sleeper for work that it will probably get to first. A stale
    /// value costs only time, so loom need not explore it.
    may_hint: std::sync::atomic::AtomicBool,
}

impl Scheduler {
    /// There is one worker for each reactor. A thread becomes one by taking its seat.
    pub(crate) fn new(
        reactors: Reactors,
        shuffle: bool,
        on_unjoined_panic: Option<PanicHook>,
    ) -> (Arc<Self>, Vec<Seat>) {
        let workers = reactors.len();
        let producers: Vec<_> = (0..workers).map(|_| Producer::new()).collect();
        let scheduler = Arc::new(Self {
            lanes: producers.iter().map(Lane::new).collect(),
            reactors,
            alarm: Alarm::default(),
            traces: Mutex::new(None),
            shared: CachePadded::default(),
            idle: CachePadded(Idle::new(workers)),
            closing: Closing::new(workers),
            stand_ins: rescue::StandIns::default(),
            outside: CachePadded(Mutex::new(None)),
            heaps: Mutex::new(Vec::new()),
            shuffle: shuffle && workers > 1,
            on_unjoined_panic,
        });
        *scheduler.outside.lock() = Some(scheduler.new_allocator());
        let seat = |(index, ring)| Seat::new(scheduler.clone(), index, ring);
        let seats = producers.into_iter().enumerate().map(seat).collect();
        (scheduler, seats)
    }

    pub(crate) fn shared_queue_depth(&self) -> usize {
        self.shared.len()
    }

    /// Shows every live job to `visit`, under the rules of `Heap::scan`.
    pub(crate) fn scan<B>(
        &self,
        mut visit: impl FnMut(Sighted<'_>) -> ControlFlow<B>,
    ) -> Option<B> {
        let heaps: Vec<_> = self.heaps.lock().iter().filter_map(Weak::upgrade).collect();
        heaps
            .iter()
            .find_map(|heap| heap.scan(&mut visit).break_value())
    }

    pub(crate) fn live_jobs(&self) -> Vec<JobRef> {
        let mut jobs = Vec::new();
        self.scan(|sighted| {
            jobs.extend(sighted.upgrade());
            ControlFlow::<()>::Continue(())
        });
        jobs
    }

    /// The live job at an address that a worker's vitals gave.
    pub(crate) fn job_at(&self, address: usize) -> Option<JobRef> {
        let found = self.scan(|sighted| match sighted.address() == address {
            true => ControlFlow::Break(sighted.upgrade()),
            false => ControlFlow::Continue(()),
        });
        found.flatten()
    }

    /// An allocator whose jobs `scan` finds.
    fn new_allocator(self: &Arc<Self>) -> Allocator {
        let allocator = Allocator::new(self.host());
        self.heaps.lock().push(Arc::downgrade(allocator.heap()));
        allocator
    }

    fn host(self: &Arc<Self>) -> Host {
        Host {
            scheduler: self.clone(),
            schedule: dispatch::schedule,
            on_unjoined_panic: self.on_unjoined_panic.clone(),
        }
    }
}

impl Lane {
    fn new(producer: &Producer) -> Self {
        Self {
            vitals: CachePadded::default(),
            ring: producer.ring(),
            next: CachePadded::default(),
            branches: CachePadded::default(),
            inbox: CachePadded::default(),
            offers: CachePadded::default(),
            signal: Signal::default(),
            attention: AtomicBool::new(false),
            may_hint: true.into(),
        }
    }

    pub(crate) fn queue_depth(&self) -> usize {
        let queued = self.ring.len() + self.branches.len() + self.inbox.len();
        queued + usize::from(self.next.is_filled()) + self.vitals.pinned_ready.get() as usize
    }
}
