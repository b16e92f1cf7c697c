//! Tells the application of stalls, through `tracing`, on a thread of its own.
//!
//! A subscriber may block, and on the very thing that the stuck worker waits for: a full pipe, say.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::time::{Duration, Instant};

use super::fold::{Folder, Serial};
use super::stall::{News, Stall};
use crate::job::ignore_panic;
use crate::scheduler::threads::{Afterwards, Threads};
use crate::sync::Arc;

/// Generous, because the application's subscriber runs on it.
pub(super) const STACK_SIZE: usize = 2 << 20;
/// Reports beyond this many are lost while the subscriber blocks.
const BACKLOG: usize = 256;
/// How long a shutdown waits for the last reports.
const PATIENCE: Duration = Duration::from_secs(1);

pub(super) enum Report {
    Began(Serial, Stall),
    Ended(Serial, Stall, Duration),
    NoThread(io::Error),
}

/// Logs reports with their repeats folded, and the last counts when it is dropped.
struct Log {
    start: Instant,
    folder: Folder,
}

impl Log {
    fn new() -> Self {
        Self {
            start: Instant::now(),
            folder: Folder::default(),
        }
    }

    fn write_all(mut self, reports: &Receiver<Report>) {
        loop {
            let due = self.folder.next_due().unwrap_or(Duration::MAX);
            match reports.recv_timeout(due.saturating_sub(self.start.elapsed())) {
                Ok(report) => self.write(report),
                Err(RecvTimeoutError::Timeout) => self.folder.flush(self.start.elapsed(), tell),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn write(&mut self, report: Report) {
        let (now, folder) = (self.start.elapsed(), &mut self.folder);
        folder.flush(now, tell);
        match report {
            Report::Began(serial, stall) => {
                if folder.began(now, serial, &stall) {
                    tell(&stall, News::Began);
                }
            }
            Report::Ended(serial, stall, length) => {
                if folder.ended(serial, &stall, length) {
                    tell(&stall, News::Ended(length));
                }
            }
            Report::NoThread(error) => {
                ignore_panic(|| {
                    tracing::error!(
                        "cannot rescue a stalled worker, or start a worker's home, for now: {error}"
                    )
                });
            }
        }
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.folder.flush(Duration::MAX, tell);
    }
}

fn tell(stall: &Stall, news: News) {
    ignore_panic(|| stall.log(news));
}

/// A stall that has been reported, and whose end has not.
pub(super) struct OpenStall {
    serial: Serial,
    stall: Stall,
    progress: u64,
    since: Duration,
}

/// Its thread starts at the first report, and ends after this is dropped.
#[derive(Default)]
pub(super) struct Reporter {
    /// Apart from the runtime's, which a shutdown waits for without a limit.
    threads: Arc<Threads>,
    reports: Option<SyncSender<Report>>,
    /// For when no thread can be had, for a shortage of threads must not go unreported.
    own_log: Option<Log>,
    stalls: Serial,
}

impl Reporter {
    /// Reports a thread that has been at `progress` ever `since`.
    pub(super) fn begin(&mut self, stall: Stall, progress: u64, since: Duration) -> OpenStall {
        self.stalls += 1;
        self.send(Report::Began(self.stalls, stall.clone()));
        OpenStall {
            serial: self.stalls,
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
            self.send(Report::Ended(over.serial, over.stall, now - over.since));
        }
    }

    pub(super) fn send(&mut self, report: Report) {
        self.reports = self.reports.take().or_else(|| self.start());
        match &self.reports {
            Some(reports) => drop(reports.try_send(report)),
            None => self.own_log.get_or_insert_with(Log::new).write(report),
        }
    }

    fn start(&self) -> Option<SyncSender<Report>> {
        let (sender, reports) = sync_channel(BACKLOG);
        let started = self.threads.spawn("dunlin-reporter", STACK_SIZE, move || {
            Log::new().write_all(&reports);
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
