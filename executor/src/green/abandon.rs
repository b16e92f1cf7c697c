//! The end of a green thread that cannot end: it is never resumed, and its stack is leaked.
//!
//! One that is suspended is abandoned by its job. One whose wait has panicked, or blocks its worker,
//! asks for that and suspends in mid-unwind. If it is not isolated, std then takes its worker's home
//! to be unwinding for good, which is why this is left until nothing else can help.

use std::cell::Cell;
use std::thread::panicking;
use std::time::Instant;

use super::cancel;
use super::turn::{self, Control, Label, Switch, Turn};
use crate::job::{current_id, ignore_panic};
use crate::scheduler::{Scheduler, Stage, context};
use crate::tls::{self, Barrier, stack};

/// Asks about the current runtime, if there is one.
pub(super) fn is_shutdown(ask: impl FnOnce(&Scheduler) -> bool) -> bool {
    context::scheduler().is_some_and(|it| ask(&it))
}

/// When a green thread was first found suspended after tokio had stopped.
#[derive(Default)]
pub(super) struct AbandonTimer(Cell<Option<Instant>>);

impl AbandonTimer {
    /// For a suspended green thread in a shutdown: whether it gets no further turn.
    #[cold]
    pub(super) fn is_over(&self, control: &Control) -> bool {
        let cancellation = &control.cancellation;
        if !cancel::POSSIBLE && !cancellation.is_shielded() {
            return true;
        }
        let cause = if cancellation.is_abandoned.get() {
            "a wait has failed, or cannot end, where it may not unwind"
        } else if is_shutdown(|it| it.stage() < Stage::Stopped) || cancellation.awaits_child.take()
        {
            self.0.set(None);
            return false;
        } else {
            self.0.update(|it| it.or_else(|| Some(Instant::now())));
            if !is_shutdown(|it| it.is_out_of_patience(self.0.get())) {
                return false;
            }
            "it has not ended a second after tokio stopped"
        };
        warn(&control.label, cause);
        true
    }
}

/// For the running job.
pub(super) fn warn(label: &Label, cause: &str) {
    let name = (label.name.as_ref()).map_or_else(String::new, |name| format!(" {name:?}"));
    let id = current_id().map_or_else(String::new, |id| format!(" {id}"));
    ignore_panic(|| {
        tracing::warn!(
            "green thread{id}{name} spawned at {} is abandoned, and its stack leaked: {cause}",
            label.spawned_at
        );
    });
}

/// As for a wait that panics. It returns if the panic may go on.
#[inline(never)]
pub(super) fn after_blocking_call_panics() {
    let switch = tls::afresh(|barrier| {
        // SAFETY: this does not suspend.
        unsafe { turn::current(barrier) }?.abandon_after_panic(barrier, panicking())
    });
    switch.map(Switch::suspend);
}

impl Turn<'_> {
    /// The last switch of the green thread, if it can make one here.
    fn abandon(&self, barrier: Barrier) -> Option<Switch> {
        if stack::mobility(barrier).refusal().is_some() {
            return None;
        }
        self.control.cancellation.is_abandoned.set(true);
        self.waker.wake_by_ref();
        Some(self.prepare_switch(barrier))
    }

    /// As `abandon`, if a shutdown has made a wait panic where that could abort the process.
    pub(super) fn abandon_after_panic(
        &self,
        barrier: Barrier,
        is_unwinding: bool,
    ) -> Option<Switch> {
        let is_shielded = self.control.cancellation.is_shielded();
        is_shutdown(|it| is_unwinding && it.is_closed() || is_shielded && it.tokio.is_stopping())
            .then(|| self.abandon(barrier))?
    }

    /// As `abandon`, for one that holds its worker, if the shutdown has waited long enough.
    pub(super) fn abandon_if_overdue(&self, barrier: Barrier) -> Option<Switch> {
        is_shutdown(|it| it.is_closed() && it.is_out_of_patience(None))
            .then(|| self.abandon(barrier))?
    }
}
