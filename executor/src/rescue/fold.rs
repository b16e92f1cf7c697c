//! Folds repeated stalls into counts. It reads no clock, and logs nothing itself.
//!
//! A *place* is a spawn line with a task's name and a request's method and path. The first stall
//! from a place is told, and so is its end. Later ones are counted, and the count is told once in
//! each `PERIOD`. A place is forgotten after a period with no stall.

use std::mem;
use std::time::Duration;

use super::stall::{News, Stall};

const PERIOD: Duration = Duration::from_secs(10);
/// Names and paths may all differ, so the places of one spawn line beyond these share a count.
const PLACES_PER_LINE: usize = 8;
/// The end of a stall this long is always told. There cannot be many.
const LONG: Duration = Duration::from_secs(1);

/// Tells one stall from the others.
pub(super) type Serial = u64;

#[derive(Default)]
pub(super) struct Folder(Vec<Place>);

struct Place {
    latest: Stall,
    /// Whether it stands for all the other places of its line.
    is_rest: bool,
    /// The stall that was told.
    first: Serial,
    repeats: u64,
    longest: Option<Duration>,
    due: Duration,
}

impl Folder {
    /// Returns whether to tell of it.
    pub(super) fn began(&mut self, now: Duration, serial: Serial, stall: &Stall) -> bool {
        let has_own = |it: &&Place| !it.is_rest && is_same_line(&it.latest, stall);
        let is_line_full = self.0.iter().filter(has_own).count() >= PLACES_PER_LINE;
        if let Some(place) = (self.place_of(stall)).filter(|it| !it.is_rest || is_line_full) {
            place.latest = stall.clone();
            place.repeats += 1;
            return false;
        }
        self.0.push(Place {
            is_rest: is_line_full,
            latest: stall.clone(),
            first: serial,
            repeats: 0,
            longest: None,
            due: now + PERIOD,
        });
        true
    }

    /// Returns whether to tell of it.
    pub(super) fn ended(&mut self, serial: Serial, stall: &Stall, length: Duration) -> bool {
        match self.place_of(stall) {
            Some(place) if place.first != serial => {
                if place.repeats > 0 {
                    place.longest = place.longest.max(Some(length));
                }
                length >= LONG
            }
            _ => true,
        }
    }

    pub(super) fn next_due(&self) -> Option<Duration> {
        self.0.iter().map(|place| place.due).min()
    }

    /// Tells the counts of the periods that are over by `now`.
    pub(super) fn flush(&mut self, now: Duration, mut tell: impl FnMut(&Stall, News)) {
        self.0.retain_mut(|place| {
            if now < place.due {
                return true;
            }
            place.due = now.saturating_add(PERIOD);
            let (repeats, longest) = (mem::take(&mut place.repeats), place.longest.take());
            if repeats > 0 {
                tell(&place.latest, News::Repeated(repeats, longest));
            }
            repeats > 0
        });
    }

    /// Its own, or else the rest of its line.
    fn place_of(&mut self, stall: &Stall) -> Option<&mut Place> {
        (self.0.iter_mut())
            .filter(|it| is_same_line(&it.latest, stall))
            .filter(|it| it.is_rest || is_same_work(&it.latest, stall))
            .min_by_key(|it| it.is_rest)
    }
}

fn is_same_line(one: &Stall, other: &Stall) -> bool {
    let line = |it: &Stall| (mem::discriminant(&it.culprit), it.task().map(|it| it.line));
    line(one) == line(other)
}

fn is_same_work(one: &Stall, other: &Stall) -> bool {
    let [one, other] = [one, other].map(|stall| {
        let task = stall.task()?;
        let route = task.request.as_ref().map(|it| (&it.method, &it.path));
        Some((&task.name, route))
    });
    one == other
}

#[cfg(test)]
mod tests;
