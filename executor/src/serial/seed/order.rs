//! Which of the ready entries comes next under a seed.
//!
//! An entry is due some logical time after it became ready, and the earliest goes first. So a task's
//! place in the order depends on its own choices and on who woke it, and not on unrelated tasks.

use std::collections::BTreeMap;

use super::{Name, SeededRun};
use crate::serial::ready::Entry;
use crate::sync::Arc;

pub(in crate::serial) struct SeededOrder {
    run: Arc<SeededRun>,
    /// Ties do not go by the order of wakes, which is not the program's: tokio's `watch` shuffles it.
    entries: BTreeMap<(u64, (u8, u64)), Entry>,
    now: u64,
    /// A visit to tokio is due at each multiple of this.
    period: u64,
    next_visit: u64,
    has_main: bool,
}

impl SeededOrder {
    pub(in crate::serial) fn new(run: Arc<SeededRun>) -> Self {
        Self {
            period: run.period_of_visits(),
            run,
            entries: BTreeMap::new(),
            now: 0,
            next_visit: 0,
            has_main: false,
        }
    }

    pub(in crate::serial) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub(in crate::serial) fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.entries.into_values()
    }

    pub(in crate::serial) fn push(&mut self, entry: Entry) {
        let due = |name| self.run.due_time(name, self.now);
        let key = match &entry {
            Entry::Job(job) => (due(Name::of(job)), (0, job.id().number())),
            Entry::Main if std::mem::replace(&mut self.has_main, true) => return,
            Entry::Main => (due(Name::Main), (1, 0)),
            Entry::Unblocked(thread) => (self.now, (2, *thread as u64)),
        };
        self.entries.insert(key, entry);
    }

    pub(in crate::serial) fn tokio_polled(&mut self) {
        self.next_visit = (self.now + 1).next_multiple_of(self.period);
        self.run.note_time(self.now);
    }

    /// `None` stands for a visit to tokio. Those that fall due are skipped unless `needs_visit`.
    pub(in crate::serial) fn take(&mut self, needs_visit: impl FnOnce() -> bool) -> Option<Entry> {
        let first = self.entries.first_entry();
        let Some(first) = first.filter(|it| it.key().0 <= self.next_visit || !needs_visit()) else {
            self.now = self.next_visit;
            return None;
        };
        self.now = first.key().0;
        self.next_visit = self.next_visit.max(self.now.next_multiple_of(self.period));
        self.has_main &= !matches!(first.get(), Entry::Main);
        Some(first.remove())
    }
}
