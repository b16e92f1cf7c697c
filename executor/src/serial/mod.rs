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
//! | `seed/` | What a seed decides, and the steps that came of it |
//! | `watchdog` | Goes on beside a poll that blocks, and finds deadlocks |

mod caller;
mod clock_hold;
mod participant;
mod permit;
mod ready;
pub(crate) mod seed;
mod watchdog;

use std::any::Any;
use std::io;
use std::time::Instant;

pub(crate) use clock_hold::ClockHold;
pub(crate) use participant::{tokio_parks, tokio_wakes};
pub(crate) use watchdog::{Texts, start_watchdog};

use self::participant::Participant;
use self::permit::{Failure, Mode, State};
use self::ready::Entry;
use self::seed::{Key, RunOptions, SeededRun};
use crate::job::Job;
use crate::scheduler::{Dispatcher, Role, Runner, RunnerShared, Scheduler};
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
    run: Option<Arc<SeededRun>>,
    built: Instant,
}

impl Serial {
    pub(crate) fn new(config: SerialConfig, seeded: Option<RunOptions>) -> Self {
        let run = seeded.map(|options| Arc::new(SeededRun::new(options)));
        Self {
            config,
            state: Mutex::new(State::new(run.clone(), config.event_interval)),
            run,
            built: Instant::now(),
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
        owner.note_ready(Some(&job));
        owner.edit(|state| state.push(owner, Entry::Job(job)));
    }

    fn submit(&self, scheduler: &Arc<Scheduler>, job: Job) -> Option<Job> {
        let owner = self.of(scheduler);
        owner.edit(|state| {
            if state.mode != Mode::Open && scheduler.refuses(&job) {
                return Some(job);
            }
            owner.note_ready(Some(&job));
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

    /// Call it once, before any job is made.
    pub(crate) fn open(self) {
        self.edit(|state| state.open(self));
    }

    /// Starts the first worker, which with the caller makes one thread that waits at any time, and so
    /// can start the watchdog. The others start at their first steps.
    pub(crate) fn start_first_worker(self) -> io::Result<()> {
        self.edit(|state| state.start_thread(self, CALLER + 1))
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

    fn is_participant(self) -> bool {
        Role::with(|role| role.runner().is_some_and(|it| it.serves(self.scheduler)))
    }

    /// Changes the state, and then wakes the thread that the change is for.
    #[inline]
    fn edit<R>(self, change: impl FnOnce(&mut State) -> R) -> R {
        let mut state = self.serial.state.lock();
        let result = change(&mut state);
        let (to_wake, to_dismiss) = (state.to_wake.take(), std::mem::take(&mut state.to_dismiss));
        // A thread can find its step before the wake comes. That would then cut a later park short,
        // and the order of tokio's tasks depends on the number of parks.
        let until_notified = self.config().is_seeded.then_some(state);
        match to_wake {
            Some(thread) => thread.signal.notify_then(|| drop(until_notified)),
            None => drop(until_notified),
        }
        to_dismiss.iter().for_each(|thread| thread.signal.notify());
        result
    }
}

// A run with a seed.
impl<'a> AsSerial<'a> {
    pub(crate) fn run(self) -> Option<&'a Arc<SeededRun>> {
        self.serial.run.as_ref()
    }

    /// Returns whether the run has a seed, and it is not the job, or else the caller's future, that
    /// has woken itself.
    fn note_ready(self, job: Option<&Job>) -> bool {
        (self.run()).is_some_and(|run| run.note_ready(job, self.is_participant()))
    }

    /// A new key of the task that calls this.
    pub(crate) fn next_key(self) -> Option<Key> {
        Some(self.run()?.next_key(self.is_participant()))
    }

    pub(crate) fn note_panic(self, line: String) {
        if let Some(run) = self.run() {
            run.note_panic(line, self.is_participant());
        }
    }

    /// Has `block_on` panic with `cause`, unless the run has failed already.
    pub(crate) fn fail(self, cause: String) {
        self.edit(|state| {
            if let Failure::None = state.failure {
                state.failure = Failure::Pending(cause);
                state.ready.queue_main();
                state.notify(self);
            }
        });
    }

    /// For a caller that has failed by itself. What follows from that is no further failure.
    pub(crate) fn note_failure(self) {
        self.edit(|state| state.failure = Failure::Raised);
    }

    pub(crate) fn has_failed(self) -> bool {
        self.edit(|state| !matches!(state.failure, Failure::None))
    }

    /// Panics if `fail` has been called, the first time.
    pub(crate) fn raise_failure(self) {
        let take = |state: &mut State| match &mut state.failure {
            Failure::Pending(cause) => {
                let cause = std::mem::take(cause);
                state.failure = Failure::Raised;
                Some(cause)
            }
            Failure::None | Failure::Raised => None,
        };
        if let Some(run) = self.run()
            && let Some(cause) = self.edit(take)
        {
            run.freeze();
            panic!("{cause}");
        }
    }
}
