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
//! | `watch` | What a watchdog may see and do |

mod caller;
mod clock_hold;
mod history;
mod participant;
mod permit;
mod ready;
mod watch;

use std::io;
use std::sync::atomic::AtomicBool;

pub(super) use participant::Participant;
pub(crate) use participant::{tokio_parks, tokio_wakes};
pub(crate) use watch::Activity;

use self::history::History;
use self::permit::{Mode, State};
use self::ready::Entry;
use super::Scheduler;
use crate::job::Job;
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

/// What a serial scheduler needs from the runtime around it.
pub(crate) trait Participants: Send + Sync {
    /// Starts a thread that calls `body`, as `worker` if that is given.
    fn start(&self, worker: Option<usize>, body: super::threads::Body) -> io::Result<()>;
}

pub(crate) struct Serial {
    config: SerialConfig,
    state: Mutex<State>,
    /// `Some` in a seeded run.
    history: Option<Mutex<History>>,
    /// Whether a task has ever been pinned to the caller. Only the permit's holder touches it.
    has_pinned_task: AtomicBool,
}

impl Serial {
    pub(super) fn new(config: SerialConfig, seed: u64) -> Self {
        let seed = config.is_seeded.then_some(seed);
        Self {
            config,
            state: Mutex::new(State::new(seed, config.event_interval)),
            history: seed.map(|seed| Mutex::new(History::new(seed))),
            has_pinned_task: AtomicBool::new(false),
        }
    }
}

/// A scheduler that is serial.
#[derive(Clone, Copy)]
pub(crate) struct AsSerial<'a> {
    scheduler: &'a Arc<Scheduler>,
    serial: &'a Serial,
}

impl Scheduler {
    pub(crate) fn is_serial(&self) -> bool {
        self.serial.is_some()
    }

    #[inline]
    pub(crate) fn as_serial<'a>(self: &'a Arc<Self>) -> Option<AsSerial<'a>> {
        let serial = self.serial.as_deref()?;
        Some(AsSerial {
            scheduler: self,
            serial,
        })
    }

    pub(super) fn serial_queue_depth(&self) -> usize {
        (self.serial.as_ref()).map_or(0, |serial| serial.state.lock().ready.len())
    }
}

impl AsSerial<'_> {
    /// Call it once, before any job is made. `participants` is dropped at the drain.
    pub(crate) fn open(self, participants: Arc<dyn Participants>) {
        self.edit(|state| state.open(self, participants));
    }

    pub(crate) fn config(self) -> SerialConfig {
        self.serial.config
    }

    /// Queues a job that has been woken.
    #[inline(never)]
    pub(super) fn push(self, job: Job) {
        self.edit(|state| state.push(self, Entry::Job(job)));
    }

    /// Queues a new job, unless it comes too late.
    #[inline(never)]
    pub(in crate::scheduler) fn submit(self, job: Job) {
        let refused = self.edit(|state| {
            if state.mode != Mode::Open && self.scheduler.refuses(&job) {
                return Some(job);
            }
            state.push(self, Entry::Job(job));
            None
        });
        if let Some(job) = refused {
            self.scheduler.refuse(job);
        }
    }

    /// Has the next step chosen anew.
    pub(in crate::scheduler) fn notify(self) {
        self.edit(|state| state.notify(self));
    }

    /// The seed and the last steps, if this run has a seed.
    pub(crate) fn history(self) -> Option<String> {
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
