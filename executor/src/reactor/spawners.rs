//! Gives the pool to work that has been seen to call `tokio::spawn`, and to all on a held reactor.
//!
//! Work is known by the line that spawned it. So when one of many like tasks is seen, say one for
//! each connection, the rest follow.

use std::cell::{Cell, OnceCell, RefCell};
use std::panic::Location;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use tokio::runtime::Handle;

use super::census::Mark;
use super::rotation::Rotation;
use super::{Depth, Entered, Reactor, Reactors};
use crate::job::{Turn, ignore_panic};
use crate::sync::Mutex;

pub(super) type Line = &'static Location<'static>;

fn key(line: Line) -> usize {
    std::ptr::from_ref(line).addr()
}

#[derive(Default)]
pub(super) struct Spawners {
    /// Sorted. It only grows.
    lines: Mutex<Vec<usize>>,
    /// Their number, which tells a thread that its copy is old.
    count: AtomicUsize,
    /// Whether any poll may need the pool. Until then, this is all that a poll reads.
    is_choosing: AtomicBool,
}

impl Spawners {
    pub(super) fn begin_choosing(&self) {
        // Every poll reads this line of memory, so it is not written in vain.
        if !self.is_choosing.load(Relaxed) {
            self.is_choosing.store(true, Relaxed);
        }
    }
}

impl Reactors {
    #[cold]
    pub(super) fn note_spawner(&self, line: Line) {
        let mut lines = self.spawners.lines.lock();
        if let Err(position) = lines.binary_search(&key(line)) {
            lines.insert(position, key(line));
            self.spawners.count.store(lines.len(), Relaxed);
        }
        drop(lines);
        self.spawners.begin_choosing();
        self.start_pool();
    }

    fn pool_for(&self, line: Line) -> Option<&Handle> {
        let spawners = &self.spawners;
        let is_spawner = spawners.count.load(Relaxed) > 0
            && spawners.lines.lock().binary_search(&key(line)).is_ok();
        is_spawner.then(|| self.start_pool())?
    }

    /// Runs `call`, which comes from `line`, on a thread where the first reactor is current.
    pub(crate) fn run_watched(&self, line: Line, call: impl FnOnce()) {
        let _pool = self.pool_for(line).map(Entered::new);
        self.watch(line, call);
    }

    fn watch<R>(&self, line: Line, call: impl FnOnce() -> R) -> R {
        let Some(first) = self.watched(0) else {
            return call();
        };
        let (before, result) = (first.census.mark(), call());
        if first.census.mark().shows_spawn_since(before) {
            self.note_spawner(line);
        }
        result
    }

    /// Runs `future`, which comes from `line`, on this thread. It moves to the pool only while `may_switch` says so.
    #[cfg(not(dunlin_loom))]
    pub(crate) fn block_on<F: Future>(
        &self,
        mut future: std::pin::Pin<&mut F>,
        line: Line,
        may_switch: impl Fn() -> bool,
    ) -> F::Output {
        let usual = self.usual(0).expect("only loom has no tokio");
        if let Some(pool) = self.current_pool().or_else(|| self.pool_for(line)) {
            return pool.block_on(future);
        }
        usual.block_on(async {
            // The guards stay between polls, because the future may hold one of its own on top.
            let depth = self.watched(0).and_then(|_| Depth::current());
            let (mut pool, mut rotation) = (
                None,
                depth.map(|it| Rotation::new(self, 0, it, line, Turn::Unused)),
            );
            std::future::poll_fn(|cx| {
                if pool.is_none()
                    && let Some(handle) = self.pool_for(line)
                    && may_switch()
                    && (rotation.as_ref())
                        .map_or_else(|| super::is_current(usual), |it| !it.is_overridden())
                {
                    rotation = None;
                    pool = Some(Entered::new(handle));
                }
                if pool.is_some() {
                    return future.as_mut().poll(cx);
                }
                let polling = rotation.take().map(|it| it.begin_poll(self));
                let poll = self.watch(line, || future.as_mut().poll(cx));
                rotation = polling.and_then(|it| it.end());
                poll
            })
            .await
        })
    }

    #[cfg(dunlin_loom)]
    pub(crate) fn block_on<F: Future>(
        &self,
        future: F,
        _: Line,
        _: impl Fn() -> bool,
    ) -> F::Output {
        loom::future::block_on(future)
    }
}

/// Chooses between a worker's reactor and the pool for each poll on one thread.
pub(crate) struct Chooser<'a> {
    reactors: &'a Reactors,
    /// `None` if calls of `tokio::spawn` on it are not watched.
    reactor: Option<&'a Reactor>,
    worker: usize,
    mark: Cell<Mark>,
    visits_ended: Cell<usize>,
    /// A copy, so that a poll takes no lock.
    lines: RefCell<Vec<usize>>,
    /// It stays between polls, because entering writes to a count that all threads share.
    pool: RefCell<Option<Entered>>,
}

impl<'a> Chooser<'a> {
    pub(crate) fn new(reactors: &'a Reactors, worker: usize) -> Self {
        let reactor = reactors.watched(worker);
        Self {
            reactors,
            reactor,
            worker,
            visits_ended: Cell::new(reactor.map_or(0, |it| it.census.visits_ended())),
            mark: Cell::new(reactor.map(|it| it.census.mark()).unwrap_or_default()),
            lines: RefCell::default(),
            pool: RefCell::default(),
        }
    }

    #[inline(always)]
    pub(crate) fn before_poll(&self, line: impl FnOnce() -> Line) {
        if self.reactors.spawners.is_choosing.load(Relaxed) {
            self.choose(line());
        }
    }

    #[inline(never)]
    fn choose(&self, line: Line) {
        let (mut lines, mut pool) = (self.lines.borrow_mut(), self.pool.borrow_mut());
        if lines.len() != self.reactors.spawners.count.load(Relaxed) {
            lines.clone_from(&self.reactors.spawners.lines.lock());
        }
        let is_spawner = lines.binary_search(&key(line)).is_ok();
        let needs_pool = is_spawner || self.reactors.pool_stands_in(self.worker);
        match (needs_pool, &*pool) {
            (true, None) => *pool = self.reactors.start_pool().map(Entered::new),
            // It panics if a pinned task has kept a guard of its own on top.
            (false, Some(_)) => ignore_panic(|| *pool = None),
            _ => {}
        }
    }

    /// For a poll that has been prepared, on the thread whose `depth` it is. `None` if the poll does
    /// not see its worker's reactor, or there is no other.
    #[inline]
    pub(crate) fn rotation(
        &self,
        depth: &OnceCell<Option<Depth>>,
        line: Line,
        turn: Turn,
    ) -> Option<Rotation> {
        self.reactor.filter(|_| self.pool.borrow().is_none())?;
        let depth = (*depth.get_or_init(Depth::current))?;
        Some(Rotation::new(self.reactors, self.worker, depth, line, turn))
    }

    /// A reactor's tasks do not run during a poll, so any new one is that poll's, or a visitor's.
    #[inline(always)]
    pub(crate) fn after_poll(&self, line: impl FnOnce() -> Line) {
        if let Some(reactor) = self.reactor
            && let mark = reactor.census.mark()
            && mark != self.mark.get()
            && mark.shows_spawn_since(self.mark.replace(mark))
        {
            self.blame(reactor, line());
        }
    }

    #[cold]
    fn blame(&self, reactor: &Reactor, line: Line) {
        let ended = self.visits_ended.replace(reactor.census.visits_ended());
        if !reactor.census.has_had_visitor(ended) {
            self.reactors.note_spawner(line);
        }
    }
}
