//! What is ready in a serial scheduler, and what of it comes next.
//!
//! With no seed, this is the order of tokio's current-thread scheduler: the caller's future, then
//! jobs in the order of their wakes, then tokio. With or without one, whatever has yielded
//! waits for a visit to tokio, as `tokio::time::advance` expects.

use std::collections::VecDeque;

use super::seed::{SeededOrder, SeededRun};
use crate::job::Job;
use crate::scheduler::BackgroundShare;
use crate::sync::Arc;

pub(super) enum Entry {
    Job(Job),
    /// The future of `block_on`.
    Main,
    /// The participant with this number has ended a blocking call, and has a poll to finish.
    Unblocked(usize),
}

pub(super) enum Next {
    Run(Entry),
    PollTokio,
    Nothing,
}

#[derive(Default)]
pub(super) struct Ready {
    /// These two are empty in a seeded run.
    queue: VecDeque<Entry>,
    background: VecDeque<Job>,
    share: BackgroundShare,
    seeded: Option<SeededOrder>,
    yielded: Vec<Job>,
    is_main_woken: bool,
    interval: u32,
    polls_left: u32,
}

impl Ready {
    pub(super) fn new(run: Option<Arc<SeededRun>>, interval: u32) -> Self {
        Self {
            interval,
            polls_left: interval,
            seeded: run.map(SeededOrder::new),
            ..Self::default()
        }
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        (self.queue.iter()).chain(self.seeded.iter().flat_map(SeededOrder::entries))
    }

    /// The number of ready jobs.
    pub(super) fn len(&self) -> usize {
        let is_job = |entry: &&Entry| matches!(entry, Entry::Job(_));
        self.entries().filter(is_job).count() + self.background.len() + self.yielded.len()
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        match (entry, &mut self.seeded) {
            (Entry::Main, _) => self.is_main_woken = true,
            (entry, Some(seeded)) => seeded.push(entry),
            (Entry::Job(job), None) if job.route().is_background() => {
                self.background.push_back(job);
            }
            (entry, None) => self.queue.push_back(entry),
        }
    }

    pub(super) fn push_yielded(&mut self, job: Job) {
        self.yielded.push(job);
    }

    /// Has the caller's future polled next, as is due when `block_on` begins.
    pub(super) fn begin_main(&mut self) {
        self.is_main_woken = true;
        self.tokio_polled();
    }

    pub(super) fn tokio_polled(&mut self) {
        self.polls_left = self.interval;
        let mut yielded = std::mem::take(&mut self.yielded);
        yielded.drain(..).for_each(|job| self.push(Entry::Job(job)));
        self.yielded = yielded;
        if std::mem::take(&mut self.is_main_woken) {
            self.queue_main();
        }
        self.seeded.iter_mut().for_each(SeededOrder::tokio_polled);
    }

    /// Has the caller's future polled with no visit to tokio first.
    pub(super) fn queue_main(&mut self) {
        match &mut self.seeded {
            None => self.queue.push_front(Entry::Main),
            Some(seeded) => seeded.push(Entry::Main),
        }
    }

    /// Puts the entries for which `is_late` holds behind the others.
    pub(super) fn postpone(&mut self, is_late: impl Fn(&Job) -> bool) {
        self.tokio_polled();
        (self.queue).extend(
            self.seeded
                .take()
                .into_iter()
                .flat_map(SeededOrder::into_entries),
        );
        self.queue.extend(self.background.drain(..).map(Entry::Job));
        let is_late = |entry: &Entry| matches!(entry, Entry::Job(job) if is_late(job));
        self.queue.make_contiguous().sort_by_key(is_late);
    }

    #[inline]
    pub(super) fn choose(&mut self, tokio_has_tasks: impl FnOnce() -> bool) -> Next {
        let has_yielded = !self.yielded.is_empty() || self.is_main_woken;
        let is_idle = self.entries().next().is_none() && !has_yielded;
        if is_idle && self.background.is_empty() {
            return Next::Nothing;
        }
        if let Some(seeded) = &mut self.seeded {
            let has_polled = self.polls_left != self.interval;
            let entry = seeded.take(has_polled || has_yielded, tokio_has_tasks);
            self.polls_left = 0;
            return entry.map_or(Next::PollTokio, Next::Run);
        }
        // tokio may have other work to give, before a background job's poll and after it.
        let (has_visited_tokio, mut is_background) = (self.polls_left == self.interval, false);
        let entry = self.share.choose(
            !self.background.is_empty(),
            || (self.polls_left > 0).then(|| self.queue.pop_front())?,
            |is_due| {
                let may_run = if is_idle { has_visited_tokio } else { is_due };
                let job = may_run.then(|| self.background.pop_front())??;
                is_background = true;
                Some(Entry::Job(job))
            },
        );
        match entry {
            None | Some(Entry::Main) => {}
            Some(_) if is_background => self.polls_left = 0,
            Some(_) => self.polls_left -= 1,
        }
        entry.map_or(Next::PollTokio, Next::Run)
    }
}
