//! The end of a green thread that cannot end: it is never resumed, and its stack is leaked.
//!
//! One that is suspended is abandoned by its job. One whose wait has panicked, or blocks its worker,
//! asks for that and suspends in mid-unwind. If it is not isolated, std then takes its worker's home
//! to be unwinding for good, which is why this is left until nothing else can help.

use std::cell::Cell;
use std::time::Instant;

use super::turn::{Control, Switch, Turn};
use crate::runtime;
use crate::scheduler::Scheduler;
use crate::tls::{Barrier, stack};

/// Asks about the current runtime, if there is one.
pub(super) fn is_shutdown(ask: impl FnOnce(&Scheduler) -> bool) -> bool {
    runtime::try_current().is_some_and(|it| ask(it.scheduler()))
}

/// When a shutdown first gave a green thread the chance to unwind.
#[derive(Default)]
pub(super) struct Patience(Cell<Option<Instant>>);

impl Patience {
    /// For a suspended green thread in a shutdown: whether it gets no further turn.
    #[cold]
    pub(super) fn is_over(&self, control: &Control) -> bool {
        self.0.update(|it| it.or_else(|| Some(Instant::now())));
        let cause = if control.cancellation.is_abandoned.get() {
            "a wait has failed, or cannot end, where it may not unwind"
        } else if is_shutdown(|it| it.is_out_of_patience(self.0.get())) {
            "it has not ended a second after tokio stopped"
        } else {
            return false;
        };
        let label = &control.label;
        let name = (label.name.as_ref()).map_or_else(String::new, |name| format!(" {name:?}"));
        let id = crate::job::current_id().map_or_else(String::new, |id| format!(" {id}"));
        crate::job::ignore_panic(|| {
            tracing::warn!(
                "green thread{id}{name} spawned at {} is abandoned, and its stack leaked: {cause}",
                label.spawned_at
            );
        });
        true
    }
}

impl Turn<'_> {
    /// The last switch of the green thread, if it can make one here.
    pub(super) fn abandon(&self, barrier: Barrier) -> Option<Switch> {
        if !self.control.may_be_abandoned || stack::mobility(barrier).refusal().is_some() {
            return None;
        }
        self.control.cancellation.is_abandoned.set(true);
        self.waker.wake_by_ref();
        Some(self.prepare_switch(barrier))
    }

    /// As `abandon`, for one that holds its worker, if the shutdown has waited long enough.
    pub(super) fn abandon_if_overdue(&self, barrier: Barrier) -> Option<Switch> {
        is_shutdown(|it| it.is_closed() && it.is_out_of_patience(None))
            .then(|| self.abandon(barrier))?
    }
}
