//! Finds a runtime's tasks, and asks each where it waits.
//!
//! A chain of frames belongs to its task, and only a poll can reach it through the futures that wrap
//! it. So a dump asks each task for one traced poll, and never reads a task's memory itself.

use std::time::{Duration, Instant};

use super::fold::sample;
use super::place::Place;
use crate::bridge::Core;
use crate::frame::trace::Trace;
use crate::job::{Id, JobRef, Kind, Request, Route};
use crate::scheduler::{Phase, RunnerShared, Scheduler};
use crate::serial::AsSerial;
use crate::sync::{Arc, CachePadded, coarse_clock};
use crate::tuning::RETRY;

/// How long the dump waits for one more answer.
const ANSWER_TIMEOUT: Duration = Duration::from_millis(50);

pub(super) struct Findings {
    /// In the order of their ids.
    pub(super) tasks: Vec<Task>,
    pub(super) workers: Vec<ThreadState>,
    /// Each of tokio's cores that was in tokio's own tasks.
    pub(super) in_tokio: Vec<InTokio>,
    /// How many were asked, and not polled in time.
    pub(super) silent_tasks: usize,
    pub(super) tokio_tasks: usize,
    /// Not under a seed, where real time means nothing.
    pub(super) shows_ages: bool,
}

pub(super) struct Task {
    pub(super) job: JobRef,
    pub(super) id: Id,
    pub(super) route: Route,
    pub(super) state: State,
    pub(super) request: Option<Box<Request>>,
    /// For how long it had waited.
    pub(super) age: Duration,
    /// It is one of too many, and the sample has passed over it.
    pub(super) is_skipped: bool,
    pub(super) trace: Option<Arc<Trace>>,
    /// The text of that.
    pub(super) place: Option<Arc<Place>>,
}

/// What a task was doing when the dump began, in the order of their interest.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum State {
    StuckOnWorker(u16),
    OnWorker(u16),
    OnBackup,
    OnOtherThread,
    OnOwnThread,
    OnComputeThread,
    InBlockingPool,
    Ready,
    QueuedForBlockingPool,
    Waiting,
}

/// What a thread was doing when the dump began.
pub(super) struct ThreadState {
    pub(super) running: Option<Id>,
    pub(super) phase: Phase,
    /// It has got nowhere since.
    pub(super) is_stuck: bool,
    progress: u64,
}

pub(super) struct InTokio {
    pub(super) core: usize,
    pub(super) is_stuck: bool,
    pub(super) thread: Option<u64>,
}

impl InTokio {
    fn find_all(scheduler: &Scheduler, backups: &[Arc<RunnerShared>]) -> Vec<Self> {
        let runners = scheduler.workers.iter().map(|it| &it.runner).chain(backups);
        let in_slices = runners.filter(|it| it.stats.phase() == Phase::Jobs);
        let threads = Vec::from_iter(in_slices.map(|it| it.probe.token()));
        let cores = scheduler.tokio.cores.all.iter();
        let busy = cores
            .filter(|_| !scheduler.tokio.is_stopping())
            .filter(|it| !it.is_asleep() && !threads.contains(&it.probe.token()));
        let describe = |core: &CachePadded<Core>| Self {
            core: core.index,
            is_stuck: core.is_stuck.get() != 0,
            thread: core.probe.thread().id(),
        };
        busy.map(describe).collect()
    }
}

impl State {
    pub(super) fn is_running(self) -> bool {
        self < Self::Ready
    }
}

impl ThreadState {
    fn of(scheduler: &Scheduler, runner: &RunnerShared) -> Self {
        let stats = &runner.stats;
        Self {
            progress: stats.progress(),
            running: scheduler.heaps.find(&stats.polled).map(|job| job.id()),
            phase: stats.phase(),
            is_stuck: false,
        }
    }
}

impl Task {
    fn of(job: JobRef, now: u64) -> Self {
        let route = job.route();
        let state = match route.is(Kind::Blocking) {
            true if route.is_stolen() => State::OnComputeThread,
            true if route.is_started() => State::InBlockingPool,
            true => State::QueuedForBlockingPool,
            false if job.is_busy() => State::Ready,
            false => State::Waiting,
        };
        Self {
            id: job.id(),
            request: job.origin().request().map(Box::new),
            age: if state == State::Waiting {
                job.stamp().age(now)
            } else {
                Duration::ZERO
            },
            is_skipped: false,
            job,
            route,
            state,
            trace: None,
            place: None,
        }
    }

    fn is_away(&self) -> bool {
        self.trace.as_ref().is_some_and(|trace| trace.is_away)
    }

