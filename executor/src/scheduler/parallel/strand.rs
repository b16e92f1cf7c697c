//! A strand is the part of a computation that one thread runs on one stack.
//!
//! Its offers belong to the stack and not to the thread, so any thread can have a strand, and a
//! green thread takes its own along when it suspends. Each begins on a roomy stack, however small
//! the caller's is, and joins that nest too deep for it go on in another.

use std::ptr;
use std::sync::atomic::Ordering::Relaxed;

use corosensei::stack::Stack;

use super::strands::StrandShared;
use super::{Computing, Lineage, Theft};
use crate::frame::stack_position;
use crate::scheduler::Scheduler;
use crate::scheduler::offers::Level;
use crate::scheduler::role::Role;
use crate::sync::{Arc, LOOM};
use crate::tls::{self, stack, stack::RUNNING};

/// The part of a stack in which joins may begin. Below it, the last closure has as much as a worker.
const ROOM: usize = 1 << 20;

pub(super) struct Strand<'a> {
    shared: &'a StrandShared,
    pub(super) serial: u64,
    pub(super) place: Place<'a>,
    pub(super) lineage: &'a Lineage,
}

/// Where a strand runs.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub(super) scheduler: &'a Arc<Scheduler>,
    /// The worker whose CPU it stands for.
    pub(super) home: usize,
    /// The lowest address of the room on its stack, once it has one.
    pub(super) floor: Option<usize>,
    /// The stolen closure that the thread runs for a `Suspender`, beneath any that it helps with.
    pub(super) outermost: Option<&'a Theft>,
}

#[inline(always)]
fn has_room_above(floor: usize) -> bool {
    // Another library's stack is out of range as well, and so gets a strand of its own.
    stack_position().wrapping_sub(floor) <= ROOM
}

/// The running stack's strand. It points straight at the offers, for each join waits on that chain
/// of loads.
#[derive(Clone, Copy)]
pub(crate) struct CurrentStrand<'a>(&'a StrandShared);

impl<'a> CurrentStrand<'a> {
    /// `f` may suspend the stack.
    #[inline(always)]
    pub(crate) fn with<R>(f: impl FnOnce(Option<CurrentStrand<'_>>) -> R) -> R {
        // SAFETY: the thread-local has no destructor, and nothing suspends before it is read. It
        // is set only during `Strand::run`, which is further up this stack.
        let shared = unsafe {
            (*RUNNING.as_ptr())
                .strand
                .get()
                .cast::<StrandShared>()
                .as_ref()
        };
        f(shared.map(CurrentStrand))
    }

    /// The slot for a join that begins here, unless that needs more than a slot.
    #[inline(always)]
    pub(super) fn descend_quickly(self) -> Option<Level<'a>> {
        has_room_above(self.0.floor.get() as usize).then(|| self.0.offers.descend())?
    }

    pub(super) fn get(self) -> &'a Strand<'a> {
        // SAFETY: the same call of `Strand::run` has stored it.
        unsafe { &*self.0.owner.load(Relaxed).cast() }
    }
}

impl Strand<'_> {
    /// A strand is lent out only inside `run`.
    pub(super) fn as_current(&self) -> CurrentStrand<'_> {
        CurrentStrand(self.shared)
    }

    /// The slot for a join that begins here, unless that needs another strand. The caller must
    /// advertise its offer.
    pub(super) fn descend(&self) -> Option<Level<'_>> {
        let floor = self.place.floor?;
        self.shared.floor.set(floor as u64);
        has_room_above(floor).then(|| self.shared.offers.descend())?
    }

    fn run(&self, body: &mut dyn FnMut(&Strand<'_>)) {
        struct Restore {
            own: *const (),
            outer: *const (),
        }

        impl Drop for Restore {
            fn drop(&mut self) {
                if RUNNING.with(|running| running.strand.replace(self.outer)) != self.own {
                    stack::ended_out_of_order("`parallel::join`");
                }
            }
        }

        // The first join advertises its offer.
        self.shared.floor.set(0);
        (self.shared.owner).store(ptr::from_ref(self).cast_mut().cast(), Relaxed);
        let own = ptr::from_ref(self.shared).cast();
        let outer = RUNNING.with(|running| running.strand.replace(own));
        let _restore = Restore { own, outer };
        body(self);
    }
}

impl Place<'_> {
    /// Calls `body`, which must not unwind, in a new strand; or not at all, for want of a stack.
    #[inline(never)]
    pub(super) fn enter(self, lineage: &Lineage, body: &mut dyn FnMut(&Strand<'_>)) {
        let floor = match LOOM {
            true => Some(stack_position().saturating_sub(ROOM / 2)),
            false => self.floor.filter(|&floor| has_room_above(floor)),
        };
        let size = self.scheduler.config.stack_size.saturating_add(ROOM);
        let strands = &self.scheduler.workers[self.home].strands;
        let Some(mut listing) = strands.open(lineage, floor.is_none().then_some(size)) else {
            return;
        };
        let own_floor = || Some(listing.stack.as_ref()?.base().get() - ROOM);
        let floor = floor.or_else(own_floor);
        let strand = Strand {
            shared: &listing.shared,
            serial: listing.serial,
            place: Self { floor, ..self },
            lineage,
        };
        let mut run = || tls::afresh(|_| strand.run(body));
        match &mut listing.stack {
            Some(stack) => corosensei::on_stack(stack, run),
            None => run(),
        }
    }
}

impl Scheduler {
    /// As `Place::enter`, for the outermost join of a computation, on any thread.
    pub(super) fn begin_computation(
        self: &Arc<Self>,
        lineage: &Lineage,
        body: &mut dyn FnMut(&Strand<'_>),
    ) {
        let own_worker = Role::with(|role| {
            let runner = role.runner().filter(|runner| runner.serves(self));
            runner.map(|runner| runner.index)
        });
        // Any other thread takes the place of a worker, so that no more compute than there are workers.
        let unused = || self.workers.iter().position(|it| !it.strands.is_running());
        let place = Place {
            scheduler: self,
            home: own_worker.or_else(unused).unwrap_or(0),
            floor: None,
            outermost: None,
        };
        place.enter(lineage, &mut |strand| {
            if own_worker.is_none() {
                self.request_watch();
                self.alarm.end_doze();
            }
            let _computing = Computing::begin();
            body(strand);
        });
    }
}
