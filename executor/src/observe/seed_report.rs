//! The steps of a seeded run, as text.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::fmt;

use super::Counted;
use super::symbols::{Call, Symbols};
use crate::frame::trace::Trace;
use crate::serial::seed::{Cause, End, History, Name, Seed, SeededRun, Step};

/// A run of up to this many steps is shown whole.
pub(crate) const SHORT_RUN: usize = 10;
const MOST_STEPS: usize = 40;

pub(crate) struct SeedReport<'a> {
    seed: &'a Seed,
    history: &'a History,
    symbols: RefCell<Symbols>,
}

pub(crate) fn last_steps(run: &SeededRun) -> String {
    SeedReport::new(&run.options.seed, &run.history()).to_string()
}

/// One step, with no number and no await.
pub(crate) fn step_text(step: &Step) -> String {
    Line {
        step,
        place: None,
        is_shrunk: false,
    }
    .to_string()
}

impl<'a> SeedReport<'a> {
    pub(crate) fn new(seed: &'a Seed, history: &'a History) -> Self {
        let symbols = RefCell::new(Symbols::looked_up());
        Self {
            seed,
            history,
            symbols,
        }
    }

    /// The steps to show, and how many tasks are left out altogether.
    fn select(&self) -> (Vec<&'a Step>, usize) {
        let (steps, last) = (&self.history.steps, self.history.step_count());
        let is_shrunk = self.seed.only.is_some();
        let is_marked = |step: &Step| is_shrunk && !step.choices.is_empty() || step.has_panicked();
        let is_listed =
            |step: &&Step| (self.seed.only.iter()).any(|it| it.contains(&step.actor.label));
        let names = |steps: &mut dyn Iterator<Item = &Step>| {
            HashSet::<_>::from_iter(steps.map(|it| it.actor.name))
        };
        let (all, mut shown) = (
            names(&mut steps.iter()),
            names(&mut steps.iter().filter(is_listed)),
        );
        if shown.is_empty() {
            shown = all.clone();
        }
        shown.extend(names(&mut steps.iter().filter(|it| is_marked(it))));
        // Such as each of the steps in which the test joins one of the others.
        let is_for_others = |step: &Step| match step.cause {
            Cause::Woken(waker, _) => all.contains(&waker) && !shown.contains(&waker),
            _ => false,
        };
        let mut selected = Vec::from_iter(steps.iter().filter(|step| {
            let name = step.actor.name;
            step.number == last
                || is_marked(step)
                || shown.contains(&name) && !(name == Name::Main && is_for_others(step))
        }));
        if selected.len() > MOST_STEPS {
            // The steps that are nearest to a choice, a panic or the end.
            let is_anchor =
                |&index: &usize| is_marked(selected[index]) || index + 1 == selected.len();
            let anchors = Vec::from_iter((0..selected.len()).filter(is_anchor));
            let distance = |&index: &usize| {
                let next = anchors.partition_point(|&anchor| anchor < index);
                let near = &anchors[next.saturating_sub(1)..=next];
                near.iter().map(|anchor| anchor.abs_diff(index)).min()
            };
            let mut indices = Vec::from_iter((0..selected.len()).rev());
            indices.sort_by_cached_key(distance);
            indices.truncate(MOST_STEPS);
            indices.sort_unstable();
            selected = indices.into_iter().map(|index| selected[index]).collect();
        }
        (selected, all.len() - shown.len())
    }

    pub(super) fn line(&self, step: &Step) -> String {
        let (place, is_shrunk) = (self.place(step), self.seed.only.is_some());
        Line {
            step,
            place,
            is_shrunk,
        }
        .to_string()
    }

    /// The program's innermost call at the await where the step stopped.
    fn place(&self, step: &Step) -> Option<String> {
        let (trace, symbols): (&Trace, _) = (step.trace.as_ref()?, &mut *self.symbols.borrow_mut());
        let mut calls = symbols.awaits(trace).pop().unwrap_or_default();
        for &(address, _) in &trace.stack.calls {
            calls.extend_from_slice(symbols.calls_at(address));
        }
        match calls.iter().find(|it| !it.is_library).or(calls.first()) {
            Some(Call {
                line: Some((file, line)),
                ..
            }) => {
                let folders = file.rmatch_indices('/').nth(1).map_or(0, |it| it.0 + 1);
                Some(format!("at {}:{line}", &file[folders..]))
            }
            Some(call) => Some(format!("in {call}")),
            None => trace.chains.last().map(|chain| format!("in {chain}")),
        }
    }
}

impl fmt::Display for SeedReport<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ((steps, left_out), count) = (self.select(), self.history.step_count());
        write!(
            f,
            "seed {}, in {}",
            self.seed.number,
            Counted(count as usize, "step")
        )?;
        if (steps.len() as u64) < count {
            write!(f, ", of which these are {}", steps.len())?;
        }
        f.write_str(":")?;
        for &step in &steps {
            write!(f, "\n{:>6} {}", step.number, self.line(step))?;
        }
        let actors = BTreeMap::from_iter(steps.iter().map(|it| (it.actor.name, &it.actor)));
        for (name, actor) in actors {
            if let Some(line) = actor.line {
                write!(f, "\n  {name} ")?;
                (actor.title.iter()).try_for_each(|title| write!(f, "{title:?} "))?;
                write!(f, "spawned at {line}")?;
            }
        }
        if left_out > 0 {
            write!(
                f,
                "\n  This leaves out {} that it does not need.",
                Counted(left_out, "task")
            )?;
        }
        Ok(())
    }
}

struct Line<'a> {
    step: &'a Step,
    place: Option<String>,
    /// If not, nearly every step has a choice about its order and its worker.
    is_shrunk: bool,
}

impl fmt::Display for Line<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let step = self.step;
        let thread = (step.worker).map_or("caller".to_owned(), |it| format!("worker {it}"));
        write!(
            f,
            "{:>9.3} s  {thread:<9} {}",
            step.time.as_secs_f64(),
            step.actor.name
        )?;
        let mut remarks = Vec::new();
        match step.cause {
            Cause::Spawned(parent, _) => remarks.push(format!("spawned by {parent}")),
            Cause::Woken(waker, _) => remarks.push(format!("woken by {waker}")),
            Cause::Unknown | Cause::Yielded => {}
        }
        remarks.extend(step.moved_from.map(|it| format!("moved from worker {it}")));
        if !remarks.is_empty() {
            write!(f, ", {},", remarks.join(" and "))?;
        }
        match &step.end {
            End::Unknown if step.actor.name == Name::Tokio => f.write_str(" runs its own tasks"),
            End::Unknown => f.write_str(" runs"),
            End::Waits => f.write_str(" waits"),
            End::Yields => f.write_str(" yields"),
            End::Returns => f.write_str(" ends"),
            End::Panics(None) => f.write_str(" panics"),
            End::Panics(Some(line)) => write!(f, " panics at {line}"),
        }?;
        if let (End::Waits | End::Yields, Some(place)) = (&step.end, &self.place) {
            write!(f, " {place}")?;
        }
        let choices = step
            .choices
            .iter()
            .filter(|it| self.is_shrunk || !it.is_evident());
        let choices = Vec::from_iter(choices.map(ToString::to_string));
        if !choices.is_empty() {
            write!(f, " [{}]", choices.join("; "))?;
        }
        Ok(())
    }
}
