//! What a viewer draws for a recording: a track for each thread, and one more for each that stalls.

use std::collections::BTreeSet;
use std::iter::once;

use super::Timeline;
use super::json::{self, Object, micros};
use crate::job::Wake;
use crate::scheduler::recorder::{Log, MOST_EVENTS, Poll};

/// The tracks that are no thread's. A thread's has the system's number for it, which is smaller.
const NOTES: u64 = 1 << 30;
const OTHER_THREADS: u64 = NOTES + 1;
const FIRST_STALL: u64 = NOTES + 2;

fn track_of(log: &Log) -> u64 {
    log.thread.unwrap_or(log.token)
}

#[derive(Clone, Copy)]
struct Tracks<'a> {
    logs: &'a [Log],
    start: u64,
    /// Where the first log stops, for a picture with some threads missing would mislead.
    end: u64,
}

pub(super) fn events(timeline: &Timeline) -> impl Iterator<Item = Object> {
    let (recording, full_since) = (&timeline.recording, timeline.full_since());
    let tracks = Tracks {
        logs: &recording.logs,
        start: recording.start,
        end: full_since.unwrap_or(recording.end),
    };
    let full = full_since.into_iter().flat_map(move |time| {
        let (name, end) = ("not shown: the buffer was full", tracks.time(recording.end));
        [
            json::track(NOTES, "recording"),
            json::span(
                (NOTES, tracks.time(time)),
                end,
                "full",
                name,
                Object::default(),
            ),
        ]
    });
    let stalled = BTreeSet::from_iter(timeline.stalls.iter().map(|it| it.thread));
    let stalled = (stalled.into_iter())
        .map(|it| json::track(FIRST_STALL + it, &format!("stalls of thread {it}")));
    let stalls = timeline.stalls.iter().map(move |it| {
        let start = (FIRST_STALL + it.thread, tracks.time(it.start));
        let details = Object::default()
            .with("in", it.stall.culprit.to_string())
            .with("worker", it.stall.worker);
        json::span(start, tracks.time(it.end), "stall", "stall", details)
    });
    (once(json::track(OTHER_THREADS, "other threads"))
        .chain(full)
        .chain(stalled)
        .chain(stalls))
    .chain(tracks.logs.iter().flat_map(move |log| tracks.thread(log)))
}

impl<'a> Tracks<'a> {
    fn time(self, time: u64) -> u64 {
        time.saturating_sub(self.start)
    }

    fn thread(self, log: &'a Log) -> impl Iterator<Item = Object> {
        let track = track_of(log);
        let polls = (0..)
            .zip(&log.polls)
            .take_while(move |(_, poll)| poll.start < self.end);
        once(json::track(track, "thread"))
            .chain(self.between_polls(track, log))
            .chain(polls.flat_map(move |(index, poll)| self.poll(track, index, log, poll)))
    }

    /// The parks of a thread, and its time in tokio.
    fn between_polls(self, track: u64, log: &Log) -> impl Iterator<Item = Object> {
        const PARK: &str = "park";
        const TOKIO: &str = "tokio";
        let mut spans = Vec::new();
        let (mut polls, mut time) = (log.polls.iter().peekable(), self.start);
        for awake in &log.awake {
            // A core that has changed threads can have been awake for longer than this one.
            let first_poll = polls.peek().map_or(u64::MAX, |it| it.start);
            spans.push((PARK, time, awake.start.min(first_poll)));
            time = time.max(awake.start);
            while let Some(poll) = polls.next_if(|it| it.start < awake.end) {
                if awake.is_tokios && !poll.follows_poll {
                    spans.push((TOKIO, time, poll.start));
                }
                time = time.max(poll.end);
            }
            if awake.is_tokios {
                spans.push((TOKIO, time, awake.end));
            }
            time = time.max(awake.end);
        }
        if !log.awake.is_empty() && polls.peek().is_none() {
            spans.push((PARK, time, self.end));
        }
        spans.into_iter().filter_map(move |(what, start, end)| {
            let (start, end) = (self.time(start), self.time(end.min(self.end)));
            (start < end).then(|| match what {
                // A mark and then a gap, so that an idle thread does not look busy.
                PARK => json::span(
                    (track, start),
                    start,
                    PARK,
                    PARK,
                    Object::default().with("for µs", micros(end - start)),
                ),
                _ => json::span((track, start), end, TOKIO, TOKIO, Object::default()),
            })
        })
    }

