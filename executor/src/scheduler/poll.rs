//! What a worker does around one poll of a job.

use super::worker::Worker;
use crate::job::{Job, Place, Ran, Route, Running, contain};
use crate::tls::Barrier;

impl Worker {
    #[inline(always)]
    fn barrier(&self) -> Barrier {
        // SAFETY: a worker polls jobs on its thread's own stack.
        unsafe { Barrier::assumed() }
    }

    #[inline(always)]
    pub(super) fn run_job(&self, mut job: Job) {
        self.end_search();
        let vitals = &self.lane().vitals;
        vitals.polls.add(1);
        vitals.running.set(job.address() as u64);
        let ran = if job.route().is_routine_on(self.index) || self.receive(&mut job) {
            self.poll(job, |_| ())
        } else {
            self.poll_watched(job)
        };
        vitals.running.set(0);
        match ran {
            Ran::Woken(job) => self.requeue(job),
            Ran::Ended { was_pinned: true } => vitals.pinned.add(-1),
            Ran::Ended { was_pinned: false } | Ran::Idle => {}
        }
    }

    /// Notes that the job is on this worker now. Returns false if its poll must be watched.
    #[inline]
    fn receive(&self, job: &mut Job) -> bool {
        let route = job.route();
        if route.place() != Place::Pinned {
            let was_sent = route.place() != Place::Anywhere;
            if was_sent || route.worker().is_some_and(|last| last != self.index) {
                self.lane().vitals.moves.add(1);
            }
            job.set_route(route.to(Place::Anywhere, self.index));
        }
        let is_new = route.worker().is_none();
        !(route.is_watched() || is_new && self.scheduler.reactors.are_several())
    }

    #[inline(always)]
    fn poll(&self, job: Job, after_poll: impl FnOnce(Running<'_>)) -> Ran {
        job.run(self.barrier(), self.closing.get(), |running, chains| {
            if let Some(chains) = chains {
                self.scheduler.record_trace(running.id(), chains);
            }
            after_poll(running);
        })
    }

    /// Polls a job that may call `tokio::spawn`. See `reactor::spread`.
    #[inline(never)]
    fn poll_watched(&self, job: Job) -> Ran {
        let suspicion = job.route().suspicion();
        let watch = self
            .scheduler
            .reactors
            .watch(self.barrier(), self.reactor(), suspicion);
        let is_other = !std::ptr::eq(watch.chosen, self.reactor());
        let entered = is_other.then(|| watch.chosen.enter());
        self.poll(job, |running| {
            contain(|| drop(entered));
            let suspicion = watch.finish(suspicion);
            let route = running.route().with_suspicion(suspicion);
            running.set_route(route.with_watched(suspicion > Route::UNKNOWN));
        })
    }
}
