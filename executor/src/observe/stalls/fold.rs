//! Folds repeated stalls into counts, so that they cannot flood the log. It reads no clock.
//!
//! The first stall of a kind is told, and so is its end. Later ones are counted, until a period
//! passes with none. A kind is a spawn line, with the task's name and the request's method and path.

use std::mem;
use std::time::Duration;

use super::text::{News, task_of};
use crate::rescue::Stall;
use crate::tuning::PATIENCE;

/// Names and paths may all differ, so beyond this many kinds only the line counts.
const MAX_KINDS: usize = 8;

#[derive(Default)]
pub(super) struct Folder(Vec<Kind>);

struct Kind {
    latest: Stall,
    /// The number of the stall that was told.
    first: u64,
    repeats: u64,
    longest: Option<Duration>,
}

impl Folder {
    /// Returns whether to tell of it.
    pub(super) fn began(&mut self, stall: &Stall) -> bool {
        if let Some(kind) = self.kind_of(stall) {
            (kind.latest, kind.repeats) = (stall.clone(), kind.repeats + 1);
            return false;
        }
        self.0.push(Kind {
            latest: stall.clone(),
            first: stall.number,
            repeats: 0,
            longest: None,
        });
        true
    }

    /// Returns whether to tell of it. There cannot be many long ones, so each is told.
    pub(super) fn ended(&mut self, stall: &Stall, length: Duration) -> bool {
        let is_first = self.0.iter().any(|it| it.first == stall.number);
        let Some(kind) = self.kind_of(stall).filter(|_| !is_first) else {
            return true;
        };
        kind.longest = kind.longest.max((kind.repeats > 0).then_some(length));
        length >= PATIENCE
    }

    /// Tells the counts, and returns whether there were any.
    pub(super) fn end_period(&mut self, mut tell: impl FnMut(&Stall, News)) -> bool {
        self.0.retain(|kind| kind.repeats > 0);
        for kind in &mut self.0 {
            let news = News::Repeated(mem::take(&mut kind.repeats), kind.longest.take());
            tell(&kind.latest, news);
        }
        !self.0.is_empty()
    }

    fn kind_of(&mut self, stall: &Stall) -> Option<&mut Kind> {
        let line = |it: &Stall| {
            (
                mem::discriminant(&it.culprit),
                task_of(it).map(|it| it.line),
            )
        };
        let is_same_work = |other: &Stall| {
            let [one, other] = [stall, other].map(|it| {
                let task = task_of(it)?;
                Some((
                    &task.name,
                    task.request.as_ref().map(|it| (&it.method, &it.path)),
                ))
            });
            one == other
        };
        let is_full = self.0.len() >= MAX_KINDS;
        (self.0.iter_mut())
            .filter(|it| line(&it.latest) == line(stall) && (is_full || is_same_work(&it.latest)))
            .max_by_key(|it| is_same_work(&it.latest))
    }
}

#[cfg(test)]
mod tests {
    use std::panic::Location;

    use super::*;
    use crate::job::{Id, Origin, RequestSlot};
    use crate::rescue::{Culprit, Task};
    use crate::tuning::STALL;

    /// Whether the beginning of a stall from the caller's line is told, and its end.
    #[track_caller]
    fn stall(folder: &mut Folder, number: u64, path: &str, length: Duration) -> (bool, bool) {
        let (line, slot) = (Location::caller(), RequestSlot::empty("peer".into()));
        slot.begin("GET", path);
        let stall = Stall {
            number,
            worker: 0,
            thread: None,
            culprit: Culprit::Task(Task {
                id: Id::FIRST,
                name: None,
                line,
                request: Origin::serving("", line, Some(slot)).request(),
            }),
        };
        (folder.began(&stall), folder.ended(&stall, length))
    }

    fn counts(folder: &mut Folder) -> Vec<News> {
        let mut told = Vec::new();
        folder.end_period(|_, news| told.push(news));
        told
    }

    #[test]
    fn repeats_are_counted_for_each_period_until_one_is_quiet() {
        let (folder, repeat) = (&mut Folder::default(), |it: &mut _, n, length| {
            stall(it, n, "/", length)
        });
        assert_eq!(repeat(folder, 1, STALL * 9), (true, true));
        for (number, length) in (2..).zip([STALL, STALL * 3, STALL]) {
            assert_eq!(repeat(folder, number, length), (false, false));
        }
        assert_eq!(counts(folder), [News::Repeated(3, Some(STALL * 3))]);
        assert_eq!(repeat(folder, 5, PATIENCE), (false, true));
        assert_eq!(counts(folder), [News::Repeated(1, Some(PATIENCE))]);
        assert_eq!(counts(folder), []);
        assert_eq!(repeat(folder, 6, STALL), (true, true));
    }

    #[test]
    fn paths_that_all_differ_neither_flood_nor_hide_other_lines() {
        let folder = &mut Folder::default();
        let told = (0..1000).filter(|&n| stall(folder, n, &n.to_string(), STALL) != (false, false));
        assert!(told.eq(0..MAX_KINDS as u64));
        assert_eq!(stall(folder, 1000, "0", STALL), (true, true));
        assert_eq!(counts(folder), [News::Repeated(992, Some(STALL))]);
    }
}
