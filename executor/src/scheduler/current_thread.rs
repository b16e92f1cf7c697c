//! What the current-thread flavour adds to a scheduler with one worker.
//!
//! The caller of `block_on` is tokio's only thread. It runs the worker in slices, and it is what
//! tasks are pinned to. Green threads can neither follow the runtime to another caller nor outlive
//! their thread, so for those the caller lends the worker to its home, and waits. If the home stalls,
//! the caller covers for it.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use super::role::Role;
use super::runner::Runner;
use super::threads::Afterwards;
use super::{Scheduler, Stage};
use crate::job::{Job, JoinHandle, Kind, Origin, Place, ReservedSlot, Work};
use crate::sync::{Arc, ThreadToken};
use crate::tls::stack::{self, NoSuspending};
use crate::tuning::RETRY;

impl Scheduler {
    #[inline(always)]
    pub(crate) fn is_current_thread(&self) -> bool {
        self.config.in_order.is_some()
    }

    /// Whether the caller of `block_on`, or the thread that drops the runtime, has tokio to itself.
    pub(crate) fn is_driven_by_caller(&self) -> bool {
        self.is_current_thread() && self.uses_tokio_threads()
    }

    /// Runs `future`, and the tasks with it unless another thread does that.
    pub(crate) fn drive<F: Future>(self: &Arc<Self>, future: std::pin::Pin<&mut F>) -> F::Output {
        let on_drive = || self.assert_may_run_pinned_tasks();
        Role::Caller(self.address()).during(|| self.tokio.drive(future, on_drive))
    }

    /// For a thread that is about to run the tasks.
    pub(crate) fn assert_may_run_pinned_tasks(&self) {
        assert!(
            self.may_run_pinned_tasks(),
            "`block_on` cannot run this current-thread runtime here: it has tasks from \
             `spawn_pinned` that are pinned to the thread that last ran it"
        );
    }

    /// Whether tasks have been pinned to this thread as the caller.
    pub(crate) fn is_pinned_caller(&self) -> bool {
        self.pinned_caller.get() == ThreadToken::current().0
    }

    /// False if tasks are pinned to another caller. No other thread may be running tasks.
    #[inline]
    pub(crate) fn may_run_pinned_tasks(&self) -> bool {
        let caller = self.pinned_caller.get();
        caller == 0
            || caller == ThreadToken::current().0
            || !self.has_pinned_task() && {
                self.pinned_caller.set(0);
                true
            }
    }

    #[cold]
    fn has_pinned_task(&self) -> bool {
        let found = self.heaps.scan(|job| {
            if job.seems_pinned_task() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        });
        found.is_some()
    }

    /// For the thread that runs the tasks, as it pins one.
    pub(super) fn note_pinned_task(&self) {
        self.pinned_caller.set(ThreadToken::current().0);
    }

    /// Spawns a task that is pinned to this thread from the start.
    ///
    /// # Safety
    ///
    /// The scheduler is of this flavour, and no other thread can ever drive it or shut it down.
    pub(crate) unsafe fn spawn_local<W: Work>(
        self: &Arc<Self>,
        work: W,
        origin: Origin,
    ) -> JoinHandle<W::Output> {
        // SAFETY: `reserve` passes the shape on to an allocator. `admit` keeps the job on this thread.
        let (mut job, handle) =
            unsafe { ReservedSlot::new(|shape| self.reserve(shape)).fill_local(work, origin) };
        job.set_route(job.route().to(Place::Pinned, 0));
        self.note_pinned_task();
        self.workers[0].pinned.add(1);
        self.note_ready(&mut job);
        // As in a `LocalSet`, it has no priority.
        self.submit(job);
        handle
    }

    /// For the caller: has the home run the worker, and returns when it has, or has stalled.
    pub(super) fn hand_to_home(self: &Arc<Self>) {
        let worker = &self.workers[0];
        self.call_home(0);
        if let Err(error) = self.start_monitor().and_then(|()| self.start_homes()) {
            if self.lacks_home.advance() == 0 {
                tracing::error!("cannot run green threads for now: {error}");
            }
            // The tasks behind it go on.
            worker
                .next
                .take()
                .into_iter()
                .for_each(|job| _ = worker.inbox.push(job, Place::Preferably));
            return self.home_released.wait(Some(RETRY));
        }
        while worker.handover.is_with_home() && !worker.is_stalled() {
            self.home_released.wait(None);
        }
    }

