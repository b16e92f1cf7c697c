//! Spreads the sockets of an accept loop over the reactors.
//!
//! A socket belongs for life to the tokio runtime that was current when it was made. An accept loop
//! spawns after each one, so a spawn that follows a new descriptor makes the next reactor current.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::time::Instant;

use super::census::Visit;
use super::entered::Depth;
use super::spawners::Line;
use super::{Entered, Reactors};
use crate::job::{Route, Turn, ignore_panic};
use crate::tls::Barrier;

/// After this many spawns in a row with no new descriptor, a poll is no longer watched.
const MAX_PLAIN_SPAWNS: u8 = 3;
/// The same after a turn. A socket that gets the number of one that has just closed goes unseen.
const MAX_PLAIN_SPAWNS_IN_LOOP: u8 = 32;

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

type Stored = (u8, Option<ManuallyDrop<Rotation>>);

impl Poll {
    #[inline]
    fn exchange(&self, (spawns_to_watch, rotation): Stored) -> Stored {
        (
            self.spawns_to_watch.replace(spawns_to_watch),
            self.rotation.replace(rotation),
        )
    }
}

/// What the spawns of a poll have followed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Spawns {
    None,
    Plain,
    NewDescriptor,
}

/// Keeps one reactor current for a piece of work, and the next after each of its sockets.
pub(crate) struct Rotation {
    /// The address of the `Reactors`.
    owner: usize,
    line: Line,
    /// The reactor that is current in the work's context, and the depth of that.
    home: usize,
    depth: Depth,
    reactor: usize,
    /// `Some` unless `reactor` is `home`.
    guard: Option<Entered>,
    /// `Some` during a poll that has a `guard`. Whoever made `home` current watches that.
    visit: Option<Visit>,
    turn: Turn,
    spawns: Spawns,
}

impl Rotation {
    #[inline]
    pub(super) fn new(
        reactors: &Reactors,
        home: usize,
        depth: Depth,
        line: Line,
        turn: Turn,
    ) -> Self {
        Self {
            owner: std::ptr::from_ref(reactors).addr(),
            line,
            home,
            depth,
            reactor: home,
            guard: None,
            visit: None,
            turn,
            spawns: Spawns::None,
        }
    }

    /// For the work's next poll.
    pub(crate) fn turn(&self) -> Turn {
        self.turn
    }

    /// Whether the work holds a guard of tokio's, and so has chosen a runtime for itself.
    pub(super) fn is_overridden(&self) -> bool {
        !self.depth.is_current_with(self.guard.is_some().into())
    }

    /// Makes the reactor current whose turn it is, and has the spawns on this thread count.
    #[inline]
    pub(crate) fn begin_poll(mut self, reactors: &Reactors) -> Polling<'_> {
        self.spawns = Spawns::None;
        if !matches!(self.turn, Turn::Unused | Turn::UsedOnce) || self.guard.is_some() {
            self.follow_turn(reactors);
        }
        let own = (MAX_PLAIN_SPAWNS, Some(ManuallyDrop::new(self)));
        let outer = POLL.with(|poll| poll.exchange(own));
        Polling { reactors, outer }
    }

    #[cold]
    fn follow_turn(&mut self, reactors: &Reactors) {
        if let Turn::Next(_) | Turn::Rotating(_) = self.turn {
            reactors.descriptors().inspect(|it| it.note_closed());
        }
        let named = self
            .turn
            .reactor()
            .filter(|&it| !reactors.reactors[it].hold.is_on());
        self.go_to(reactors, named.unwrap_or(self.home));
    }

    /// Returns the reactor that was current, if this spawn ends its turn.
    fn note_spawn(&mut self, reactors: &Reactors) -> Option<usize> {
        if self.spawns == Spawns::None {
            self.spawns = Spawns::Plain;
        }
        reactors.descriptors().filter(|it| it.has_new())?;
        let (last, count) = (
            self.reactor,
            reactors.reactors.len().min(Route::MAX_REACTORS),
        );
        let mut candidates = (1..=count).map(|step| (last + step) % count);
        self.go_to(
            reactors,
            candidates.find(|&it| !reactors.reactors[it].hold.is_on())?,
        );
        (self.reactor != last).then(|| {
            self.spawns = Spawns::NewDescriptor;
            last
        })
    }

    fn go_to(&mut self, reactors: &Reactors, worker: usize) {
        self.end_visit(reactors);
        if worker != self.reactor && !self.is_overridden() && !has_virtual_time() {
            self.guard = None;
            self.guard =
                (worker != self.home).then(|| Entered::new(&reactors.reactors[worker].handle));
            self.reactor = worker;
        }
        let census = &reactors.reactors[self.reactor].census;
        self.visit = self.guard.is_some().then(|| census.begin_visit());
    }

    #[inline]
    fn end_visit(&mut self, reactors: &Reactors) {
        if let Some(visit) = self.visit.take()
            && reactors.reactors[self.reactor].census.end_visit(visit)
        {
            reactors.note_spawner(self.line);
        }
    }

    /// Work that spawns only once, say the writer for its socket, gets its own reactor back. So does
    /// work that goes on to spawn with no new descriptor.
    #[inline]
    fn end_poll(&mut self, reactors: &Reactors) {
        self.end_visit(reactors);
        self.turn = match (self.turn, self.spawns) {
            (Turn::Unused | Turn::Inherited(_), Spawns::NewDescriptor) => Turn::Next(self.reactor),
            (_, Spawns::NewDescriptor) => Turn::Rotating(self.reactor),
            (Turn::Rotating(reactor), Spawns::Plain) => Turn::Next(reactor),
            (Turn::Inherited(_), _) | (_, Spawns::Plain) => Turn::Unused,
            (Turn::Next(_), Spawns::None) => Turn::UsedOnce,
            (unchanged, Spawns::None) => unchanged,
        };
    }
}

impl Drop for Rotation {
    #[inline]
    fn drop(&mut self) {
        if self.guard.is_some() {
            // It panics if the work has kept a guard of its own on top.
            ignore_panic(|| self.guard = None);
        }
    }
}

/// Whether `tokio::time::pause` has parted the current reactor's clock from those of the others.
fn has_virtual_time() -> bool {
    let (before, tokios) = (Instant::now(), tokio::time::Instant::now().into_std());
    !(before..=Instant::now()).contains(&tokios)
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
        let (_, own) = POLL.with(|poll| poll.exchange(std::mem::take(&mut self.outer)));
        let mut own = ManuallyDrop::into_inner(own?);
        own.end_poll(self.reactors);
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
        self.with_rotation(|rotation, to_watch| {
            let last = rotation.note_spawn(self);
            *to_watch = last.map_or(*to_watch - 1, |_| MAX_PLAIN_SPAWNS_IN_LOOP);
            last
        })?
    }

    /// Gives the rest of this poll its worker's own reactor.
    pub(crate) fn end_rotation(&self) {
        self.with_rotation(|rotation, to_watch| {
            rotation.go_to(self, rotation.home);
            *to_watch = 0;
        });
    }

    /// The rotation is out of the thread-local meanwhile, for starting the pool calls the application.
    fn with_rotation<R>(&self, action: impl FnOnce(&mut Rotation, &mut u8) -> R) -> Option<R> {
        let (mut to_watch, mut rotation) = POLL.with(|poll| poll.exchange((0, None)));
        let own = (rotation.as_mut()).filter(|it| it.owner == std::ptr::from_ref(self).addr());
        let result = own.map(|rotation| action(rotation, &mut to_watch));
        POLL.with(|poll| poll.exchange((to_watch, rotation)));
        result
    }
}
