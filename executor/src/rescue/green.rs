//! A thread that sends ready isolated green threads to their donors when no runner can.
//!
//! It polls no other job, so nothing that waits for a green thread's lock can hold it up.

use std::io;
use std::time::Duration;

use super::detect::{Cause, Sample, StallTracker};
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{RunnerShared, Scheduler, Stage};
use crate::sync::Arc;
use crate::tuning::PATIENCE;

/// The thread starts at the first need, and stays until the drain.
#[derive(Default)]
pub(super) struct GreenRescuer {
    runner: Option<Arc<RunnerShared>>,
    caller: StallTracker,
}

impl GreenRescuer {
    /// Has it look for ready green threads once.
    pub(super) fn call(&mut self, scheduler: &Arc<Scheduler>) -> io::Result<()> {
        if let Some(runner) = &self.runner {
            runner.signal.notify();
            return Ok(());
        }
        let runner = Arc::<RunnerShared>::default();
        let theirs = runner.clone();
        scheduler.spawn_thread(None, move |scheduler| {
            while scheduler.stage() != Stage::Drained {
                scheduler.rescue_green_threads(&theirs);
                theirs.signal.wait(None);
            }
            Afterwards::Exit
        })?;
        self.runner = Some(runner);
        Ok(())
    }

    /// Whether the thread that runs the tasks of a current-thread runtime may be blocked.
    pub(super) fn is_caller_blocked(&mut self, now: Duration, scheduler: &Scheduler) -> bool {
        let (tokio, worker) = (&scheduler.tokio, &scheduler.workers[0]);
        let Some((core, handle)) = tokio.cores.all.first().zip(tokio.handle()) else {
            return false;
        };
        let is_elsewhere = core.is_asleep() || worker.is_with_home() && !worker.is_stalled();
        let progress = core.progress(&handle.metrics()) + worker.runner.stats.progress();
        let sample = Sample::of(progress, !is_elsewhere);
        let stall = self
            .caller
            .observe(now, sample, &core.probe.thread())
            .stall();
        // The thread that drops the runtime shows nothing.
        scheduler.is_closed() && scheduler.is_driven_by_caller()
            || stall.is_some_and(|(cause, length)| cause == Cause::Blocked || length >= PATIENCE)
    }
}

impl Drop for GreenRescuer {
    fn drop(&mut self) {
        if let Some(it) = &self.runner {
            it.signal.notify();
        }
    }
}
