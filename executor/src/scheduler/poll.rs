//! The one path by which any thread polls a queued job.

use super::Stats;
use super::runner::Runner;
use crate::bridge::budget;
use crate::frame::trace::Trace;
use crate::job::{Id, Job, Place, Ran, Running};
use crate::tls::Barrier;

impl Runner {
    /// Polls the job once, and returns it if it is ready again.
    #[inline(always)]
    pub(crate) fn poll(&self, job: Job) -> Option<Job> {
        self.poll_then(job, |id, trace| self.scheduler.traces.record(id, trace))
    }

    /// As `poll`. If a trace was asked for, `on_trace` gets it.
    #[inline(always)]
    pub(crate) fn poll_then(&self, mut job: Job, on_trace: impl FnOnce(Id, Trace)) -> Option<Job> {
        self.end_search();
        let shared = &*self.shared;
        shared.stats.polls.add(1);
        // A recording makes no poll routine, so the others pay nothing to look for one.
        let routine_worker = shared.routine_worker(self.index);
        if !job.route().is_routine_on(routine_worker) {
            #[cfg(feature = "timeline")]
            if routine_worker == super::recorder::NO_WORKER {
                return self.poll_and_record(job, on_trace);
            }
            self.receive(&mut job);
        }
        self.run_job(&shared.stats, job, on_trace, |_| ())
    }

    /// `stats` are this runner's, which the caller has at hand.
    #[inline(always)]
    pub(super) fn run_job(
        &self,
        stats: &Stats,
        job: Job,
        on_trace: impl FnOnce(Id, Trace),
        after_poll: impl FnOnce(Running<'_>),
    ) -> Option<Job> {
        // SAFETY: a runner polls on its thread's own stack. Only this scheduler's jobs reach its
        // queues, and `run` calls the closure before it gives the job up.
        let barrier = unsafe {
            stats.polled.set(&job);
            Barrier::assumed()
        };
        let ran = job.run(
            barrier,
            self.is_cancelling.get(),
            #[inline(always)]
            |running, trace| {
                stats.polled.clear();
                after_poll(running);
                if budget::is_spent() {
                    self.after_spent_budget(running, barrier);
                }
                if let Some(trace) = trace {
                    on_trace(running.id(), trace);
                }
            },
        );
        match ran {
            Ran::Woken(job) => return Some(job),
            Ran::Ended { was_pinned: true } => self.worker.pinned.add(-1),
            Ran::Ended { was_pinned: false } | Ran::Idle => {}
        }
        None
    }

    /// tokio has put the wake on a list that a later poll on this thread could hold up. So the job
    /// is queued at once, and if it is the only one, it waits for a look for I/O as it would there.
    #[cold]
    #[inline(never)]
    fn after_spent_budget(&self, running: Running<'_>, barrier: Barrier) {
        if self.is_on_shared_core() {
            running.wake(barrier);
            if self.worker.queue_depth() == 0 && self.parker.end_slice() {
                self.shared.request_maintenance();
            }
        }
    }

    /// Notes that the job is on this worker now.
    #[inline]
    pub(super) fn receive(&self, job: &mut Job) {
        let route = job.route();
        if route.is_background() {
            self.begin_background_poll();
            if route.stays_on(self.index) {
                return;
            }
        }
        debug_assert_ne!(route.place(), Place::Pinned);
        if route.worker().is_some() {
            self.shared.stats.moves.add(1);
        }
        job.set_route(route.to(Place::Anywhere, self.index));
    }
}
