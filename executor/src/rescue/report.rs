//! Tells the application of stalls, through `tracing`, on a thread of its own.
//!
//! A subscriber may block, and on the very thing that the stuck worker waits for: a full pipe, say.

use std::io;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::time::{Duration, Instant};

use crate::job::{JobRef, ignore_panic};
use crate::scheduler::Phase;
use crate::scheduler::threads::{Afterwards, Threads};
use crate::sync::Arc;

/// Generous, because the application's subscriber runs on it.
pub(super) const STACK_SIZE: usize = 2 << 20;
/// Reports beyond this many are lost while the subscriber blocks.
const BACKLOG: usize = 256;
/// How long a shutdown waits for the last reports.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) enum Report {
    Stall {
        worker: usize,
        phase: Phase,
        job: Option<JobRef>,
    },
    NoThread(io::Error),
}

impl Report {
    fn emit(self) {
        ignore_panic(|| match self {
            Self::Stall {
                worker,
                job: Some(job),
                ..
            } => tracing::warn!(
                worker,
                task.id = %job.id(),
                task.name = job.origin().name(),
                task.spawned_at = %job.origin().location(),
                "worker {worker} has stalled: task {} {} has not returned from its poll",
                job.id(),
                job.origin(),
            ),
            Self::Stall {
                worker,
                phase: Phase::Reactor,
                ..
            } => tracing::warn!(
                worker,
                "worker {worker} has stalled in a task from `tokio::spawn`, which holds up its reactor",
            ),
            Self::Stall { worker, .. } => tracing::warn!(worker, "worker {worker} has stalled"),
            Self::NoThread(error) => {
                tracing::error!("cannot rescue a stalled worker for now: {error}");
            }
        });
    }
}

/// Its thread starts at the first report, and ends after this is dropped.
#[derive(Default)]
pub(super) struct Reporter {
    /// Apart from the runtime's, which a shutdown waits for without a limit.
    threads: Arc<Threads>,
    reports: Option<SyncSender<Report>>,
}

impl Reporter {
    pub(super) fn send(&mut self, report: Report) {
        self.reports = self.reports.take().or_else(|| self.start());
        match &self.reports {
            Some(reports) => drop(reports.try_send(report)),
            // A shortage of threads must not go unreported.
            None => report.emit(),
        }
    }

    fn start(&self) -> Option<SyncSender<Report>> {
        let (sender, reports) = sync_channel(BACKLOG);
        let started = self.threads.spawn("dunlin-reporter", STACK_SIZE, || {
            reports.into_iter().for_each(Report::emit);
            Afterwards::Exit
        });
        started.ok().map(|()| sender)
    }
}

impl Drop for Reporter {
    /// The subscriber may be waiting for the thread that drops the runtime: for stdout's lock, say.
    fn drop(&mut self) {
        self.reports = None;
        self.threads.join(Some(Instant::now() + PATIENCE));
    }
}
