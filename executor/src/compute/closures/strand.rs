//! A strand is the part of a computation that one thread runs on one stack.
//!
//! Its offers belong to the stack and not to the thread, so any thread can have a strand, and a
//! green thread takes its own along when it suspends. Each begins on a roomy stack, however small
//! the caller's is, and joins that nest too deep for it go on in another.

use std::collections::BTreeMap;
use std::panic::Location;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::Computations;
use super::cpus::Seat;
use super::suspender::{Suspender, Thieves};
use super::theft::Theft;
use crate::job::Priority;
use crate::scheduler::offers::{Level, Offers};
use crate::scheduler::{Scheduler, computing, context};
use crate::stacks;
use crate::sync::{Arc, Counter, LOOM, Mutex};
use crate::tls::stack::{self, NoSuspending, RUNNING};
use crate::tls::{self, barrier};

/// The part of a stack in which joins may begin. Below it, the last closure has as much as a worker.
const ROOM: usize = 1 << 20;
/// How many unused sets of offers a CPU keeps.
const SPARES: usize = 4;

pub(super) struct Strand<'a> {
    entry: &'a Entry,
    pub(super) site: Site<'a>,
    /// What its stack was inside when it began, such as `block_in_place`.
    inside: Option<&'static NoSuspending>,
}

/// Where a strand runs.
#[derive(Clone, Copy)]
pub(super) struct Site<'a> {
    pub(super) scheduler: &'a Arc<Scheduler>,
    pub(super) computations: &'a Computations,
    pub(super) seat: Seat,
    /// The lowest address of the room on its stack, once it has one.
    floor: Option<usize>,
}

/// What a strand has from the one that it was forked from.
#[derive(Clone)]
pub(super) struct Inherited {
    /// The stolen closure that the strand is part of, and whose owner may help with it.
    pub(super) theft: Option<Arc<Theft>>,
    pub(super) suspender: Option<&'static dyn Suspender>,
    /// `None` unless the computation can be cancelled.
    pub(super) thieves: Option<Arc<Thieves>>,
    pub(super) priority: Priority,
    /// That of the outermost join.
    pub(super) line: &'static Location<'static>,
}

/// A strand as thieves find it.
#[derive(Clone)]
pub(super) struct Entry {
    /// It tells this use of `shared` from others.
    pub(super) id: u64,
    pub(super) shared: Arc<Shared>,
    pub(super) inherited: Inherited,
    /// Its stack makes no offer for now, so it is listed only until it has none left.
    is_paused: bool,
}

#[derive(Default)]
#[repr(C, align(128))]
pub(super) struct Shared {
    /// The lowest address at which a join may begin. Zero sends the next join the slow way.
    floor: Counter,
    /// The `Strand`, for its own stack alone.
    owner: AtomicPtr<()>,
    pub(super) offers: Offers,
}

impl Entry {
    pub(super) fn has_offer(&self) -> bool {
        self.shared.offers.oldest().is_some()
    }

    /// Has the next join wake whoever could take its offer.
    pub(super) fn ask_to_advertise(&self) {
        self.shared.floor.set(0);
    }

    pub(super) fn is_within(&self, theft: &Theft) -> bool {
        (self.inherited.theft.as_ref()).is_some_and(|own| own.is_within(theft))
    }
}

/// The strands of one CPU.
#[derive(Default)]
pub(super) struct Strands {
    list: Mutex<List>,
    len: Counter,
}

#[derive(Default)]
struct List {
    /// By their ids, so oldest first.
    entries: BTreeMap<u64, Entry>,
    opened: u64,
    spares: Vec<Arc<Shared>>,
}

impl Strands {
    fn edit<R>(&self, change: impl FnOnce(&mut List) -> R) -> R {
        let mut list = self.list.lock();
        let result = change(&mut list);
        self.len.set(list.entries.len() as u64);
        result
    }

