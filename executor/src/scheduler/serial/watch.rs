//! What a watchdog may see of a serial scheduler, and do to it. Higher floors decide when.

use super::permit::{Member, Mode};
use super::ready::Entry;
use super::{AsSerial, CALLER};
use crate::job::JobRef;
use crate::scheduler::{Phase, RunnerShared, StalledPolls};
use crate::sync::Arc;

/// Two of these are equal only if the scheduler has got nowhere in between.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    /// No thread has the permit, and the watchdog is rung or woken before that matters.
    Resting,
    /// This participant is in a step, and others could go on without it.
    Running {
        step: u64,
        thread: usize,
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

fn is_stalled(member: &Member) -> bool {
    member.is_overtaken && !member.is_waiting
}

impl AsSerial<'_> {
    pub(crate) fn activity(self) -> Activity {
        self.edit(|state| {
            let step = state.steps;
            let Some(thread) = state.holder else {
                return match state.mode {
                    Mode::Drained => Activity::Drained {
                        is_callers: self.config().is_current_thread && !state.is_left_to_watchdog,
                    },
                    _ => Activity::Resting,
                };
            };
            let (member, is_current_thread) =
                (&state.members[thread], self.config().is_current_thread);
            let vitals = &member.shared.vitals;
            // Read first: the thread changes its phase without this lock.
            let progress = vitals.progress();
            match state.is_parked {
                true if state.is_clock_held() => Activity::Held {
                    step: step - state.naps,
                },
                true if vitals.phase() == Phase::Asleep => Activity::Parked { step, progress },
                true => Activity::Busy { step },
                // Only a green thread could go on beside the caller of a current-thread runtime.
                false
                    if member.step.is_some()
                        || thread == CALLER
                            && is_current_thread
                            && !state.members[CALLER + 1].has_thread =>
                {
                    Activity::Busy { step }
                }
                false => Activity::Running {
                    step,
                    thread,
                    is_urgent: state.mode != Mode::Open || state.members.iter().any(is_stalled),
                    may_block: member.is_waiting || state.is_green_step && !self.config().is_seeded,
                },
            }
        })
    }

    /// Lets the others go on beside the holder, if it is still in `step`. Returns whether it was,
    /// and then the job that it polls, if any.
    pub(crate) fn overtake(self, step: u64) -> Option<Option<JobRef>> {
        let holder = |state: &super::State| state.holder.filter(|_| state.steps == step);
        let runner = self.edit(|state| Some(state.members[holder(state)?].shared.clone()))?;
        // First, for the poll may return as soon as the others go on.
        let job = self.scheduler.heaps.find(&runner.vitals.polled);
        self.edit(|state| holder(state).map(|_| state.overtake(self)))?;
        Some(job)
    }

    /// Lets a paused clock move, though polls block that have not said so. Returns whether any does.
    pub(crate) fn release_clock(self) -> bool {
        self.edit(|state| {
            let holders = (state.members.iter_mut()).filter(|it| is_stalled(it) && !it.is_awaiting);
            let holders = Vec::from_iter(holders);
            let has_any = !holders.is_empty();
            holders.into_iter().for_each(|it| it.is_awaiting = true);
            has_any
        })
    }

    /// Whether any poll blocks while the others go on. A failed run may then never end.
    pub(crate) fn has_blocked_poll(self) -> bool {
        self.edit(|state| state.members.iter().any(|it| it.is_overtaken))
    }

    pub(crate) fn stalled_polls(self) -> StalledPolls {
        let state = self.serial.state.lock();
        let stalled = (state.members.iter())
            .filter(|it| it.is_overtaken && it.shared.vitals.is_cancelling.get() == 0);
        StalledPolls {
            all: stalled.clone().count(),
            in_place: stalled.filter(|it| it.is_waiting).count(),
        }
    }

    /// The participant `thread`.
    pub(crate) fn runner(self, thread: usize) -> Arc<RunnerShared> {
        self.serial.state.lock().members[thread].shared.clone()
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

    /// Whether the caller has yet to panic after `fail`.
    pub(crate) fn is_failing(self) -> bool {
        self.edit(|state| state.deadlock.is_some())
    }

    /// Has the caller of `block_on` panic with `report`.
    pub(crate) fn fail(self, report: String) {
        self.edit(|state| {
            state.deadlock = Some(report);
            state.push(self, Entry::Main);
        });
    }

    /// Stops the history, so that it ends where the program did and not with a dump's polls.
    pub(crate) fn freeze_history(self) {
        (self.serial.history.as_ref()).inspect(|history| history.lock().freeze());
    }

    /// Lets go of the runtime, once no thread needs to be started any more.
    pub(crate) fn close_if_drained(self) {
        let is_drained = |state: &super::State| state.mode == Mode::Drained;
        let participants = self.edit(|state| is_drained(state).then(|| state.participants.take()));
        drop(participants);
    }
}
