//! What is ready in a serial scheduler, and what of it comes next.
//!
//! With no seed, this is the order of tokio's current-thread scheduler: the caller's future, then
//! jobs in the order of their wakes, then tokio. With or without one, whatever has yielded
//! waits for a visit to tokio, as `tokio::time::advance` expects.

use std::collections::VecDeque;

use fastrand::Rng;

use crate::job::Job;
use crate::scheduler::BackgroundShare;

/// In half of the seeded runs, one task in four is passed over all but once in this many times.
/// Some races need one task to lag for many steps, which an even choice hardly ever gives.
const SLOWDOWN: u8 = 16;

pub(super) enum Entry {
    Job(Job),
    /// The future of `block_on`.
    Main,
    /// The participant with this number has ended a blocking call, and has a poll to finish.
    Unblocked(usize),
}

impl Entry {
    /// The same in each run of a program, unlike an id.
    fn rank(&self) -> (u8, u64) {
        match self {
            Self::Job(job) => (0, job.id().ordinal()),
            Self::Main => (1, 0),
            Self::Unblocked(thread) => (2, *thread as u64),
        }
    }
}

pub(super) enum Choice {
    Run(Entry),
    PollTokio,
    Nothing,
}

/// What a seed does to one poll.
#[derive(Clone, Copy, Default)]
pub(super) struct Perturbation {
    /// How much of tokio's budget the poll gets, if not all.
    pub(super) budget: Option<u8>,
    /// How many forks run in place before one is stolen, if any is.
    pub(super) forks_before_theft: Option<u8>,
}

#[derive(Default)]
pub(super) struct Ready {
    queue: VecDeque<Entry>,
    /// Empty in a seeded run, where a background job is merely slow.
    background: VecDeque<Job>,
    share: BackgroundShare,
    yielded: Vec<Job>,
    is_main_woken: bool,
    interval: u32,
    polls_left: u32,
    seeded: Option<Seeded>,
}

struct Seeded {
    random: Rng,
    /// Decides which tasks are slow, if any are.
    slow: Option<u64>,
    /// How many entries were in the queue after the last choice.
    known: usize,
}

impl Ready {
    pub(super) fn new(seed: Option<u64>, interval: u32) -> Self {
        let seeded = seed.map(Rng::with_seed).map(|mut random| Seeded {
            slow: random.bool().then(|| random.u64(..)),
            random,
            known: 0,
        });
        Self {
            interval,
            polls_left: interval,
            seeded,
            ..Self::default()
        }
    }

    /// The number of ready jobs.
    pub(super) fn len(&self) -> usize {
        let is_job = |entry: &&Entry| matches!(entry, Entry::Job(_));
        self.queue.iter().filter(is_job).count() + self.background.len() + self.yielded.len()
    }

    #[inline]
    pub(super) fn push(&mut self, entry: Entry) {
        match entry {
            Entry::Main => self.is_main_woken = true,
            Entry::Job(job) if job.route().is_background() && self.seeded.is_none() => {
                self.background.push_back(job);
            }
            _ => self.queue.push_back(entry),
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
            match self.seeded {
                None => self.queue.push_front(Entry::Main),
                Some(_) => self.queue.push_back(Entry::Main),
            }
        }
    }

    /// Puts the entries for which `is_late` holds behind the others.
    pub(super) fn postpone(&mut self, is_late: impl Fn(&Job) -> bool) {
        self.tokio_polled();
        self.queue.extend(self.background.drain(..).map(Entry::Job));
        let is_late = |entry: &Entry| matches!(entry, Entry::Job(job) if is_late(job));
        self.queue.make_contiguous().sort_by_key(is_late);
        self.seeded = None;
    }

    #[inline]
    pub(super) fn choose(&mut self) -> Choice {
        let is_idle = self.queue.is_empty() && self.yielded.is_empty() && !self.is_main_woken;
        if is_idle && self.background.is_empty() {
            return Choice::Nothing;
        }
        // tokio may have other work to give, before a background job's poll and after it.
        let (has_visited_tokio, mut is_background) = (self.polls_left == self.interval, false);
        let entry = self.share.choose(
            !self.background.is_empty(),
            || match &mut self.seeded {
                _ if self.polls_left == 0 => None,
                None => self.queue.pop_front(),
                Some(seeded) => seeded.take(&mut self.queue),
            },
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
        entry.map_or(Choice::PollTokio, Choice::Run)
    }

    /// A number below `count` as the seed has it, or `None` with no seed.
    pub(super) fn pick(&mut self, count: usize) -> Option<usize> {
        Some(below(&mut self.seeded.as_mut()?.random, count))
    }

    #[inline]
    pub(super) fn perturbation(&mut self) -> Perturbation {
        let Some(Seeded { random, .. }) = &mut self.seeded else {
            return Perturbation::default();
        };
        // Mostly 0 to 2, but it can reach far into a long poll.
        let mut sometimes = |one_in| {
            let bits =
                (random.u8(..one_in) == 0).then(|| random.u8(1..=6).min(random.u8(1..=6)))?;
            Some(random.u8(..1 << bits))
        };
        Perturbation {
            budget: sometimes(2),
            // A theft makes two more polls, so at one in two a whole tree would become tasks.
            forks_before_theft: sometimes(3),
        }
    }
}

impl Seeded {
    /// `None` stands for tokio, which counts as one more entry.
    fn take(&mut self, queue: &mut VecDeque<Entry>) -> Option<Entry> {
        // The order of one step's wakes is not the program's: tokio's `watch` shuffles it.
        queue.make_contiguous()[self.known..].sort_by_key(Entry::rank);
        let position = loop {
            let position = below(&mut self.random, queue.len() + 1);
            let is_slow = queue.get(position).is_some_and(|entry| self.is_slow(entry));
            if !is_slow || self.random.u8(..SLOWDOWN) == 0 {
                break position;
            }
        };
        let entry = queue.swap_remove_back(position);
        self.known = queue.len();
        entry
    }

    fn is_slow(&self, entry: &Entry) -> bool {
        let (kind, number) = entry.rank();
        let mix = |salt| Rng::with_seed(salt ^ number << 2 ^ u64::from(kind)).u8(..4);
        matches!(entry, Entry::Job(job) if job.route().is_background())
            || self.slow.is_some_and(|salt| mix(salt) == 0)
    }
}

/// Not `Rng::usize`, whose numbers depend on the machine's word.
fn below(random: &mut Rng, count: usize) -> usize {
    random.u64(..count as u64) as usize
}
