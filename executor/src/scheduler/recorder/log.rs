//! What one thread has done during a recording.
//!
//! The rows count every poll. The events stop when the recording has no room left.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::panic::Location;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use hdrhistogram::Histogram;

use crate::job::{Id, Origin, Request, Wake, write_pattern};

/// How many events a log takes room for at once.
const BATCH: usize = 512;
/// Beyond this many, new names and routes share a row for each spawn line. Clients choose routes.
const MOST_ROWS: usize = 256;
const LONGEST_NAME: usize = 200;

#[derive(Default)]
pub(crate) struct Log {
    pub(super) is_open: bool,
    pub(crate) token: u64,
    /// The system's number for the thread.
    pub(crate) thread: Option<u64>,
    pub(crate) polls: Vec<Poll>,
    pub(crate) awake: Vec<Awake>,
    pub(crate) details: Vec<Details>,
    pub(crate) rows: Vec<(RowKey, Row)>,
    /// The time that it has spent in polls and between them, on one of tokio's cores.
    pub(crate) in_slices: u64,
    pub(crate) full_since: Option<u64>,
    indices: HashMap<RowKey, u32>,
    /// The rows of the last tasks with no name, which most polls find here.
    recent: [Option<(&'static Location<'static>, u32)>; 8],
    /// For looking a row up with no allocation.
    key: Option<RowKey>,
    last_end: u64,
    room: usize,
}

#[derive(Clone, Copy)]
pub(crate) struct Poll {
    pub(crate) task: Id,
    pub(crate) start: u64,
    pub(crate) end: u64,
    pub(crate) wake: Option<Wake>,
    pub(crate) worker: u16,
    /// It is this worker if the task was sent here, as by `migrate_to`, from wherever.
    pub(crate) moved_from: Option<u16>,
    /// How many jobs the worker has stolen since its last poll.
    pub(crate) stolen: u16,
    /// The thread has done nothing since the poll before but find this one.
    pub(crate) follows_poll: bool,
    pub(crate) is_on_core: bool,
    pub(crate) row: u32,
    /// One more than an index.
    pub(crate) details: Option<NonZeroU32>,
}

/// The time from a wake-up of the thread to its next sleep.
#[derive(Clone, Copy)]
pub(crate) struct Awake {
    pub(crate) start: u64,
    pub(crate) end: u64,
    /// It has one of tokio's cores, so what is not a poll is tokio's.
    pub(crate) is_tokios: bool,
}

#[derive(Clone)]
pub(crate) struct Details {
    pub(crate) name: Box<str>,
    pub(crate) request: Option<Request>,
}

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct RowKey {
    pub(crate) line: &'static Location<'static>,
    /// Patterns, or empty.
    pub(crate) name: Vec<u8>,
    pub(crate) route: Vec<u8>,
    pub(crate) is_for_the_rest: bool,
}

#[derive(Clone)]
pub(crate) struct Row {
    pub(crate) polls: u64,
    pub(crate) busy: u64,
    pub(crate) longest: u64,
    pub(crate) waits: Histogram<u32>,
}

impl Poll {
    #[inline]
    pub(super) fn of(task: Id, worker: usize) -> Self {
        Self {
            task,
            start: 0,
            end: 0,
            wake: None,
            worker: worker as u16,
            moved_from: None,
            stolen: 0,
            follows_poll: false,
            is_on_core: false,
            row: 0,
            details: None,
        }
    }
}

impl Awake {
    pub(super) fn until(end: u64, length: Duration, is_tokios: bool) -> Self {
        let start = end.saturating_sub(length.as_nanos() as u64);
        Self {
            start,
            end,
            is_tokios,
        }
    }
}

