//! How tokio's threads run the workers.
//!
//! A thread claims a worker for one slice, and releases it before it returns to tokio. So a socket's
//! event, a dunlin task and a library's task meet with no change of thread. No job is forgotten:
//!
//! 1. A free worker that has jobs has a `Call::Resume` on its way. Whoever gives it a job sees to
//!    that, or else whoever releases it.
//! 2. A job that any worker could take makes a call for help, if that can reach a thread. A slice
//!    withdraws its call, fences, and then looks for jobs. See `sleepers`.
//! 3. Before one of tokio's threads parks, it looks for such a job too.
//!
//! A slice may be held up behind one of tokio's tasks. So none counts as searching before it runs,
//! and none claims a worker before that.

use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use super::handover::Released;
use super::park::trim_frames;
use super::role::Role;
use super::runner::{Pause, Runner, step_unlimited};
use super::worker::Worker;
use super::{Phase, Scheduler, Stage};
use crate::bridge::{self, Call, Core, Next, Slice};
use crate::job::Job;
use crate::sync::atomic::fence;
use crate::sync::{Arc, ThreadToken};

impl Scheduler {
    pub(crate) fn run_slice(self: &Arc<Self>, call: Call, slice: &Slice<'_>) -> Next {
        let has_called = match call {
            Call::Resume(worker) => {
                let worker = self.workers[usize::from(worker)].handover.resume();
                return match worker {
                    Some(worker) => self.run_worker(worker, slice, false),
                    // A call for help may have been left to this slice, and nothing else would look.
                    None if self.is_current_thread() && self.work_waits() => self.help(slice),
                    None => Next::Done,
                };
            }
            Call::Help(worker) => &self.workers[usize::from(worker)].has_called,
            Call::HelpAny => &*self.has_called,
            Call::Search | Call::Nothing => return self.help(slice),
        };
        has_called.store(false, Relaxed);
        // loom cannot see this SeqCst fence: in the models, the end of a search or a park fences
        // again. A slice that returns early may go on with tokio's tasks, and do neither.
        fence(SeqCst);
        // The caller may have done the work itself by now.
        let is_needed = match call {
            Call::Help(worker) => {
                let worker = &self.workers[usize::from(worker)];
                !worker.handover.seems_free() || worker.has_job_for_any_thread()
            }
            _ => true,
        };
        // This core has jobs of its own, and one more slice would put its poll for I/O off.
        if !is_needed || slice.follows_yield() {
            return Next::Done;
        }
        self.help(slice)
    }

    fn help(self: &Arc<Self>, slice: &Slice<'_>) -> Next {
        let claim = |is_sure: bool| {
            let mut workers = self.nearest_first(slice.core).map(|it| &it.handover);
            workers.find_map(|it| (is_sure || it.seems_free()).then(|| it.claim())?)
        };
        if !self.uses_tokio_threads() {
            return Next::Done;
        }
        if let Some(worker) = claim(false) {
            return self.run_worker(worker, slice, true);
        }
        // Further calls would wake threads in vain. A release that the locks below miss sees this.
        self.sleepers.set_free(false);
        if let Some(worker) = claim(true) {
            self.sleepers.set_free(true);
            return self.run_worker(worker, slice, true);
        }
        self.cover_in_slice(slice)
    }

    fn nearest_first(&self, core: &Core) -> impl Iterator<Item = &Arc<super::WorkerShared>> {
        let (before, rest) = self.workers.split_at(core.index % self.workers.len());
        let last = &self.workers[core.worker.get() as usize];
        [last].into_iter().chain(rest).chain(before)
    }

    #[inline]
    fn run_worker(self: &Arc<Self>, worker: Box<Worker>, slice: &Slice<'_>, helps: bool) -> Next {
        let (runner, core) = (&worker.runner, slice.core);
        let (index, shared) = (runner.index, &self.workers[runner.index]);
        core.worker.set(index as u64);
        let pause = if self.may_run_here(runner) {
            Role::Worker(&worker).during(|| worker.run_slice(slice, helps))
        } else {
            Pause::Wait
        };
        let resume = Call::Resume(index as u16);
        let next = match pause {
            Pause::Continue | Pause::Close => Next::Continue(resume),
            Pause::Yield => Next::Yield(resume),
            Pause::Park | Pause::Wait | Pause::HandOver => Next::Done,
        };
        if next == Next::Done {
            runner.begin_idle();
        }
        let resumer = (next != Next::Done).then_some(core.index);
        match self.finish_release(index, shared.handover.release(worker, resumer)) {
            Released::Free if pause == Pause::HandOver && self.is_current_thread() => {
                self.hand_to_home();
                Next::Yield(resume)
            }
            Released::Free if pause == Pause::Park && shared.has_job_for_any_thread() => {
                Next::Continue(resume)
            }
            Released::Free => next,
            Released::ToHome | Released::Retired => Next::Done,
        }
    }

    #[inline]
    fn may_run_here(&self, runner: &Runner) -> bool {
        if self.is_closed() {
            if runner.must_close() {
                runner.stop_polling();
            }
            // The shutdown resumes every worker once the polls in progress are over.
            // On the current-thread flavour, this thread only drives tokio.
            if self.stage() == Stage::Polling || self.is_current_thread() {
                return false;
            }
        }
        self.may_run_pinned_tasks()
    }

    /// For a thread that has just released worker `index`.
    #[inline]
    pub(super) fn finish_release(&self, index: usize, released: Released) -> Released {
        match released {
            Released::ToHome => self.workers[index].runner.signal.notify(),
            Released::Free if self.is_closed() => self.close_if_free(index),
            Released::Free | Released::Retired => {}
        }
        if released == Released::Free {
            self.offer_to_tokio();
        }
        released
    }

