//! Gives identical tasks one entry, puts the entries in order, and samples those that are many.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::panic::Location;
use std::time::Duration;

use super::gather::{State, Task};
use crate::job::{GreenKind, Place, write_pattern};
use crate::sync::Arc;

/// How many of its tasks an entry names.
const EXAMPLES: usize = 3;
/// The most patterns of names, and of routes, that tell the tasks of one spawn line apart. Beyond
/// these they are data, and a dump must stay short however many tasks there are.
const PATTERNS_PER_LINE: usize = 20;
/// The most entries of a spawn line, besides running tasks. The smallest are left out.
const ENTRIES_PER_LINE: usize = 40;

/// The most tasks that a dump asks where they wait. Each answer takes a worker some microseconds.
const MOST_ASKED: usize = 20_000;

type Line = &'static Location<'static>;

/// What the tasks of an entry share.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) green: Option<GreenKind>,
    /// The pattern of the name, unless there is none or it is rare.
    pub(super) name: Option<String>,
    pub(super) line: Line,
    pub(super) state: State,
    /// `Some` if they serve requests, with the route unless that is rare.
    pub(super) http_route: Option<Option<String>>,
    pub(super) is_background: bool,
    pub(super) is_pinned: bool,
    pub(super) is_skipped: bool,
    outline: Option<Arc<str>>,
}

/// The tasks of an entry, and what differs among them although it is not in the key.
pub(super) struct Members<'a> {
    pub(super) count: usize,
    /// Those with the lowest ids. It is never empty.
    pub(super) examples: Vec<&'a Task>,
    pub(super) youngest: Duration,
    pub(super) oldest: Duration,
    pub(super) names_differ: bool,
    pub(super) workers_differ: bool,
    pub(super) traces_differ: bool,
}

pub(super) struct Folded<'a> {
    /// Running tasks, one by one, then those that are ready, and then the oldest first.
    pub(super) entries: Vec<(Key, Members<'a>)>,
    /// How many tasks of each spawn line are in no entry.
    pub(super) left_out: Vec<(Line, usize)>,
}

impl Key {
    fn of(task: &Task, names: &Telling, routes: &Telling) -> Self {
        let line = task.job.origin().location();
        Self {
            green: task.route.green_kind(),
            name: name(task).and_then(|it| names.keep(line, it)),
            line,
            state: task.state,
            http_route: http_route(task).map(|it| routes.keep(line, it)),
            is_background: task.route.is_background(),
            is_pinned: task.route.place() == Place::Pinned,
            is_skipped: task.is_skipped,
            outline: task.place.as_ref().map(|it| it.outline.clone()),
        }
    }
}

impl<'a> Members<'a> {
    fn of(task: &'a Task) -> Self {
        Self {
            count: 1,
            examples: vec![task],
            youngest: task.age,
            oldest: task.age,
            names_differ: false,
            workers_differ: false,
            traces_differ: false,
        }
    }

    fn add(&mut self, task: &'a Task) {
        let first = self.examples[0];
        self.count += 1;
        (self.youngest, self.oldest) = (self.youngest.min(task.age), self.oldest.max(task.age));
        self.names_differ |= task.job.origin().name() != first.job.origin().name();
        self.workers_differ |= task.route.worker() != first.route.worker();
        self.traces_differ |= task.place != first.place;
        if self.examples.len() < EXAMPLES {
            self.examples.push(task);
        }
    }
}

/// The patterns that tell tasks apart: all of a spawn line's if they are few, and otherwise the
/// commonest of those that several tasks share.
struct Telling(HashSet<(Line, String)>);

