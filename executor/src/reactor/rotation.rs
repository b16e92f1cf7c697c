//! Spreads the sockets of an accept loop over the reactors.
//!
//! A socket belongs for life to the tokio runtime that was current when it was made, and tokio has
//! no hook for that moment. But an accept loop spawns after each socket, so a spawn is where the
//! next reactor becomes current. Only a spawn that follows one of tokio's operations counts: two
//! tasks for one connection are one turn, and a loop that only spawns pays nothing.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};

use super::census::Mark;
use super::entered::Depth;
use super::spawners::Line;
use super::{Entered, Reactors, budget};
use crate::job::{Route, ignore_panic};
use crate::tls::Barrier;

/// After this many spawns in a row with no operation between them, a poll is no longer watched.
const MAX_PLAIN_SPAWNS: u8 = 4;
/// No socket is made this fast. A spawn that comes sooner after the last needs no closer look.
const TOO_SOON: Duration = Duration::from_micros(1);

crate::thread_local! {
    static POLL: Poll = const {
        Poll { spawns_to_watch: Cell::new(0), rotation: Cell::new(None) }
    };
}

struct Poll {
    spawns_to_watch: Cell<u8>,
    /// `Polling` takes it back, so the thread-local needs no destructor.
    rotation: Cell<Option<ManuallyDrop<Rotation>>>,
}

/// Keeps one reactor current for a piece of work, and the next after each of its spawns.
pub(crate) struct Rotation {
    /// The address of the `Reactors`.
    owner: usize,
    line: Line,
    /// That of the work's context, without `visit`.
    depth: Depth,
    reactor: usize,
    /// `None` until the work leaves the reactor that it began with.
    visit: Option<Visit>,
    /// What was left of the budget at this poll's last turn, if it has had one.
    budget_at_turn: Option<u8>,
    last_spawn: Option<Instant>,
}

struct Visit {
    current: Option<Entered>,
    /// The reactor's tasks at the last look, to show calls of `tokio::spawn`.
    mark: Mark,
}

impl Drop for Visit {
    fn drop(&mut self) {
        // It panics if the work has kept a guard of its own on top.
        ignore_panic(|| self.current = None);
    }
}

impl Rotation {
    /// For work from `line`, in a context of `depth` where the reactor of `worker` is current.
    #[inline]
    pub(super) fn new(reactors: &Reactors, worker: usize, depth: Depth, line: Line) -> Self {
        Self {
            owner: std::ptr::from_ref(reactors).addr(),
            line,
            depth,
            reactor: worker,
            visit: None,
            budget_at_turn: None,
            last_spawn: None,
        }
    }

    /// Makes the reactor of `worker` current, unless it is held. The work must have no guard.
    pub(crate) fn go_to(&mut self, reactors: &Reactors, worker: usize) {
        let reactor = &reactors.reactors[worker];
        if worker != self.reactor && !reactor.hold.is_on() {
            self.visit = None;
            self.visit = Some(Visit {
                current: Some(Entered::new(&reactor.handle)),
                mark: reactor.census.mark(),
            });
            self.reactor = worker;
        }
    }

    /// The reactor that is current, if a spawn in the last poll has made it so.
    pub(crate) fn turned_to(&self) -> Option<usize> {
        self.budget_at_turn.map(|_| self.reactor)
    }

    /// Whether the work holds a guard of tokio's, and so has chosen a runtime for itself.
    pub(super) fn is_overridden(&self) -> bool {
        !self.depth.is_current_with(self.visit.is_some().into())
    }

