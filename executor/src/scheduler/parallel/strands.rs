//! The strands that stand for one worker's CPU, where thieves find them.

use std::panic::Location;
use std::sync::atomic::AtomicPtr;

use corosensei::stack::DefaultStack;

use super::{Suspender, Theft};
use crate::frame::guarded_stack;
use crate::job::Priority;
use crate::scheduler::Tally;
use crate::scheduler::offers::Offers;
use crate::sync::{Arc, Mutex};

/// How many unused stacks and sets of offers a worker keeps.
const SPARES: usize = 4;

/// What a strand inherits from the one that it was forked from.
#[derive(Clone)]
pub(crate) struct Lineage {
    /// The stolen closure that the strand is part of.
    pub(super) theft: Option<Arc<Theft>>,
    pub(super) suspender: Option<&'static dyn Suspender>,
    pub(super) priority: Priority,
    /// The computation's outermost join.
    pub(super) site: &'static Location<'static>,
}

impl Lineage {
    pub(crate) fn root(
        site: &'static Location<'static>,
        priority: Priority,
        suspender: Option<&'static dyn Suspender>,
    ) -> Self {
        Self {
            theft: None,
            suspender,
            priority,
            site,
        }
    }

    pub(super) fn is_within(&self, theft: &Theft) -> bool {
        self.theft.as_ref().is_some_and(|own| own.is_within(theft))
    }

    /// A strand that may have suspended does not count, for it may stay so.
    fn keeps_thread(&self) -> bool {
        self.suspender.is_none() || self.theft.is_some()
    }
}

/// The part of a strand that other threads may touch.
#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct StrandShared {
    /// The lowest address at which a join may begin. Zero sends the next join the slow way.
    pub(super) floor: Tally,
    /// The `Strand`, for its own stack alone.
    pub(super) owner: AtomicPtr<()>,
    pub(super) offers: Offers,
}

pub(super) struct Listed {
    /// It tells this use of `shared` from others.
    pub(super) serial: u64,
    pub(super) shared: Arc<StrandShared>,
    pub(super) lineage: Lineage,
}

impl Listed {
    pub(super) fn has_offer(&self) -> bool {
        self.shared.offers.oldest().is_some()
    }

    /// Has the next join wake whoever could take its offer.
    pub(super) fn ask_to_advertise(&self) {
        self.shared.floor.set(0);
    }
}

#[derive(Default)]
pub(in crate::scheduler) struct Strands {
    state: Mutex<State>,
    len: Tally,
    /// How many of them keep a thread.
    running: Tally,
    /// Not zero if a worker has been woken in vain for these since the monitor's last tick.
    pub(super) hint_spent: Tally,
    /// Not zero if a thief has failed to get a stack since then, and so should not try again yet.
    pub(super) lacks_stack: Tally,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    listed: Vec<Listed>,
    opened: u64,
    spare_offers: Vec<Arc<StrandShared>>,
    spare_stacks: Vec<DefaultStack>,
}

impl State {
    /// Where the strand is in the list, or belongs.
    fn position(&self, serial: u64) -> usize {
        self.listed.partition_point(|it| it.serial < serial)
    }
}

/// A strand's entry in the list, until this is dropped.
pub(super) struct Listing<'a> {
    strands: &'a Strands,
    pub(super) serial: u64,
    pub(super) shared: Arc<StrandShared>,
    pub(super) stack: Option<DefaultStack>,
}

impl Strands {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.len.get() == 0
    }

    /// Whether some thread computes in this worker's name, or waits in a computation.
    pub(super) fn is_running(&self) -> bool {
        self.running.get() != 0
    }

    /// Lists a strand, with a stack if it needs one. `None` if that cannot be had.
    pub(super) fn open(&self, lineage: &Lineage, stack_size: Option<usize>) -> Option<Listing<'_>> {
        let mut state = self.state.lock();
        let mut stack = match stack_size {
            Some(size) => Some((state.spare_stacks.pop()).or_else(|| guarded_stack(size).ok())?),
            None => None,
        };
        let shared = state
            .spare_offers
            .pop()
            .unwrap_or_else(|| match &mut stack {
                // An unoptimised build copies the slots several times, and the caller's stack may be small.
                Some(stack) => corosensei::on_stack(stack, Arc::default),
                None => Arc::default(),
            });
        state.opened += 1;
        let serial = state.opened;
        state.listed.push(Listed {
            serial,
            shared: shared.clone(),
            lineage: lineage.clone(),
        });
        self.len.add(1);
        self.running.add(lineage.keeps_thread().into());
        Some(Listing {
            strands: self,
            serial,
            shared,
            stack,
        })
    }

    /// Calls `help`, which must not unwind, for the owner of the strand `serial`. Unless the strand
    /// has an offer left, it is off the list meanwhile, or each look would cost as much as thefts nest.
    pub(super) fn while_buried<R>(&self, serial: u64, help: impl FnOnce() -> R) -> R {
        let mut state = self.state.lock();
        let position = state.position(serial);
        let buried = (!state.listed[position].has_offer()).then(|| state.listed.remove(position));
        drop(state);
        let result = help();
        if let Some(strand) = buried {
            // A thread that has gone to sleep meanwhile could not ask.
            strand.ask_to_advertise();
            let mut state = self.state.lock();
            let position = state.position(serial);
            state.listed.insert(position, strand);
        }
        result
    }

    /// The first that `visit` gives. No strand is closed meanwhile.
    pub(super) fn find<R>(&self, visit: impl FnMut(&Listed) -> Option<R>) -> Option<R> {
        match self.is_empty() {
            true => None,
            false => self.state.lock().listed.iter().find_map(visit),
        }
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&Listed)) {
        self.find(|strand| {
            visit(strand);
            None::<()>
        });
    }
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        let (strands, mut state) = (self.strands, self.strands.state.lock());
        let position = state.position(self.serial);
        let listed = state.listed.remove(position);
        debug_assert_eq!(listed.serial, self.serial);
        strands.len.add(-1);
        strands
            .running
            .add(-i64::from(listed.lineage.keeps_thread()));
        if state.spare_offers.len() < SPARES {
            state.spare_offers.push(listed.shared);
        }
        if state.spare_stacks.len() < SPARES {
            state.spare_stacks.extend(self.stack.take());
        }
    }
}
