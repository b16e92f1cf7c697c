//! The monitor's backups: those that tokio's threads run, and those with threads of their own.

use std::io;

use super::Spawner;
use super::watcher::Trackers;
use crate::scheduler::{Duty, RunnerShared, Scheduler};
use crate::sync::{Arc, Mutex};

/// The monitor's end of one backup. Its thread, if it has one, stays until this is dropped: a child
/// process may have asked for a signal at its end.
pub(super) struct Backup {
    shared: Arc<BackupShared>,
    tracker: Trackers,
    pub(super) has_thread: bool,
}

struct BackupShared {
    scheduler: Arc<Scheduler>,
    runner: Arc<RunnerShared>,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Default)]
struct State {
    assignment: Option<(usize, Duty)>,
    /// Its thread has got through the application's hook.
    has_started: bool,
    is_retired: bool,
}

impl Backup {
    /// One for tokio's threads to run.
    pub(super) fn new(scheduler: &Arc<Scheduler>) -> Self {
        Self {
            shared: Arc::new(BackupShared {
                scheduler: scheduler.clone(),
                runner: Arc::default(),
                state: Mutex::default(),
            }),
            tracker: Trackers::default(),
            has_thread: false,
        }
    }

    pub(super) fn with_thread(mut self, spawn: &Spawner) -> io::Result<Self> {
        let shared = self.shared.clone();
        spawn(Box::new(move || shared.run()))?;
        self.has_thread = true;
        Ok(self)
    }

    /// The worker that it is to cover for.
    pub(super) fn assignment(&self) -> Option<(usize, Duty)> {
        self.shared.state.lock().assignment
    }

    /// The worker that it does cover for.
    pub(super) fn covering(&self) -> Option<usize> {
        self.shared.scheduler.covered_by(&self.shared.runner)
    }

    pub(super) fn is_starting(&self) -> bool {
        self.has_thread && !self.shared.state.lock().has_started
    }

    pub(super) fn parts(&mut self) -> (&RunnerShared, &mut Trackers) {
        (&self.shared.runner, &mut self.tracker)
    }

    pub(super) fn wake(&self) {
        self.shared.runner.signal.notify();
    }

    pub(super) fn assign(&self, assignment: Option<(usize, Duty)>) {
        let BackupShared {
            scheduler,
            runner,
            state,
        } = &*self.shared;
        if std::mem::replace(&mut state.lock().assignment, assignment) == assignment {
            return;
        }
        match self.has_thread {
            true => runner.interrupt(),
            false => scheduler.offer_cover(runner, assignment.map(|(worker, _)| worker)),
        }
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        self.assign(None);
        self.shared.state.lock().is_retired = true;
        self.shared.runner.interrupt();
    }
}

impl BackupShared {
    fn run(&self) {
        while let Some(worker) = self.await_assignment() {
            let duty = || match self.state.lock().assignment {
                Some((assigned, duty)) if assigned == worker => Some(duty),
                _ => None,
            };
            if self.scheduler.cover(worker, &self.runner, duty).is_break() {
                break;
            }
        }
    }

    fn await_assignment(&self) -> Option<usize> {
        loop {
            let mut state = self.state.lock();
            state.has_started = true;
            if state.is_retired || state.assignment.is_some() {
                return state.assignment.map(|(worker, _)| worker);
            }
            drop(state);
            self.runner.signal.wait(None);
        }
    }
}
