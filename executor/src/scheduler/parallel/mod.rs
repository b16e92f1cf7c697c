//! Closures that fork, on the threads that also serve I/O.
//!
//! A closure cannot yield, and it borrows from its caller's stack. So a computation keeps each
//! thread that it is on, and the monitor has a backup take over that thread's other duties.
//!
//! | File | Its job |
//! |---|---|
//! | `strand` | One thread's part of a computation: its offers, and the stack that it runs on |
//! | `strands` | Where thieves find the strands |
//! | `join` | The fork itself: the only code that knows a closure's type |
//! | `theft` | What the owner of a stolen closure shares with its thief |
//! | `steal` | Who may steal what, and who is woken for it |
//!
//! Two rules keep a computation free of deadlock, whatever locks its callers hold:
//!
//! 1. A closure is never queued. It is on offer, where its owner will get to it, or it runs.
//! 2. While an owner waits for a stolen closure, it runs only what that closure has forked, as it
//!    would have if there had been no theft.

mod join;
mod steal;
mod strand;
mod strands;
mod theft;

pub(crate) use join::{Branch, in_turn, join_on_new_strand};
pub(crate) use strand::CurrentStrand;
pub(crate) use strands::Lineage;
pub(super) use strands::Strands;
pub(crate) use theft::{Suspender, Theft};

use self::strand::Strand;
use super::role::Role;
use super::{Scheduler, Tally};

/// What the threads of all computations tell the monitor.
#[derive(Default)]
pub(crate) struct Computations {
    /// One of the constants below.
    watch: Tally,
    /// Not zero once there has been a green thread.
    has_green_threads: Tally,
}

/// The monitor looks at each tick only.
const UNWATCHED: u64 = 0;
/// It looks more often, and nothing has begun since its last look.
const WATCHED: u64 = 1;
const BEGUN: u64 = 2;

impl Scheduler {
    /// For the monitor, before a look: whether a computation has begun since the last one.
    pub(crate) fn has_new_computation(&self) -> bool {
        let watch = &self.computations.watch;
        let is_new = watch.get() == BEGUN;
        if is_new {
            watch.set(WATCHED);
        }
        is_new
    }

    /// For the monitor: it goes back to its ticks, so the next computation must ring.
    pub(crate) fn stop_watching_computations(&self) {
        if self.computations.watch.get() == WATCHED {
            self.computations.watch.set(UNWATCHED);
        }
    }

    /// Has the monitor look soon. If a race loses the request, the next tick makes up for it.
    fn request_watch(&self) {
        let watch = self.computations.watch.get();
        if watch != BEGUN {
            self.computations.watch.set(BEGUN);
        }
        if watch == UNWATCHED {
            self.alarm.ring();
        }
    }

    /// From now on there may be jobs that no backup can run, on any worker.
    #[inline]
    pub(super) fn note_green_thread(&self) {
        if self.computations.has_green_threads.get() == 0 {
            self.computations.has_green_threads.set(1);
        }
    }

    /// Whether `worker` leaves closures to a backup, because it has jobs that only it can run.
    pub(crate) fn is_reserved(&self, worker: usize) -> bool {
        self.workers[worker].pinned.get() > 0 || self.computations.has_green_threads.get() != 0
    }
}

/// Shows the monitor that this thread, if it is a runner, is in a computation.
///
/// The mark lapses with the poll, so a green thread that has suspended must make it again.
fn mark_computing() {
    Role::with(|role| {
        if let Some(runner) = role.runner()
            && runner.shared.vitals.begin_computing()
        {
            runner.flush_lifo_slot();
            if runner.is_backup() || !runner.worker.is_stalled() {
                runner.scheduler.request_watch();
            }
        }
    });
}

/// The outermost part of a computation on one thread.
struct Computing;

impl Computing {
    fn begin() -> Self {
        mark_computing();
        Self
    }
}

impl Drop for Computing {
    fn drop(&mut self) {
        Role::with(|role| {
            role.runner().inspect(|it| it.shared.vitals.end_computing());
        });
    }
}
