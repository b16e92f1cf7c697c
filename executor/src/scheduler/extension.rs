//! What higher floors can add to a scheduler: state of their own, or another way to choose polls.

use std::any::Any;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use super::{Runner, Scheduler};
use crate::job::Job;
use crate::sync::Arc;

/// Decides which thread polls which job, in place of the workers and their queues.
pub(crate) trait Dispatcher: Any + Send + Sync {
    /// Queues a job that has been woken.
    fn push(&self, scheduler: &Arc<Scheduler>, job: Job);

    /// Queues a new job, or gives it back if `Scheduler::refuses` it.
    fn submit(&self, scheduler: &Arc<Scheduler>, job: Job) -> Option<Job>;

    /// Says that a shutdown has got further.
    fn notify(&self, scheduler: &Arc<Scheduler>);

    /// These surround a call that blocks one of its threads.
    fn begin_block(&self, runner: &Runner);
    fn end_block(&self, runner: &Runner);

    /// For a scheduler that has closed: calls `Scheduler::cancel_jobs`, and has the jobs dropped.
    fn shut_down(&self, scheduler: &Arc<Scheduler>, deadline: Option<Instant>);
}

/// State that is made at its first use in each runtime.
pub(crate) trait Extension: Any + Send + Sync {
    /// Called as the shutdown begins, or at once if the first use comes later.
    fn close(&self);

    /// Called at each of the monitor's ticks.
    fn tick(&self, _: &Arc<Scheduler>) {}

    /// Whether the monitor must stay awake. Whoever makes this true calls `Alarm::note_awake`.
    fn needs_ticks(&self, _: &Scheduler) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
pub(crate) enum ExtensionSlot {
    Compute,
    Donors,
    #[cfg(feature = "timeline")]
    Stalls,
    /// How many there are. It stays last.
    Count,
}

#[derive(Default)]
pub(crate) struct Extensions {
    slots: [OnceLock<Box<dyn Extension>>; ExtensionSlot::Count as usize],
    is_closed: Mutex<bool>,
}

impl Extensions {
    #[inline]
    pub(crate) fn get<E: Extension>(&self, slot: ExtensionSlot, make: impl FnOnce() -> E) -> &E {
        let slot = &self.slots[slot as usize];
        let extension: &dyn Any = &**slot.get().unwrap_or_else(|| {
            let is_closed = (self.is_closed.lock()).unwrap_or_else(PoisonError::into_inner);
            slot.get_or_init(|| {
                let extension = Box::new(make());
                if *is_closed {
                    extension.close();
                }
                extension
            })
        });
        extension.downcast_ref().expect("one type for each slot")
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &dyn Extension> {
        self.slots.iter().filter_map(|slot| Some(&**slot.get()?))
    }

    pub(super) fn close(&self) {
        *(self.is_closed.lock()).unwrap_or_else(PoisonError::into_inner) = true;
        self.iter().for_each(Extension::close);
    }
}
