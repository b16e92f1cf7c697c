//! The last steps of a seeded run, for the report of its failure.

use std::collections::VecDeque;
use std::fmt;
use std::panic::Location;

use tokio::time::Instant;

use super::ready::Perturbation;
use crate::job::{Job, Kind};

const LENGTH: usize = 40;

pub(super) struct History {
    seed: u64,
    /// The time of the first step, by tokio's clock.
    start: Option<Instant>,
    count: u64,
    last: VecDeque<Record>,
    is_frozen: bool,
    pub(super) is_reported: bool,
}

struct Record {
    time: Instant,
    worker: Option<usize>,
    subject: Subject,
    perturbation: Perturbation,
}

enum Subject {
    Job {
        is_green: bool,
        ordinal: u64,
        name: Option<Box<str>>,
        line: &'static Location<'static>,
    },
    Main,
    Tokio,
}

impl History {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            start: None,
            count: 0,
            last: VecDeque::with_capacity(LENGTH),
            is_frozen: false,
            is_reported: false,
        }
    }

    pub(super) fn freeze(&mut self) {
        self.is_frozen = true;
    }

    /// Notes a poll of `job`, or of the caller's future. Call it in tokio's context.
    pub(super) fn record(
        &mut self,
        job: Option<&Job>,
        worker: Option<usize>,
        perturbation: Perturbation,
    ) {
        let subject = job.map_or(Subject::Main, |job| Subject::Job {
            is_green: job.route().is(Kind::Green),
            ordinal: job.id().ordinal(),
            name: job.origin().name().map(Box::from),
            line: job.origin().location(),
        });
        self.push(subject, worker, perturbation);
    }

    /// Notes a visit to tokio, unless the step before was one.
    pub(super) fn record_tokio(&mut self, worker: Option<usize>) {
        if !matches!(self.last.back(), Some(last) if matches!(last.subject, Subject::Tokio)) {
            self.push(Subject::Tokio, worker, Perturbation::default());
        }
    }

    fn push(&mut self, subject: Subject, worker: Option<usize>, perturbation: Perturbation) {
        if self.is_frozen {
            return;
        }
        let time = Instant::now();
        self.start.get_or_insert(time);
        self.count += 1;
        if self.last.len() == LENGTH {
            self.last.pop_front();
        }
        self.last.push_back(Record {
            time,
            worker,
            subject,
            perturbation,
        });
    }
}

impl fmt::Display for History {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (seed, shown, count) = (self.seed, self.last.len(), self.count);
        write!(f, "seed {seed}, the last {shown} of {count} steps:")?;
        for (number, record) in (count + 1 - shown as u64..).zip(&self.last) {
            let time = (record.time - self.start.unwrap_or(record.time)).as_secs_f64();
            let thread = record
                .worker
                .map_or("caller".to_owned(), |it| format!("worker {it}"));
            write!(
                f,
                "\n{number:>6} {time:>9.3} s  {thread:<9} {}",
                record.subject
            )?;
            if let Some(budget) = record.perturbation.budget {
                write!(f, ", with a budget of {budget}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Main => f.write_str("the future of `block_on`"),
            Self::Tokio => f.write_str("tokio's tasks"),
            Self::Job {
                is_green,
                ordinal,
                name,
                line,
            } => {
                let kind = if *is_green { "green thread" } else { "task" };
                write!(f, "{kind} #{ordinal} ")?;
                name.iter().try_for_each(|name| write!(f, "{name:?} "))?;
                write!(f, "spawned at {line}")
            }
        }
    }
}
