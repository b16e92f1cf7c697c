//! Gives identical tasks one entry, and puts the entries in order.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::panic::Location;

use super::gather::{State, Task};
use crate::frame::trace::Trace;
use crate::job::{GreenKind, Place};

/// How many of its tasks an entry names.
const EXAMPLES: usize = 3;
/// If a spawn line has more names than this, they are data and tell its tasks apart no longer.
const NAMES_PER_LINE: usize = 20;
/// This many of the commonest routes tell tasks apart.
const ROUTES: usize = 20;
/// The most entries of a spawn line, besides running tasks. The smallest are left out.
const ENTRIES_PER_LINE: usize = 40;

type Line = &'static Location<'static>;

/// What the tasks of an entry share.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) green: Option<GreenKind>,
    /// The `pattern` of the name, unless there is none or the spawn line has too many.
    pub(super) name: Option<String>,
    pub(super) line: Line,
    pub(super) state: State,
    pub(super) serving: Serving,
    pub(super) is_background: bool,
    pub(super) is_pinned: bool,
    outline: Option<Trace>,
}

#[derive(PartialEq, Eq, Hash)]
pub(super) enum Serving {
    Nothing,
    Route(String),
    RareRoute,
}

/// The tasks of an entry, and what differs among them although it is not in the key.
pub(super) struct Members<'a> {
    pub(super) count: usize,
    /// Those with the lowest ids. It is never empty.
    pub(super) examples: Vec<&'a Task>,
    pub(super) names_differ: bool,
    pub(super) workers_differ: bool,
    pub(super) traces_differ: bool,
}

pub(super) struct Folded<'a> {
    /// Running tasks, one by one, and then the largest first.
    pub(super) entries: Vec<(Key, Members<'a>)>,
    /// How many tasks of each spawn line are in no entry.
    pub(super) left_out: Vec<(Line, usize)>,
}

impl Key {
    fn of(task: &Task, names: &Names, routes: &HashSet<String>) -> Self {
        let origin = task.job.origin();
        Self {
            green: task.route.green_kind(),
            name: (origin.name().filter(|_| !names.are_many(origin.location()))).map(pattern),
            line: origin.location(),
            state: task.state,
            serving: match route(task) {
                Some(route) if routes.contains(&route) => Serving::Route(route),
                Some(_) => Serving::RareRoute,
                None => Serving::Nothing,
            },
            is_background: task.route.is_background(),
            is_pinned: task.route.place() == Place::Pinned,
            outline: task.trace.as_deref().map(Trace::outline),
        }
    }
}

impl<'a> Members<'a> {
    fn of(task: &'a Task) -> Self {
        Self {
            count: 1,
            examples: vec![task],
            names_differ: false,
            workers_differ: false,
            traces_differ: false,
        }
    }

    fn add(&mut self, task: &'a Task) {
        let first = self.examples[0];
        self.count += 1;
        self.names_differ |= task.job.origin().name() != first.job.origin().name();
        self.workers_differ |= task.route.worker() != first.route.worker();
        self.traces_differ |= task.trace != first.trace;
        if self.examples.len() < EXAMPLES {
            self.examples.push(task);
        }
    }
}

/// The patterns of each spawn line's names, until they are too many.
struct Names(HashMap<Line, HashSet<String>>);

impl Names {
    fn of(tasks: &[Task]) -> Self {
        let mut lines = HashMap::<_, HashSet<_>>::new();
        for origin in tasks.iter().map(|task| task.job.origin()) {
            if let Some(name) = origin.name() {
                let patterns = lines.entry(origin.location()).or_default();
                if patterns.len() <= NAMES_PER_LINE {
                    patterns.insert(pattern(name));
                }
            }
        }
        Self(lines)
    }

    fn are_many(&self, line: Line) -> bool {
        self.0[line].len() > NAMES_PER_LINE
    }
}

/// The method of the task's request, and the `pattern` of its path.
fn route(task: &Task) -> Option<String> {
    let request = task.request.as_ref()?;
    Some(format!(
        "{} {}",
        request.method,
        pattern(&request.path.to_string())
    ))
}

fn commonest_routes(tasks: &[Task]) -> HashSet<String> {
    let mut counts = HashMap::<_, usize>::new();
    (tasks.iter().filter_map(route)).for_each(|route| *counts.entry(route).or_default() += 1);
    let mut routes = Vec::from_iter(counts.into_iter().map(|(it, count)| (Reverse(count), it)));
    routes.sort_unstable();
    routes.into_iter().take(ROUTES).map(|it| it.1).collect()
}

/// The name, with `#` for each run of digits.
fn pattern(name: &str) -> String {
    let (mut pattern, mut was_digit) = (String::with_capacity(name.len()), false);
    for character in name.chars() {
        match character.is_ascii_digit() {
            true if was_digit => {}
            true => pattern.push('#'),
            false => pattern.push(character),
        }
        was_digit = character.is_ascii_digit();
    }
    pattern
}

pub(super) fn fold(tasks: &[Task]) -> Folded<'_> {
    let (names, routes) = (Names::of(tasks), commonest_routes(tasks));
    let (mut entries, mut groups) = (Vec::new(), HashMap::<_, Members<'_>>::new());
    for task in tasks {
        let key = Key::of(task, &names, &routes);
        if task.state.is_running() {
            entries.push((key, Members::of(task)));
        } else {
            let group = groups.entry(key).and_modify(|members| members.add(task));
            group.or_insert_with(|| Members::of(task));
        }
    }
    entries.sort_by_key(|(key, _)| key.state);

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
    let counts = lines.into_iter().map(|(line, (_, count))| (line, count));
    let mut left_out = Vec::from_iter(counts.filter(|&(_, count)| count > 0));
    left_out.sort_unstable();
    Folded { entries, left_out }
}
