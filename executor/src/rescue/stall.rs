//! One stall, as the log tells of it.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use crate::job::{Id, JobRef, Request};

#[derive(Clone, Debug)]
pub(super) struct Stall {
    pub(super) worker: usize,
    /// The system's number for the stuck thread.
    pub(super) thread: Option<u64>,
    pub(super) culprit: Culprit,
}

#[derive(Clone, Debug)]
pub(super) enum Culprit {
    Task(Task),
    TokioTask,
    /// A hook, a waker or a destructor, say.
    Unknown,
}

/// A copy, so that no report keeps a task's cell.
#[derive(Clone, Debug)]
pub(super) struct Task {
    pub(super) id: Id,
    pub(super) name: Option<Box<str>>,
    pub(super) line: &'static Location<'static>,
    pub(super) request: Option<Request>,
}

impl Task {
    pub(super) fn of(job: &JobRef) -> Self {
        let origin = job.origin();
        Self {
            id: job.id(),
            name: origin.name().map(Box::from),
            line: origin.location(),
            request: origin.request(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    Began,
    Ended(Duration),
    /// Stalls that were not told one by one, and the longest of them that has ended.
    Repeated(u64, Option<Duration>),
}

impl Stall {
    pub(super) fn task(&self) -> Option<&Task> {
        match &self.culprit {
            Culprit::Task(task) => Some(task),
            _ => None,
        }
    }

    pub(super) fn log(&self, news: News) {
        let task = self.task();
        let request = task.and_then(|task| task.request.as_ref());
        let (count, length) = match news {
            News::Began => (None, None),
            News::Ended(length) => (None, Some(length)),
            News::Repeated(count, longest) => (Some(count), longest),
        };
        tracing::warn!(
            worker = self.worker,
            thread.id = self.thread,
            task.id = task.map(|task| display(task.id)),
            task.name = task.and_then(|task| task.name.as_deref()),
            task.spawned_at = task.map(|task| display(task.line)),
            http.request.method = request.map(|request| display(&request.method)),
            url.path = request.map(|request| display(&request.path)),
            client.address = request.map(|request| display(&request.peer)),
            stall.count = count,
            stall.ms = length.map(|length| length.as_millis() as u64),
            "{}",
            fmt::from_fn(|f| self.describe(news, f)),
        );
    }

    fn describe(&self, news: News, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (worker, culprit) = (self.worker, &self.culprit);
        match news {
            News::Began => write!(f, "worker {worker} has stalled in {culprit}"),
            News::Ended(length) => {
                write!(f, "worker {worker} went on after {length:.0?} in {culprit}")
            }
            News::Repeated(count, longest) => {
                let stalls = if count == 1 { "stall" } else { "stalls" };
                write!(f, "{count} more {stalls}")?;
                if let Some(longest) = longest {
                    write!(f, " of up to {longest:.0?}")?;
                }
                write!(f, ", the last in {culprit}")
            }
        }
    }
}

impl fmt::Display for Culprit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let task = match self {
            Self::Task(task) => task,
            Self::TokioTask => return f.write_str("a task from `tokio::spawn`"),
            Self::Unknown => return f.write_str("code outside any task"),
        };
        write!(f, "task {} ", task.id)?;
        if let Some(name) = &task.name {
            write!(f, "{name:?} ")?;
        }
        write!(f, "spawned at {}", task.line)?;
        match &task.request {
            Some(request) => write!(f, ", serving {request}"),
            None => Ok(()),
        }
    }
}
