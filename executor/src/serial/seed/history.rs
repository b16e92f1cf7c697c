//! The steps of a seeded run, for the report of its failure.

use std::collections::{BTreeSet, VecDeque};
use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::{Choice, Label};
use crate::frame::trace::Trace;
use crate::job::{Id, Job, Kind};
use crate::sync::Arc;

/// The most steps that are kept, and the most choices. A longer run is not shrunk.
const MOST_STEPS: usize = 1 << 16;
const MOST_CHOICES: usize = 1 << 18;

#[derive(Clone, Default)]
pub(crate) struct History {
    /// The latest.
    pub(crate) steps: VecDeque<Step>,
    /// All, in the order in which they were made, unless there were too many.
    choices: Vec<Made>,
    /// The lines at which it has panicked, if a hook tells of those.
    pub(crate) panics: BTreeSet<String>,
}

#[derive(Clone)]
pub(crate) struct Made {
    pub(crate) label: Label,
    pub(crate) choice: Choice,
    pub(crate) task: Label,
}

#[derive(Clone)]
pub(crate) struct Step {
    /// From 1.
    pub(crate) number: u64,
    /// Since the first step, by tokio's clock.
    pub(crate) time: Duration,
    pub(crate) actor: Arc<Actor>,
    /// `None` for the caller's thread.
    pub(crate) worker: Option<usize>,
    pub(crate) moved_from: Option<usize>,
    pub(crate) cause: Cause,
    pub(crate) choices: Vec<Choice>,
    pub(crate) end: End,
    pub(crate) trace: Option<Box<Trace>>,
}

/// Whatever takes steps, or wakes those that do.
pub(crate) struct Actor {
    pub(crate) name: Name,
    pub(crate) label: Label,
    /// What `task::Builder::name` was given.
    pub(crate) title: Option<Box<str>>,
    pub(crate) line: Option<&'static Location<'static>>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Name {
    /// The future of `block_on`.
    Main,
    Task(Id),
    Green(Id),
    /// Numbered from 1 in each run. Only `--cfg tokio_unstable` tells them apart.
    #[cfg_attr(not(tokio_unstable), allow(dead_code))]
    TokioTask(u64),
    /// Its tasks, where they cannot be told apart from each other or from its drivers.
    Tokio,
    Drivers,
    OtherThread,
}

/// Why a task was ready. It holds the number of the step that made it so, if any did.
#[derive(Clone, Copy, Default)]
pub(crate) enum Cause {
    #[default]
    Unknown,
    Spawned(Name, Option<u64>),
    Woken(Name, Option<u64>),
    Yielded,
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum End {
    /// It was still going on when the run ended, or nothing is known of it.
    Unknown,
    Waits,
    Yields,
    Returns,
    /// At this line, if that is known.
    Panics(Option<String>),
}

impl History {
    pub(super) fn push(&mut self, step: Step) {
        if self.steps.len() == MOST_STEPS {
            self.steps.pop_front();
        }
        self.steps.push_back(step);
    }

    pub(super) fn note_choice(&mut self, label: Label, choice: Choice, task: Label) {
        if self.choices.len() <= MOST_CHOICES {
            self.choices.push(Made {
                label,
                choice,
                task,
            });
        }
    }

    pub(crate) fn step_count(&self) -> u64 {
        self.steps.back().map_or(0, |last| last.number)
    }

    /// `None` if there were too many to keep.
    pub(crate) fn choices(&self) -> Option<&[Made]> {
        (self.choices.len() <= MOST_CHOICES).then_some(&self.choices)
    }

    /// The number of the first step, of those kept, that the other run did not take in the same way.
    pub(crate) fn first_difference(&self, other: &Self, has_virtual_time: bool) -> Option<u64> {
        let numbers = |it: &Self| it.steps.front().map_or(1, |it| it.number)..=it.step_count();
        let (ours, theirs) = (numbers(self), numbers(other));
        let outline = |step: &Step| {
            let time = has_virtual_time.then_some(step.time);
            let what = (step.actor.label, step.worker, step.end.clone());
            (what, time, step.cause.step())
        };
        (*ours.start().max(theirs.start())..=*ours.end().max(theirs.end()))
            .find(|&number| self.step(number).map(outline) != other.step(number).map(outline))
    }

    pub(crate) fn step(&self, number: u64) -> Option<&Step> {
        let index = number.checked_sub(self.steps.front()?.number)?;
        self.steps.get(index as usize)
    }
}

impl Step {
    pub(crate) fn has_panicked(&self) -> bool {
        matches!(self.end, End::Panics(_))
    }
}

impl Cause {
    pub(crate) fn step(self) -> Option<u64> {
        match self {
            Self::Spawned(_, step) | Self::Woken(_, step) => step,
            Self::Unknown | Self::Yielded => None,
        }
    }
}

impl Name {
    pub(in crate::serial) fn of(job: &Job) -> Self {
        if job.route().is(Kind::Green) {
            Self::Green(job.id())
        } else {
            Self::Task(job.id())
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Main => f.write_str("main"),
            Self::Task(id) => write!(f, "task {id}"),
            Self::Green(id) => write!(f, "green thread {id}"),
            Self::TokioTask(number) => write!(f, "tokio's task {number}"),
            Self::Tokio => f.write_str("tokio"),
            Self::Drivers => f.write_str("a timer or socket"),
            Self::OtherThread => f.write_str("another thread"),
        }
    }
}