    /// Lets calls for help reach tokio's threads again, now that there is something to claim.
    #[inline]
    pub(super) fn offer_to_tokio(&self) {
        if !self.sleepers.has_free() && self.uses_tokio_threads() {
            self.sleepers.set_free(true);
            fence(SeqCst);
            self.look_again();
        }
    }

    /// For a thread that is about to park in tokio.
    pub(crate) fn before_park(&self, core: &Core) {
        self.note_sleep(&core.busy, true);
        if let Some(now) = core.busy.stop() {
            trim_frames(now);
        }
        if self.is_current_thread() {
            return;
        }
        self.sleepers.set_core_parked(true);
        fence(SeqCst);
        // While polls are in progress at a shutdown, slices turn away from jobs.
        if self.uses_tokio_threads() && (!self.is_closed() || self.stage() > Stage::Polling) {
            if self.sleepers.has_free() && self.sleepers.lack_searcher() && self.work_waits() {
                self.tokio.call_here(core, Call::Search)
            } else {
                self.look_again()
            }
        }
    }

    /// Undoes `before_park`.
    pub(crate) fn after_park(&self) {
        if !self.is_current_thread() {
            self.sleepers.set_core_parked(false);
        }
    }

    /// The core that this thread has, if it is between slices or in one of tokio's tasks.
    #[inline]
    pub(super) fn idle_core(&self, role: Role<'_>) -> Option<&Core> {
        let is_in_slice = role.runner().is_some_and(|runner| runner.serves(self));
        (self.uses_tokio_threads() && !is_in_slice).then(|| self.tokio.cores.current())?
    }

    /// Queues a job at the worker that `core` has run last, if that is free and `admit` agrees.
    #[inline]
    pub(super) fn queue_on_core(
        &self,
        core: &Core,
        job: Job,
        admit: impl FnOnce(&Worker) -> bool,
    ) -> Result<(), Job> {
        let (index, mut refused) = (core.worker.get() as usize, None);
        let handover = &self.workers[index].handover;
        let needs_slice = handover.give(core.index, job, |worker, job| {
            if admit(worker) {
                worker.push_between_slices(job)
            } else {
                refused = Some(job);
            }
        })?;
        if needs_slice {
            self.tokio.call_here(core, Call::Resume(index as u16));
        }
        refused.map_or(Ok(()), Err)
    }

    /// Sees to it that worker `index`, which has been given a job, looks at its queues.
    pub(crate) fn resume(&self, index: usize) {
        let worker = &self.workers[index];
        if !self.uses_tokio_threads() {
            worker.runner.signal.notify();
        } else if worker.handover.is_free() {
            self.tokio.call(Call::Resume(index as u16));
        }
    }

    /// For the monitor: whether worker `index` has jobs, and no thread runs it.
    pub(crate) fn is_unattended(&self, index: usize) -> bool {
        let worker = &self.workers[index];
        self.uses_tokio_threads()
            && worker.handover.seems_free()
            && (worker.has_job_for_any_thread() || self.shared.len() > 0)
    }
}

impl Runner {
    /// Takes steps on one of tokio's threads: one, or if the slice may batch, until it is over.
    #[inline(always)]
    pub(super) fn run_slice(
        &self,
        slice: &Slice<'_>,
        step: impl Fn() -> ControlFlow<Pause>,
    ) -> Pause {
        self.move_to_this_thread(Some(slice.core));
        self.end_idle();
        self.shared.stats.set_phase(Phase::Jobs);
        // Behind a reference, so that the loop is compiled once.
        let steps: &dyn Fn() -> Pause = &|| {
            loop {
                if let ControlFlow::Break(pause) = step() {
                    return pause;
                }
                slice.renew_budget();
                if !slice.may_batch {
                    return Pause::Continue;
                }
            }
        };
        let pause = match self.is_cancelling.get() {
            // A destructor may block on one of tokio's tasks, which must not be in the LIFO slot.
            true if !slice.may_batch => Pause::Continue,
            true => loop {
                if let ControlFlow::Break(pause) = step_unlimited(&step) {
                    break pause;
                }
            },
            false => steps(),
        };
        self.end_search();
        self.restore_thread();
        self.shared.stats.set_phase(Phase::Asleep);
        pause
    }

    /// Runs `block`, while another thread has the core that this one had, if any. Otherwise a
    /// shutdown could not stop tokio's drivers, which `block` may be waiting on.
    pub(super) fn give_up_core<R>(&self, block: impl FnOnce() -> R) -> R {
        if self.shared.stats.core().is_none() || self.scheduler.is_current_thread() {
            return block();
        }
        if self.shared.probe.token() == ThreadToken::current() {
            let result = bridge::try_block_in_place(block);
            if !bridge::has_core() {
                // Or the monitor would take the rest of the slice for tokio's `block_in_place`.
                self.shared.stats.set_core(None);
            }
            return result;
        }
        let Some(hooks) = self.scheduler.green_hooks.get() else {
            return block();
        };
        let (mut block, mut result) = (Some(block), None);
        (hooks.block_in_place)(&self.shared.idle_locals, &mut || {
            result = block.take().map(|it| catch_unwind(AssertUnwindSafe(it)))
        });
        (result.expect("it calls its argument")).unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// For a job that is about to compute: lets other threads have any of tokio's tasks that it has
    /// woken.
    pub(super) fn flush_lifo_slot(&self) {
        let tokio = &self.scheduler.tokio;
        if self.shared.stats.is_first_flush()
            && let Some(core) = tokio.cores.current()
        {
            tokio.flush_lifo_slot(core);
        }
    }
}
