//! The jobs that a worker's own reactor wakes. They run on that worker, beside their sockets, unless
//! they would wait there for longer than a theft costs.

use std::cell::{Cell, OnceCell};
use std::time::{Duration, Instant};

use super::Worker;
use crate::job::{Id, Job, Kind, Running, Turn};
use crate::reactor::{Chooser, Depth, Polling};

/// About what it costs to wake another worker, and to move a task and its socket to that core.
pub(super) const THEFT: Duration = Duration::from_micros(50);
/// Two long jobs that are woken further apart than this are taken not to compete.
const RIVALRY: Duration = Duration::from_millis(100);
/// How many batches pass, after a look at the reactor has found nothing, until the next such look.
const BATCHES_AFTER_MISS: u8 = 16;

/// A *batch* is what one drive of the reactor wakes.
pub(super) struct Events {
    /// The mean nanoseconds of a poll for an event, with long ones counted as `THEFT`.
    mean_poll: Cell<u32>,
    /// The count of polls when the clock was last read, unless the worker has idled since.
    last_reading: Cell<Option<(u64, Instant)>>,
    /// That of the context in which this thread polls jobs.
    depth: OnceCell<Option<Depth>>,
    /// What the batch is expected to take. It is zero if the batch is empty.
    expected: Cell<Duration>,
    /// When the ring's kept jobs will have waited for too long.
    kept_until: Cell<Option<Instant>>,
    last_long_job: Cell<Option<(Id, Instant)>>,
    /// How many more jobs of the batch may have their next poll timed too, if they yield.
    follow_ups: Cell<u32>,
    /// Whether the batch came from a look that `expects_events` asked for.
    has_looked: Cell<bool>,
    batches_until_look: Cell<u8>,
}

impl Events {
    pub(super) fn new() -> Self {
        Self {
            mean_poll: Cell::new(THEFT.subsec_nanos()),
            last_reading: Cell::new(None),
            depth: OnceCell::new(),
            expected: Cell::default(),
            kept_until: Cell::new(None),
            last_long_job: Cell::new(None),
            follow_ups: Cell::new(0),
            has_looked: Cell::new(false),
            batches_until_look: Cell::new(0),
        }
    }
}

impl Worker {
    /// Begins a batch with `drive`, which returns the time at its end.
    pub(super) fn take_batch(&self, drive: impl FnOnce() -> Instant) -> Instant {
        self.events.expected.take();
        self.events.follow_ups.take();
        self.note_reading(drive())
    }

    /// Queues a job that this thread has woken from inside its reactor.
    #[inline(never)]
    pub(in crate::scheduler) fn push_event(&self, mut job: Job) {
        let (runner, events, route) = (&self.runner, &self.events, job.route());
        job.set_route(route.with_event(true));
        runner.worker.events.add(1);
        // Nobody watches the reactor during a poll, so two long jobs here would take turns on one core.
        if route.is_long() && self.has_rival(job.id()) {
            match runner.scheduler.hand_to_sleeper(runner.index, job) {
                Ok(()) => return,
                Err(kept) => job = kept,
            }
        }
        runner.unpark();
        events.follow_ups.update(|it| it.saturating_add(1));
        let length = match route.is_long() {
            true => THEFT,
            false => Duration::from_nanos(events.mean_poll.get().into()),
        };
        let wait = events.expected.replace(events.expected.get() + length);
        let kept = (runner.worker.next.fill(job)).or_else(|job| match wait < THEFT {
            true => self.keep(job),
            false => Err(job),
        });
        if let Err(job) = kept {
            events.kept_until.set(None);
            self.push_ring(job);
            runner.scheduler.sleepers.notify();
        }
    }

    /// For a long job: whether the last that this reactor woke was another, and is recent.
    fn has_rival(&self, job: Id) -> bool {
        let now = self.runner.now();
        let last = self.events.last_long_job.replace(Some((job, now)));
        last.is_some_and(|(other, then)| other != job && now < then + RIVALRY)
    }

