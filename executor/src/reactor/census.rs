//! Sees calls of `tokio::spawn` on a reactor, for which tokio has no hook, by counting its tasks.
//!
//! Every figure is a hint: an error sends work to the pool too early or too late, and no more.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::runtime::RuntimeMetrics;

/// The counts are written by the thread that drives the reactor, around each batch of tasks.
pub(super) struct Census {
    metrics: RuntimeMetrics,
    last_alive: AtomicUsize,
    /// How often the tasks have become more. It shows a spawn whose task has ended since.
    arrivals: AtomicUsize,
    /// No task came from outside for this batch, so one that appears is the child of another.
    is_closed_batch: AtomicBool,
    has_spawner: AtomicBool,
    /// How many polls on other threads have begun to see this reactor, and how many have ceased to.
    visits: [AtomicUsize; 2],
}

/// A poll that sees another worker's reactor. That worker must not take its spawns for its own.
pub(super) struct Visit(Mark);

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
            is_closed_batch: AtomicBool::new(false),
            has_spawner: AtomicBool::new(false),
            visits: Default::default(),
        }
    }

    #[inline]
    pub(super) fn mark(&self) -> Mark {
        Mark {
            alive: self.metrics.num_alive_tasks(),
            arrivals: self.arrivals.load(Relaxed),
        }
    }

    pub(super) fn begin_visit(&self) -> Visit {
        self.visits[0].fetch_add(1, Relaxed);
        Visit(self.mark())
    }

    /// Returns whether the tasks have become more during the visit.
    pub(super) fn end_visit(&self, visit: Visit) -> bool {
        self.visits[1].fetch_add(1, Relaxed);
        self.mark().shows_spawn_since(visit.0)
    }

    pub(super) fn visits_ended(&self) -> usize {
        self.visits[1].load(Relaxed)
    }

    /// Whether there has been a visitor at any time since `visits_ended` gave `ended`.
    pub(super) fn has_had_visitor(&self, ended: usize) -> bool {
        self.visits[0].load(Relaxed) != ended
    }

    pub(super) fn begin_batch(&self) {
        let is_closed = !self.recount() && self.last_alive.load(Relaxed) > 0;
        self.is_closed_batch.store(is_closed, Relaxed);
    }

    /// Returns what `find_spawner` does.
    pub(super) fn end_batch(&self) -> bool {
        let is_found = self.find_spawner();
        self.is_closed_batch.store(false, Relaxed);
        self.recount();
        is_found
    }

    /// Returns whether it has found, for the first time, that one of the reactor's tasks has spawned.
    /// Any thread may look during a batch, and so see children that will have ended by its end.
    pub(super) fn find_spawner(&self) -> bool {
        self.is_closed_batch.load(Relaxed)
            && self.metrics.num_alive_tasks() > self.last_alive.load(Relaxed)
            && !self.has_spawner.swap(true, Relaxed)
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
