use std::panic::Location;

use super::super::stall::{Culprit, Task};
use super::*;
use crate::job::{Id, Origin, RequestSlot};

const SHORT: Duration = Duration::from_millis(20);

#[track_caller]
fn serving(path: &str) -> Stall {
    let (line, slot) = (Location::caller(), RequestSlot::empty("peer".into()));
    slot.begin("GET", path);
    Stall {
        worker: 0,
        thread: None,
        culprit: Culprit::Task(Task {
            id: Id::FIRST,
            name: None,
            line,
            request: Origin::serving("", line, Some(slot)).request(),
        }),
    }
}

/// Stalls from one line.
fn at(path: impl ToString) -> Stall {
    serving(&path.to_string())
}

#[derive(Default)]
struct Rig(Folder, Serial);

impl Rig {
    /// Whether its beginning is told, and its end.
    fn stall(&mut self, now: Duration, stall: &Stall, length: Duration) -> (bool, bool) {
        self.1 += 1;
        let began = self.0.began(now, self.1, stall);
        (began, self.0.ended(self.1, stall, length))
    }

    fn flush(&mut self, now: Duration) -> Vec<News> {
        let mut told = Vec::new();
        self.0.flush(now, |_, news| told.push(news));
        told
    }
}

#[test]
fn repeats_are_counted_for_each_period_until_one_is_quiet() {
    let (mut rig, stall) = (Rig::default(), at("/"));
    assert_eq!(rig.stall(Duration::ZERO, &stall, SHORT * 9), (true, true));
    for length in [SHORT, SHORT * 3, SHORT] {
        assert_eq!(rig.stall(SHORT, &stall, length), (false, false));
    }
    assert_eq!(rig.flush(PERIOD - SHORT), []);
    assert_eq!(rig.flush(PERIOD), [News::Repeated(3, Some(SHORT * 3))]);

    assert_eq!(rig.stall(PERIOD, &stall, LONG), (false, true));
    assert_eq!(rig.flush(PERIOD * 2), [News::Repeated(1, Some(LONG))]);

    assert_eq!((rig.flush(PERIOD * 3), rig.0.next_due()), (vec![], None));
    assert_eq!(rig.stall(PERIOD * 3, &stall, SHORT), (true, true));
}

#[test]
fn a_repeat_that_never_ends_is_counted() {
    let (mut rig, stall) = (Rig::default(), at("/"));
    rig.stall(Duration::ZERO, &stall, SHORT);
    assert!(!rig.0.began(SHORT, 100, &stall));
    assert_eq!(rig.flush(PERIOD), [News::Repeated(1, None)]);
}

#[test]
fn paths_that_all_differ_neither_flood_nor_hide_other_lines() {
    let (mut rig, now) = (Rig::default(), Duration::ZERO);
    let told = (0..1000).filter(|&path| rig.stall(now, &at(path), SHORT) != (false, false));
    assert!(told.eq(0..=PLACES_PER_LINE));
    assert_eq!(rig.stall(now, &serving("0"), SHORT), (true, true));

    assert_eq!(rig.flush(PERIOD), [News::Repeated(991, Some(SHORT))]);
    assert_eq!(rig.stall(PERIOD, &at("/new"), SHORT), (true, true));
}