impl Log {
    pub(super) fn new(token: u64, thread: Option<u64>) -> Self {
        Self {
            is_open: true,
            token,
            thread,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn add_poll(
        &mut self,
        mut poll: Poll,
        origin: &Origin,
        has_served: bool,
        room: &AtomicUsize,
    ) {
        let has_room = self.take_room(poll.start, room);
        poll.row = match origin.name() {
            None => self.row_of_line(origin.location()),
            Some(name) => {
                let (row, details) = self.describe(origin, name, has_served, has_room);
                poll.details = details;
                row
            }
        };
        let (row, length) = (&mut self.rows[poll.row as usize].1, poll.end - poll.start);
        row.polls += 1;
        row.busy += length;
        row.longest = row.longest.max(length);
        if let Some(wake) = poll.wake {
            // It grows to fit, so this cannot fail.
            _ = row.waits.record(wake.nanos_until(poll.start));
        }
        if poll.is_on_core {
            let since = if poll.follows_poll && self.last_end > 0 {
                self.last_end
            } else {
                poll.start
            };
            self.in_slices += poll.end.saturating_sub(since);
        }
        self.last_end = self.last_end.max(poll.end);
        if has_room {
            self.polls.push(poll);
        }
    }

    pub(super) fn add_awake(&mut self, awake: Awake, room: &AtomicUsize) {
        // The last stretch of a thread that never sleeps is most of the picture.
        if self.take_room(awake.end, room) || self.full_since > Some(awake.start) {
            self.awake.push(awake);
        }
    }

    /// For a thread that was in `poll` as the recording began. It may have logged others since.
    pub(super) fn begin_with(&mut self, mut poll: Poll, origin: &Origin, room: &AtomicUsize) {
        poll.end = poll
            .end
            .min(self.polls.first().map_or(u64::MAX, |it| it.start));
        let logged = self.polls.len();
        if poll.start < poll.end {
            self.add_poll(poll, origin, origin.is_serving(), room);
        }
        let added = self.polls.len() - logged;
        self.polls.rotate_right(added);
    }

    /// For a thread that was in `poll` as the recording ended. It may have logged that since.
    pub(super) fn end_with(&mut self, poll: Poll, origin: &Origin, room: &AtomicUsize) {
        if self.last_end <= poll.start {
            self.add_poll(poll, origin, origin.is_serving(), room);
        }
        self.is_open = false;
    }

    #[inline]
    fn take_room(&mut self, now: u64, shared: &AtomicUsize) -> bool {
        if self.room == 0 {
            if self.full_since.is_some()
                || (shared.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(BATCH))).is_err()
            {
                self.full_since.get_or_insert(now);
                return false;
            }
            self.room = BATCH;
        }
        self.room -= 1;
        true
    }

    #[inline]
    fn row_of_line(&mut self, line: &'static Location<'static>) -> u32 {
        let place = std::ptr::from_ref(line).addr() / size_of::<Location<'_>>() % self.recent.len();
        match self.recent[place] {
            Some((recent, row)) if std::ptr::eq(recent, line) => row,
            _ => {
                let row = self.row_of(&RowKey::of(line));
                self.recent[place] = Some((line, row));
                row
            }
        }
    }

    /// The row of a task that has a name, and if `has_room`, its details.
    #[inline(never)]
    fn describe(
        &mut self,
        origin: &Origin,
        name: &str,
        has_served: bool,
        has_room: bool,
    ) -> (u32, Option<NonZeroU32>) {
        let name = &name[..name.floor_char_boundary(LONGEST_NAME)];
        let mut key = self
            .key
            .take()
            .unwrap_or_else(|| RowKey::of(origin.location()));
        key.line = origin.location();
        key.name.clear();
        key.route.clear();
        write_pattern(name.as_bytes(), &mut key.name);
        let request = (origin.request_slot().filter(|_| has_served)).and_then(|slot| {
            slot.with_latest(|request| {
                request.write_route(&mut key.route);
                has_room.then(|| request.clone())
            })?
        });
        let row = self.row_of(&key);
        self.key = Some(key);
        let details = has_room.then(|| {
            self.details.push(Details {
                name: name.into(),
                request,
            });
            self.details.len() as u32
        });
        (row, details.and_then(NonZeroU32::new))
    }

    fn row_of(&mut self, key: &RowKey) -> u32 {
        if let Some(&row) = self.indices.get(key) {
            return row;
        }
        if self.rows.len() >= MOST_ROWS && !key.name.is_empty() {
            let is_for_the_rest = true;
            return self.row_of(&RowKey {
                is_for_the_rest,
                ..RowKey::of(key.line)
            });
        }
        let row = self.rows.len() as u32;
        self.rows.push((key.clone(), Row::default()));
        self.indices.insert(key.clone(), row);
        row
    }
}

impl RowKey {
    fn of(line: &'static Location<'static>) -> Self {
        Self {
            line,
            name: Vec::new(),
            route: Vec::new(),
            is_for_the_rest: false,
        }
    }
}

impl Default for Row {
    fn default() -> Self {
        Self {
            polls: 0,
            busy: 0,
            longest: 0,
            waits: Histogram::new(1).expect("one significant figure is allowed"),
        }
    }
}
