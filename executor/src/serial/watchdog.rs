//! The serial scheduler's monitor. It goes on beside a poll that blocks, and finds deadlocks.
//!
//! Its waits are long, because whatever it does depends on real time and so cannot be replayed.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::permit::{Failure, Member, Mode, State};
use super::seed::SeededRun;
use super::{AsSerial, CALLER};
use crate::bridge::has_sources;
use crate::rescue::{Sample, StallTracker};
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Phase, Scheduler, StalledPolls, context};
use crate::sync::{Arc, LOOM, OsThread, coarse_clock};
use crate::tuning::PATIENCE;

/// The time between two looks, and the least for which a poll that may block keeps the others waiting.
const TICK: Duration = Duration::from_millis(20);
/// How long a poll may compute, or a run that may yet be woken stays silent.
const LONG_WAIT: Duration = Duration::from_secs(10);

/// Two of these are equal only if the scheduler has got nowhere in between.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    /// No thread has the permit, and the watchdog is woken before that matters.
    Resting,
    /// A participant is in a step, and others could go on without it.
    Running {
        step: u64,
        thread: OsThread,
        /// It has said that it blocks, or it is a green thread with no seed to keep to.
        may_block: bool,
        /// There is no seed left to keep to: a poll has blocked without saying so, or the run is over.
        is_urgent: bool,
    },
    /// As `Running`, but nobody could.
    Busy { step: u64 },
    /// Nothing is ready, not even one of tokio's tasks, and no poll is in progress.
    Parked { step: u64, progress: u64 },
    /// Nothing is ready, and a paused clock waits for work that runs without the permit.
    Held { step: u64 },
    Drained {
        /// Whether the thread that has dropped the runtime stops tokio.
        is_callers: bool,
    },
}

/// What a higher floor writes for the watchdog.
#[derive(Clone, Copy)]
pub(crate) struct Texts {
    pub(crate) dump: fn(&Arc<Scheduler>) -> String,
    pub(crate) last_steps: fn(&SeededRun) -> String,
}

struct Watchdog<'a> {
    owner: AsSerial<'a>,
    texts: Texts,
    /// It has not changed since it was first seen.
    status: Status,
    since: Instant,
    tracker: StallTracker,
    /// tokio's time when the scheduler parked.
    clock: Option<tokio::time::Instant>,
    has_told: bool,
}

/// What outlasts a change of status.
struct Limits {
    /// For a run that is only a trial.
    deadline: Option<Instant>,
    /// tokio's time, and since when it has been that.
    clock: (tokio::time::Instant, Instant),
    has_told: bool,
}

impl Limits {
    fn new(owner: AsSerial<'_>) -> Self {
        let limit = owner.run().and_then(|run| run.options.time_limit);
        Self {
            deadline: limit.map(|limit| owner.serial.built + limit),
            clock: (tokio_time(owner.scheduler), Instant::now()),
            has_told: false,
        }
    }
}

pub(crate) fn start_watchdog(scheduler: &Arc<Scheduler>, texts: Texts) -> io::Result<()> {
    let this = scheduler.clone();
    // It may drop tokio's tasks, so it needs the stack of a thread that runs them.
    let stack_size = scheduler.config.stack_size;
    scheduler
        .threads
        .spawn("dunlin-watchdog", stack_size, move || {
            this.adopt_thread();
            let owner = AsSerial::of(&this).expect("only those have a watchdog");
            context::with_current(&this, || Watchdog::new(owner, texts, Status::Resting).run());
            Afterwards::Exit
        })
}

fn is_stalled(member: &Member) -> bool {
    member.is_overtaken && !member.is_waiting
}

impl<'a> Watchdog<'a> {
    fn new(owner: AsSerial<'a>, texts: Texts, status: Status) -> Self {
        Self {
            owner,
            texts,
            status,
            since: Instant::now(),
            tracker: StallTracker::default(),
            clock: matches!(status, Status::Parked { .. }).then(|| tokio_time(owner.scheduler)),
            has_told: false,
        }
    }

    /// Returns at the end of the shutdown.
    fn run(mut self) {
        let (owner, scheduler) = (self.owner, self.owner.scheduler);
        let mut limits = Limits::new(owner);
        loop {
            coarse_clock::advance_to(Instant::now());
            let status = owner.status();
            if let Status::Drained { is_callers } = status {
                if !is_callers {
                    scheduler.tokio.stop(None);
                }
                return;
            }
            if status != self.status {
                self = Self::new(owner, self.texts, status);
            }
            self.check_limits(&mut limits);
            let look_again = self.look();
            let is_overseeing = scheduler.is_closed() && scheduler.oversee(owner.stalled_polls());
            match is_overseeing.then_some(TICK).or(look_again) {
                Some(limit) => _ = scheduler.alarm.sleep_for(limit),
                None => scheduler.alarm.sleep_while(|| owner.status() == status),
            }
        }
    }

