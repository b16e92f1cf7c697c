//! Cores that are held back until others are stuck.
//!
//! Only a thread with a core can poll for I/O, so tokio is built with a few more cores than there
//! are workers. One that is left free is woken in vain all the time. So a spare that is not wanted
//! blocks in a task: tokio then takes it to be busy, and leaves it alone.
//!
//! It cannot block in the hook that shows it to be out of work. tokio counts it as searching there,
//! and would wake no other core.
//!
//! Test: `a_core_that_blocks_in_a_task_leaves_the_others_working`.

use std::time::{Duration, Instant};

use super::{Core, Tokio, has_core};
use crate::sync::{Arc, Condvar, Mutex, MutexGuard};
use crate::tuning::LONG_COMPUTATION;

#[derive(Default)]
pub(super) struct Spares {
    /// The index of the first.
    first: usize,
    count: usize,
    state: Mutex<State>,
    /// For the cores that are held, and for those that wait for the start.
    wanted: Condvar,
    started: Condvar,
}

#[derive(Default)]
struct State {
    held: usize,
    /// How many should be free.
    wanted: usize,
    /// Until then, nothing but the tasks that hold the spares is queued.
    has_started: bool,
}

impl Spares {
    pub(super) fn new(first: usize, count: usize) -> Self {
        Self {
            first,
            count,
            ..Self::default()
        }
    }

    fn is_surplus(&self, core: &Core, state: &State) -> bool {
        core.index >= self.first && state.held + state.wanted < self.count
    }

    /// The wait is bounded, for a hook of the application's may be waiting for the build.
    fn await_start(&self, mut state: MutexGuard<'_, State>) {
        let start = Instant::now();
        while !state.has_started && state.held < self.count && start.elapsed() < LONG_COMPUTATION {
            state = self.started.wait(state, Some(LONG_COMPUTATION));
        }
        if !std::mem::replace(&mut state.has_started, true) {
            self.started.notify_all();
        }
    }
}

impl Tokio {
    /// Returns once every spare is held. Work that came sooner could keep them while it lasts.
    pub(crate) fn hold_spares(self: &Arc<Self>) {
        // Any core may get any of these, so the regular ones keep theirs until the spares have one.
        for this in vec![self.clone(); self.cores.all.len()] {
            self.spawn_helper(async move {
                let (spares, core) = (&this.cores.spares, this.cores.attach());
                match (core, spares.state.lock()) {
                    (_, state) if state.has_started => {}
                    (Some(core), state) if spares.is_surplus(core, &state) => {
                        this.hold(core, state)
                    }
                    (core, state) => {
                        if let Some(core) = core {
                            _ = core.busy.stop();
                        }
                        spares.await_start(state);
                        if let Some(core) = core {
                            this.cores.wake_up(core);
                        }
                    }
                }
            });
        }
        self.cores
            .spares
            .await_start(self.cores.spares.state.lock());
    }

    /// Frees `count` spares, and has the others held as they run out of work.
    pub(crate) fn want_spares(&self, count: usize) {
        let spares = &self.cores.spares;
        let mut state = spares.state.lock();
        let count = if self.is_stopping() {
            spares.count
        } else {
            count
        };
        if std::mem::replace(&mut state.wanted, count) < count || self.is_stopping() {
            spares.wanted.notify_all();
        }
    }

    /// For the park hook. The task goes to tokio's shared queue, and mostly to this core, which is
    /// the last to park. If another gets it, this one tries again when it has been woken next.
    pub(crate) fn hold_if_surplus(self: &Arc<Self>, core: &Core) {
        let spares = &self.cores.spares;
        let is_due = || {
            let state = spares.state.lock();
            state.has_started && spares.is_surplus(core, &state)
        };
        if core.index < spares.first || !is_due() {
            return;
        }
        let (this, at_park) = (self.clone(), (core.index, core.times_seen.get()));
        self.spawn_helper(async move {
            let spares = &this.cores.spares;
            let is_surplus = |core: &&Core| spares.is_surplus(core, &spares.state.lock());
            let Some(core) = this.cores.attach().filter(is_surplus) else {
                return;
            };
            let follows_park = (core.index, core.times_seen.get() - 1) == at_park;
            if !(follows_park && this.count_tasks() == 0 || wake_deferred_tasks()) {
                return this.outlive_child_processes();
            }
            let state = spares.state.lock();
            if spares.is_surplus(core, &state) {
                this.hold(core, state);
            }
        });
    }

    /// For a thread that has lost its core, which tokio would end once it has been idle for a while.
    /// A child process may have asked to die with it.
    fn outlive_child_processes(&self) {
        let spares = &self.cores.spares;
        let mut state = spares.state.lock();
        while !self.is_stopping() && has_child_process() {
            state = spares.wanted.wait(state, None);
        }
    }

    fn hold(&self, core: &Core, mut state: MutexGuard<'_, State>) {
        let (cores, spares) = (&self.cores, &self.cores.spares);
        state.held += 1;
        core.busy.stop();
        if !state.has_started && state.held == spares.count {
            spares.started.notify_all();
        }
        // There may be tasks in this core's queue. Another core steals those before it parks. If none
        // parks, all are so busy that they may never do that.
        let parks = || cores.all.iter().map(|it| it.busy.changes()).sum::<u64>();
        let others_work = (cores.all[..spares.first].iter()).all(|it| !it.is_asleep());
        let mut doubt = (state.has_started && others_work).then(|| (parks(), Instant::now()));
        while state.held + state.wanted <= spares.count {
            let left = doubt.map(|(_, since)| LONG_COMPUTATION.saturating_sub(since.elapsed()));
            if left != Some(Duration::ZERO) {
                state = spares.wanted.wait(state, left);
            } else if doubt.take().is_some_and(|(before, _)| before == parks()) {
                break;
            }
        }
        state.held -= 1;
        drop(state);
        cores.wake_up(core);
    }
}

/// Only Linux says, and only there can a process die with a thread.
fn has_child_process() -> bool {
    std::fs::read("/proc/thread-self/children").is_ok_and(|ids| !ids.is_empty())
}

/// Wakes the tasks that have yielded on this core, which no other could. Returns whether this thread
/// still has the core.
///
/// Test: `block_in_place_wakes_deferred_tasks_and_without_a_core_none_is_deferred`.
fn wake_deferred_tasks() -> bool {
    tokio::task::block_in_place(|| ());
    has_core()
}