    /// The first that `visit` gives. No strand ends meanwhile.
    pub(super) fn find<R>(&self, mut visit: impl FnMut(&Entry) -> Option<R>) -> Option<R> {
        let find = |list: &mut List| {
            let mut spent = Vec::new();
            let found = list.entries.values().find_map(|entry| {
                spent.extend((entry.is_paused && !entry.has_offer()).then_some(entry.id));
                visit(entry)
            });
            spent.iter().for_each(|id| _ = list.entries.remove(id));
            found
        };
        (self.len.get() > 0).then(|| self.edit(find))?
    }

    /// Shows `visit` the strand `id`, if it is still there.
    pub(super) fn get<R>(&self, id: u64, visit: impl FnOnce(&Entry) -> R) -> Option<R> {
        self.list.lock().entries.get(&id).map(visit)
    }
}

#[inline(always)]
fn has_room_above(floor: usize) -> bool {
    // Another library's stack is out of range as well, and so gets a strand of its own.
    stacks::position().wrapping_sub(floor) <= ROOM
}

/// The running stack's strand. It points straight at the offers, for each join waits on that chain
/// of loads.
#[derive(Clone, Copy)]
pub(super) struct CurrentStrand<'a>(&'a Shared);

impl<'a> CurrentStrand<'a> {
    /// `f` may suspend the stack.
    #[inline(always)]
    pub(super) fn with<R>(f: impl FnOnce(Option<CurrentStrand<'_>>) -> R) -> R {
        // SAFETY: the thread-local has no destructor, and nothing suspends before it is read. It
        // is set only during `Site::run`, which is further up this stack.
        let shared = unsafe { (*RUNNING.as_ptr()).strand.get().cast::<Shared>().as_ref() };
        f(shared.map(CurrentStrand))
    }

    /// The slot for a join that begins here, unless that needs more than a slot.
    #[inline(always)]
    pub(super) fn descend_quickly(self) -> Option<Level<'a>> {
        has_room_above(self.0.floor.get() as usize).then(|| self.0.offers.descend())?
    }

    pub(super) fn get(self) -> &'a Strand<'a> {
        // SAFETY: the same call of `Site::run` has stored it.
        unsafe { &*self.0.owner.load(Relaxed).cast() }
    }
}

impl Strand<'_> {
    /// A strand is lent out only inside `Site::run`.
    pub(super) fn as_current(&self) -> CurrentStrand<'_> {
        CurrentStrand(&self.entry.shared)
    }

    pub(super) fn inherited(&self) -> &Inherited {
        &self.entry.inherited
    }

    /// The slot for a join that begins here, unless that needs another strand. The caller must
    /// advertise its offer.
    pub(super) fn descend(&self) -> Option<Level<'_>> {
        let (floor, shared) = (self.site.floor?, &self.entry.shared);
        shared.floor.set(floor as u64);
        has_room_above(floor).then(|| shared.offers.descend())?
    }

    /// Whether the stack has gone into a call, such as `block_in_place`, that changes what it may do.
    pub(super) fn is_in_other_call(&self) -> bool {
        inside().map(ptr::from_ref) != self.inside.map(ptr::from_ref)
    }

    fn pass_cancellation_on(&self) {
        let Inherited {
            suspender, thieves, ..
        } = self.inherited();
        if let Some(thieves) = thieves
            && suspender.is_some_and(Suspender::is_cancelled)
        {
            thieves.cancel();
        }
    }

    /// Calls `f`, which neither unwinds nor makes an offer in this strand. Thieves would otherwise
    /// have to look at as many strands as thefts nest, or as green threads are suspended.
    pub(super) fn while_paused<R>(&self, f: impl FnOnce() -> R) -> R {
        let (strands, id) = (self.site.strands(), self.entry.id);
        strands.edit(|list| list.entries.get_mut(&id).map(|it| it.is_paused = true));
        let result = f();
        // A thread that has gone to sleep meanwhile could not ask.
        self.entry.ask_to_advertise();
        tls::afresh(|_| drop(strands.edit(|list| list.entries.insert(id, self.entry.clone()))));
        result
    }
}