    /// For a seeded run that goes on for too long, although no one status does.
    fn check_limits(&self, limits: &mut Limits) {
        let (owner, now) = (self.owner, Instant::now());
        if !owner.config().is_seeded || owner.scheduler.is_closed() {
            return;
        }
        if let Some(deadline) = limits.deadline.filter(|&it| now > it) {
            owner.fail("the trial has taken too long".to_owned());
            if now > deadline + 2 * PATIENCE && !std::mem::replace(&mut limits.has_told, true) {
                self.tell(
                    "blocks as a failure is shrunk; to replay that, set DUNLIN_SEED to its seed",
                );
            }
        }
        let clock = tokio_time(owner.scheduler);
        if clock != limits.clock.0 || self.status == Status::Resting {
            limits.clock = (clock, now);
        } else if now > limits.clock.1 + LONG_WAIT
            && now < self.since + TICK
            && !std::mem::replace(&mut limits.has_told, true)
        {
            self.tell("has not moved its clock for long: some task is always ready, or a blocking job runs");
        }
    }

    /// Returns when to look again, if before something happens.
    fn look(&mut self) -> Option<Duration> {
        let (owner, length) = (self.owner, self.since.elapsed());
        let is_closed = owner.scheduler.is_closed();
        match self.status {
            Status::Running {
                step,
                may_block: true,
                ..
            } if length >= TICK => _ = owner.overtake(step),
            Status::Running {
                step,
                thread,
                is_urgent,
                ..
            } => {
                self.tracker.observe(length, Sample::awake(step), &thread);
                let limit = if is_urgent { TICK } else { PATIENCE };
                if self.tracker.blocked_for() >= limit || length >= LONG_WAIT {
                    self.overtake_and_warn(step);
                }
            }
            // A shutdown would stop tokio before the wait below is over.
            Status::Held { .. } if is_closed => _ = owner.release_clock(),
            Status::Held { .. } => {
                if length >= PATIENCE && owner.release_clock() && owner.config().starts_paused {
                    self.warn(
                        "a poll has blocked for a second, perhaps for a lock that a sleeper holds, \
                         so the paused clock goes on without it",
                    );
                }
                if length >= LONG_WAIT && !std::mem::replace(&mut self.has_told, true) {
                    self.tell("waits for a poll that blocks, which holds a paused clock");
                }
            }
            Status::Parked { .. } if owner.config().is_seeded && !is_closed => {
                return self.look_for_deadlock(length);
            }
            Status::Busy { .. } => {}
            Status::Resting | Status::Parked { .. } | Status::Drained { .. } => return None,
        }
        Some(TICK)
    }

    fn look_for_deadlock(&self, silence: Duration) -> Option<Duration> {
        // Threads that the runtime does not know get this long.
        let (owner, run) = (self.owner, self.owner.run()?);
        let (scheduler, limit) = (
            owner.scheduler,
            if run.options.expects_deadlock {
                TICK
            } else {
                2 * PATIENCE
            },
        );
        if owner.edit(|state| matches!(state.failure, Failure::Pending(_))) {
            return None;
        }
        if silence < limit {
            // A trial has its time limit to keep.
            return Some(run.options.time_limit.map_or(limit - silence, |_| TICK));
        }
        // A paused clock would have jumped to any timer by now, unless a blocking job kept it still.
        let is_final = self.clock == Some(tokio_time(scheduler))
            && scheduler.tokio.blocking_threads() == 0
            && scheduler.tokio.handle().and_then(has_sources) == Some(false)
            && owner.status() == self.status;
        if is_final {
            // So that the history ends where the program did, and not with the dump's polls.
            run.freeze();
            let cause =
                "nothing can run, no timer is set, and no socket or blocking job could change that";
            let report = format!("deadlock: {cause}\n{}", (self.texts.dump)(scheduler));
            if owner.edit(|state| state.members.iter().any(|it| it.is_overtaken)) {
                self.tell(&format!(
                    "may hang in a poll that blocks, after this {report}"
                ));
            }
            // A later `block_on` can deadlock too.
            owner.edit(|state| state.failure = Failure::None);
            owner.fail(report);
        } else if silence >= LONG_WAIT {
            self.tell("waits for a socket, a blocking job or real time, or is deadlocked");
            return None;
        }
        Some(limit)
    }

