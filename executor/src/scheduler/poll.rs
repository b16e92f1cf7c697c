//! The one path by which any thread polls a queued job.

use super::runner::Runner;
use crate::job::{Job, Place, Ran, Running};
use crate::reactor::Chooser;
use crate::tls::Barrier;

impl Runner {
    /// Polls the job once, and returns it if it is ready again.
    #[inline(always)]
    pub(super) fn poll(&self, job: Job, tokio: &Chooser<'_>) -> Option<Job> {
        self.poll_between(job, tokio, |_| (), |(), _| ())
    }

    /// As `poll`. `before` and `after` run in the poll's tokio context, and must not unwind.
    #[inline(always)]
    pub(super) fn poll_between<T>(
        &self,
        mut job: Job,
        tokio: &Chooser<'_>,
        before: impl FnOnce(&Job) -> T,
        after: impl FnOnce(T, Running<'_>),
    ) -> Option<Job> {
        self.end_search();
        let vitals = &self.shared.vitals;
        vitals.polls.add(1);
        if !job.route().is_routine_on(self.index) {
            self.receive(&mut job);
        }
        tokio.before_poll(|| job.origin().location());
        let prepared = before(&job);
        // SAFETY: a runner polls on its thread's own stack. Only this scheduler's jobs reach its
        // queues, and `run` calls the closure before it gives the job up.
        let barrier = unsafe {
            vitals.polled.set(&job);
            Barrier::assumed()
        };
        let ran = job.run(
            barrier,
            self.is_cancelling.get(),
            #[inline(always)]
            |running, trace| {
                vitals.polled.clear();
                after(prepared, running);
                tokio.after_poll(|| running.origin().location());
                if let Some(trace) = trace {
                    self.scheduler.traces.record(running.id(), trace);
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

    /// Notes that the job is on this worker now.
    #[inline]
    fn receive(&self, job: &mut Job) {
        let route = job.route();
        if route.is_background() {
            self.begin_background_poll();
            if route.stays_on(self.index) {
                return;
            }
        }
        debug_assert_ne!(route.place(), Place::Pinned);
        if route.worker().is_some() {
            self.shared.vitals.moves.add(1);
        }
        job.set_route(route.to(Place::Anywhere, self.index));
    }
}
