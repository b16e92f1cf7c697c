//! Tells the application of stalls, through `tracing`, on a thread of its own.
//!
//! A subscriber may block, and on the very thing that the stuck worker waits for: a full pipe, say.

mod fold;
mod text;

use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use self::fold::Folder;
use self::text::{News, log};
use crate::job::ignore_panic;
use crate::rescue::Report;
use crate::scheduler::threads::{Afterwards, HELPER_STACK_SIZE, Threads};
use crate::sync::Arc;
use crate::tuning::PATIENCE;

/// Reports beyond this many are lost while the subscriber blocks.
const BACKLOG: usize = 256;
/// How often the counts of repeated stalls are logged.
const PERIOD: Duration = Duration::from_secs(10);

/// Its thread starts at the first report, and ends after this is dropped.
#[derive(Default)]
pub(crate) struct StallLog {
    /// Apart from the runtime's, which a shutdown waits for without a limit.
    threads: Arc<Threads>,
    reports: Option<SyncSender<Report>>,
    /// For when no thread can be had, for a shortage of threads must not go unreported.
    writer: Writer,
}

impl StallLog {
    pub(crate) fn send(&mut self, report: Report) {
        self.reports = self.reports.take().or_else(|| self.start());
        match &self.reports {
            Some(reports) => drop(reports.try_send(report)),
            None => self.writer.write(report),
        }
    }

    fn start(&self) -> Option<SyncSender<Report>> {
        let (sender, reports) = sync_channel(BACKLOG);
        let started = self
            .threads
            .spawn("dunlin-reporter", HELPER_STACK_SIZE, move || {
                Writer::default().write_all(&reports);
                Afterwards::Exit
            });
        started.ok().map(|()| sender)
    }
}

impl Drop for StallLog {
    /// The subscriber may be waiting for the thread that drops the runtime: for stdout's lock, say.
    fn drop(&mut self) {
        self.reports = None;
        self.threads.join(Some(Instant::now() + PATIENCE));
    }
}

/// Logs reports with their repeats folded, and the last counts when it is dropped.
#[derive(Default)]
struct Writer {
    folder: Folder,
    period_end: Option<Instant>,
}

impl Writer {
    fn write_all(mut self, reports: &Receiver<Report>) {
        loop {
            let left = (self.period_end).map_or(Duration::MAX, |end| end - Instant::now());
            match reports.recv_timeout(left) {
                Ok(report) => self.write(report),
                Err(RecvTimeoutError::Timeout) => self.end_period_if_due(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn write(&mut self, report: Report) {
        self.end_period_if_due();
        self.period_end
            .get_or_insert_with(|| Instant::now() + PERIOD);
        match report {
            Report::Began(stall) if self.folder.began(&stall) => log(&stall, News::Began),
            Report::Ended(stall, length) if self.folder.ended(&stall, length) => {
                log(&stall, News::Ended(length));
            }
            Report::Began(_) | Report::Ended(..) => {}
            Report::NoThread(error) => ignore_panic(|| {
                tracing::error!(
                    "cannot rescue a stalled worker, or start a worker's home, for now: {error}"
                );
            }),
        }
    }

    fn end_period_if_due(&mut self) {
        let now = Instant::now();
        if self.period_end.is_some_and(|end| now >= end) {
            self.period_end = self.folder.end_period(log).then_some(now + PERIOD);
        }
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.folder.end_period(log);
    }
}
