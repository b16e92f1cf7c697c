//! A poll's cooperative budget, for a part of that poll that has other thread-locals.

use std::cell::Cell;

use super::budget::{self, Budgets, Snapshot};

/// What is left of the budget. It is spent until the first `renew`.
#[derive(Default)]
pub(crate) struct CarriedBudget(Cell<Option<Snapshot>>);

impl CarriedBudget {
    /// `None` until some thread has seen what a whole budget is.
    pub(crate) fn whole() -> Option<Self> {
        let (this, budgets) = (Self::default(), Budgets::known()?);
        budget::unlimited(|| {
            budgets.whole.restore();
            this.renew();
        });
        Some(this)
    }

    /// Copies the budget that this thread has now.
    #[inline]
    pub(crate) fn renew(&self) {
        self.0.set(Snapshot::take());
    }

    /// Runs `poll` on this budget, unless it is spent. The thread's own is left as it was.
    #[inline]
    pub(crate) fn spend_on<R>(&self, poll: impl FnOnce() -> R) -> Option<R> {
        let left = self.0.take()?;
        Some(budget::unlimited(|| {
            left.restore();
            let result = poll();
            self.renew();
            result
        }))
    }
}
