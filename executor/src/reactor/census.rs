//! Sees calls of `tokio::spawn` on a reactor, for which tokio has no hook, by counting its tasks.
//!
//! Every figure is a hint: an error sends work to the pool too early or too late, and no more.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::runtime::RuntimeMetrics;

/// All but `metrics` is written by the thread that drives the reactor, around each batch of tasks.
pub(super) struct Census {
    metrics: RuntimeMetrics,
    last_alive: AtomicUsize,
    /// How often the tasks have become more. It shows a spawn whose task has ended since.
    arrivals: AtomicUsize,
}

/// The counts at one moment.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Mark {
    alive: usize,
    arrivals: usize,
}

impl Mark {
    pub(super) fn shows_spawn_since(self, before: Self) -> bool {
        self.alive > before.alive || self.arrivals != before.arrivals
    }
}

impl Census {
    pub(super) fn new(metrics: RuntimeMetrics) -> Self {
        Self {
            metrics,
            last_alive: AtomicUsize::new(0),
            arrivals: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(super) fn mark(&self) -> Mark {
        Mark {
            alive: self.metrics.num_alive_tasks(),
            arrivals: self.arrivals.load(Relaxed),
        }
    }

    pub(super) fn has_had_tasks(&self) -> bool {
        self.arrivals.load(Relaxed) != 0
    }

    /// Returns whether it has found the reactor's first tasks.
    pub(super) fn recount(&self) -> bool {
        let (alive, before) = (
            self.metrics.num_alive_tasks(),
            self.last_alive.load(Relaxed),
        );
        if alive != before {
            self.last_alive.store(alive, Relaxed);
        }
        alive > before && self.arrivals.fetch_add(1, Relaxed) == 0
    }
}
