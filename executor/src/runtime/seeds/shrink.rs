//! Checks that a failure replays, and removes the choices and the tasks that it does not need.

use std::collections::{BTreeSet, HashSet};
use std::mem::discriminant;
use std::time::{Duration, Instant};

use super::traced;
use super::trial::{Failure, Test};
use crate::observe::{SHORT_RUN, step_text};
use crate::serial::seed::{History, Label, Name, Postponed, RunOptions, Seed, Step};
use crate::tuning::PATIENCE;

/// One `select!` can go the same way several times by chance.
const CHECKS: usize = 20;
/// A command with more labels is too long to be of use.
const MOST_LABELS: usize = 200;

/// Returns the run to report, and what there is to add.
pub(super) fn explain(test: &mut Test<'_>, original: Failure) -> (Failure, Option<String>) {
    let mut shrinker = Shrinker {
        test,
        // A trial may go on for ever where the original did not.
        time_limit: 4 * original.length + PATIENCE / 2,
        deadline: Instant::now() + 3 * PATIENCE,
        original: &original,
        shrunk: None,
    };
    if let Some(difference) = shrinker.check(&original) {
        let remark = format!(
            "the seed does not replay: {difference}\n{}",
            causes(&original)
        );
        return (original, Some(remark));
    }
    let shrunk = shrinker.shrink();
    // Only this run waits as a replay will, notes the awaits, and lets its panics print.
    for seed in shrunk.into_iter().chain([original.seed.clone()]) {
        if let Some(last) = test.run(traced(seed)).filter(|it| it.is_like(&original)) {
            let all = original.history.choices().map(<[_]>::len);
            let remark = last.seed.only.as_ref().and(all).map(|all| {
                let left = last.history.choices().map_or(all, <[_]>::len);
                format!(
                    "the failure needs {left} of the seed's {all} choices, which are in brackets"
                )
            });
            let payload = original.payload;
            return (Failure { payload, ..last }, remark);
        }
    }
    let remark = format!("the seed does not always replay\n{}", causes(&original));
    (original, Some(remark))
}

fn causes(failure: &Failure) -> String {
    let select = "a `select!` with no `biased;`, or a `watch`: build with `--cfg tokio_unstable`";
    let causes = [
        (!cfg!(tokio_unstable), select),
        (!failure.has_virtual_time, "timers, which ran in real time"),
        (
            true,
            "the order of a `HashMap`, or random numbers that are not from `sim::random`",
        ),
        (
            true,
            "a static or a thread-local that an earlier run has changed",
        ),
        (
            true,
            "sockets, files, blocking jobs, threads of your own, or `std::time`",
        ),
    ];
    let lines = causes
        .iter()
        .filter(|it| it.0)
        .map(|it| format!("\n    {}", it.1));
    format!("  The likely causes:{}", String::from_iter(lines))
}

struct Shrinker<'a, 'b> {
    test: &'a mut Test<'b>,
    time_limit: Duration,
    deadline: Instant,
    original: &'a Failure,
    /// The last trial that has failed in the same way.
    shrunk: Option<Failure>,
}

impl Shrinker<'_, '_> {
    fn options(&self, seed: Seed) -> RunOptions {
        RunOptions {
            seed,
            time_limit: Some(self.time_limit),
            ..RunOptions::default()
        }
    }

    /// Runs the failure's seed again, and says how that differs.
    fn check(&mut self, failure: &Failure) -> Option<String> {
        let end = Instant::now() + PATIENCE / 2;
        for _ in 0..CHECKS {
            let (history, outcome) = match self.test.attempt(self.options(failure.seed.clone())) {
                Ok(history) => (history(), Some("passed")),
                Err(again) if again.is_like(failure) => (again.history, None),
                Err(again) => (again.history, Some("failed in another way")),
            };
            let step = (failure.history).first_difference(&history, failure.has_virtual_time);
            let text = |history: &History, number| {
                history.step(number).map_or("nothing".into(), step_text)
            };
            match (step, outcome) {
                (Some(step), _) => {
                    return Some(format!(
                        "a second run differs at step {step}, and {}\n  this run:   {}\n  the second: {}",
                        outcome.unwrap_or("also failed"),
                        text(&failure.history, step),
                        text(&history, step),
                    ));
                }
                (None, Some(outcome)) => {
                    let last = history.step_count();
                    return Some(format!(
                        "a second run took the same steps, up to step {last}, but {outcome}"
                    ));
                }
                (None, None) if Instant::now() > end => break,
                (None, None) => {}
            }
        }
        None
    }

