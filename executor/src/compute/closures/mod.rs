//! Closures that fork.
//!
//! A closure cannot yield, and it borrows from its caller's stack. So a *computation*, which is an
//! outermost join with all the joins inside it, keeps each thread that it is on.
//!
//! | File | Its job |
//! |---|---|
//! | `root` | The outermost join |
//! | `join` | The fork itself: the only code that knows a closure's type |
//! | `strand` | One thread's part of a computation: its offers, and the stack that it runs on |
//! | `cpus` | Which threads compute, and how many may |
//! | `threads` | The compute threads, which steal |
//! | `theft` | What the owner of a stolen closure shares with its thief |
//! | `suspender` | How the closures of a green thread wait, and are cancelled |
//!
//! Two rules keep a computation free of deadlock, whatever locks its callers hold:
//!
//! 1. A closure is never queued. It is on offer, where its owner will get to it, or it runs.
//! 2. While an owner waits for a stolen closure, it runs only what that closure has forked, as it
//!    would have if there had been no theft.

mod cpus;
mod join;
mod root;
mod strand;
mod suspender;
mod theft;
mod threads;

use std::panic::Location;

use self::cpus::Cpus;
use self::strand::{CurrentStrand, Strands};
pub(crate) use self::strand::{is_in_join_of, note_new_context, while_suspended};
pub(crate) use self::suspender::{SUSPENDER, Suspender, Thieves};
pub(crate) use self::theft::Theft;
use self::threads::ComputeThreads;
use crate::scheduler::{Extension, ExtensionSlot, Scheduler};
use crate::sync::{Arc, CachePadded};

/// What the computations of one runtime share.
struct Computations {
    cpus: Cpus,
    /// For each CPU, so that a join shares no lock with those on the others.
    strands: Box<[CachePadded<Strands>]>,
    threads: ComputeThreads,
}

impl Computations {
    fn of(scheduler: &Scheduler) -> &Self {
        scheduler.extensions.get(ExtensionSlot::Compute, || Self {
            cpus: Cpus::new(scheduler.workers.len()),
            strands: (scheduler.workers.iter().map(|_| CachePadded::default())).collect(),
            threads: ComputeThreads::default(),
        })
    }
}

impl Extension for Computations {
    fn close(&self) {
        self.cpus.close();
        self.threads.close();
    }

    /// Wakes for offers are only hints, and this makes up for any that a race has lost.
    fn tick(&self, scheduler: &Arc<Scheduler>) {
        self.cpus.find_sleeping_threads();
        for cpu in (0..self.strands.len()).filter(|_| is_parallel(scheduler)) {
            let is_taken = self.cpus.runs_foreground(cpu) && !scheduler.is_closed();
            scheduler.throttle_background(cpu, is_taken);
        }
        self.threads.allow_wake();
        self.advertise_all(scheduler);
    }

    fn needs_ticks(&self, scheduler: &Scheduler) -> bool {
        self.cpus.is_any_taken() || self.threads.has_woken_one() || scheduler.is_any_throttled()
    }
}

/// If not, the two closures run one after the other.
pub(super) fn is_parallel(scheduler: &Scheduler) -> bool {
    !scheduler.is_serial() && !scheduler.is_current_thread()
}

/// Runs `a` and `b`, in parallel if a worker's CPU is free for `b`, and returns their results.
///
/// It returns only when both have ended, so they may borrow. It can be called on any thread; with
/// no runtime, or a current-thread, seeded or paused one, it runs them in turn. While it waits for
/// `b`, it runs nothing but parts of `b`, so the caller may hold a lock.
///
/// While every CPU has a computation, an outermost join waits for one of them to end, or to have run
/// for a while.
///
/// `b` may begin only after `a` has ended, so `a` must not wait for it. If it is stolen, it does not
/// see the caller's thread-locals, task-locals or tracing span.
///
/// # Panics
///
/// If either closure does, once both have ended. If both do, with the panic of `a`.
///
/// ```
/// # #[dunlin::main] async fn main() {
/// let text = String::from("to be or not to be");
/// let (words, spaces) = dunlin::parallel::join(
///     || text.split(' ').count(),
///     || text.matches(' ').count(),
/// );
/// assert_eq!((words, spaces), (6, 5));
/// # }
/// ```
#[inline]
#[track_caller]
pub fn join<A, B, RA, RB>(a: A, b: B) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    let site = Location::caller();
    CurrentStrand::with(
        #[inline(always)]
        |strand| CurrentStrand::join_or(strand, a, b, |a, b| join_slowly(a, b, site)),
    )
}

/// Erases the closures' types, so that the rest is compiled once.
#[cold]
#[inline(never)]
fn join_slowly<A, B, RA, RB>(a: A, b: B, site: &'static Location<'static>) -> (RA, RB)
where
    A: FnOnce() -> RA + Send,
    B: FnOnce() -> RB + Send,
    RA: Send,
    RB: Send,
{
    let (mut a, mut b, mut first, mut second) = (Some(a), Some(b), None, None);
    let a = &mut || first = a.take().map(|a| a());
    let b = &mut || second = b.take().map(|b| b());
    CurrentStrand::with(|strand| match strand {
        Some(strand) if !strand.get().site.is_left() => strand.join_slowly(a, b),
        _ => root::join(a, b, site),
    });
    first.zip(second).expect("both closures have returned")
}