    fn keep(&self, job: Job) -> Result<(), Job> {
        if self.queue.ring.len() == 0 {
            let until = self.runner.now() + 2 * THEFT;
            self.events.kept_until.set(Some(until));
        }
        self.queue.ring.push_kept(job)
    }

    /// Lets thieves have the kept jobs, if the polls before them have taken longer than expected.
    pub(super) fn release_late_events(&self, now: Instant) {
        let kept_until = &self.events.kept_until;
        if kept_until.get().is_some_and(|until| now >= until) {
            kept_until.set(None);
            if self.queue.ring.len() > 0 {
                self.runner.worker.ring.release();
                self.runner.scheduler.sleepers.notify();
            }
        }
    }

    /// For a worker that has run out of jobs: whether to look at its reactor once, before it looks
    /// at other workers or sleeps. Its own events are cheaper than theirs, and than a sleep.
    pub(super) fn expects_events(&self) -> bool {
        let (scheduler, events) = (&self.runner.scheduler, &self.events);
        events.last_reading.set(None);
        let has_looked = events.has_looked.take();
        if events.expected.take().is_zero() {
            if has_looked {
                events.batches_until_look.set(BATCHES_AFTER_MISS);
            }
            return false;
        }
        events.batches_until_look.update(|it| it.saturating_sub(1));
        let looks = scheduler.shared.len() == 0
            && (events.batches_until_look.get() == 0 || scheduler.work_waits());
        events.has_looked.set(looks);
        looks
    }

    /// Polls a job as any other, but times it, and watches its spawns.
    #[inline(never)]
    pub(super) fn poll_for_event(&self, job: Job, tokio: &Chooser<'_>) {
        let start = self.time_between_polls();
        let before = |job: &Job| self.watch_spawns(job, tokio);
        let after = |polling: Option<Polling<'_>>, running: Running<'_>| {
            let mut route = running
                .route()
                .with_long(self.time_poll(start))
                .with_event(false);
            if let Some(rotation) = polling.and_then(Polling::end)
                && route.turn() != Turn::Fixed
            {
                // An accept loop may also wait for a permit, or run out of budget.
                let is_loop = matches!(rotation.turn(), Turn::Next(_) | Turn::Rotating(_));
                route = route.with_turn(rotation.turn()).with_event(is_loop);
            }
            running.set_route(route);
        };
        let Some(mut job) = self.runner.poll_between(job, tokio, before, after) else {
            return;
        };
        // A handler may yield before it computes.
        if !job.route().is_long()
            && let Some(left) = self.events.follow_ups.get().checked_sub(1)
        {
            self.events.follow_ups.set(left);
            job.set_route(job.route().with_event(true));
        }
        self.requeue(job);
    }

    /// It reads the clock only if there has been a poll since the last reading.
    pub(super) fn time_between_polls(&self) -> Instant {
        match self.events.last_reading.get() {
            Some((polls, then)) if polls == self.runner.shared.vitals.polls.get() => then,
            _ => self.runner.now(),
        }
    }

    fn watch_spawns(&self, job: &Job, tokio: &Chooser<'_>) -> Option<Polling<'_>> {
        let (reactors, turn) = (&self.runner.scheduler.reactors, job.route().turn());
        // A green thread has guards, or even thread-locals, of its own.
        if turn == Turn::Fixed || !job.route().is(Kind::Task) {
            return None;
        }
        let rotation = tokio.rotation(&self.events.depth, job.origin().location(), turn)?;
        Some(rotation.begin_poll(reactors))
    }

    /// For the end of a poll. Returns whether it was long.
    fn time_poll(&self, start: Instant) -> bool {
        let now = self.note_reading(self.runner.now());
        let length = THEFT.min(now - start);
        (self.events.mean_poll).update(|mean| (7 * mean + length.subsec_nanos()).div_ceil(8));
        self.release_late_events(now);
        length == THEFT
    }

    fn note_reading(&self, now: Instant) -> Instant {
        let polls = self.runner.shared.vitals.polls.get();
        self.events.last_reading.set(Some((polls, now)));
        now
    }
}
