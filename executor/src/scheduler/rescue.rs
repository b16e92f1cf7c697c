//! Moves work away from a worker that is stuck in a poll.
//!
//! A rescuer takes jobs just as a thief does, so it is harmless if the worker comes back at any
//! moment. They go to the shared queue, which even a busy worker serves.

use std::cell::Cell;
use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::ptr::null;
use std::time::Duration;

use super::{Phase, Scheduler, Vitals};
use crate::job::{Job, Place, Ran};
use crate::reactor::Signal;
use crate::sync::Arc;
use crate::sync::atomic::Ordering::Relaxed;
use crate::sync::atomic::{AtomicBool, AtomicU64};

crate::thread_local! {
    /// On a stand-in thread: the worker that it stands in for.
    pub(super) static STANDS_IN_FOR: Cell<Option<usize>> = const { Cell::new(None) };
    /// Set while `Scheduler::stand_in` runs, which borrows the vitals for that long.
    static VITALS: Cell<*const Vitals> = const { Cell::new(null()) };
}

/// Calls `use_vitals` with this thread's, if it is a stand-in. It must not suspend a green thread.
pub(super) fn with_stand_in_vitals<R>(use_vitals: impl FnOnce(Option<&Vitals>) -> R) -> R {
    let vitals = VITALS.try_with(Cell::get).unwrap_or(null());
    // SAFETY: the pointer is set only while a call further up this thread's stack borrows them.
    use_vitals(unsafe { vitals.as_ref() })
}

struct OnDuty;

impl Drop for OnDuty {
    fn drop(&mut self) {
        VITALS.set(null());
    }
}

/// Threads that run the shared queue while every worker is stuck. One is on duty at a time.
#[derive(Default)]
pub(super) struct StandIns {
    /// The number of the stand-in on duty, or zero.
    on_duty: AtomicU64,
    signal: Signal,
}

impl StandIns {
    /// A stand-in also wakes by the clock, so this need not be exact.
    pub(super) fn announce(&self) {
        if self.on_duty.load(Relaxed) != 0 {
            self.signal.notify();
        }
    }
}

impl Scheduler {
    /// Has a worker look at the clock, and so at its reactor, before its next poll.
    pub(crate) fn remind(&self, worker: usize) {
        // Not a plain store, which could hide `close`'s release from the worker.
        self.lanes[worker].attention.swap(true, Relaxed);
    }

    /// For a worker that has been in one poll for a while: frees what thieves were not told about.
    pub(crate) fn relieve(&self, worker: usize) {
        let lane = &self.lanes[worker];
        if let Some(job) = lane.next.take() {
            self.share([job]);
        }
        if lane.offers.oldest().is_some() || lane.branches.len() > 0 {
            self.summon();
        }
        // A worker that is only busy with tokio's tasks answers this, and so shows progress.
        if lane.vitals.phase() == Phase::Reactor {
            lane.signal.notify();
        }
    }

    /// Takes everything from a stuck worker that is not bound to it.
    pub(crate) fn evacuate(self: &Arc<Self>, worker: usize) {
        let lane = &self.lanes[worker];
        // It may be on the roster, if it is stuck in one of tokio's tasks. Waking it makes sure that
        // it lies down anew, should it have fallen asleep just now.
        self.strike_from_roster(worker);
        lane.signal.notify();

        let mut jobs = Vec::from_iter(lane.next.take());
        // Bounded, because the worker may be filling the ring all the while.
        for _ in 0..=super::ring::CAPACITY.ilog2() {
            jobs.extend(lane.ring.steal());
        }
        lane.branches
            .edit(|branches| jobs.extend(branches.drain(..).rev()));
        // A stand-in would only send back a job that needs a real worker, unless it may cancel it.
        let has_taker = self.another_worker(worker, 0).is_some() || self.is_closed();
        lane.inbox.edit(|inbox| {
            let is_free = |job: &Job| match job.route().place() {
                Place::Anywhere => true,
                Place::Preferably => has_taker,
                Place::Once | Place::Pinned => false,
            };
            let (free, bound): (VecDeque<_>, _) = inbox.drain(..).partition(is_free);
            *inbox = bound;
            jobs.extend(free);
        });
        if !self.is_closed() {
            jobs.extend(
                lane.offers
                    .oldest()
                    .and_then(|seen| lane.offers.steal(seen, self)),
            );
        }
        if !jobs.is_empty() {
            self.share(jobs);
        }
    }

    /// Turns a stuck worker's reactor on this thread, until `recalled` is set and `signal` notified.
    pub(crate) fn turn_for(
        &self,
        worker: usize,
        recalled: &AtomicBool,
        signal: &Signal,
        tick: Duration,
    ) {
        STANDS_IN_FOR.set(Some(worker));
        while !recalled.load(Relaxed) {
            // The thread that turned it during the last stall may not have left yet.
            if !self.reactors[worker].try_park(signal) {
                signal.wait(Some(tick));
            }
        }
        // The worker may be back, and asleep outside its reactor.
        self.lanes[worker].signal.notify();
    }

    /// Puts a stand-in on duty in place of the last one. Zero sends them all home.
    pub(crate) fn appoint_stand_in(&self, number: u64) {
        self.stand_ins.on_duty.store(number, Relaxed);
        self.stand_ins.signal.notify();
    }

    /// Whether a stand-in is on duty, as one is only while every worker is stuck.
    pub(crate) fn has_stand_in(&self) -> bool {
        self.stand_ins.on_duty.load(Relaxed) != 0
    }

    /// Runs the shared queue on this thread for as long as stand-in `number` is on duty.
    pub(crate) fn stand_in(&self, worker: usize, number: u64, vitals: &Vitals, tick: Duration) {
        STANDS_IN_FOR.set(Some(worker));
        VITALS.set(vitals);
        let _on_duty = OnDuty;
        vitals.set_phase(Phase::Jobs);
        self.reactors[worker].repeat(|| {
            if self.stand_ins.on_duty.load(Relaxed) != number {
                return ControlFlow::Break(());
            }
            let cancel = self.is_closed();
            let may_run = !cancel || self.is_cancelling();
            match may_run
                .then(|| self.shared.take(VecDeque::pop_front))
                .flatten()
            {
                Some(job) => self.run_as_stand_in(job, cancel, worker, vitals),
                None => {
                    vitals.set_phase(Phase::Asleep);
                    self.stand_ins.signal.wait(Some(tick));
                    vitals.set_phase(Phase::Jobs);
                }
            }
            ControlFlow::Continue(())
        });
        // This thread may have ended the last job.
        self.is_drained();
    }

    fn run_as_stand_in(&self, mut job: Job, cancel: bool, worker: usize, vitals: &Vitals) {
        job.set_route(job.route().to(Place::Anywhere, worker));
        vitals.polls.add(1);
        vitals.running.set(job.address() as u64);
        // SAFETY: a stand-in polls jobs on its thread's own stack.
        let barrier = unsafe { crate::tls::Barrier::assumed() };
        let ran = job.run(barrier, cancel, |running, chains| {
            chains
                .into_iter()
                .for_each(|chains| self.record_trace(running.id(), chains));
        });
        vitals.running.set(0);
        if let Ran::Woken(job) = ran {
            self.requeue_from_outside(job);
        }
    }
}