    /// The shutdown's part on the thread that drops the runtime, once every job has been aborted.
    pub(super) fn drop_tasks(self: &Arc<Self>, deadline: Option<Instant>) {
        // This may be a green thread, which a destructor must not carry off to another worker.
        let reason = &NoSuspending("while it shuts a runtime down");
        let left = || deadline.map(|it| it.saturating_duration_since(Instant::now()));
        let has_green_thread = || self.count_jobs([Kind::Green]) != [0];
        // First, because a task's destructor may wait for a green thread's.
        let has_driver = has_green_thread() && self.start_driver();
        loop {
            stack::forbidding(reason, || self.cover_here());
            if self.stage() == Stage::Drained && !has_driver {
                return self.tokio.stop(left());
            }
            // No other thread could drop such a task, whose wake may be on its way.
            let is_needed = || self.is_pinned_caller() && self.has_pinned_task();
            let is_late = left() == Some(Duration::ZERO);
            if (is_late || !is_needed()) && (has_driver || self.has_home(0) || has_green_thread()) {
                return if has_driver || self.start_driver() {
                    self.leave_to_home()
                } else {
                    self.tokio.stop(left())
                };
            }
            if is_late {
                return self.tokio.stop(left());
            }
            std::thread::sleep(RETRY);
        }
    }

    /// Has one more thread serve the timers and sockets of green threads' destructors, until the
    /// monitor ends the shutdown. Returns whether there were threads for that.
    fn start_driver(self: &Arc<Self>) -> bool {
        let drive = |this: &Arc<Self>| {
            this.tokio.drive_until_stop();
            this.tokio.stop(None);
            Afterwards::Exit
        };
        self.start_monitor().is_ok() && self.spawn_thread(None, drive).is_ok()
    }

    /// The home unwinds the green threads, and backups cover for it, as on the other flavour.
    fn leave_to_home(self: &Arc<Self>) {
        let inbox = &self.workers[0].inbox;
        let set_aside = inbox
            .bound
            .extract(|job| job.route().place() == Place::Anywhere);
        inbox.backlog.edit(|jobs| jobs.extend(set_aside));
        self.leave_tokio_threads();
        self.alarm.wake();
    }
}

/// Whether a runner of a current-thread runtime may poll a job.
#[must_use]
pub(super) enum Admission {
    Here,
    /// The caller and the home must change places.
    Elsewhere,
    /// It is pinned to a thread that will not come back.
    Never,
}

impl Runner {
    #[inline(always)]
    pub(super) fn admit(&self, job: &Job) -> Admission {
        let route = job.route();
        if route.is(Kind::Task) && !self.is_home.get() && !self.is_cancelling.get() {
            Admission::Here
        } else {
            self.admit_slowly(job)
        }
    }

    #[inline(never)]
    fn admit_slowly(&self, job: &Job) -> Admission {
        let (scheduler, route) = (&self.scheduler, job.route());
        let is_here = if route.is(Kind::Green) {
            let is_covered = self.is_backup && route.place() == Place::Anywhere;
            let is_dropping = self.is_cancelling.get() && scheduler.uses_tokio_threads();
            self.is_home.get() || !is_dropping && is_covered
        } else if self.is_home.get() && scheduler.uses_tokio_threads() {
            false
        } else if route.place() == Place::Pinned {
            return if scheduler.is_pinned_caller() {
                Admission::Here
            } else {
                Admission::Never
            };
        } else {
            true
        };
        if is_here {
            Admission::Here
        } else {
            Admission::Elsewhere
        }
    }

    #[cold]
    pub(crate) fn leak(&self, job: Job) {
        self.scheduler.count_leak();
        job.leak_pinned();
    }
}
