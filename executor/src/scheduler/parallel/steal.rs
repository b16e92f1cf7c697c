//! Who steals closures, and who is woken to.
//!
//! - An idle worker takes any, as a job that steals only when it is polled. Its home does that, so
//!   that tokio keeps its threads. If the worker has jobs that no backup could run meanwhile, a backup does
//!   that in its place.
//! - An owner that waits takes those that its stolen closure has forked.
//!
//! Whoever goes to sleep asks the strands to advertise their next offer. That is a hint: the owner
//! gets to each offer in the end, and the monitor makes up for a wake that a race has lost.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::join::Stolen;
use super::strand::Place;
use super::strands::Listed;
use super::{Computing, Lineage, Strand, Theft, mark_computing};
use crate::bridge;
use crate::job::{Job, Kind, Origin, Work};
use crate::scheduler::Scheduler;
use crate::scheduler::offers::Seen;
use crate::scheduler::role::Role;
use crate::scheduler::runner::Runner;
use crate::scheduler::worker::GAP;
use crate::sync::{Arc, LOOM};

/// How many looks for an offer a thread takes before it blocks.
const ROUNDS: u32 = if LOOM { 1 } else { 16 };

/// A strand whose oldest offer has lingered.
struct Sighting {
    worker: usize,
    serial: u64,
    offer: Seen,
    lineage: Lineage,
}

impl Scheduler {
    fn sight(&self, first: usize, may_take: impl Fn(&Lineage) -> bool) -> Option<Sighting> {
        (first..self.workers.len())
            .chain(0..first)
            .find_map(|worker| {
                self.workers[worker].strands.find(|strand| {
                    let offers = Some(&strand.shared.offers).filter(|_| may_take(&strand.lineage));
                    Some(Sighting {
                        worker,
                        serial: strand.serial,
                        offer: offers?.lingering()?,
                        lineage: strand.lineage.clone(),
                    })
                })
            })
    }

    fn for_each_strand(&self, mut visit: impl FnMut(usize, &Listed)) {
        for (index, worker) in self.workers.iter().enumerate() {
            worker.strands.for_each(|strand| visit(index, strand));
        }
    }

    /// Wakes the threads that could take an offer of a strand at `home`.
    fn advertise(&self, home: usize, lineage: &Lineage) {
        lineage.theft.as_deref().inspect(|it| it.wake_owners());
        let hint_spent = &self.workers[home].strands.hint_spent;
        if hint_spent.get() == 0 && self.notify_home(|worker| self.takes_closures(worker)) {
            hint_spent.set(1);
        }
    }

    fn takes_closures(&self, worker: usize) -> bool {
        self.has_room_for_thief(worker) && !self.is_reserved(worker) && !self.is_current_thread()
    }

    fn has_room_for_thief(&self, worker: usize) -> bool {
        !self.is_lent(worker) && self.workers[worker].strands.lacks_stack.get() == 0
    }

    /// Whether a computation has the CPU that `worker` stands for.
    pub(crate) fn is_lent(&self, worker: usize) -> bool {
        self.workers[worker].strands.is_running()
    }

    pub(crate) fn has_computation(&self) -> bool {
        self.workers.iter().any(|it| it.strands.is_running())
    }

    /// Wakes thieves for the closures that are on offer, and has the next ones advertised. Returns
    /// whether there are any.
    pub(crate) fn advertise_closures(&self) -> bool {
        let mut is_any = false;
        self.for_each_strand(|home, strand| {
            strand.ask_to_advertise();
            if strand.has_offer() {
                is_any = true;
                self.advertise(home, &strand.lineage);
            }
        });
        is_any
    }

    /// For the monitor: allows one more wake in vain, and one more try for a stack, at each worker.
    pub(crate) fn renew_closure_hints(&self) {
        let strands = self.workers.iter().map(|it| &it.strands);
        let spent = strands.flat_map(|it| [&it.hint_spent, &it.lacks_stack]);
        spent.filter(|it| it.get() != 0).for_each(|it| it.set(0));
    }
}

impl Place<'_> {
    /// Steals the closure and runs it, if it is still there, and says whether it was. `None` if
    /// there is no stack for it.
    fn run_sighted(self, sighting: &Sighting, theft: &Arc<Theft>) -> Option<bool> {
        let (victim, mut stolen) = (&self.scheduler.workers[sighting.worker].strands, None);
        let lineage = Lineage {
            theft: Some(theft.clone()),
            ..sighting.lineage.clone()
        };
        self.enter(&lineage, &mut |_| {
            let mut has_more = false;
            let closure = victim.find(|strand| {
                let offers =
                    Some(&strand.shared.offers).filter(|_| strand.serial == sighting.serial);
                // SAFETY: they are a strand's, and only one strand has the serial.
                let closure = unsafe { Stolen::take(offers?, sighting.offer, theft) };
                has_more = strand.has_offer();
                closure
            });
            stolen = Some(closure.is_some());
            if let Some(closure) = closure {
                victim.hint_spent.set(0);
                if has_more {
                    self.scheduler.advertise(sighting.worker, &sighting.lineage);
                }
                closure.run();
            }
        });
        stolen
    }
}

