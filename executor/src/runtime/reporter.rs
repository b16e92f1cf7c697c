//! Runs the monitor's calls of `tracing` on a thread of their own.
//!
//! A subscriber may block, and on the very thing that the stuck worker waits for: a full pipe, say.

use std::sync::mpsc::{SyncSender, sync_channel};

use super::threads::{Afterwards, Threads};
use crate::job::contain;
use crate::sync::Arc;

/// Generous, because the application's subscriber runs on it.
pub(super) const STACK_SIZE: usize = 2 << 20;
/// Reports beyond this many are lost while the subscriber blocks.
const BACKLOG: usize = 256;

type Report = Box<dyn FnOnce() + Send>;

/// Its thread starts at the first report, and ends after this is dropped.
pub(super) struct Reporter {
    threads: Arc<Threads>,
    reports: Option<SyncSender<Report>>,
}

impl Reporter {
    pub(super) fn new(threads: Arc<Threads>) -> Self {
        Self {
            threads,
            reports: None,
        }
    }

    pub(super) fn send(&mut self, report: impl FnOnce() + Send + 'static) {
        self.reports = self.reports.take().or_else(|| self.start());
        match &self.reports {
            Some(reports) => drop(reports.try_send(Box::new(report))),
            // A shortage of threads must not go unreported.
            None => contain(report),
        }
    }

    fn start(&self) -> Option<SyncSender<Report>> {
        let (sender, reports) = sync_channel::<Report>(BACKLOG);
        let started = self.threads.spawn("dunlin-reporter", STACK_SIZE, || {
            reports.into_iter().for_each(contain);
            Afterwards::Exit
        });
        started.ok().map(|()| sender)
    }
}
