//! A worker: an index, its queues and its heap. One thread runs it at a time.

mod in_order;
mod run_queue;
mod share;
mod steal;
mod step;
#[cfg(all(test, not(dunlin_loom)))]
mod tests;

use std::cell::{Cell, RefCell};

use self::in_order::Counts;
pub(crate) use self::in_order::InOrder;
use self::run_queue::RunQueue;
use self::share::Share;
use self::steal::StealState;
use self::step::Maintenance;
use super::Scheduler;
use super::ring::Producer;
use super::runner::Runner;
use crate::job::Allocator;
use crate::sync::Arc;

pub(crate) struct Worker {
    pub(super) runner: Runner,
    pub(super) allocator: RefCell<Allocator>,
    policy: Cell<Policy>,
    order: InOrder,
    counts: Counts,
    queue: RunQueue,
    stealing: StealState,
    share: Share,
    maintenance: Maintenance,
}

/// How a worker chooses its next job.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Policy {
    Plain,
    /// The runtime has had a background job.
    ByPriority,
    /// On the current-thread flavour.
    InOrder,
}

impl Worker {
    pub(super) fn new(scheduler: &Arc<Scheduler>, index: usize, ring: Producer) -> Box<Self> {
        let shared = scheduler.workers[index].runner.clone();
        let runner = Runner::new(scheduler.clone(), shared, index);
        Box::new(Self {
            allocator: scheduler.new_allocator().into(),
            policy: Cell::new(
                (scheduler.config.in_order).map_or(Policy::Plain, |_| Policy::InOrder),
            ),
            order: scheduler.config.in_order.unwrap_or_default(),
            counts: Counts::default(),
            queue: RunQueue::new(ring),
            stealing: StealState::default(),
            share: Share::default(),
            maintenance: Maintenance::new(runner.now()),
            runner,
        })
    }

    #[inline(always)]
    fn is_in_order(&self) -> bool {
        self.policy.get() == Policy::InOrder
    }
}
