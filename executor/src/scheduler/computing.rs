//! How a runner shows the monitor that a join has taken its thread.
//!
//! The monitor then samples faster, so that a backup takes over sooner than after other stalls.

use super::{Role, Scheduler};
use crate::sync::Counter;

/// Whether the monitor samples more often than at each tick.
#[derive(Default)]
pub(crate) struct QuickTicks(Counter);

const OFF: u64 = 0;
const ON: u64 = 1;
/// On, and a join has begun since the last sample.
const REQUESTED: u64 = 2;

impl QuickTicks {
    /// For the monitor, before a sample: whether a join has begun since the last one.
    pub(crate) fn take_request(&self) -> bool {
        let is_requested = self.0.get() == REQUESTED;
        if is_requested {
            self.0.set(ON);
        }
        is_requested
    }

    /// For the monitor: the next join must wake it.
    pub(crate) fn turn_off(&self) {
        if self.0.get() == ON {
            self.0.set(OFF);
        }
    }

    /// If a race loses the request, the next tick makes up for it.
    fn request(&self, scheduler: &Scheduler) {
        let before = self.0.get();
        if before != REQUESTED {
            self.0.set(REQUESTED);
        }
        if before == OFF {
            scheduler.alarm.wake();
        }
    }
}

/// Marks this thread, if it is a runner, until `end` or the end of its poll.
pub(crate) fn begin() {
    Role::with(|role| {
        if let Some(runner) = role.runner()
            && runner.shared.stats.begin_computing()
        {
            runner.flush_lifo_slot();
            if runner.is_backup || !runner.worker.is_stalled() {
                runner.scheduler.quick_ticks.request(&runner.scheduler);
            }
        }
    });
}

pub(crate) fn end() {
    Role::with(|role| role.runner().map(|it| it.shared.stats.end_computing()));
}
