//! A worker: an index, its queues and its heap. One thread runs it at a time.

mod background;
mod in_order;
mod run_queue;
mod share;
mod steal;
mod step;
#[cfg(all(test, not(dunlin_loom)))]
mod tests;

use std::cell::{Cell, RefCell};

use self::background::BackgroundTurns;
use self::in_order::Counts;
pub(crate) use self::in_order::InOrder;
use self::run_queue::RunQueue;
use self::share::Share;
pub(super) use self::steal::GAP;
use self::steal::Thief;
use self::step::Maintenance;
use super::Scheduler;
use super::ring::Producer;
use super::runner::Runner;
use super::threads::Afterwards;
use crate::job::Allocator;
use crate::sync::Arc;

pub(super) struct Worker {
    pub(super) runner: Runner,
    pub(super) allocator: RefCell<Allocator>,
    /// What its home does at the end.
    pub(super) afterwards: Cell<Afterwards>,
    /// `Some` on the current-thread flavour.
    in_order: Option<InOrder>,
    counts: Counts,
    queue: RunQueue,
    thief: Thief,
    share: Share,
    maintenance: Maintenance,
    background: BackgroundTurns,
}

impl Worker {
    pub(super) fn new(scheduler: &Arc<Scheduler>, index: usize, ring: Producer) -> Box<Self> {
        let shared = scheduler.workers[index].runner.clone();
        let runner = Runner::new(scheduler.clone(), shared, index);
        Box::new(Self {
            allocator: scheduler.new_allocator().into(),
            afterwards: Cell::new(Afterwards::Exit),
            in_order: scheduler.config.in_order,
            counts: Counts::default(),
            queue: RunQueue::new(ring),
            thief: Thief::default(),
            share: Share::default(),
            maintenance: Maintenance::new(runner.now()),
            background: BackgroundTurns::default(),
            runner,
        })
    }
}
