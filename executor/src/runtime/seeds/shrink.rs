//! Checks that a failure replays, and removes the choices and the tasks that it does not need.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::mem::discriminant;
use std::time::Instant;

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
        deadline: Instant::now() + 5 * PATIENCE,
        original: &original,
        telling_words: usize::MAX,
        shrunk: None,
    };
    if let Some(difference) = shrinker.check() {
        let remark = format!(
            "the seed does not replay: {difference}\n{}",
            causes(&original)
        );
        return (original, Some(remark));
    }
    // Only this run waits as a replay will, notes the awaits, and lets its panics print.
    for seed in shrinker.shrink().into_iter().chain([original.seed.clone()]) {
        if let Some(last) = shrinker
            .test
            .run(traced(seed))
            .filter(|it| shrinker.is_same(it))
        {
            let [all, left] = [&original, &last].map(|it| it.history.choices().map(<[_]>::len));
            let remark = match last.seed.only.as_ref().and(all.zip(left)) {
                Some((all, left)) => format!(
                    "it fails with {left} of the seed's {all} choices, which are in brackets"
                ),
                None => "it could not be shrunk in a few seconds".to_owned(),
            };
            let payload = original.payload;
            return (Failure { payload, ..last }, Some(remark));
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
    deadline: Instant,
    original: &'a Failure,
    /// How many words of a message tell one failure from another.
    telling_words: usize,
    /// The last trial that has failed in the same way.
    shrunk: Option<Failure>,
}

impl Shrinker<'_, '_> {
    fn options(&self, seed: Seed) -> RunOptions {
        RunOptions {
            // A trial may go on for ever where the original did not.
            time_limit: Some(4 * self.original.length + PATIENCE / 2),
            expects_deadlock: self.original.words().next() == Some("deadlock:"),
            ..seed.into()
        }
    }

    fn is_same(&self, other: &Failure) -> bool {
        let [ours, theirs] = [self.original, other].map(|it| it.words().take(self.telling_words));
        self.original.history.panics == other.history.panics && ours.eq(theirs)
    }

    /// Runs the failure's seed again, and says how that differs.
    fn check(&mut self) -> Option<String> {
        let mut options = self.options(self.original.seed.clone());
        // A slow machine must not pass for a run that differs.
        options.time_limit = options.time_limit.map(|it| it + 10 * PATIENCE);
        let difference = self.compare(&options)?;
        if std::mem::take(&mut options.expects_deadlock) {
            self.compare(&options)
        } else {
            Some(difference)
        }
    }

    fn compare(&mut self, options: &RunOptions) -> Option<String> {
        let (failure, end) = (self.original, Instant::now() + PATIENCE / 2);
        for _ in 0..CHECKS {
            let (history, outcome) = match self.test.attempt(options.clone()) {
                Ok(history) => (history(), Some("passed")),
                Err(again) => {
                    // A message can have something random in it, such as a request's id.
                    if !self.is_same(&again) {
                        let pairs = failure.words().zip(again.words());
                        self.telling_words = pairs.take_while(|it| it.0 == it.1).count().max(1);
                    }
                    let outcome = (!self.is_same(&again)).then_some("failed in another way");
                    (again.history, outcome)
                }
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
        let mut kept = distinct(choices.iter().map(|it| it.label));
        self.keep_only(&mut kept, |_| false);
        // First each task that has a large share, as a heartbeat has, and then each kind of choice.
        let mut of_tasks = BTreeMap::<_, HashSet<_>>::new();
        let mut of_kinds = Vec::<(_, HashSet<_>)>::new();
        for made in choices {
            of_tasks.entry(made.task).or_default().insert(made.label);
            let kind = discriminant(&made.choice);
            match of_kinds.iter_mut().find(|it| it.0 == kind) {
                Some((_, labels)) => _ = labels.insert(made.label),
                None => of_kinds.push((kind, [made.label].into())),
            }
        }
        let large = of_tasks
            .into_values()
            .filter(|it| it.len() > choices.len() / 8);
        for group in large.chain(of_kinds.into_iter().map(|it| it.1)) {
            self.keep_only(&mut kept, |label| !group.contains(label));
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
            *labels = distinct(made.iter().map(|it| it.label));
        }
        self.shrunk = Some(failure);
        true
    }

    fn trial(&mut self, options: RunOptions) -> Option<Failure> {
        let is_in_time = Instant::now() < self.deadline;
        (is_in_time.then(|| self.test.run(options))?).filter(|it| self.is_same(it))
    }

    /// The tasks that have a choice or a panic, those that cannot run after them without curing the
    /// failure, and the main one. It is empty if a report is to show all.
    fn tasks_to_show(&mut self, failure: &Failure) -> Vec<Label> {
        let steps = &failure.history.steps;
        if steps.len() <= SHORT_RUN {
            return Vec::new();
        }
        let labels = |is_wanted: fn(&&Step) -> bool| {
            BTreeSet::from_iter(steps.iter().filter(is_wanted).map(|it| it.actor.label))
        };
        let (suspects, unspawned) = (labels(is_suspect), labels(|it| it.actor.line.is_none()));
        let mut needed = distinct(steps.iter().map(|it| it.actor.label));
        needed.retain(|it| !suspects.contains(it) && !unspawned.contains(it));
        let others = BTreeSet::from_iter(needed.iter().copied());
        // Tasks that race can do so just as well late, so not all of those may go together.
        let largest = if suspects.is_empty() { 1 } else { needed.len() };
        self.deadline = self.deadline.max(Instant::now() + 2 * PATIENCE);
        self.remove_parts(&mut needed, largest, |this, on_time| {
            let postponed = Postponed {
                tasks: &others - &on_time.iter().copied().collect(),
                until: 2 * failure.history.step_count(),
            };
            let options = RunOptions {
                postponed: postponed.clone(),
                ..this.options(failure.seed.clone())
            };
            (this.trial(options))
                .is_some_and(|it| have_run_last(&it.history, &postponed, &suspects))
        });
        // A failure that needs no order at all is still in some task.
        if needed.is_empty() && suspects.is_empty() || needed.len() == others.len() {
            return Vec::new();
        }
        needed.extend(&suspects | &unspawned);
        needed
    }
}

fn is_suspect(step: &&Step) -> bool {
    step.actor.line.is_some() && (!step.choices.is_empty() || step.has_panicked())
}

/// A task cannot be postponed past one that waits for it, and then may well be the cause.
fn have_run_last(history: &History, postponed: &Postponed, suspects: &BTreeSet<Label>) -> bool {
    let (mut last_steps, mut turning_point, mut holds_tokios) = (HashMap::new(), 0, false);
    for step in &history.steps {
        let label = step.actor.label;
        let is_first = last_steps.insert(label, step.number).is_none();
        if is_suspect(&step) || is_first && !postponed.tasks.contains(&label) {
            turning_point = step.number;
        }
        holds_tokios |=
            matches!(step.actor.name, Name::TokioTask(_)) && postponed.tasks.contains(&label);
    }
    let last_of = |tasks: &BTreeSet<_>| {
        Vec::from_iter(tasks.iter().filter_map(|it| last_steps.get(it).copied()))
    };
    // One of tokio's can take a lock with no budget, and keep it until it is let go.
    let has_held_up = holds_tokios && last_of(suspects).iter().any(|&it| it > postponed.until);
    !has_held_up
        && last_of(&postponed.tasks)
            .iter()
            .all(|&it| it > turning_point)
}

fn distinct(labels: impl Iterator<Item = Label>) -> Vec<Label> {
    let mut seen = HashSet::new();
    labels.filter(|&label| seen.insert(label)).collect()
}
