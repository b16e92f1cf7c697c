//! Which of the ready entries comes next under a seed.
//!
//! An entry is due some logical time after it became ready, and the earliest goes first. So a task's
//! place in the order depends on its own choices and on who woke it, and not on unrelated tasks.

use std::collections::{BTreeMap, VecDeque};

use super::{Name, SeededRun};
use crate::serial::ready::Entry;
use crate::sync::Arc;

pub(in crate::serial) struct SeededOrder {
    run: Arc<SeededRun>,
    /// Ties do not go by the order of wakes, which is not the program's: tokio's `watch` shuffles it.
    entries: BTreeMap<(u64, (u8, u64)), Entry>,
    postponed: VecDeque<Entry>,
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
            postponed: VecDeque::new(),
            now: 0,
            next_visit: 0,
            has_main: false,
        }
    }

    pub(in crate::serial) fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values().chain(&self.postponed)
    }

    pub(in crate::serial) fn into_entries(self) -> impl Iterator<Item = Entry> {
        self.entries.into_values().chain(self.postponed)
    }

    pub(in crate::serial) fn push(&mut self, entry: Entry) {
        let (wait, rank) = match &entry {
            Entry::Job(job) => (self.run.wait_of(Name::of(job)), (0, job.id().number())),
            Entry::Main if std::mem::replace(&mut self.has_main, true) => return,
            Entry::Main => (self.run.wait_of(Name::Main), (1, 0)),
            Entry::Unblocked(thread) => (Some(0), (2, *thread as u64)),
        };
        match wait {
            Some(wait) => _ = self.entries.insert((self.now + wait, rank), entry),
            None => self.postponed.push_back(entry),
        }
    }

    pub(in crate::serial) fn tokio_polled(&mut self) {
        self.next_visit = (self.now + 1).next_multiple_of(self.period);
    }

    /// `None` stands for a visit to tokio. One that falls due is skipped if there is nothing for it
    /// to do: no poll has been made since the last, and tokio has no task.
    pub(in crate::serial) fn take(
        &mut self,
        has_polled: bool,
        tokio_has_tasks: impl FnOnce() -> bool,
    ) -> Option<Entry> {
        if self.entries.is_empty() && !has_polled && !self.postponed.is_empty() {
            return self.postponed.pop_front();
        }
        let first = self.entries.first_entry();
        let Some(first) =
            first.filter(|it| it.key().0 <= self.next_visit || !(has_polled || tokio_has_tasks()))
        else {
            self.now = self.next_visit;
            return None;
        };
        self.now = first.key().0;
        self.next_visit = self.next_visit.max(self.now.next_multiple_of(self.period));
        self.has_main &= !matches!(first.get(), Entry::Main);
        Some(first.remove())
    }
}