    fn owes_answer(&self) -> bool {
        (self.trace.is_none() || self.is_away()) && !self.job.is_finished()
    }
}

impl Findings {
    pub(super) fn gather(scheduler: &Arc<Scheduler>, caller: Option<Id>) -> Self {
        let _collecting = scheduler.traces.open();
        let thread_state = |runner: &RunnerShared| ThreadState::of(scheduler, runner);
        let workers = Vec::from_iter(scheduler.workers.iter().map(|it| thread_state(&it.runner)));
        let green_runner = AsSerial::of(scheduler).and_then(AsSerial::green_runner);
        let mut elsewhere = vec![
            (caller, State::OnOtherThread),
            (
                green_runner.and_then(|it| thread_state(&it).running),
                State::OnOtherThread,
            ),
        ];
        let backups = crate::observe::backups(scheduler);
        let in_tokio = InTokio::find_all(scheduler, &backups);
        elsewhere.extend(
            backups
                .iter()
                .map(|it| (thread_state(it).running, State::OnBackup)),
        );

        coarse_clock::advance_to(Instant::now());
        let (now, jobs) = (coarse_clock::read(), scheduler.heaps.live_jobs());
        let mut tasks = Vec::from_iter(jobs.into_iter().map(|job| Task::of(job, now)));
        tasks.sort_unstable_by_key(|task| task.id);
        sample(&mut tasks);
        let mut findings = Self {
            tasks,
            workers,
            in_tokio,
            silent_tasks: 0,
            tokio_tasks: scheduler.tokio.count_tasks(),
            shows_ages: scheduler.config.seed.is_none(),
        };
        findings.ask(scheduler, caller);
        for (id, state) in elsewhere {
            findings.set_state(id, state);
        }
        findings.judge_workers(scheduler);
        findings
    }

    pub(super) fn find(&self, id: Id) -> Option<usize> {
        self.tasks.binary_search_by_key(&id, |task| task.id).ok()
    }

    fn set_state(&mut self, id: Option<Id>, state: State) {
        if let Some(index) = id.and_then(|id| self.find(id)) {
            self.tasks[index].state = state;
        }
    }

    /// Has each task of the sample polled, and waits for as long as answers keep coming.
    fn ask(&mut self, scheduler: &Scheduler, caller: Option<Id>) {
        let can_answer = |task: &Task| {
            !task.is_skipped && !task.route.is(Kind::Blocking) && Some(task.id) != caller
        };
        let mut awaited =
            Vec::from_iter((0..self.tasks.len()).filter(|&it| can_answer(&self.tasks[it])));
        awaited.iter().for_each(|&it| self.tasks[it].job.trace());
        let mut last_answer = Instant::now();
        while !awaited.is_empty() {
            std::thread::sleep(RETRY);
            // Before the answers are taken, so that this thread's own delays cost no patience.
            let is_late = last_answer.elapsed() >= ANSWER_TIMEOUT;
            if self.take_answers(scheduler) {
                last_answer = Instant::now();
                continue;
            }
            awaited.retain(|&it| self.tasks[it].owes_answer());
            if is_late {
                break;
            }
            // A green thread that was on its own thread may have suspended since.
            let tasks = awaited.iter().map(|&it| &self.tasks[it]);
            (tasks.filter(|task| task.is_away())).for_each(|task| task.job.trace());
        }
        for task in awaited {
            if self.tasks[task].is_away() {
                self.tasks[task].state = State::OnOwnThread
            } else {
                self.silent_tasks += 1;
            }
        }
    }

    /// Returns whether any was news.
    fn take_answers(&mut self, scheduler: &Scheduler) -> bool {
        let mut has_news = false;
        for (id, trace) in scheduler.traces.take() {
            let Some(task) = self.find(id).map(|index| &mut self.tasks[index]) else {
                continue;
            };
            if task.trace.is_none() || task.is_away() && !trace.is_away {
                (task.trace, has_news) = (Some(trace), true);
            }
        }
        has_news
    }

    fn judge_workers(&mut self, scheduler: &Scheduler) {
        for (index, worker) in (0..=u16::MAX).zip(&scheduler.workers) {
            let (stats, before) = (&worker.runner.stats, &mut self.workers[usize::from(index)]);
            let is_still = before.phase != Phase::Asleep && stats.progress() == before.progress;
            let is_meant = stats.is_waiting() || stats.is_computing();
            let has_had_time = self.silent_tasks > 0 || worker.is_stalled();
            before.is_stuck = is_still && !is_meant && has_had_time;
            let state = if before.is_stuck {
                State::StuckOnWorker(index)
            } else {
                State::OnWorker(index)
            };
            let running = before.running;
            self.set_state(running, state);
        }
    }
}
