//! Records polls and sleeps for a timeline.
//!
//! Each thread writes a log of its own, under a lock that only the end of the recording contends. A
//! wake is noted in the job's cell, and the poll that follows logs it.

mod hooks;
mod log;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

pub(crate) use self::hooks::note_new_request;
pub(super) use self::hooks::{NO_WORKER, RecordedPoll, RecordedShared};
pub(crate) use self::log::{Awake, Log, Poll, Row, RowKey};
use super::{RunnerShared, Scheduler};
use crate::job::JobRef;
use crate::sync::{Arc, Counter, Mutex, OsThread, Signal, ThreadToken};
use crate::tuning::RETRY;

/// The most events of a recording. They take 12 MB, and about as much JSON as a viewer can open.
pub(crate) const MOST_EVENTS: usize = 250_000;

/// The CPU's counter, where that is steady. It takes a third of the time of the system's clock.
static CLOCK: LazyLock<(quanta::Clock, u64)> = LazyLock::new(|| {
    let clock = quanta::Clock::new();
    let epoch = clock.raw();
    (clock, epoch)
});

crate::thread_local! {
    /// With the number of its recording.
    static LOG: RefCell<Option<(u64, Arc<Mutex<Log>>)>> = const { RefCell::new(None) };
}

#[derive(Default)]
pub(crate) struct Recorder {
    /// Unique in the process, or zero while nothing is recorded.
    number: Counter,
    logs: Mutex<Option<HashMap<u64, Arc<Mutex<Log>>>>>,
    /// How many more events may be kept. Logs take this in batches.
    room: AtomicUsize,
    one_at_a_time: Mutex<()>,
    closed: Signal,
}

/// Times are in nanoseconds, by [`now`].
pub(crate) struct Recording {
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) logs: Vec<Log>,
}

#[inline]
pub(crate) fn now() -> u64 {
    let (clock, epoch) = &*CLOCK;
    clock.delta_as_nanos(*epoch, clock.raw())
}

impl Recorder {
    /// Ends a recording early.
    pub(super) fn close(&self) {
        self.closed.notify();
    }

    #[inline]
    fn with_log(&self, write: impl FnOnce(&mut Log, &AtomicUsize)) {
        _ = LOG.try_with(|own| {
            let (mut own, number) = (own.borrow_mut(), self.number.get());
            if own.as_ref().is_none_or(|it| it.0 != number) {
                let log = self.log_of(ThreadToken::current(), OsThread::current());
                *own = log.map(|log| (number, log));
            }
            if let Some((_, log)) = &*own
                && let mut log = log.lock()
                && log.is_open
            {
                write(&mut log, &self.room);
            }
        });
    }

    #[cold]
    fn log_of(&self, token: ThreadToken, thread: OsThread) -> Option<Arc<Mutex<Log>>> {
        let mut logs = self.logs.lock();
        let logs = logs.as_mut().filter(|_| self.number.get() != 0)?;
        let new = || Arc::new(Mutex::new(Log::new(token.0, thread.id())));
        Some(logs.entry(token.0).or_insert_with(new).clone())
    }
}

impl Scheduler {
    /// Blocks for `duration`, or until the scheduler closes. `before` is called as it begins, and its
    /// result is given back.
    pub(crate) fn record<T>(
        &self,
        duration: Duration,
        before: impl FnOnce() -> T,
    ) -> (Recording, T) {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let recorder = &self.recorder;
        let _alone = recorder.one_at_a_time.lock();
        let (start, began, result) = (now(), Instant::now(), before());
        recorder.room.store(MOST_EVENTS, Relaxed);
        *recorder.logs.lock() = Some(HashMap::new());
        recorder.number.set(NEXT.fetch_add(1, Relaxed) as u64);
        self.set_recording(true);
        // Nothing notes the end of a poll that has begun already, so this thread looks for that.
        let mut earlier = self.polls_in_progress(start, start);
        earlier.retain(|it| it.runner.recorded.last_start.get() < start);
        while let Some(left) = duration.checked_sub(began.elapsed())
            && !self.is_closed()
        {
            (recorder.closed).wait(Some(if earlier.is_empty() {
                left
            } else {
                left.min(RETRY)
            }));
            let now = now();
            for ended in earlier.extract_if(.., |it| !it.goes_on(self, now)) {
                (ended.log.lock()).begin_with(ended.poll, ended.job.origin(), &recorder.room);
            }
        }
        self.set_recording(false);
        let end = now().max(start);
        for last in self.polls_in_progress(start, end) {
            (last.log.lock()).end_with(last.poll, last.job.origin(), &recorder.room);
        }
        for core in &self.tokio.cores.all {
            if let Some(length) = core.busy.awake_for()
                && let Some(log) = recorder.log_of(core.probe.token(), core.probe.thread())
            {
                log.lock()
                    .add_awake(Awake::until(end, length, true), &recorder.room);
            }
        }
        recorder.number.set(0);
        let logs = recorder.logs.lock().take().unwrap_or_default();
        // What is left in its place is closed.
        let logs = logs.values().map(|log| std::mem::take(&mut *log.lock()));
        let logs = logs.collect();
        (Recording { start, end, logs }, result)
    }

    /// The part of each from `start` to `end`.
    fn polls_in_progress(&self, start: u64, end: u64) -> Vec<InProgress> {
        let workers = self.workers.iter().map(|it| it.runner.clone()).enumerate();
        let backups = (self.backups().into_iter()).map(|it| (it.covering().unwrap_or(0), it));
        let describe = |(worker, runner): (usize, Arc<RunnerShared>)| {
            let (id, job) = (
                runner.stats.poll_id(),
                self.heaps.find(&runner.stats.polled)?,
            );
            let log = (self.recorder).log_of(runner.probe.token(), runner.probe.thread())?;
            let poll = Poll {
                start: runner.recorded.last_start.get().clamp(start, end),
                end,
                is_on_core: self.has_kept_core(&runner),
                ..Poll::of(job.id(), worker)
            };
            Some(InProgress {
                runner,
                id,
                job,
                log,
                poll,
            })
        };
        workers.chain(backups).filter_map(describe).collect()
    }

    /// Whether the runner's thread has one of tokio's cores, which `block_in_place` gives away.
    #[inline]
    fn has_kept_core(&self, runner: &RunnerShared) -> bool {
        let core = runner
            .stats
            .core()
            .and_then(|it| self.tokio.cores.all.get(it));
        core.is_some_and(|core| core.probe.token() == runner.probe.token())
    }
}

/// A poll that is cut by the start or the end of a recording.
struct InProgress {
    runner: Arc<RunnerShared>,
    id: u64,
    job: JobRef,
    log: Arc<Mutex<Log>>,
    poll: Poll,
}

impl InProgress {
    /// If so, it is known to have lasted until `now`.
    fn goes_on(&mut self, scheduler: &Scheduler, now: u64) -> bool {
        let goes_on = self.runner.stats.poll_id() == self.id;
        if goes_on {
            (self.poll.end, self.poll.is_on_core) = (now, scheduler.has_kept_core(&self.runner));
        }
        goes_on
    }
}
