//! Gives identical tasks one entry, and puts the entries in order.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::panic::Location;

use super::gather::{State, Task};
use crate::frame::trace::Trace;
use crate::job::{GreenKind, Place};

/// How many of its tasks an entry names.
const EXAMPLES: usize = 3;
/// The most patterns of names, and of routes, that tell the tasks of one spawn line apart. Beyond
/// these they are data, and a dump must stay short however many tasks there are.
const PATTERNS_PER_LINE: usize = 20;
/// The most entries of a spawn line, besides running tasks. The smallest are left out.
const ENTRIES_PER_LINE: usize = 40;

type Line = &'static Location<'static>;

/// What the tasks of an entry share.
#[derive(PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) green: Option<GreenKind>,
    /// The `pattern` of the name, unless there is none or it is rare.
    pub(super) name: Option<String>,
    pub(super) line: Line,
    pub(super) state: State,
    /// `Some` if they serve requests, with the route unless that is rare.
    pub(super) http_route: Option<Option<String>>,
    pub(super) is_background: bool,
    pub(super) is_pinned: bool,
    outline: Option<Trace>,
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
    task.job.origin().name().map(pattern)
}

/// The method of the task's request, and the `pattern` of its path.
fn http_route(task: &Task) -> Option<String> {
    let request = task.request.as_ref()?;
    Some(format!(
        "{} {}",
        request.method,
        pattern(&request.path.to_string())
    ))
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
    let (names, routes) = (
        Telling::among(tasks, name),
        Telling::among(tasks, http_route),
    );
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