    fn shrink(&mut self) -> Option<Seed> {
        let choices = self.original.history.choices()?;
        let mut kept = distinct(choices.iter().map(|it| it.0));
        let kinds = choices.iter().map(|it| discriminant(&it.1));
        let mut seen = HashSet::new();
        self.keep_only(&mut kept, |_| false);
        for kind in kinds.filter(|&kind| seen.insert(kind)) {
            let of_kind = choices.iter().filter(|it| discriminant(&it.1) == kind);
            let of_kind = HashSet::<_>::from_iter(of_kind.map(|it| it.0));
            self.keep_only(&mut kept, |label| !of_kind.contains(label));
        }
        // Leaving out one choice can make an earlier one needless.
        let mut before = usize::MAX;
        while kept.len() < before {
            before = kept.len();
            self.remove_parts(&mut kept, before, Self::fails_with);
        }
        let mut shrunk = self.shrunk.take()?;
        let tasks = self.tasks_to_show(&shrunk);
        let only = shrunk.seed.only.as_mut()?;
        only.clear();
        only.extend(kept.into_iter().chain(tasks));
        (only.len() <= MOST_LABELS).then_some(shrunk.seed)
    }

    fn keep_only(&mut self, kept: &mut Vec<Label>, keep: impl Fn(&Label) -> bool) {
        let mut fewer = Vec::from_iter(kept.iter().copied().filter(keep));
        if (fewer.len() < kept.len() || self.shrunk.is_none()) && self.fails_with(&mut fewer) {
            *kept = fewer;
        }
    }

    /// Tries `labels` without each part of about the `largest` size, then of half that, and so on.
    fn remove_parts(
        &mut self,
        labels: &mut Vec<Label>,
        largest: usize,
        mut still_fails: impl FnMut(&mut Self, &mut Vec<Label>) -> bool,
    ) {
        let mut size = largest.next_power_of_two();
        while size > 0 {
            let mut start = 0;
            while start < labels.len() && Instant::now() < self.deadline {
                let end = labels.len().min(start + size);
                let mut fewer = [&labels[..start], &labels[end..]].concat();
                if still_fails(self, &mut fewer) {
                    *labels = fewer;
                } else {
                    start = end;
                }
            }
            size /= 2;
        }
    }

    /// If the test fails in the same way with these choices, leaves those that it made.
    fn fails_with(&mut self, labels: &mut Vec<Label>) -> bool {
        let seed = Seed {
            number: self.original.seed.number,
            only: Some(labels.iter().copied().collect()),
        };
        let Some(failure) = self.trial(self.options(seed)) else {
            return false;
        };
        if let Some(made) = failure.history.choices() {
            *labels = distinct(made.iter().map(|it| it.0));
        }
        self.shrunk = Some(failure);
        true
    }

    fn trial(&mut self, options: RunOptions) -> Option<Failure> {
        let is_in_time = Instant::now() < self.deadline;
        (is_in_time.then(|| self.test.run(options))?).filter(|it| it.is_like(self.original))
    }

    /// The tasks that have a choice, those that cannot run after all the rest without curing the
    /// failure, and the main one. It is empty if a report is to show all.
    fn tasks_to_show(&mut self, failure: &Failure) -> Vec<Label> {
        let steps = &failure.history.steps;
        if steps.len() <= SHORT_RUN {
            return Vec::new();
        }
        let is_fixed = |step: &&Step| {
            !step.choices.is_empty() || matches!(step.actor.name, Name::Main | Name::Tokio)
        };
        let fixed = BTreeSet::from_iter(steps.iter().filter(is_fixed).map(|it| it.actor.label));
        let mut needed = distinct(steps.iter().map(|it| it.actor.label));
        needed.retain(|it| !fixed.contains(it));
        let others = BTreeSet::from_iter(needed.iter().copied());
        // Tasks that race can do so just as well late, so not all of those may go together.
        let has_chosen_task = steps
            .iter()
            .any(|it| !it.choices.is_empty() && it.actor.line.is_some());
        let largest = if has_chosen_task { needed.len() } else { 1 };
        self.deadline = self.deadline.max(Instant::now() + PATIENCE);
        self.remove_parts(&mut needed, largest, |this, on_time| {
            let tasks = &others - &on_time.iter().copied().collect();
            let until = 2 * failure.history.step_count();
            // One of tokio's can take a lock with no budget, and so have the others wait for it.
            let is_held = |it: &Step| {
                matches!(it.actor.name, Name::TokioTask(_)) && tasks.contains(&it.actor.label)
            };
            let has_waited = |it: &Step| {
                it.number > until && it.actor.line.is_some() && fixed.contains(&it.actor.label)
            };
            let options = RunOptions {
                postponed: Postponed {
                    tasks: tasks.clone(),
                    until,
                },
                ..this.options(failure.seed.clone())
            };
            this.trial(options).is_some_and(|trial| {
                !(steps.iter().any(is_held) && trial.history.steps.iter().any(has_waited))
            })
        });
        // A failure that needs no order at all is still in some task.
        if needed.is_empty() && !has_chosen_task || needed.len() == others.len() {
            return Vec::new();
        }
        needed.extend(fixed);
        needed
    }
}

fn distinct(labels: impl Iterator<Item = Label>) -> Vec<Label> {
    let mut seen = HashSet::new();
    labels.filter(|&label| seen.insert(label)).collect()
}
