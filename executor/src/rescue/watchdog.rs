//! Watches a scheduler that runs one poll at a time, for a poll that blocks and for a deadlock.
//!
//! Its waits are long, because whatever it does depends on real time and so cannot be replayed.

use std::io::Write;
use std::mem;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use crate::bridge::has_sources;
use crate::scheduler::{Activity, AsSerial, Scheduler};
use crate::sync::{Arc, Probe};

const TICK: Duration = Duration::from_millis(20);
/// How long a poll keeps the others waiting: one that may block, any other in the kernel, and at all.
const MAY_BLOCK: Duration = Duration::from_millis(20);
const BLOCKED: Duration = Duration::from_secs(1);
const COMPUTING: Duration = Duration::from_secs(10);
/// How long a seeded run waits for threads that the runtime does not know, before it is a deadlock.
const SILENCE: Duration = Duration::from_secs(2);
/// When one that may yet be woken says what it has done so far.
const LONG_SILENCE: Duration = Duration::from_secs(10);

pub(crate) struct Watchdog {
    /// The threads of tokio's blocking pool, busy or not.
    blocking_threads: Arc<AtomicUsize>,
}

/// An activity that has not changed since it was first seen.
struct Spell {
    activity: Activity,
    since: Instant,
    /// The last reading of the running thread's CPU clock, and when that last moved.
    cpu: Option<(Option<Duration>, Instant)>,
    /// tokio's time when it began.
    clock: Option<tokio::time::Instant>,
    is_told: bool,
}

impl Watchdog {
    pub(crate) fn new(blocking_threads: Arc<AtomicUsize>) -> Self {
        Self { blocking_threads }
    }

    /// Returns at the end of the shutdown. `dump` lists the tasks.
    pub(crate) fn run(&self, scheduler: &Arc<Scheduler>, dump: impl Fn() -> String) {
        let serial = scheduler.as_serial().expect("only those have a watchdog");
        let begin = |activity| Spell {
            activity,
            since: Instant::now(),
            cpu: None,
            is_told: false,
            clock: matches!(activity, Activity::Parked { .. }).then(|| tokio_time(scheduler)),
        };
        let mut spell = begin(Activity::Resting);
        loop {
            let activity = serial.activity();
            if activity != spell.activity {
                spell = begin(activity);
            }
            let look_again = match activity {
                Activity::Drained { is_callers } => {
                    if !is_callers {
                        scheduler.tokio.stop(None);
                    }
                    return serial.close_if_drained();
                }
                Activity::Resting => None,
                Activity::Busy { .. } => Some(TICK),
                Activity::Running {
                    step,
                    may_block: true,
                    ..
                } => {
                    if spell.since.elapsed() >= MAY_BLOCK {
                        serial.overtake(step);
                    }
                    Some(TICK)
                }
                Activity::Running {
                    step,
                    thread,
                    is_urgent,
                    ..
                } => {
                    let limit = if is_urgent { MAY_BLOCK } else { BLOCKED };
                    if is_stuck(&serial.runner(thread).probe, &mut spell, limit) {
                        overtake(serial, step);
                    }
                    Some(TICK)
                }
                // A shutdown would stop tokio before that second is over.
                Activity::Held { .. } if scheduler.is_closed() => {
                    serial.release_clock();
                    Some(TICK)
                }
                Activity::Held { .. } => {
                    if spell.since.elapsed() >= BLOCKED
                        && serial.release_clock()
                        && serial.config().starts_paused
                    {
                        warn(
                            serial,
                            "a poll has blocked for a second, perhaps for a lock that a sleeper holds, so the paused clock goes on without it",
                        );
                    }
                    if spell.since.elapsed() >= LONG_SILENCE
                        && !mem::replace(&mut spell.is_told, true)
                    {
                        tell(
                            serial,
                            "waits for a poll that blocks, which holds a paused clock",
                        );
                    }
                    Some(TICK)
                }
                Activity::Parked { .. } if scheduler.is_closed() => None,
                Activity::Parked { .. } if serial.config().is_seeded && !serial.is_failing() => {
                    self.watch_silence(scheduler, &spell, &dump)
                }
                Activity::Parked { .. } => None,
            };
            let is_overseeing = scheduler.is_closed() && scheduler.oversee(serial.stalled_polls());
            match is_overseeing.then_some(TICK).or(look_again) {
                Some(limit) => scheduler.alarm.nap(limit),
                None => scheduler.alarm.doze(|| serial.activity() == activity),
            }
        }
    }

    /// Returns when to look again, if before something happens.
    fn watch_silence(
        &self,
        scheduler: &Arc<Scheduler>,
        spell: &Spell,
        dump: impl Fn() -> String,
    ) -> Option<Duration> {
        let (serial, silence) = (scheduler.as_serial()?, spell.since.elapsed());
        if silence < SILENCE {
            return Some(SILENCE - silence);
        }
        // A paused clock would have jumped to any timer by now, unless a blocking job kept it still.
        let is_final = spell.clock == Some(tokio_time(scheduler))
            && self.blocking_threads.load(SeqCst) == 0
            && scheduler.tokio.handle().and_then(has_sources) == Some(false)
            && serial.activity() == spell.activity;
        if is_final {
            serial.freeze_history();
            let cause =
                "nothing can run, no timer is set, and no socket or blocking job could change that";
            let report = format!("deadlock: {cause}\n{}", dump());
            if serial.has_blocked_poll() {
                tell(
                    serial,
                    &format!("may hang in a poll that blocks, after this {report}"),
                );
            }
            serial.fail(report);
        } else if silence >= LONG_SILENCE {
            tell(
                serial,
                "waits for a socket, a blocking job or real time, or is deadlocked",
            );
            return None;
        }
        Some(SILENCE)
    }
}

/// Prints what a seeded run that may never end is doing, and its last steps.
fn tell(serial: AsSerial<'_>, state: &str) {
    if let Some(history) = serial.history() {
        // Not `eprintln`: the test harness would hold the text back until the test ends.
        _ = writeln!(std::io::stderr(), "dunlin: a seeded run {state}; {history}");
    }
}

fn is_stuck(probe: &Probe, spell: &mut Spell, limit: Duration) -> bool {
    let cpu_time = probe.cpu_time();
    let (_, still_since) = *match &mut spell.cpu {
        Some(reading) if reading.0 == cpu_time => reading,
        reading => reading.insert((cpu_time, Instant::now())),
    };
    let is_blocked = still_since.elapsed() >= limit && probe.is_runnable() == Some(false);
    is_blocked || spell.since.elapsed() >= COMPUTING
}

fn tokio_time(scheduler: &Scheduler) -> tokio::time::Instant {
    let _current = scheduler.tokio.enter();
    tokio::time::Instant::now()
}

fn overtake(serial: AsSerial<'_>, step: u64) {
    let Some(job) = serial.overtake(step) else {
        return;
    };
    let culprit = job.map_or_else(
        || "the future of `block_on`, or one of tokio's tasks,".to_owned(),
        |job| format!("task {} {}", job.id(), job.origin()),
    );
    warn(
        serial,
        &format!("{culprit} has not returned from its poll, so other work goes on beside it"),
    );
}

fn warn(serial: AsSerial<'_>, stall: &str) {
    match serial.config().is_seeded {
        true => eprintln!("dunlin: {stall}, and the seed may not replay this run"),
        false => tracing::warn!("{stall}"),
    }
}