impl Telling {
    fn among(tasks: &[Task], pattern_of: fn(&Task) -> Option<String>) -> Self {
        let mut lines = HashMap::<Line, HashMap<String, usize>>::new();
        for (task, pattern) in tasks.iter().filter_map(|it| Some((it, pattern_of(it)?))) {
            let counts = lines.entry(task.job.origin().location()).or_default();
            *counts.entry(pattern).or_default() += 1;
        }
        let telling = lines.into_iter().flat_map(|(line, counts)| {
            let are_few = counts.len() <= PATTERNS_PER_LINE;
            let shared = counts.into_iter().filter(|it| are_few || it.1 > 1);
            let mut shared = Vec::from_iter(shared.map(|(it, count)| (Reverse(count), it)));
            shared.sort_unstable();
            shared
                .into_iter()
                .take(PATTERNS_PER_LINE)
                .map(move |it| (line, it.1))
        });
        Self(telling.collect())
    }

    fn keep(&self, line: Line, pattern: String) -> Option<String> {
        let key = (line, pattern);
        self.0.contains(&key).then_some(key.1)
    }
}

fn name(task: &Task) -> Option<String> {
    let (name, mut pattern) = (task.job.origin().name()?, Vec::new());
    write_pattern(name.as_bytes(), &mut pattern);
    String::from_utf8(pattern).ok()
}

fn http_route(task: &Task) -> Option<String> {
    let mut route = Vec::new();
    task.request.as_ref()?.write_route(&mut route);
    Some(route.escape_ascii().to_string())
}

/// Marks the tasks that a dump is not to ask. Each kind gets an equal share, so the rare ones are
/// all asked. Of the others, half of those asked are the oldest, and half are spread over the rest.
pub(super) fn sample(tasks: &mut [Task]) {
    if tasks.len() <= MOST_ASKED {
        return;
    }
    let mut kinds = HashMap::<_, Vec<usize>>::new();
    (keys(tasks).enumerate()).for_each(|(index, key)| kinds.entry(key).or_default().push(index));
    let mut kinds = Vec::from_iter(kinds.into_values());
    kinds.sort_unstable_by_key(|kind| Reverse(kind.len()));
    let mut left = MOST_ASKED;
    while let Some(mut kind) = kinds.pop() {
        let share = (left / (kinds.len() + 1)).max(2);
        left = left.saturating_sub(share.min(kind.len()));
        if kind.len() > share {
            kind.sort_by_key(|&index| Reverse(tasks[index].age));
            let rest = &kind[share / 2..];
            let stride = rest.len().div_ceil(share - share / 2);
            (rest.iter().enumerate())
                .for_each(|(nth, &index)| tasks[index].is_skipped = nth % stride > 0);
        }
    }
}

fn keys(tasks: &[Task]) -> impl Iterator<Item = Key> {
    let (names, routes) = (
        Telling::among(tasks, name),
        Telling::among(tasks, http_route),
    );
    tasks.iter().map(move |task| Key::of(task, &names, &routes))
}

pub(super) fn fold(tasks: &[Task]) -> Folded<'_> {
    let (mut entries, mut groups) = (Vec::new(), HashMap::<_, Members<'_>>::new());
    for (task, key) in tasks.iter().zip(keys(tasks)) {
        if task.state.is_running() {
            entries.push((key, Members::of(task)));
        } else {
            let group = groups.entry(key).and_modify(|members| members.add(task));
            group.or_insert_with(|| Members::of(task));
        }
    }

    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, members)| (Reverse(members.count), members.examples[0].id));
    let mut lines = HashMap::<Line, (usize, usize)>::new();
    for (key, members) in groups {
        let (shown, left_out) = lines.entry(key.line).or_default();
        if *shown < ENTRIES_PER_LINE {
            *shown += 1;
            entries.push((key, members));
        } else {
            *left_out += members.count;
        }
    }
    entries.sort_by_key(|(key, members)| (key.state, Reverse(members.oldest)));
    let counts = lines.into_iter().map(|(line, (_, count))| (line, count));
    let mut left_out = Vec::from_iter(counts.filter(|&(_, count)| count > 0));
    left_out.sort_unstable();
    Folded { entries, left_out }
}
