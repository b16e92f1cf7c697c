//! The times and counts that scheduling depends on.
//!
//! Each names the promise that needs it, or the row of `docs/performance.md` that is at least a tenth
//! worse without it.

use std::time::Duration;

use crate::sync::LOOM;

// Workers.

/// How long a runner keeps one of tokio's threads, before that runs its own tasks and polls for I/O.
/// No ready task starves.
pub(crate) const SLICE: Duration = Duration::from_micros(100);
/// A runner reads the clock about this often, and at least once in this many polls. The same promise.
pub(crate) const CLOCK_INTERVAL: Duration = Duration::from_micros(40);
pub(crate) const MAX_POLLS_UNCHECKED: u32 = if LOOM { 2 } else { 64 };
/// The most polls in a row from the run-next slot while the ring has jobs. The same promise.
pub(crate) const MAX_STREAK: u32 = 8;
/// Background jobs that wait get one of this many polls. The same promise.
pub(crate) const BACKGROUND_EVERY: u64 = 32;
/// Beside other jobs, forked branches get one poll in this many: what has begun must end faster than
/// more begins, or a tree whose leaves wait would unfold whole.
pub(crate) const BRANCH_EVERY: u64 = 8;
/// Branches are taken newest first, except for one in this many, so that none starves.
pub(crate) const OLDEST_BRANCH_EVERY: u64 = 1024;

// Stealing.

/// The pause between two looks at other workers. Work that its owner is about to reach is stolen only
/// if it outlasts one.
pub(crate) const STEAL_PAUSE: Duration = Duration::from_micros(3);
/// How many looks a worker that expects work takes before it sleeps. An idle runtime sleeps.
pub(crate) const SEARCH_ROUNDS: u32 = if LOOM { 2 } else { 8 };
/// The same two for a thread that looks for closures. With a worker's pause, it comes too late for a
/// short computation: `parallel/series`.
pub(crate) const CLOSURE_STEAL_PAUSE: Duration = Duration::from_nanos(400);
pub(crate) const CLOSURE_SEARCH_ROUNDS: u32 = if LOOM { 1 } else { 100 };
/// How often a runner may wake a sleeper for work that it then does itself: `isolated/ping-pong-1`.
pub(crate) const HINT_INTERVAL: Duration = Duration::from_micros(if LOOM { 0 } else { 1000 });

// Computations.

/// How long forked futures keep their runner. No ready task starves.
pub(crate) const FORK_SLICE: Duration = Duration::from_micros(250);
/// Yielding unwinds every level of forks, and resuming winds them again. Without more time for each
/// level, a deep tree would do nothing else.
pub(crate) const FORK_SLICE_PER_LEVEL: Duration = Duration::from_micros(2);
/// How soon a thread that has begun a join is looked at again: `http/beside-join`, `parallel/sleeping`.
pub(crate) const QUICK_TICK: Duration = Duration::from_micros(250);
/// A CPU takes a second computation when its first has run for a tick, and each further one after this
/// many times as long: `parallel/behind-100`, `parallel/short-beside-long`.
pub(crate) const PATIENCE_GROWTH: u32 = 8;
/// How long a poll computes before one more thread may share its CPU: `stalls/cpus`.
pub(crate) const LONG_COMPUTATION: Duration = Duration::from_millis(100);

// Stalls. Timers, sockets and other tasks are served within milliseconds.

/// The time between two samples of the threads.
pub(crate) const TICK: Duration = Duration::from_millis(3);
/// A poll this long is a stall even if it computes, and is reported.
pub(crate) const STALL: Duration = Duration::from_millis(9);
/// After this, a thread is taken to wait for something that will not come unless more is done: one
/// more thread, or the next step of a shutdown.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);
/// How often to look for something that cannot be waited for, such as a thread that was refused.
pub(crate) const RETRY: Duration = Duration::from_millis(1);
/// tokio's cores beyond one for each worker: `http/three-block`.
pub(crate) const SPARE_CORES: usize = 4;
/// How many backups start without delay, at least. Few, because glibc sets 64 MiB of address space
/// aside for each thread.
pub(crate) const MIN_PROMPT_BACKUPS: usize = 4;
pub(crate) const MAX_BACKUPS_PER_WORKER: usize = 16;

// Memory.

/// How often a thread that goes to sleep gives its cached frames back.
pub(crate) const TRIM_INTERVAL: Duration = Duration::from_millis(100);
/// An idle donor ends after between one and two of these, and an extra compute thread after one:
/// `isolated/spawn`.
pub(crate) const KEEP_ALIVE: Duration = Duration::from_secs(5);
