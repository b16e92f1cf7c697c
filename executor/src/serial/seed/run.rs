//! One seeded run: it follows each task, makes the choices, and keeps the history.

use std::collections::HashMap;
use std::panic::Location;

use fastrand::Rng;
use tokio::time::Instant;

use super::choices::{Mix, TURN};
use super::{Actor, Cause, Choice, End, History, Key, Name, RunOptions, Step};
use crate::frame::trace::Trace;
use crate::job::Job;
use crate::sync::{Arc, Mutex};

/// How much longer than others a background job waits. Under a seed it is merely slow.
const BACKGROUND_LAG: u64 = 16;

/// What a seed does to one poll.
#[derive(Clone, Copy, Default)]
pub(in crate::serial) struct Perturbation {
    pub(in crate::serial) budget: Option<u8>,
    pub(in crate::serial) forks_before_theft: Option<u8>,
}

/// What a run has to tell, besides its steps.
#[derive(Clone, Default)]
pub(crate) struct Findings {
    /// Tasks of tokio's have run that the seed could not reach.
    pub(crate) has_unreached_tasks: bool,
    /// The line at which the first of tokio's tasks has panicked.
    pub(crate) tokio_panic: Option<String>,
}

pub(crate) struct SeededRun {
    pub(crate) options: RunOptions,
    pub(crate) mix: Mix,
    state: Mutex<State>,
}

struct State {
    tasks: HashMap<Name, Task>,
    /// Whose step it is.
    current: Name,
    /// The one that takes the steps for now.
    worker: usize,
    history: History,
    start: Option<Instant>,
    /// The run has failed or ended, and further steps are of no interest.
    is_frozen: bool,
    findings: Findings,
    /// How many tokio has had, and the names of those that it has now.
    #[cfg(tokio_unstable)]
    tokio_tasks: (u64, HashMap<tokio::task::Id, Name>),
}

struct Task {
    actor: Arc<Actor>,
    key: Key,
    lag: u64,
    /// How many keys it has made of each kind.
    counts: [u64; Part::Count as usize],
    worker: Option<usize>,
    /// What its next step is to show.
    cause: Cause,
    choices: Vec<Choice>,
}

/// The series of keys that a task has. Each counts by itself, so that none shifts another.
#[derive(Clone, Copy)]
enum Part {
    Child,
    Lag,
    Wait,
    Worker,
    Budget,
    Theft,
    Draw,
    /// How many there are. It stays last.
    Count,
}

impl Task {
    fn next_key(&mut self, part: Part) -> Key {
        let count = &mut self.counts[part as usize];
        *count += 1;
        self.key.of(part as u64).of(*count)
    }
}

impl SeededRun {
    pub(crate) fn new(options: RunOptions) -> Self {
        let root = Key::default().of(options.seed.number);
        let this = Self {
            options,
            mix: Mix::new(&mut root.random()),
            state: Mutex::new(State {
                tasks: HashMap::new(),
                current: Name::Main,
                worker: 0,
                history: History::default(),
                start: None,
                is_frozen: false,
                findings: Findings::default(),
                #[cfg(tokio_unstable)]
                tokio_tasks: Default::default(),
            }),
        };
        for (part, name) in (0..).zip([Name::Main, Name::Tokio, Name::OtherThread]) {
            this.add(&mut this.state.lock(), name, root.of(part), None, None);
        }
        this
    }

    fn add<'a>(
        &self,
        state: &'a mut State,
        name: Name,
        key: Key,
        title: Option<&str>,
        line: Option<&'static Location<'static>>,
    ) -> &'a mut Task {
        let task = Task {
            actor: Arc::new(Actor {
                name,
                label: key.label(),
                title: title.map(Box::from),
                line,
            }),
            key,
            lag: 1,
            counts: Default::default(),
            worker: None,
            cause: Cause::Unknown,
            choices: Vec::new(),
        };
        state.tasks.insert(name, task);
        let lag = self.choose(state, name, Part::Lag, |it| self.mix.lag(it));
        let task = state.tasks.get_mut(&name).expect("it has just been added");
        if let Some(Choice::Lag(lag)) = lag {
            task.lag = lag;
        }
        task
    }

    /// Makes a choice for the next step of `name`.
    fn choose(
        &self,
        state: &mut State,
        name: Name,
        part: Part,
        draw: impl FnOnce(&mut Rng) -> Option<Choice>,
    ) -> Option<Choice> {
        let task = state.tasks.get_mut(&name)?;
        let key = task.next_key(part);
        let choice = self.draw(key, draw)?;
        if !state.is_frozen {
            state
                .history
                .note_choice(key.label(), choice, task.actor.label);
            task.choices.push(choice);
        }
        Some(choice)
    }

    fn draw(&self, key: Key, draw: impl FnOnce(&mut Rng) -> Option<Choice>) -> Option<Choice> {
        let only = self.options.seed.only.as_ref();
        (only.is_none_or(|only| only.contains(&key.label()))).then(|| draw(&mut key.random()))?
    }

    fn is_postponed(&self, task: &Task) -> bool {
        self.options.postponed.tasks.contains(&task.actor.label)
    }

    pub(crate) fn history(&self) -> History {
        self.state.lock().history.clone()
    }

    pub(crate) fn findings(&self) -> Findings {
        self.state.lock().findings.clone()
    }

    /// Ends the history here.
    pub(crate) fn freeze(&self) {
        self.state.lock().is_frozen = true;
    }
}

