//! What a dump shows, as data.

use std::cmp::Reverse;
use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::time::Duration;

use super::gather::{self, Findings};
use crate::job::{Id, Kind};
use crate::sync::Arc;

/// Each task of a dump: those that run, then those that are ready, and then the oldest wait first.
/// It derefs to a slice.
#[derive(Clone, Debug)]
pub struct Tasks(Vec<Task>);

/// One task, green thread or blocking job.
#[derive(Clone, Debug)]
pub struct Task {
    id: Id,
    name: Option<Box<str>>,
    spawned_at: &'static Location<'static>,
    request: Option<Box<str>>,
    state: State,
    waited: Duration,
    is_green_thread: bool,
    trace: Trace,
}

/// What a task was doing when the dump began.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum State {
    /// A thread was in it.
    Running,
    /// It was waiting for a thread.
    Ready,
    /// It was waiting for a wake.
    Waiting,
}

/// Where a task waits. It prints as the lines under the task's entry, and is equal for tasks that
/// wait in one place. It is empty if the task was not asked, or had nothing to show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Trace(Option<Arc<str>>);

impl Tasks {
    pub(super) fn of(findings: &Findings) -> Self {
        let mut tasks = Vec::from_iter(findings.tasks.iter().map(Task::of));
        tasks.sort_by_key(|task| (task.state, Reverse(task.waited)));
        Self(tasks)
    }
}

impl Deref for Tasks {
    type Target = [Task];

    fn deref(&self) -> &[Task] {
        &self.0
    }
}

impl<'a> IntoIterator for &'a Tasks {
    type Item = &'a Task;
    type IntoIter = std::slice::Iter<'a, Task>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

impl Task {
    fn of(task: &gather::Task) -> Self {
        let (origin, text) = (task.job.origin(), task.place.as_ref().map(|it| &it.text));
        Self {
            id: task.id,
            name: origin.name().map(Box::from),
            spawned_at: origin.location(),
            request: task.request.as_ref().map(|it| it.to_string().into()),
            state: match task.state {
                gather::State::Waiting => State::Waiting,
                state if state.is_running() => State::Running,
                _ => State::Ready,
            },
            waited: task.age,
            is_green_thread: task.route.is(Kind::Green),
            trace: Trace(text.filter(|it| !it.is_empty()).cloned()),
        }
    }

    /// The same as its `JoinHandle`'s.
    pub fn id(&self) -> Id {
        self.id
    }

    /// What its builder was given.
    pub fn name(&self) -> Option<&str> {
        self.name.as_deref()
    }

    /// The line that spawned it.
    pub fn spawned_at(&self) -> &'static Location<'static> {
        self.spawned_at
    }

    /// The method, path and client of the request that it serves under `dunlin::hyper::serve`.
    pub fn request(&self) -> Option<&str> {
        self.request.as_deref()
    }

    /// Whether it was running, ready or waiting.
    pub fn state(&self) -> State {
        self.state
    }

    /// For one that waits, the real time since its last poll, to some tens of milliseconds.
    pub fn waiting_for(&self) -> Option<Duration> {
        (self.state == State::Waiting).then_some(self.waited)
    }

    /// Whether it has a stack of its own.
    pub fn is_green_thread(&self) -> bool {
        self.is_green_thread
    }

    /// Where it waits.
    pub fn trace(&self) -> &Trace {
        &self.trace
    }
}

impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0.as_deref().unwrap_or_default())
    }
}