/// Calls `suspend`, which suspends the running stack. Any computation on it frees its CPU meanwhile.
#[inline(never)]
pub(crate) fn while_suspended<R>(suspend: impl FnOnce() -> R) -> R {
    CurrentStrand::with(|strand| {
        let Some(strand) = strand.map(CurrentStrand::get) else {
            return suspend();
        };
        let site = strand.site;
        site.computations.cpus.leave(site.seat);
        strand.pass_cancellation_on();
        if let Some(theft) = &strand.inherited().theft {
            theft.note_suspension();
        }
        let result = strand.while_paused(suspend);
        tls::afresh(|_| {
            strand.pass_cancellation_on();
            site.computations.cpus.come_back(site.seat);
            site.scheduler.alarm.note_awake();
            computing::begin();
        });
        result
    })
}

impl<'a> Site<'a> {
    pub(super) fn new(scheduler: &'a Arc<Scheduler>, seat: Seat) -> Self {
        Self {
            scheduler,
            computations: Computations::of(scheduler),
            seat,
            floor: None,
        }
    }

    /// Whether another runtime has become current.
    pub(super) fn is_left(&self) -> bool {
        context::scheduler().is_some_and(|current| !Arc::ptr_eq(&current, self.scheduler))
    }

    /// Calls `body`, which must not unwind, in a new strand; or not at all, for want of a stack.
    #[inline(never)]
    pub(super) fn enter(self, inherited: &Inherited, body: &mut dyn FnMut(&Strand<'_>)) {
        let mut run = |floor| {
            let floor = Some(floor);
            tls::afresh(|_| Self { floor, ..self }.run(inherited, body));
        };
        match self.floor.filter(|&floor| has_room_above(floor)) {
            _ if LOOM => run(stacks::position().saturating_sub(ROOM / 2)),
            Some(floor) => run(floor),
            None => {
                let size = self.scheduler.config.stack_size.saturating_add(ROOM);
                let purpose =
                    "a closure of `parallel::join`, which has `thread_stack_size` at least,";
                _ = stacks::run_on_spare(size, purpose, |base| run(base - ROOM));
            }
        }
    }

    fn run(self, inherited: &Inherited, body: &mut dyn FnMut(&Strand<'_>)) {
        let entry = &self.strands().edit(|list| {
            list.opened += 1;
            let entry = Entry {
                id: list.opened,
                shared: list.spares.pop().unwrap_or_default(),
                inherited: inherited.clone(),
                is_paused: false,
            };
            list.entries.insert(entry.id, entry.clone());
            entry
        });
        let strand = Strand {
            entry,
            site: self,
            inside: inside(),
        };
        let own = Arc::as_ptr(&entry.shared).cast();
        // The first join advertises its offer.
        entry.ask_to_advertise();
        (entry.shared.owner).store(ptr::from_ref(&strand).cast_mut().cast(), Relaxed);
        let outer = RUNNING.with(|running| running.strand.replace(own));
        body(&strand);
        tls::afresh(|_| {
            if RUNNING.with(|running| running.strand.replace(outer)) != own {
                stack::ended_out_of_order("`parallel::join`");
            }
            self.strands().edit(|list| {
                list.entries.remove(&entry.id);
                if list.spares.len() < SPARES {
                    list.spares.push(entry.shared.clone());
                }
            });
        });
    }

    fn strands(&self) -> &'a Strands {
        &self.computations.strands[self.seat.cpu]
    }
}

#[inline(never)]
fn inside() -> Option<&'static NoSuspending> {
    stack::mobility(barrier()).refusal()
}

/// Has the next join on the running stack look again at its runtime, and at what it may do.
pub(crate) fn note_new_context() {
    CurrentStrand::with(|strand| strand.map(|it| it.0.floor.set(0)));
}

/// If so, a thread of the runtime may be waiting for the caller.
pub(crate) fn is_in_join_of(scheduler: &Arc<Scheduler>) -> bool {
    CurrentStrand::with(|strand| {
        strand.is_some_and(|it| Arc::ptr_eq(it.get().site.scheduler, scheduler))
    })
}
