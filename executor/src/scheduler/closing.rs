//! How a scheduler ends: polling stops, then every job is cancelled where it is allowed to run.
//!
//! 1. `close` refuses spawns from outside, and waits a while for each worker to finish its poll.
//! 2. It then aborts every live job. Workers go on as before, except that they cancel each job that
//!    they take, which is also what becomes of jobs that destructors spawn. A worker that comes late
//!    may have made jobs that the sweep missed, so it sweeps again.
//! 3. Whoever runs out of jobs looks for a live one, under a lock, so the last to look finds none.
//!    The scheduler is then drained, and the workers leave.

use std::ops::ControlFlow;
use std::time::Duration;

use super::Scheduler;
use super::pace::Moment;
use crate::job::{Job, JobRef};
use crate::sync::atomic::AtomicBool;
use crate::sync::atomic::Ordering::{Relaxed, Release};
use crate::sync::{Condvar, Mutex};

pub(super) struct Closing {
    closed: AtomicBool,
    progress: Mutex<Progress>,
    changed: Condvar,
}

struct Progress {
    /// Workers that may still be resuming jobs.
    polling: usize,
    cancelling: bool,
    drained: bool,
}

impl Closing {
    pub(super) fn new(workers: usize) -> Self {
        Self {
            closed: AtomicBool::new(false),
            progress: Mutex::new(Progress {
                polling: workers,
                cancelling: false,
                drained: false,
            }),
            changed: Condvar::default(),
        }
    }
}

impl Scheduler {
    pub(crate) fn is_closed(&self) -> bool {
        self.closing.closed.load(Relaxed)
    }

    /// Begins the shutdown. Polls in progress get `grace` to end before any job is dropped; waiting
    /// for ever would hang on a poll that blocks until some other task is dropped.
    pub(crate) fn close(&self, grace: Duration) {
        self.shared
            .edit(|_| self.closing.closed.store(true, Relaxed));
        for lane in &self.lanes {
            // Not a store, which loom cannot order against the swaps of other threads.
            lane.attention.swap(true, Release);
            lane.signal.notify();
        }

        let (start, mut progress) = (Moment::now(), self.closing.progress.lock());
        while progress.polling > 0
            && let left = grace.saturating_sub(Moment::now().since(start))
            && !left.is_zero()
        {
            progress = self.closing.changed.wait(progress, Some(left));
        }
        progress.cancelling = true;
        drop(progress);
        self.closing.changed.notify_all();
        self.abort_all();
        // There may be no worker left to find that out.
        self.is_drained();
    }

    /// Counts out a worker whose thread could not be started.
    pub(crate) fn vacate_seats(&self, seats: usize) {
        self.closing.progress.lock().polling -= seats;
    }

    /// A worker's answer to `close`. Returns when jobs may be cancelled.
    pub(super) fn stop_polling(&self) {
        let mut progress = self.closing.progress.lock();
        progress.polling -= 1;
        if progress.polling == 0 {
            self.closing.changed.notify_all();
        }
        let is_late = progress.cancelling;
        while !progress.cancelling {
            progress = self.closing.changed.wait(progress, None);
        }
        drop(progress);
        if is_late {
            self.abort_all();
        }
    }

    pub(super) fn is_cancelling(&self) -> bool {
        self.closing.progress.lock().cancelling
    }

    /// Whether some call of `is_drained` has said yes.
    pub(crate) fn has_drained(&self) -> bool {
        self.closing.progress.lock().drained
    }

    /// Whether every job has ended. The first call to find that wakes the other threads.
    ///
    /// Blocking jobs do not count: they may be waiting for something that a reactor's end will drop.
    pub(super) fn is_drained(&self) -> bool {
        let mut progress = self.closing.progress.lock();
        if !progress.drained && progress.cancelling && progress.polling == 0 {
            let live = self.scan(|job| match job.seems_blocking() {
                true => ControlFlow::Continue(()),
                false => ControlFlow::Break(()),
            });
            if live.is_none() {
                progress.drained = true;
                // No sooner: until now a rescuer may make a task of a branch, which scans must find.
                *self.outside.lock() = None;
                self.lanes.iter().for_each(|lane| lane.signal.notify());
                self.alarm.ring();
            }
        }
        progress.drained
    }

    /// Cancels a job that came from outside after the closing, as tokio does: within the spawn.
    #[cold]
    pub(super) fn refuse(&self, job: Job) {
        let _entered = self.reactors[0].try_enter();
        job.run_to_end(true);
        // A worker may have seen the job alive, and gone to sleep.
        self.is_drained();
    }

    fn abort_all(&self) {
        self.live_jobs().iter().for_each(JobRef::abort);
    }
}
