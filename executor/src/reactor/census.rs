//! Sees calls of `tokio::spawn` on a reactor, for which tokio has no hook, by counting its tasks.
//!
//! Every figure is a hint: an error sends work to the pool too early or too late, and no more.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use tokio::runtime::RuntimeMetrics;

use crate::sync::CachePadded;

const VISIT_BEGUN: u64 = 1 << 32;

/// All but `metrics` and `visits` is written by the thread that drives the reactor, around each batch
/// of tasks.
pub(super) struct Census {
    metrics: RuntimeMetrics,
    last_alive: AtomicUsize,
    /// How often the tasks have become more. It shows a spawn whose task has ended since.
    arrivals: AtomicUsize,
    /// How many calls of `visit` are going on, and above that, how many have begun.
    visits: CachePadded<AtomicU64>,
    /// If tasks came from outside for this batch, `visits` as it began.
    visits_before_batch: AtomicU64,
    /// Tasks came from outside for this batch, so more may be on their way.
    is_open_batch: AtomicBool,
    has_spawner: AtomicBool,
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
            visits: CachePadded::default(),
            visits_before_batch: AtomicU64::new(0),
            is_open_batch: AtomicBool::new(false),
            has_spawner: AtomicBool::new(false),
        }
    }

    #[inline]
    pub(super) fn mark(&self) -> Mark {
        Mark {
            alive: self.metrics.num_alive_tasks(),
            arrivals: self.arrivals.load(Relaxed),
        }
    }

    /// Runs `call`, which may spawn on the reactor while another thread drives it.
    pub(super) fn visit<R>(&self, call: impl FnOnce() -> R) -> R {
        struct End<'a>(&'a AtomicU64);

        impl Drop for End<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }

        self.visits.fetch_add(VISIT_BEGUN + 1, Relaxed);
        let _end = End(&self.visits);
        call()
    }

    pub(super) fn begin_batch(&self) {
        let is_open = self.recount();
        self.is_open_batch.store(is_open, Relaxed);
        if is_open {
            (self.visits_before_batch).store(self.visits.load(Relaxed), Relaxed);
        }
    }

    /// Returns whether this batch was the first in which one of the reactor's tasks spawned.
    pub(super) fn end_batch(&self) -> bool {
        let had_tasks = self.last_alive.load(Relaxed) > 0;
        self.recount()
            && had_tasks
            && !self.may_be_from_outside()
            && !self.has_spawner.swap(true, Relaxed)
    }

    /// Whether a task that appeared during this batch may be no child of another.
    fn may_be_from_outside(&self) -> bool {
        let before = self.visits_before_batch.load(Relaxed);
        self.is_open_batch.load(Relaxed)
            && (!before.is_multiple_of(VISIT_BEGUN) || before != self.visits.load(Relaxed))
    }

    pub(super) fn has_spawner(&self) -> bool {
        self.has_spawner.load(Relaxed)
    }

    /// Returns whether the tasks have become more.
    fn recount(&self) -> bool {
        let (alive, before) = (
            self.metrics.num_alive_tasks(),
            self.last_alive.load(Relaxed),
        );
        if alive != before {
            self.last_alive.store(alive, Relaxed);
            self.arrivals
                .fetch_add(usize::from(alive > before), Relaxed);
        }
        alive > before
    }
}