    fn poll(self, track: u64, index: u64, log: &Log, poll: &Poll) -> Vec<Object> {
        let (start, key) = (
            (track, self.time(poll.start)),
            &log.rows[poll.row as usize].0,
        );
        let mut details = Object::default()
            .with("task", poll.task.number())
            .with("spawned at", key.line.to_string())
            .with("worker", poll.worker);
        let mut title = format!("{}:{}", key.line.file(), key.line.line());
        if let Some(more) = poll.details.map(|it| &log.details[it.get() as usize - 1]) {
            title = more.name.to_string();
            details.set("name", title.clone());
            if let Some(request) = &more.request {
                details.set("request", request.to_string());
                title = format!("{} {}", request.method, request.path);
            }
        }
        match poll.moved_from {
            Some(worker) if worker == poll.worker => details.set("moved", "sent to this worker"),
            Some(worker) => details.set("moved", format!("from worker {worker}")),
            None => {}
        }
        if poll.stolen > 0 {
            details.set("jobs stolen before it", poll.stolen);
        }
        let mut events = Vec::new();
        if let Some(wake) = poll.wake {
            let wait = wake.nanos_until(poll.start);
            let (waker, from) = self.waker(wake, poll.start.saturating_sub(wait));
            details.set("waited µs", micros(wait));
            details.set("woken by", waker.describe(poll));
            if !matches!(waker, Waker::Task(_)) {
                events.push(json::span(from, from.1, "wake", "wake", Object::default()));
            }
            if !matches!(waker, Waker::Task(it) if it.task == poll.task) {
                events.extend(json::arrow(track * MOST_EVENTS as u64 + index, from, start));
            }
        }
        let span = json::span(start, self.time(poll.end), "poll", &title, details);
        // A viewer takes the events of one moment in their order, and the arrow needs the span.
        events.insert(0, span);
        events
    }

    /// Who was running where and when the wake was made.
    fn waker(self, wake: Wake, time: u64) -> (Waker<'a>, json::Point) {
        let is_its = |log: &&Log| Wake::shorten_thread(log.token) == wake.thread();
        let Some(log) = self.logs.iter().find(is_its) else {
            return (Waker::OtherThread, (OTHER_THREADS, self.time(time)));
        };
        let before = &log.polls[..log.polls.partition_point(|it| it.start < time)];
        match (wake.is_by_job(), before.last()) {
            // A task wakes its joiner just after its last poll.
            (true, Some(poll)) => (
                Waker::Task(poll),
                (track_of(log), self.time(time.min(poll.end))),
            ),
            (true, None) => (Waker::Unrecorded, (track_of(log), self.time(time))),
            (false, _) => (Waker::Tokio, (track_of(log), self.time(time))),
        }
    }
}

enum Waker<'a> {
    Task(&'a Poll),
    Unrecorded,
    Tokio,
    OtherThread,
}

impl Waker<'_> {
    fn describe(&self, woken: &Poll) -> String {
        match self {
            Self::Task(poll) if poll.task == woken.task => {
                "itself, or during its last poll".to_owned()
            }
            Self::Task(poll) => format!("task {}", poll.task),
            Self::Unrecorded => "a poll that is not in the recording".to_owned(),
            Self::Tokio => "a timer, a socket, or code outside dunlin's tasks".to_owned(),
            Self::OtherThread => "another thread".to_owned(),
        }
    }
}