    /// Has the spawns on this thread count from now on, for a poll that has its whole budget.
    #[inline]
    pub(crate) fn begin_poll(mut self, reactors: &Reactors) -> Polling<'_> {
        self.budget_at_turn = None;
        self.has_new_tokio_task(reactors);
        let own = Some(ManuallyDrop::new(self));
        let outer = POLL.with(|poll| poll.exchange(MAX_PLAIN_SPAWNS, own));
        Polling { reactors, outer }
    }

    /// Returns the reactor that was current, if this spawn ends its turn.
    fn turn(&mut self, reactors: &Reactors) -> Option<usize> {
        let before = self.budget_at_turn.unwrap_or(budget::WHOLE);
        let left = budget::left().filter(|&left| left != before)?;
        if self.is_overridden() || has_virtual_time() {
            return None;
        }
        let (last, count) = (
            self.reactor,
            reactors.reactors.len().min(Route::MAX_REACTORS),
        );
        let mut candidates = (1..=count).map(|step| (last + step) % count);
        let next = candidates.find(|&it| !reactors.reactors[it].hold.is_on())?;
        self.look_for_tokio_tasks(reactors);
        self.go_to(reactors, next);
        self.budget_at_turn = Some(left);
        Some(last)
    }

    /// The first reactor is watched by whoever made it current.
    #[inline]
    fn look_for_tokio_tasks(&mut self, reactors: &Reactors) {
        if self.has_new_tokio_task(reactors) {
            reactors.note_spawner(self.line);
        }
    }

    #[inline]
    fn has_new_tokio_task(&mut self, reactors: &Reactors) -> bool {
        self.visit.as_mut().is_some_and(|visit| {
            let mark = reactors.reactors[self.reactor].census.mark();
            mark.shows_spawn_since(std::mem::replace(&mut visit.mark, mark))
        })
    }
}

/// Whether `tokio::time::pause` has parted the current reactor's clock from those of the others.
fn has_virtual_time() -> bool {
    let (before, tokios) = (Instant::now(), tokio::time::Instant::now().into_std());
    !(before..=Instant::now()).contains(&tokios)
}

type Stored = (u8, Option<ManuallyDrop<Rotation>>);

impl Poll {
    #[inline]
    fn exchange(&self, spawns_to_watch: u8, rotation: Option<ManuallyDrop<Rotation>>) -> Stored {
        (
            self.spawns_to_watch.replace(spawns_to_watch),
            self.rotation.replace(rotation),
        )
    }
}

/// A poll whose spawns count.
pub(crate) struct Polling<'a> {
    reactors: &'a Reactors,
    /// That of a poll further up the stack, as around a `block_on` inside `block_in_place`.
    outer: Stored,
}

impl Polling<'_> {
    #[inline]
    pub(crate) fn end(self) -> Option<Rotation> {
        ManuallyDrop::new(self).take_back()
    }

    #[inline]
    fn take_back(&mut self) -> Option<Rotation> {
        let (_, own) = POLL.with(|poll| poll.exchange(self.outer.0, self.outer.1.take()));
        let mut own = ManuallyDrop::into_inner(own?);
        own.look_for_tokio_tasks(self.reactors);
        Some(own)
    }
}

impl Drop for Polling<'_> {
    fn drop(&mut self) {
        self.take_back();
    }
}

impl Reactors {
    /// For each spawn. Returns the reactor that has the child's socket, if it may have been given one.
    #[inline(always)]
    pub(crate) fn note_spawn(&self, barrier: Barrier) -> Option<usize> {
        let to_watch = POLL.try_with_plain(barrier, |poll| poll.spawns_to_watch.get());
        (to_watch.unwrap_or(0) > 0).then(|| self.rotate())?
    }

    #[cold]
    #[inline(never)]
    fn rotate(&self) -> Option<usize> {
        // It is out of the thread-local meanwhile, for starting the pool calls the application.
        let (to_watch, rotation) = POLL.with(|poll| poll.exchange(0, None));
        let mut rotation = rotation?;
        let is_own = rotation.owner == std::ptr::from_ref(self).addr();
        let is_too_soon = (rotation.last_spawn).is_some_and(|it| it.elapsed() < TOO_SOON);
        let last = (is_own && !is_too_soon)
            .then(|| rotation.turn(self))
            .flatten();
        rotation.last_spawn = Some(Instant::now());
        let to_watch = last.map_or(to_watch - 1, |_| MAX_PLAIN_SPAWNS);
        POLL.with(|poll| poll.exchange(to_watch, Some(rotation)));
        last
    }
}
