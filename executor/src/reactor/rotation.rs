//! Spreads the sockets of an accept loop over the reactors.
//!
//! A socket belongs for life to the tokio runtime that was current when it was made, and tokio has
//! no hook for that moment. But an accept loop spawns after each socket, so a spawn is where the
//! next reactor becomes current. Only a spawn that follows one of tokio's operations counts: two
//! tasks for one connection are one turn, and a loop that only spawns pays nothing.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use super::census::Mark;
use super::spawners::Line;
use super::{Entered, Reactors, budget};
use crate::job::{Route, ignore_panic};
use crate::tls::Barrier;

/// After this many spawns in a row with no operation between them, a poll is no longer watched.
const MAX_PLAIN_SPAWNS: u8 = 4;

crate::thread_local! {
    static POLL: Poll = const {
        Poll { is_watched: Cell::new(false), rotation: Cell::new(None) }
    };
}

struct Poll {
    is_watched: Cell<bool>,
    /// `Polling` takes it back, so the thread-local needs no destructor.
    rotation: Cell<Option<ManuallyDrop<Rotation>>>,
}

/// Keeps one reactor current for a piece of work, and the next after each of its spawns.
pub(crate) struct Rotation {
    /// The address of the `Reactors`.
    owner: usize,
    line: Line,
    reactor: usize,
    /// It is `None` only while it is being replaced.
    current: Option<Entered>,
    /// The reactor's tasks when it became current, to show calls of `tokio::spawn`.
    mark: Mark,
    /// What was left of the budget at the last turn.
    budget: u8,
    plain_spawns: u8,
    has_turned: bool,
}

impl Rotation {
    /// Begins at `reactor`, for work that comes from `line`. `None` if there is no choice of reactors.
    pub(crate) fn new(reactors: &Reactors, reactor: usize, line: Line) -> Option<Self> {
        let first = reactors.watched(reactor).filter(|it| !it.hold.is_on())?;
        Some(Self {
            owner: std::ptr::from_ref(reactors).addr(),
            line,
            reactor,
            current: Some(Entered::new(&first.handle)),
            mark: first.census.mark(),
            budget: budget::WHOLE,
            plain_spawns: 0,
            has_turned: false,
        })
    }

    /// The reactor that is current, if a spawn in the last poll has made it so.
    pub(crate) fn turned_to(&self) -> Option<usize> {
        self.has_turned.then_some(self.reactor)
    }

    /// Whether the work holds no guard of its own on top of this one's.
    pub(super) fn is_on_top(&self) -> bool {
        self.current.as_ref().is_some_and(Entered::is_on_top)
    }

    /// Has the spawns on this thread count from now on, for a poll that has its whole budget.
    pub(crate) fn begin_poll(mut self, reactors: &Reactors) -> Polling<'_> {
        self.mark = reactors.reactors[self.reactor].census.mark();
        (self.budget, self.plain_spawns, self.has_turned) = (budget::WHOLE, 0, false);
        let outer = POLL.with(|poll| poll.exchange(true, Some(ManuallyDrop::new(self))));
        Polling { reactors, outer }
    }

    /// Returns the reactor that was current, if this spawn ends its turn.
    fn note_spawn(&mut self, reactors: &Reactors) -> Option<usize> {
        self.plain_spawns += 1;
        let left = budget::left().filter(|&left| left != self.budget)?;
        let count = reactors.reactors.len().min(Route::MAX_REACTORS);
        let next = (1..=count)
            .map(|step| (self.reactor + step) % count)
            .find(|&it| !reactors.reactors[it].hold.is_on())?;
        if !self.is_on_top() {
            return None;
        }
        self.look_for_tokio_tasks(reactors);
        self.current = None;
        self.current = Some(Entered::new(&reactors.reactors[next].handle));
        self.mark = reactors.reactors[next].census.mark();
        (self.budget, self.plain_spawns, self.has_turned) = (left, 0, true);
        Some(std::mem::replace(&mut self.reactor, next))
    }

    fn look_for_tokio_tasks(&self, reactors: &Reactors) {
        let mark = reactors.reactors[self.reactor].census.mark();
        if mark.shows_spawn_since(self.mark) {
            reactors.note_spawner(self.line);
        }
    }
}

impl Drop for Rotation {
    fn drop(&mut self) {
        // It panics if the work has kept a guard of its own on top.
        ignore_panic(|| self.current = None);
    }
}

type Stored = (bool, Option<ManuallyDrop<Rotation>>);

impl Poll {
    fn exchange(&self, is_watched: bool, rotation: Option<ManuallyDrop<Rotation>>) -> Stored {
        (
            self.is_watched.replace(is_watched),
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
    pub(crate) fn end(self) -> Option<Rotation> {
        ManuallyDrop::new(self).take_back()
    }

    fn take_back(&mut self) -> Option<Rotation> {
        let own = POLL.with(|poll| poll.exchange(self.outer.0, self.outer.1.take()));
        let own = own.1.map(ManuallyDrop::into_inner);
        own.inspect(|it| it.look_for_tokio_tasks(self.reactors))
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
        let is_watched = POLL.try_with_plain(barrier, |poll| poll.is_watched.get());
        is_watched.unwrap_or(false).then(|| self.rotate())?
    }

    #[cold]
    #[inline(never)]
    fn rotate(&self) -> Option<usize> {
        // It is out of the thread-local meanwhile, for starting the pool calls the application.
        let (_, rotation) = POLL.with(|poll| poll.exchange(false, None));
        let mut rotation = rotation?;
        let is_own = rotation.owner == std::ptr::from_ref(self).addr();
        let last = is_own.then(|| rotation.note_spawn(self)).flatten();
        let is_watched = rotation.plain_spawns < MAX_PLAIN_SPAWNS;
        POLL.with(|poll| poll.exchange(is_watched, Some(rotation)));
        last
    }
}