impl State {
    /// Who is calling, and in which step.
    fn caller(&self, is_participant: bool) -> (Name, Option<u64>) {
        if !is_participant {
            return (Name::OtherThread, None);
        }
        let step = (self.history.steps.back()).filter(|it| it.actor.name == self.current);
        (self.current, step.map(|it| it.number))
    }

    fn next_key(&mut self, name: Name, part: Part) -> Key {
        // A task that was overtaken can end in another's step.
        let name = Some(name).filter(|it| self.tasks.contains_key(it));
        let task = self.tasks.get_mut(&name.unwrap_or(Name::OtherThread));
        task.expect("that one never ends").next_key(part)
    }

    fn begin_step(&mut self, name: Name, worker: Option<usize>, now: Instant) {
        self.current = name;
        let Some(task) = self.tasks.get_mut(&name) else {
            return;
        };
        let last = std::mem::replace(&mut task.worker, worker);
        let step = Step {
            number: self.history.step_count() + 1,
            time: now - *self.start.get_or_insert(now),
            actor: task.actor.clone(),
            worker,
            moved_from: last.filter(|_| last != worker && name != Name::Tokio),
            cause: std::mem::take(&mut task.cause),
            choices: std::mem::take(&mut task.choices),
            end: End::Unknown,
            trace: None,
        };
        if !self.is_frozen {
            self.history.push(step);
        }
    }

    fn step_of(&mut self, name: Name) -> Option<&mut Step> {
        (self.history.steps.back_mut()).filter(|it| it.actor.name == name && !self.is_frozen)
    }
}

// Before a step.
impl SeededRun {
    /// Notes that `job`, or else the caller's future, has been spawned or woken. Returns false if it
    /// has woken itself. `is_participant` says that the calling thread is one that takes steps.
    pub(in crate::serial) fn note_ready(&self, job: Option<&Job>, is_participant: bool) -> bool {
        let (state, name) = (&mut *self.state.lock(), job.map_or(Name::Main, Name::of));
        let (waker, step) = state.caller(is_participant);
        if let Some(task) = state.tasks.get_mut(&name) {
            if let Cause::Unknown = task.cause {
                task.cause = if waker == name {
                    Cause::Yielded
                } else {
                    Cause::Woken(waker, step)
                };
            }
        } else if let Some(job) = job {
            let (key, origin) = (state.next_key(waker, Part::Child), job.origin());
            let task = self.add(state, name, key, origin.name(), Some(origin.location()));
            task.cause = Cause::Spawned(waker, step);
            if job.route().is_background() {
                task.lag *= BACKGROUND_LAG;
            }
        }
        waker != name
    }

    /// The logical time for which `name` waits, now that it is ready. `None` if it is postponed.
    pub(super) fn wait_of(&self, name: Name) -> Option<u64> {
        let state = &mut *self.state.lock();
        let wait = match self.choose(state, name, Part::Wait, |it| self.mix.wait(it)) {
            Some(Choice::Wait(wait)) => wait,
            _ => TURN,
        };
        let task = state.tasks.get(&name);
        (!task.is_some_and(|it| self.is_postponed(it)))
            .then(|| wait * task.map_or(1, |task| task.lag))
    }

    pub(super) fn period_of_visits(&self) -> u64 {
        TURN * self.state.lock().tasks[&Name::Tokio].lag
    }

    /// The worker for the next poll of `job`, which is free to go anywhere.
    pub(in crate::serial) fn worker_of(&self, job: &Job, workers: usize) -> usize {
        let state = &mut *self.state.lock();
        let last = state.worker;
        let draw = |random: &mut Rng| self.mix.worker(random, workers, last);
        if let Some(Choice::Worker(worker)) = self.choose(state, Name::of(job), Part::Worker, draw)
        {
            state.worker = worker;
        }
        state.worker
    }
}

