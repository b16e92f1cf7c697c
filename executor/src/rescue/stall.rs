//! What the monitor says about stalls, to whoever logs them.

use std::panic::Location;
use std::time::Duration;
use std::{fmt, io};

use crate::job::{Id, JobRef, Request};
use crate::sync::OsThread;

pub(crate) enum Report {
    Began(Stall),
    Ended(Stall, Duration),
    NoThread(io::Error),
}

#[derive(Clone, Debug)]
pub(crate) struct Stall {
    /// Tells this stall from the others.
    pub(crate) number: u64,
    pub(crate) worker: usize,
    /// The system's number for the stuck thread.
    pub(crate) thread: Option<u64>,
    pub(crate) culprit: Culprit,
}

#[derive(Clone, Debug)]
pub(crate) enum Culprit {
    Task(Task),
    TokioTask,
    /// A hook, a waker or a destructor, say.
    Unknown,
}

/// A copy, so that no report keeps a task's cell.
#[derive(Clone, Debug)]
pub(crate) struct Task {
    pub(crate) id: Id,
    pub(crate) name: Option<Box<str>>,
    pub(crate) line: &'static Location<'static>,
    pub(crate) request: Option<Request>,
}

impl Task {
    pub(crate) fn of(job: &JobRef) -> Self {
        let origin = job.origin();
        Self {
            id: job.id(),
            name: origin.name().map(Box::from),
            line: origin.location(),
            request: origin.request(),
        }
    }
}

/// A stall that has been reported, and whose end has not.
pub(super) struct OpenStall {
    stall: Stall,
    progress: u64,
    since: Duration,
}

pub(super) struct Reporter {
    pub(super) send: Box<dyn FnMut(Report) + Send>,
    pub(super) stalls: u64,
}

impl Reporter {
    /// Reports a thread that has been at `progress` ever `since`.
    pub(super) fn begin(
        &mut self,
        (worker, thread, culprit): (usize, OsThread, Culprit),
        progress: u64,
        since: Duration,
    ) -> OpenStall {
        self.stalls += 1;
        let stall = Stall {
            number: self.stalls,
            worker,
            thread: thread.id(),
            culprit,
        };
        (self.send)(Report::Began(stall.clone()));
        OpenStall {
            stall,
            progress,
            since,
        }
    }

    /// Reports the end of a thread's stall, if it has one and has got further.
    pub(super) fn end_if_over(
        &mut self,
        open: &mut Option<OpenStall>,
        progress: u64,
        now: Duration,
    ) {
        if let Some(over) = open.take_if(|open| open.progress != progress) {
            (self.send)(Report::Ended(over.stall, now - over.since));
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
