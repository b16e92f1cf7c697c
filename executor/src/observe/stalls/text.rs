//! The text and the fields of a stall's report.

use std::fmt;
use std::time::Duration;

use crate::job::ignore_panic;
use crate::rescue::{Culprit, Stall, Task};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum News {
    Began,
    Ended(Duration),
    /// Stalls that were not told one by one, and the longest of them that has ended.
    Repeated(u64, Option<Duration>),
}

pub(super) fn task_of(stall: &Stall) -> Option<&Task> {
    match &stall.culprit {
        Culprit::Task(task) => Some(task),
        _ => None,
    }
}

pub(super) fn log(stall: &Stall, news: News) {
    let task = task_of(stall);
    let request = task.and_then(|task| task.request.as_ref());
    let (count, length) = match news {
        News::Began => (None, None),
        News::Ended(length) => (None, Some(length)),
        News::Repeated(count, longest) => (Some(count), longest),
    };
    ignore_panic(|| {
        tracing::warn!(
            worker = stall.worker,
            thread.id = stall.thread,
            task.id = task.map(|task| display(task.id)),
            task.name = task.and_then(|task| task.name.as_deref()),
            task.spawned_at = task.map(|task| display(task.line)),
            http.request.method = request.map(|request| display(&request.method)),
            url.path = request.map(|request| display(&request.path)),
            client.address = request.map(|request| display(&request.peer)),
            stall.count = count,
            stall.ms = length.map(|length| length.as_millis() as u64),
            "{}",
            fmt::from_fn(|f| describe(stall, news, f)),
        )
    });
}

fn describe(stall: &Stall, news: News, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let (worker, culprit) = (stall.worker, &stall.culprit);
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