impl Strand<'_> {
    pub(super) fn advertise(&self) {
        self.place
            .scheduler
            .advertise(self.place.home, self.lineage);
    }

    /// Returns when the theft is done.
    #[inline(never)]
    pub(super) fn wait_for(&self, theft: &Theft) {
        // After a wake in vain only the monitor wakes it, so that brief offers cannot keep it spinning.
        let mut has_helped = true;
        while !theft.is_done() {
            mark_computing();
            if self.help(theft, has_helped) {
                has_helped = true;
                continue;
            }
            has_helped = false;
            if let Some(suspender) = self.lineage.suspender.filter(|_| theft.has_suspended()) {
                suspender.wait(theft);
            }
            theft.ask_for_offers();
            if !theft.is_done() {
                theft.block();
            }
        }
    }

    fn help_with(&self, theft: &Theft, sighting: &Sighting) -> bool {
        let part = Theft::new(sighting.lineage.theft.clone(), Some(theft));
        let strands = &self.place.scheduler.workers[self.place.home].strands;
        let run = || self.place.run_sighted(sighting, &part) == Some(true);
        let run = || strands.while_buried(self.serial, run);
        match self.place.outermost {
            Some(outermost) => outermost.while_helping(&part, run),
            None => run(),
        }
    }

    /// Looks for a while for a part of `theft`, and runs that. Returns false if the while runs out.
    fn help(&self, theft: &Theft, ask_to_advertise: bool) -> bool {
        let (scheduler, clock) = (self.place.scheduler, &self.place.scheduler.config.clock);
        for rounds_left in (0..ROUNDS).rev() {
            // Two looks follow, which find an offer that was made too soon to be advertised.
            if rounds_left == 1 && ask_to_advertise {
                theft.ask_for_offers();
                scheduler.for_each_strand(|_, strand| {
                    if strand.lineage.is_within(theft) {
                        strand.ask_to_advertise();
                    }
                });
            }
            let sighting = scheduler.sight(0, |lineage| lineage.is_within(theft));
            if sighting.is_some_and(|it| self.help_with(theft, &it)) {
                return true;
            }
            let next_look = clock.now() + GAP;
            while !LOOM && !theft.is_done() && clock.now() < next_look {
                std::hint::spin_loop();
            }
            if theft.is_done() {
                return true;
            }
        }
        false
    }
}

/// A job that steals a closure when it is polled. So the closure's owner never waits for a job that
/// a queue or a shutdown could hold up.
struct Thief {
    scheduler: Arc<Scheduler>,
    sighting: Sighting,
}

impl Work for Thief {
    type Output = ();

    const KIND: Kind = Kind::Task;

    fn resume(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        Role::with(|role| {
            if let Role::Worker(worker) = role {
                worker.maintain_before_next_poll();
            }
            if let Some(runner) = role.active_runner() {
                // A closure may do what it could on its owner's thread, and that may be one that blocks.
                Role::Blocked(runner).during(|| step_out_of_tokio(|| self.steal(runner)));
            }
        });
        Poll::Ready(())
    }
}

impl Thief {
    fn steal(&self, runner: &Runner) {
        let (lineage, _computing) = (&self.sighting.lineage, Computing::begin());
        let theft = Theft::new(lineage.theft.clone(), None);
        let place = Place {
            scheduler: &self.scheduler,
            home: runner.index,
            floor: None,
            outermost: lineage.suspender.map(|_| &*theft),
        };
        let mut stolen = None;
        let mut steal = || stolen = place.run_sighted(&self.sighting, &theft);
        match lineage.suspender {
            Some(suspender) => suspender.run(&theft, &mut steal),
            None => steal(),
        }
        match stolen {
            Some(stolen) => runner.shared.vitals.steals.add(stolen.into()),
            None => runner.worker.strands.lacks_stack.set(1),
        }
    }
}

fn step_out_of_tokio(call: impl FnOnce()) {
    match LOOM {
        true => call(),
        false => bridge::block_in_place(call),
    }
}

impl Runner {
    /// One look: a job that steals a closure, for this runner to poll at once.
    pub(in crate::scheduler) fn closure_thief(&self) -> Option<Job> {
        let scheduler = &self.scheduler;
        let is_wanted =
            self.is_backup() || self.is_home.get() && !scheduler.is_reserved(self.index);
        if !is_wanted || !scheduler.has_room_for_thief(self.index) || self.is_cancelling.get() {
            return None;
        }
        let sighting = scheduler.sight(self.index, |_| true)?;
        let (origin, priority) = (
            Origin::new(None, sighting.lineage.site),
            sighting.lineage.priority,
        );
        let thief = Thief {
            scheduler: scheduler.clone(),
            sighting,
        };
        let (mut job, _detached) = scheduler.create(thief, origin);
        job.set_route(job.route().with_priority(priority));
        Some(job)
    }

    /// As `closure_thief`, with as many looks as an owner takes.
    pub(in crate::scheduler) fn search_for_closure(&self) -> Option<Job> {
        (0..ROUNDS).find_map(|_| {
            let job = self.closure_thief();
            if job.is_none() {
                self.scheduler.config.clock.spin_until(self.now() + GAP);
            }
            job
        })
    }

    /// For a worker that has just become a sleeper.
    pub(in crate::scheduler) fn ask_for_closures(&self) {
        if self.scheduler.takes_closures(self.index) && !self.is_cancelling.get() {
            self.scheduler.advertise_closures();
        }
    }
}
