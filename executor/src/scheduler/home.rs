//! A worker's home: a thread of its own, for work that needs one thread for life.
//!
//! Whoever meets such work calls the home, which runs the worker until that is out of jobs and then
//! gives it back to tokio's threads. If those run no workers, it keeps the worker and sleeps with it.

use std::io;
use std::ops::ControlFlow;

use super::handover::{CallHome, Released, Retired};
use super::park::trim_frames;
use super::role::Role;
use super::runner::{Pause, Runner, step_unlimited};
use super::threads::Afterwards;
use super::worker::Worker;
use super::{Phase, Scheduler};
use crate::job::ignore_panic;
use crate::sync::{Arc, LOOM};

impl Scheduler {
    /// Has the home of worker `index` run it. The monitor starts the thread, because that calls the
    /// application, which a wake must not.
    pub(crate) fn call_home(&self, index: usize) {
        let worker = &self.workers[index];
        match worker.handover.call_home() {
            CallHome::Nothing => {}
            CallHome::StartThread => self.alarm.wake(),
            CallHome::Wake => worker.runner.signal.notify(),
            CallHome::Interrupt => worker.runner.request_maintenance(),
        }
    }

    /// Has only the homes run the workers from now on.
    pub(crate) fn leave_tokio_threads(&self) {
        self.on_tokio_threads.set(0);
        self.sleepers.set_free(false);
        (0..self.workers.len()).for_each(|index| self.call_home(index));
    }

    /// Whether the home of worker `index` has a thread.
    pub(crate) fn has_home(&self, index: usize) -> bool {
        self.workers[index].handover.has_home()
    }

    /// Starts the homes that have been called, and have no thread.
    pub(crate) fn start_homes(self: &Arc<Self>) -> io::Result<()> {
        self.workers
            .iter()
            .enumerate()
            .try_for_each(|(index, worker)| {
                (worker.handover)
                    .start_home(|| self.spawn_thread(Some(index), move |it| it.run_home(index)))
            })
    }

    /// The life of a home. It ends when the scheduler has drained.
    fn run_home(self: &Arc<Self>, index: usize) -> Afterwards {
        let (shared, mut afterwards) = (&self.workers[index], Afterwards::Exit);
        shared.handover.home_starts();
        shared.runner.request_maintenance();
        loop {
            let worker = match shared.handover.claim_at_home() {
                Ok(Some(worker)) => worker,
                Ok(None) => {
                    shared.runner.signal.wait(None);
                    continue;
                }
                Err(Retired) => return afterwards,
            };
            Role::Worker(&worker).during(|| worker.run_at_home());
            afterwards = worker.runner.afterwards.get();
            let released = shared.handover.release_at_home(worker);
            if self.finish_release(index, released) == Released::Free
                && (shared.has_job_for_any_thread() || self.shared.len() > 0)
            {
                self.resume(index);
            }
            self.home_released.notify();
        }
    }
}

impl Worker {
    fn run_at_home(&self) {
        let (runner, scheduler) = (&self.runner, &self.runner.scheduler);
        runner.move_to_this_thread(None);
        runner.is_home.set(true);
        runner.end_idle();
        runner.wake_up(Phase::Jobs);
        self.begin(None);
        if scheduler.uses_tokio_threads() && !scheduler.is_current_thread() {
            // It may have been called for help. If it has jobs, the end of the search passes that on.
            runner.try_start_search();
        }
        loop {
            match runner.run_steps(
                #[inline(always)]
                || self.step(),
            ) {
                Pause::Close => runner.close(),
                Pause::Park if !scheduler.uses_tokio_threads() => {
                    if runner.while_idle(|| self.park()).is_break() {
                        break;
                    }
                }
                Pause::Continue => {}
                _ if !scheduler.uses_tokio_threads() => self.begin(None),
                _ => break,
            }
        }
        runner.end_search();
        self.note_out_of_work();
        trim_frames(runner.now());
        runner.fall_asleep();
        runner.is_home.set(false);
        runner.begin_idle();
    }

    fn park(&self) {
        let runner = &self.runner;
        self.note_out_of_work();
        runner.park(|| {
            let (scheduler, is_open) = (&runner.scheduler, !runner.is_cancelling.get());
            let call =
                |hook| is_open.then(|| Role::Blocked(runner).during(|| scheduler.call_hook(hook)));
            call(&scheduler.config.hooks.on_park);
            runner.sleep(None);
            call(&scheduler.config.hooks.on_unpark);
        });
        self.begin(None);
    }
}

impl Runner {
    /// For a thread of dunlin's own: repeats `step` in tokio's context until it asks for a pause.
    #[inline(always)]
    pub(super) fn run_steps(&self, step: impl Fn() -> ControlFlow<Pause>) -> Pause {
        let mut pause = Pause::Continue;
        let mut run = || {
            self.scheduler.tokio.repeat(|| {
                if self.is_cancelling.get() {
                    step_unlimited(&step)
                } else {
                    step()
                }
                .map_break(|reason| pause = reason)
            });
        };
        // Leaving tokio's context panics if a pinned task has kept a guard of its own on top. Under
        // loom there is no such context, and a panic here is loom's verdict.
        if LOOM {
            run()
        } else {
            ignore_panic(run)
        }
        pause
    }
}
