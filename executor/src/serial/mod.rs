//! A scheduler that runs one poll at a time: for virtual time and seeds.
//!
//! Its threads are *participants*: the caller of `block_on`, the workers, and backups for workers
//! that block. Only the one that has the *permit* runs. When its step is over it chooses the next,
//! and passes the permit to the thread that is to take it. A step is one poll, of a job or of the
//! caller's future, or one visit to a current-thread tokio.
//!
//! The permit parks in tokio only when nothing is ready, and only then does tokio advance a
//! paused clock.
//!
//! | File | Its job |
//! |---|---|
//! | `ready` | Which step comes next: in tokio's order, or as the seed says |
//! | `permit` | Which thread takes it |
//! | `participant` | A thread's loop, and what it does when it blocks |
//! | `caller` | `block_on` and the shutdown |
//! | `clock_hold` | Keeps a paused clock still for a future that runs without the permit |
//! | `history` | The last steps of a seeded run |
//! | `watchdog` | Goes on beside a poll that blocks, and finds deadlocks |

mod caller;
mod clock_hold;
mod history;
mod participant;
mod permit;
mod ready;
mod watchdog;

use std::any::Any;
use std::time::Instant;

pub(crate) use clock_hold::ClockHold;
pub(crate) use participant::{tokio_parks, tokio_wakes};
pub(crate) use watchdog::start_watchdog;

use self::history::History;
use self::participant::Participant;
use self::permit::{Mode, State};
use self::ready::Entry;
use crate::job::Job;
use crate::scheduler::{Dispatcher, Runner, RunnerShared, Scheduler};
use crate::sync::{Arc, Mutex};

/// The number of the participant that is in `block_on`. Worker `n` has the number `n + 1`.
const CALLER: usize = 0;

#[derive(Clone, Copy)]
pub(crate) struct SerialConfig {
    /// The caller runs the tasks. The one worker runs only green threads, whose stacks can neither
    /// follow the runtime to another caller nor outlive their thread.
    pub(crate) is_current_thread: bool,
    pub(crate) is_seeded: bool,
    pub(crate) starts_paused: bool,
    /// The most polls between two visits to tokio.
    pub(crate) event_interval: u32,
}

pub(crate) struct Serial {
    config: SerialConfig,
    state: Mutex<State>,
    /// `Some` in a seeded run.
    history: Option<Mutex<History>>,
}

impl Serial {
    pub(crate) fn new(config: SerialConfig, seed: u64) -> Self {
        let seed = config.is_seeded.then_some(seed);
        Self {
            config,
            state: Mutex::new(State::new(seed, config.event_interval)),
            history: seed.map(|seed| Mutex::new(History::new(seed))),
        }
    }

    fn of<'a>(&'a self, scheduler: &'a Arc<Scheduler>) -> AsSerial<'a> {
        let serial = self;
        AsSerial { scheduler, serial }
    }
}

impl Dispatcher for Serial {
    fn push(&self, scheduler: &Arc<Scheduler>, job: Job) {
        let owner = self.of(scheduler);
        owner.edit(|state| state.push(owner, Entry::Job(job)));
    }

    fn submit(&self, scheduler: &Arc<Scheduler>, job: Job) -> Option<Job> {
        let owner = self.of(scheduler);
        owner.edit(|state| {
            if state.mode != Mode::Open && scheduler.refuses(&job) {
                return Some(job);
            }
            state.push(owner, Entry::Job(job));
            None
        })
    }

    fn notify(&self, scheduler: &Arc<Scheduler>) {
        let owner = self.of(scheduler);
        owner.edit(|state| state.notify(owner));
    }

    fn begin_block(&self, runner: &Runner) {
        Participant::of(runner).begin_block();
    }

    fn end_block(&self, runner: &Runner) {
        Participant::of(runner).end_block();
    }

    fn shut_down(&self, scheduler: &Arc<Scheduler>, deadline: Option<Instant>) {
        self.of(scheduler).shut_down(deadline);
    }
}

/// A scheduler that is serial.
#[derive(Clone, Copy)]
pub(crate) struct AsSerial<'a> {
    scheduler: &'a Arc<Scheduler>,
    serial: &'a Serial,
}

impl<'a> AsSerial<'a> {
    pub(crate) fn of(scheduler: &'a Arc<Scheduler>) -> Option<Self> {
        let dispatcher: &dyn Any = scheduler.dispatcher()?;
        Some(dispatcher.downcast_ref::<Serial>()?.of(scheduler))
    }

    /// Call it once, before any job is made. The threads start at their first steps.
    pub(crate) fn open(self) {
        self.edit(|state| state.open(self));
    }

    pub(crate) fn config(self) -> SerialConfig {
        self.serial.config
    }

    pub(crate) fn queue_depth(self) -> usize {
        self.serial.state.lock().ready.len()
    }

    /// The backups, which take steps only while some poll blocks.
    pub(crate) fn backups(self) -> Vec<Arc<RunnerShared>> {
        let state = self.serial.state.lock();
        let is_needed = state.members.iter().any(|it| it.is_overtaken);
        let backups = state.members.iter().skip(self.scheduler.workers.len() + 1);
        (backups.filter(|_| is_needed).map(|it| it.shared.clone())).collect()
    }

    /// The thread that runs the green threads of a current-thread runtime.
    pub(crate) fn green_runner(self) -> Option<Arc<RunnerShared>> {
        let state = self.serial.state.lock();
        let member = state.members.get(CALLER + 1)?;
        (self.config().is_current_thread).then(|| member.shared.clone())
    }

    /// The seed and the last steps, if this run has a seed.
    fn history(self) -> Option<String> {
        Some(self.serial.history.as_ref()?.lock().to_string())
    }

    /// As `history`, but only the first call has it.
    pub(crate) fn take_history(self) -> Option<String> {
        let mut history = self.serial.history.as_ref()?.lock();
        (!std::mem::replace(&mut history.is_reported, true)).then(|| history.to_string())
    }

    /// Changes the state, and then wakes the thread that the change is for.
    #[inline]
    fn edit<R>(self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.serial.state.lock();
        let result = change(&mut state);
        let to_wake = state.to_wake.take();
        // A thread can find its step before the wake comes. That would then cut a later park short,
        // and the order of tokio's tasks depends on the number of parks.
        let _until_woken = self.config().is_seeded.then_some(state);
        if let Some(thread) = to_wake {
            thread.signal.notify();
        }
        result
    }
}