// A step. Call these in tokio's context.
impl SeededRun {
    pub(in crate::serial) fn begin_poll(&self, name: Name, worker: Option<usize>) -> Perturbation {
        let (now, state) = (Instant::now(), &mut *self.state.lock());
        let mut perturbation = Perturbation::default();
        if let Some(Choice::Budget(left)) =
            self.choose(state, name, Part::Budget, |it| self.mix.budget(it))
        {
            perturbation.budget = Some(left);
        }
        if let Name::TokioTask(_) = name {
            let is_postponed = (state.tasks.get(&name)).is_some_and(|it| self.is_postponed(it));
            if is_postponed && state.history.step_count() < self.options.postponed.until {
                perturbation.budget = Some(0);
            }
        } else if let Some(Choice::Theft(before)) =
            self.choose(state, name, Part::Theft, Choice::theft)
        {
            perturbation.forks_before_theft = Some(before);
        }
        state.begin_step(name, worker, now);
        perturbation
    }

    pub(in crate::serial) fn end_poll(&self, name: Name, mut end: End, trace: Option<Trace>) {
        let state = &mut *self.state.lock();
        match state.tasks.get_mut(&name) {
            Some(_) if end == End::Returns && name != Name::Main => _ = state.tasks.remove(&name),
            Some(task) if end == End::Yields => task.cause = Cause::Yielded,
            Some(task) if end == End::Waits && matches!(task.cause, Cause::Yielded) => {
                end = End::Yields;
            }
            _ => {}
        }
        if let Some(step) = state.step_of(name) {
            step.trace = trace.map(Box::new);
            // One that goes on has caught its panic.
            if !step.has_panicked() || matches!(end, End::Waits | End::Yields) {
                step.end = end;
            }
        }
    }

    /// `has_tasks` says whether some may run that cannot be told apart.
    pub(in crate::serial) fn begin_visit(&self, worker: Option<usize>, has_tasks: bool) {
        let now = has_tasks.then(Instant::now);
        let state = &mut *self.state.lock();
        state.current = if has_tasks {
            Name::Tokio
        } else {
            Name::Drivers
        };
        state.findings.has_unreached_tasks |= has_tasks;
        if let Some(now) = now.filter(|_| state.step_of(Name::Tokio).is_none()) {
            state.begin_step(Name::Tokio, worker, now);
        }
    }

    /// For a panic hook.
    pub(in crate::serial) fn note_panic(&self, line: String, is_participant: bool) {
        let state = &mut *self.state.lock();
        let (name, _) = state.caller(is_participant);
        if let Some(step) = state.step_of(name) {
            step.end = End::Panics(Some(line.clone()));
        }
        if let Name::Tokio | Name::TokioTask(_) = name {
            state.findings.tokio_panic.get_or_insert(line.clone());
        }
        if !state.is_frozen {
            state.history.panics.insert(line);
        }
    }

    /// A new key of the caller's.
    pub(in crate::serial) fn next_key(&self, is_participant: bool) -> Key {
        let state = &mut *self.state.lock();
        state.next_key(state.caller(is_participant).0, Part::Draw)
    }

    /// Makes the choice that `key` stands for, within the step that is being taken.
    pub(crate) fn choose_now(
        &self,
        key: Key,
        draw: impl FnOnce(&mut Rng) -> Option<Choice>,
    ) -> Option<Choice> {
        let (choice, state) = (self.draw(key, draw)?, &mut *self.state.lock());
        if !state.is_frozen {
            let task = state
                .tasks
                .get(&state.current)
                .map_or(key.label(), |it| it.actor.label);
            state.history.note_choice(key.label(), choice, task);
        }
        if let Some(step) = state.step_of(state.current) {
            step.choices.push(choice);
        }
        Some(choice)
    }
}

// What tokio's hooks tell of its tasks.
#[cfg(tokio_unstable)]
impl SeededRun {
    pub(in crate::serial) fn tokio_spawns(
        &self,
        task: &tokio::runtime::TaskMeta<'_>,
        is_participant: bool,
    ) {
        let state = &mut *self.state.lock();
        let ((parent, step), (count, names)) =
            (state.caller(is_participant), &mut state.tokio_tasks);
        *count += 1;
        let name = Name::TokioTask(*count);
        names.insert(task.id(), name);
        let key = state.next_key(parent, Part::Child);
        self.add(state, name, key, None, Some(task.spawned_at()))
            .cause = Cause::Spawned(parent, step);
    }

    pub(in crate::serial) fn tokio_name(&self, task: tokio::task::Id) -> Option<Name> {
        self.state.lock().tokio_tasks.1.get(&task).copied()
    }

    pub(in crate::serial) fn tokio_poll_ends(&self, task: tokio::task::Id) {
        if let Some(name) = self.tokio_name(task) {
            self.end_poll(name, End::Waits, None);
        }
        self.state.lock().current = Name::Drivers;
    }

    pub(in crate::serial) fn tokio_task_ends(&self, task: tokio::task::Id) {
        let name = self.state.lock().tokio_tasks.1.remove(&task);
        if let Some(name) = name {
            self.end_poll(name, End::Returns, None);
        }
    }
}
