//! What each of tokio's workers shows of itself.
//!
//! tokio calls a worker's queues a *core*. One thread has it at a time, and `block_in_place` gives
//! it to another. Only a thread that has a core can poll for I/O and timers.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::task::{Wake, Waker};

use tokio::runtime::RuntimeMetrics;

use super::idle_tasks::IdleTasks;
use super::slices::defer;
use super::spares::Spares;
use crate::sync::{Alarm, Arc, BusyTime, CachePadded, Counter, Probe, ThreadToken};

/// One core for each of dunlin's workers, and then the spares. There is none if tokio is the
/// application's.
#[derive(Default)]
pub(crate) struct Cores {
    pub(crate) all: Box<[CachePadded<Core>]>,
    pub(super) spares: Spares,
    /// Whether tokio is multi-threaded, and so has LIFO slots.
    pub(super) has_lifo: bool,
    /// For the calls of threads that have no core.
    pub(super) idle_tasks_for_others: IdleTasks,
    alarm: Arc<Alarm>,
}

#[derive(Default)]
pub(crate) struct Core {
    pub(crate) index: usize,
    /// Follows the thread that has been seen with the core last.
    pub(crate) probe: Probe,
    pub(crate) busy: BusyTime,
    /// The worker that it has run last.
    pub(crate) worker: Counter,
    /// Not zero while the monitor finds it stuck in one of tokio's tasks.
    pub(crate) is_stuck: Counter,
    /// How often its thread has been seen between two of tokio's tasks.
    pub(super) times_seen: Counter,
    pub(super) idle_tasks: IdleTasks,
    /// How many slices wait for it to poll for I/O.
    pub(super) deferred: AtomicUsize,
    /// Not zero during a slice in which a wake cannot put a task in its LIFO slot.
    pub(super) is_lifo_off: Counter,
}

impl Cores {
    /// A core that wakes or changes threads wakes whoever sleeps on `alarm`.
    pub(crate) fn new(workers: usize, spares: usize, alarm: Arc<Alarm>) -> Self {
        let core = |index| {
            let core = Core {
                index,
                ..Core::default()
            };
            core.worker.set((index % workers) as u64);
            CachePadded::new(core)
        };
        Self {
            all: (0..workers + spares).map(core).collect(),
            spares: Spares::new(workers, spares),
            has_lifo: spares > 0,
            idle_tasks_for_others: IdleTasks::default(),
            alarm,
        }
    }

    /// The core that this thread has, as far as is known.
    ///
    /// Never inlined, because it reads tokio's thread-local for a stack that may have moved.
    #[inline(never)]
    pub(crate) fn current(&self) -> Option<&Core> {
        let core = self.all.get(tokio::runtime::worker_index()?)?;
        (core.probe.token() == ThreadToken::current()).then_some(core)
    }

    /// For a thread in one of tokio's tasks or hooks: notes which core it has.
    ///
    /// Test: `block_in_place_gives_the_core_to_a_thread_that_calls_the_hooks`.
    #[inline]
    pub(crate) fn attach(&self) -> Option<&Core> {
        let core = self.all.get(tokio::runtime::worker_index()?)?;
        core.times_seen.add(1);
        if core.is_asleep() {
            // It has only just started or been entered, and so has called no hook.
            self.wake_up(core);
        }
        if core.probe.attach_to_this_thread() {
            // The thread before this one is in `block_in_place`, perhaps with a worker.
            self.alarm.wake();
        }
        Some(core)
    }

    pub(crate) fn wake_up(&self, core: &Core) {
        core.busy.start();
        self.alarm.note_awake();
    }

    pub(crate) fn are_asleep(&self) -> bool {
        self.all.iter().all(|core| core.is_asleep())
    }
}

impl Core {
    /// For the end of `block_on`.
    pub(super) fn detach(&self) {
        self.busy.stop();
        self.probe.detach();
    }

    /// Whether it is parked, or held as a spare.
    pub(crate) fn is_asleep(&self) -> bool {
        self.busy.changes() % 2 == 1
    }

    /// Grows whenever it is seen to get anywhere. Between parks, tokio shows that only once in 61
    /// polls, so many short polls can look like one long one.
    ///
    /// Test: `a_busy_core_shows_progress_after_each_batch`.
    pub(crate) fn progress(&self, metrics: &RuntimeMetrics) -> u64 {
        self.times_seen.get()
            + self.busy.changes()
            + metrics.worker_total_busy_duration(self.index).as_nanos() as u64
    }
}

/// Whether this thread is one that runs the tasks of some tokio runtime.
///
/// Never inlined, because it reads tokio's thread-local for a stack that may have moved.
#[inline(never)]
pub(crate) fn is_on_core() -> bool {
    tokio::runtime::worker_index().is_some()
}

/// Whether this thread is in one of tokio's tasks, and not in its driver or in `block_on`.
#[inline(never)]
pub(crate) fn is_in_task() -> bool {
    tokio::task::try_id().is_some()
}

/// Whether this thread has a core at this moment. Unlike `is_on_core`, it is slow and exact.
///
/// Test: `block_in_place_wakes_deferred_tasks_and_without_a_core_none_is_deferred`.
pub(crate) fn has_core() -> bool {
    #[derive(Default)]
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, Relaxed);
        }
    }

    let woken = Arc::<Flag>::default();
    defer(&Waker::from(woken.clone()));
    !woken.0.load(Relaxed)
}
