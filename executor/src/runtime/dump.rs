//! Lists a runtime's tasks.
//!
//! A chain of frames belongs to its task, and only a poll can reach it through the futures that wrap
//! it. So a dump asks each task for one traced poll, and never reads a task's memory itself.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, Instant};

use super::start::Shared;
use crate::frame::trace::Chain;
use crate::job::{Id, JobRef, Kind, Place, Running};
use crate::scheduler::{Phase, RunnerShared, Scheduler, Vitals, current};

/// How long the dump waits for one more answer.
const PATIENCE: Duration = Duration::from_millis(50);

/// The tasks of a runtime at one moment. Print it with `{}`; the format is for people, and may change.
#[derive(Clone, Debug)]
pub struct Dump(String);

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a thread was doing when the dump began.
struct Activity {
    running: Option<Id>,
    progress: u64,
    phase: Phase,
}

impl Activity {
    fn of(scheduler: &Scheduler, vitals: &Vitals) -> Self {
        Self {
            progress: vitals.progress(),
            running: scheduler.heaps.find(&vitals.polled).map(|job| job.id()),
            phase: vitals.phase(),
        }
    }
}

struct Findings {
    /// Each job, and whether it was ready or running.
    jobs: Vec<(JobRef, bool)>,
    /// What each worker was doing, and whether it has been stuck in that ever since.
    workers: Vec<(Activity, bool)>,
    on_backups: Vec<Id>,
    chains: HashMap<Id, Vec<Chain>>,
}

impl Dump {
    pub(super) fn take(shared: &Shared) -> Self {
        let caller = Running::with(|running| running.map(Running::id));
        // Not `block_in_place`, which tokio refuses inside a `LocalSet`.
        current::while_blocked(|| {
            let _turn = shared.one_dump_at_a_time.lock();
            Self(Findings::gather(shared, caller).to_string())
        })
    }
}

impl Findings {
    fn gather(shared: &Shared, caller: Option<Id>) -> Self {
        let scheduler = &shared.scheduler;
        let activity = |runner: &RunnerShared| Activity::of(scheduler, &runner.vitals);
        let before = Vec::from_iter(scheduler.workers.iter().map(|it| activity(&it.runner)));
        let backups = scheduler.backups();
        let on_backups = backups
            .iter()
            .filter_map(|it| activity(it).running)
            .collect();
        let with_state = |job: JobRef| (job.clone(), job.is_busy());
        let mut jobs: Vec<_> = scheduler
            .heaps
            .live_jobs()
            .into_iter()
            .map(with_state)
            .collect();
        jobs.sort_unstable_by_key(|(job, _)| job.id());

        let can_answer =
            |job: &&JobRef| !job.route().is(Kind::Blocking) && Some(job.id()) != caller;
        let (chains, timed_out) = trace(
            scheduler,
            jobs.iter().map(|(job, _)| job).filter(can_answer),
        );

        let workers = scheduler
            .workers
            .iter()
            .zip(before)
            .map(|(worker, before)| {
                let vitals = &worker.runner.vitals;
                let is_still =
                    before.phase != Phase::Asleep && vitals.progress() == before.progress;
                let is_meant = vitals.wait().is_some() || vitals.is_computing();
                let is_stuck = is_still && !is_meant && (timed_out || worker.is_stalled());
                (before, is_stuck)
            });
        let workers = workers.collect();
        Self {
            jobs,
            workers,
            on_backups,
            chains,
        }
    }

    fn write_state(&self, f: &mut fmt::Formatter<'_>, job: &JobRef, was_busy: bool) -> fmt::Result {
        let route = job.route();
        match self
            .workers
            .iter()
            .position(|(activity, _)| activity.running == Some(job.id()))
        {
            Some(worker) => write!(f, "running on worker {worker}"),
            None if self.on_backups.contains(&job.id()) => {
                write!(f, "running on a backup thread")
            }
            None if route.is(Kind::Blocking) => write!(f, "with the pool for `spawn_blocking`"),
            None if was_busy => write!(f, "ready"),
            None => write!(f, "waiting"),
        }?;
        if route.is_background() {
            write!(f, ", in the background")?;
        }
        match (route.place(), route.worker()) {
            (Place::Pinned, Some(worker)) => writeln!(f, ", pinned to worker {worker}"),
            _ => writeln!(f),
        }
    }
}

/// Has each job polled once. Also returns whether some never were.
fn trace<'a>(
    scheduler: &Scheduler,
    jobs: impl Iterator<Item = &'a JobRef>,
) -> (HashMap<Id, Vec<Chain>>, bool) {
    let mut chains = HashMap::new();
    *scheduler.traces.lock() = Some(HashMap::new());
    let mut awaited: Vec<_> = jobs.inspect(|job| job.trace()).collect();
    let mut last_answer = Instant::now();
    while !awaited.is_empty() && last_answer.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_millis(1));
        let answers = scheduler.traces.lock().replace(HashMap::new());
        chains.extend(answers.into_iter().flatten());
        let unanswered = awaited.len();
        awaited.retain(|job| !job.is_finished() && !chains.contains_key(&job.id()));
        if awaited.len() < unanswered {
            last_answer = Instant::now();
        }
    }
    *scheduler.traces.lock() = None;
    (chains, !awaited.is_empty())
}

impl fmt::Display for Findings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (worker, (activity, is_stuck)) in self.workers.iter().enumerate() {
            let job = self
                .jobs
                .iter()
                .find(|(job, _)| Some(job.id()) == activity.running);
            let verb = if *is_stuck { "blocked in" } else { "running" };
            match (activity.phase, job) {
                (_, Some((job, _))) => writeln!(
                    f,
                    "worker {worker}: {verb} task {} {}",
                    job.id(),
                    job.origin()
                ),
                (Phase::Reactor, _) => writeln!(f, "worker {worker}: {verb} tokio's tasks"),
                _ => writeln!(f, "worker {worker}: idle"),
            }?;
        }
        for (job, was_busy) in &self.jobs {
            let kind = if job.route().is(Kind::Green) {
                "green thread"
            } else {
                "task"
            };
            write!(f, "{kind} {} {}: ", job.id(), job.origin())?;
            self.write_state(f, job, *was_busy)?;
            for chain in self.chains.get(&job.id()).into_iter().flatten() {
                writeln!(f, "    {chain}")?;
            }
        }
        Ok(())
    }
}
