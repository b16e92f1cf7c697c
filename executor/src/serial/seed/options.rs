//! What one seeded run is asked to do.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Label, Seed};

#[derive(Clone, Default)]
pub(crate) struct RunOptions {
    pub(crate) seed: Seed,
    pub(crate) postponed: Postponed,
    /// Whether to note where each step stops, which takes tens of microseconds.
    pub(crate) is_traced: bool,
    /// For a run that is only a trial: it fails after this long.
    pub(crate) time_limit: Option<Duration>,
    /// Whether a short silence is enough for a deadlock.
    pub(crate) expects_deadlock: bool,
}

/// Tasks that run only when no other can, to see whether a failure depends on them.
#[derive(Clone, Default)]
pub(crate) struct Postponed {
    pub(crate) tasks: BTreeSet<Label>,
    /// tokio orders its tasks itself. Those can only be given no budget, until this step.
    pub(crate) until: u64,
}

impl From<Seed> for RunOptions {
    fn from(seed: Seed) -> Self {
        Self {
            seed,
            ..Self::default()
        }
    }
}
