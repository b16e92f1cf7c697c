//! The pool of backup threads.

use std::io;
use std::time::{Duration, Instant};

use super::Spawner;
use super::probe::Probe;
use super::watcher::Trackers;
use crate::scheduler::{Duty, RunnerShared, Scheduler};
use crate::sync::{Arc, Mutex};

/// How long an idle thread waits for another assignment.
const KEEP_ALIVE: Duration = Duration::from_secs(10);

/// The monitor's end of one thread. Dropping it lets the thread exit.
pub(super) struct Backup {
    shared: Arc<BackupShared>,
    tracker: Trackers,
}

#[derive(Default)]
struct BackupShared {
    runner: Arc<RunnerShared>,
    probe: Probe,
    state: Mutex<State>,
}

#[derive(Clone, Copy, Default)]
pub(super) struct State {
    /// The worker that it is to cover for.
    pub(super) assignment: Option<(usize, Duty)>,
    /// The worker that it does cover for.
    pub(super) covering: Option<usize>,
    /// It has got through the application's hook.
    pub(super) has_started: bool,
    pub(super) is_retired: bool,
}

impl Backup {
    pub(super) fn start(scheduler: &Arc<Scheduler>, spawn: &Spawner) -> io::Result<Self> {
        let shared = Arc::<BackupShared>::default();
        let (theirs, scheduler) = (shared.clone(), scheduler.clone());
        spawn(Box::new(move || theirs.run(&scheduler)))?;
        let tracker = Trackers::default();
        Ok(Self { shared, tracker })
    }

    pub(super) fn state(&self) -> State {
        *self.shared.state.lock()
    }

    pub(super) fn parts(&mut self) -> (&RunnerShared, &Probe, &mut Trackers) {
        (&self.shared.runner, &self.shared.probe, &mut self.tracker)
    }

    pub(super) fn wake(&self) {
        self.shared.runner.signal.notify();
    }

    /// Returns false if the thread has retired.
    pub(super) fn assign(&self, assignment: Option<(usize, Duty)>) -> bool {
        let mut state = self.shared.state.lock();
        if std::mem::replace(&mut state.assignment, assignment) != assignment {
            self.shared.runner.interrupt();
        }
        !state.is_retired
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        let mut state = self.shared.state.lock();
        (state.assignment, state.is_retired) = (None, true);
        self.shared.runner.interrupt();
    }
}

impl BackupShared {
    fn run(&self, scheduler: &Arc<Scheduler>) {
        self.probe.attach_to_this_thread();
        while let Some(worker) = self.await_assignment() {
            let duty = || match self.state.lock().assignment {
                Some((assigned, duty)) if assigned == worker => Some(duty),
                _ => None,
            };
            if scheduler.cover(worker, &self.runner, duty).is_break() {
                break;
            }
        }
        let mut state = self.state.lock();
        (state.covering, state.is_retired) = (None, true);
    }

    fn await_assignment(&self) -> Option<usize> {
        let end = Instant::now() + KEEP_ALIVE;
        loop {
            let (mut state, left) = (self.state.lock(), end - Instant::now());
            state.has_started = true;
            state.covering = state.assignment.map(|(worker, _)| worker);
            state.is_retired |= state.covering.is_none() && left.is_zero();
            if state.is_retired || state.covering.is_some() {
                return state.covering;
            }
            drop(state);
            self.runner.signal.wait(Some(left));
        }
    }
}
