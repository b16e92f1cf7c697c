//! A worker: a runner with queues of its own, and the loop that its thread spends its life in.

mod background;
mod events;
mod lookout;
mod run_queue;
mod steal;
mod step;
#[cfg(all(test, not(dunlin_loom)))]
mod tests;

use std::cell::{Cell, RefCell};

use self::background::BackgroundTurns;
use self::events::Events;
use self::lookout::Lookout;
use self::run_queue::RunQueue;
pub(super) use self::steal::GAP;
use self::steal::Thief;
use self::step::Maintenance;
use super::ring::Producer;
use super::role::Role;
use super::runner::{Pause, Runner};
use super::threads::Afterwards;
use super::{Phase, Scheduler};
use crate::job::Allocator;
use crate::sync::Arc;

/// What a thread needs to become one of a scheduler's workers.
pub(crate) struct WorkerInit {
    pub(super) scheduler: Arc<Scheduler>,
    pub(crate) index: usize,
    pub(super) ring: Producer,
}

pub(super) struct Worker {
    pub(super) runner: Runner,
    pub(super) allocator: RefCell<Allocator>,
    pub(super) afterwards: Cell<Afterwards>,
    queue: RunQueue,
    events: Events,
    thief: Thief,
    lookout: Lookout,
    maintenance: Maintenance,
    background: BackgroundTurns,
}

impl WorkerInit {
    /// Works until the runtime has shut down and every job has ended.
    pub(crate) fn run(self) -> Afterwards {
        let worker = Worker::new(self);
        Role::Worker(&worker).during(|| worker.run());
        worker.runner.scheduler.stop_reactor(worker.runner.index);
        worker.afterwards.get()
    }
}

impl Worker {
    fn new(init: WorkerInit) -> Self {
        let shared = init.scheduler.workers[init.index].runner.clone();
        let runner = Runner::new(init.scheduler, shared, init.index);
        Self {
            allocator: runner.scheduler.new_allocator().into(),
            afterwards: Cell::new(Afterwards::Exit),
            queue: RunQueue::new(init.ring),
            events: Events::new(),
            thief: Thief::default(),
            lookout: Lookout::new(runner.now()),
            maintenance: Maintenance::new(runner.now()),
            background: BackgroundTurns::default(),
            runner,
        }
    }

    fn run(&self) {
        let runner = &self.runner;
        runner.wake_up(Phase::Jobs);
        loop {
            match runner.run_steps(|tokio| self.step(tokio)) {
                Pause::PollReactor => {
                    let now = self.take_batch(|| runner.poll_reactor());
                    self.maintenance.resume_at(now);
                }
                Pause::StealEvents(victim) => self.steal_events(victim),
                Pause::Park => {
                    if runner.rest(|| self.park()).is_break() {
                        break;
                    }
                }
                Pause::Close => runner.close(),
            }
        }
        runner.fall_asleep();
    }

    fn park(&self) {
        let runner = &self.runner;
        self.thief.forget_thefts();
        // A runner that has the reactor wakes this thread as it lets go of it.
        let sleep = || match runner.is_cancelling.get() {
            false => {
                runner.ask_for_closures();
                runner.sleep_in_reactor(None);
            }
            true => runner.sleep(None),
        };
        let now = self.take_batch(|| runner.park(sleep));
        self.maintenance.resume_at(now);
    }
}
