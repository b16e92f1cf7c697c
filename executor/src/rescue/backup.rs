//! The monitor's backups: those that tokio's threads run, and those with threads of their own.

use std::io;

use super::watcher::Trackers;
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{RunnerShared, Scheduler};
use crate::sync::{Arc, Mutex};

/// The monitor's end of one backup. Its thread, if it has one, stays until this is dropped: a child
/// process may have asked for a signal at its end.
pub(super) struct Backup {
    scheduler: Arc<Scheduler>,
    pub(super) runner: Arc<RunnerShared>,
    pub(super) trackers: Trackers,
    /// The worker that it is to cover for.
    pub(super) assignment: Option<usize>,
    /// `None` if tokio's threads run it.
    thread: Option<Arc<Mutex<Instructions>>>,
}

#[derive(Default)]
struct Instructions {
    assignment: Option<usize>,
    /// The thread has got through the application's hook.
    has_started: bool,
    is_retired: bool,
}

impl Backup {
    pub(super) fn new(scheduler: &Arc<Scheduler>, has_thread: bool) -> io::Result<Self> {
        let (runner, thread) = (
            Arc::<RunnerShared>::default(),
            has_thread.then(Arc::default),
        );
        if let Some(instructions) = thread.clone() {
            let runner = runner.clone();
            scheduler.spawn_thread(None, move |scheduler| {
                serve(scheduler, &runner, &instructions)
            })?;
        }
        Ok(Self {
            scheduler: scheduler.clone(),
            runner,
            trackers: Trackers::default(),
            assignment: None,
            thread,
        })
    }

    pub(super) fn has_thread(&self) -> bool {
        self.thread.is_some()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.assignment.is_none() && self.runner.covering().is_none()
    }

    pub(super) fn is_starting(&self) -> bool {
        (self.thread.as_ref()).is_some_and(|it| !it.lock().has_started)
    }

    pub(super) fn assign(&mut self, worker: Option<usize>) {
        if std::mem::replace(&mut self.assignment, worker) == worker {
            return;
        }
        match &self.thread {
            Some(instructions) => {
                instructions.lock().assignment = worker;
                self.runner.interrupt();
            }
            None => self.scheduler.offer_cover(&self.runner, worker),
        }
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        self.assign(None);
        if let Some(instructions) = &self.thread {
            instructions.lock().is_retired = true;
            self.runner.interrupt();
        }
    }
}

fn serve(
    scheduler: &Arc<Scheduler>,
    runner: &Arc<RunnerShared>,
    instructions: &Mutex<Instructions>,
) -> Afterwards {
    instructions.lock().has_started = true;
    while !instructions.lock().is_retired {
        let Some(worker) = instructions.lock().assignment else {
            runner.signal.wait(None);
            continue;
        };
        let is_wanted = || instructions.lock().assignment == Some(worker);
        if scheduler.cover(worker, runner, is_wanted).is_break() {
            break;
        }
    }
    Afterwards::Exit
}