    fn overtake_and_warn(&self, step: u64) {
        let owner = self.owner;
        let holder = owner.edit(|state| Some(state.members[state.holder?].shared.clone()));
        // First, for the poll may return as soon as the others go on.
        let job = holder.and_then(|it| owner.scheduler.heaps.find(&it.stats.polled));
        if owner.overtake(step) {
            let culprit = job.map_or_else(
                || "the future of `block_on`, or one of tokio's tasks,".to_owned(),
                |job| format!("task {} {}", job.id(), job.origin()),
            );
            self.warn(&format!(
                "{culprit} has not returned from its poll, so other work goes on beside it"
            ));
        }
    }

    /// Prints what a seeded run that may never end is doing, and its last steps.
    fn tell(&self, state: &str) {
        if let Some(history) = self.owner.run().map(|run| (self.texts.last_steps)(run)) {
            // Not `eprintln`: the test harness would hold the text back until the test ends.
            _ = writeln!(io::stderr(), "dunlin: a seeded run {state}; {history}");
        }
    }

    fn warn(&self, stall: &str) {
        if self.owner.config().is_seeded {
            eprintln!("dunlin: {stall}, and the seed may not replay this run");
        } else {
            tracing::warn!("{stall}");
        }
    }
}

fn tokio_time(scheduler: &Scheduler) -> tokio::time::Instant {
    let _current = scheduler.tokio.enter();
    tokio::time::Instant::now()
}

impl AsSerial<'_> {
    /// Most seeded runs are over before a watchdog's first look, and its thread would be a fifth of
    /// their cost. So it starts only after a tick. Returns when to call this again.
    pub(super) fn start_watchdog_if_due(self) -> Option<Duration> {
        match TICK.checked_sub(self.serial.built.elapsed()) {
            _ if LOOM => None,
            None => self.scheduler.start_monitor().err().map(|_| TICK),
            left => left,
        }
    }

    /// For the thread that drops the runtime: the shutdown needs a watchdog unless it ends at once.
    pub(super) fn watch_shutdown(self, deadline: Option<Instant>) {
        let limit = deadline
            .into_iter()
            .fold(self.serial.built + TICK, Instant::min);
        if LOOM || limit <= Instant::now() || !self.scheduler.threads.join(Some(limit)) {
            _ = self.scheduler.start_monitor();
        }
    }

    fn status(self) -> Status {
        self.edit(|state| {
            let step = state.steps;
            let Some(thread) = state.holder else {
                return match state.mode {
                    Mode::Drained => Status::Drained {
                        is_callers: self.config().is_current_thread && !state.is_left_to_watchdog,
                    },
                    _ => Status::Resting,
                };
            };
            let (member, is_current_thread) =
                (&state.members[thread], self.config().is_current_thread);
            let stats = &member.shared.stats;
            // Read first: the thread changes its phase without this lock.
            let progress = stats.progress();
            match state.is_parked {
                true if state.is_clock_held() => Status::Held {
                    step: step - state.waits,
                },
                true if stats.phase() == Phase::Asleep => Status::Parked { step, progress },
                true => Status::Busy { step },
                // Only a green thread could go on beside the caller of a current-thread runtime.
                false
                    if member.step.is_some()
                        || thread == CALLER
                            && is_current_thread
                            && !state.members[CALLER + 1].has_thread =>
                {
                    Status::Busy { step }
                }
                false => Status::Running {
                    step,
                    thread: member.shared.probe.thread(),
                    is_urgent: state.mode != Mode::Open || state.members.iter().any(is_stalled),
                    may_block: member.is_waiting || state.is_green_step && !self.config().is_seeded,
                },
            }
        })
    }

    /// Lets the others go on beside the holder, if it is still in `step`. Returns whether it was.
    fn overtake(self, step: u64) -> bool {
        let is_in_step = |state: &State| state.holder.is_some() && state.steps == step;
        self.edit(|state| is_in_step(state).then(|| state.overtake(self)).is_some())
    }

    /// Lets a paused clock move, though polls block that have not said so. Returns whether any does.
    fn release_clock(self) -> bool {
        self.edit(|state| {
            let holders = (state.members.iter_mut()).filter(|it| is_stalled(it) && !it.is_awaiting);
            let holders = Vec::from_iter(holders);
            let has_any = !holders.is_empty();
            holders.into_iter().for_each(|it| it.is_awaiting = true);
            has_any
        })
    }

    fn stalled_polls(self) -> StalledPolls {
        let state = self.serial.state.lock();
        let stalled = (state.members.iter())
            .filter(|it| it.is_overtaken && it.shared.stats.is_cancelling.get() == 0);
        StalledPolls {
            all: stalled.clone().count(),
            in_place: stalled.filter(|it| it.is_waiting).count(),
        }
    }
}
