//! Who steals closures, and who is woken to.
//!
//! - A compute thread takes any, while it has a CPU to itself. It stands for that CPU's worker, which
//!   stays free for tasks, timers and sockets.
//! - An owner that waits takes those that its stolen closure has forked.
//!
//! Whoever goes to sleep asks the strands to advertise their next offer. That is a hint: the owner
//! gets to each offer in the end, and the monitor's tick makes up for a wake that a race has lost.

use std::time::Instant;

use super::cpus::Seat;
use super::join::Stolen;
use super::strand::{Entry, Inherited, Site, Strand};
use super::{Computations, Theft, is_parallel};
use crate::job::{Function, Origin, Priority, ignore_panic};
use crate::scheduler::offers::Seen;
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Role, Scheduler, computing};
use crate::stacks::{ThreadRoom, pool};
use crate::sync::{Arc, Condvar, Counter, LOOM, Mutex};
use crate::tuning::{CLOSURE_SEARCH_ROUNDS, CLOSURE_STEAL_PAUSE, KEEP_ALIVE};

/// The compute threads. They start at first need, and one for each worker stays until the shutdown.
#[derive(Default)]
pub(super) struct ComputeThreads {
    state: Mutex<State>,
    woken: Condvar,
    /// Not zero from a wake until a theft or a tick, so that brief offers cannot keep one spinning.
    has_woken: Counter,
}

#[derive(Default)]
struct State {
    started: usize,
    /// Those that sleep or are starting, and how many of them are to look for closures.
    idle: usize,
    wakes: usize,
    is_closed: bool,
}

/// An offer that has been there for two looks.
struct Target {
    cpu: usize,
    strand: u64,
    offer: Seen,
    inherited: Inherited,
}

impl ComputeThreads {
    pub(super) fn allow_wake(&self) {
        if self.has_woken_one() {
            self.has_woken.set(0);
        }
    }

    pub(super) fn has_woken_one(&self) -> bool {
        self.has_woken.get() != 0
    }

    pub(super) fn close(&self) {
        self.state.lock().is_closed = true;
        self.woken.notify_all();
    }

    #[inline(never)]
    fn wake(&self, scheduler: &Arc<Scheduler>) {
        let mut state = self.state.lock();
        let limit = scheduler.workers.len() + scheduler.config.max_blocking_threads;
        if state.is_closed || state.idle == 0 && state.started >= limit {
            return;
        }
        self.has_woken.set(1);
        if state.idle > 0 {
            state.wakes = state.idle.min(state.wakes + 1);
            drop(state);
            return self.woken.notify_one();
        }
        let is_extra = state.started >= scheduler.workers.len();
        (state.started, state.idle, state.wakes) = (state.started + 1, 1, 1);
        drop(state);
        let started = ThreadRoom::reserve().and_then(|room| {
            scheduler.spawn_thread(None, move |scheduler| {
                let _room = room;
                Computations::of(scheduler).serve(scheduler, is_extra);
                Afterwards::Exit
            })
        });
        if started.is_err() {
            let mut state = self.state.lock();
            (state.started, state.idle) = (state.started - 1, state.idle - 1);
            state.wakes = state.wakes.min(state.idle);
        }
    }

    /// For a thread that counts as idle. Returns false if it is to end.
    fn sleep(&self, is_extra: bool) -> bool {
        let mut deadline = (!LOOM).then(|| Instant::now() + KEEP_ALIVE);
        let mut state = self.state.lock();
        while state.wakes == 0 && !state.is_closed {
            let left = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            if left.is_none_or(|it| !it.is_zero()) {
                state = self.woken.wait(state, left);
            } else if is_extra {
                (state.started, state.idle) = (state.started - 1, state.idle - 1);
                return false;
            } else {
                pool::trim();
                deadline = None;
            }
        }
        (state.idle, state.wakes) = (state.idle - 1, state.wakes.saturating_sub(1));
        !state.is_closed
    }
}

impl Computations {
    /// The life of a compute thread.
    fn serve(&self, scheduler: &Arc<Scheduler>, is_extra: bool) {
        while self.threads.sleep(is_extra) {
            if let Some(seat) = self.cpus.take_free() {
                scheduler.alarm.note_awake();
                let role = Role::proxy(seat.cpu, scheduler.workers.len());
                role.during(|| self.steal_while_alone(scheduler, seat));
                self.cpus.leave(seat);
            }
            self.threads.state.lock().idle += 1;
            self.advertise_all(scheduler);
        }
    }

    fn steal_while_alone(&self, scheduler: &Arc<Scheduler>, mut seat: Seat) {
        let (clock, mut looks) = (&scheduler.config.clock, 0);
        while looks < CLOSURE_SEARCH_ROUNDS && !self.cpus.has_company(seat, Priority::Normal) {
            let may_take = |it: &Entry| match it.inherited.priority {
                Priority::Background => {
                    !self.cpus.has_company(seat, Priority::Background) && !scheduler.work_waits()
                }
                _ => true,
            };
            let target = self.find_target(seat.cpu, may_take);
            if target.is_some_and(|it| self.steal_as_job(scheduler, &mut seat, it)) {
                looks = 0;
            } else {
                looks += 1;
                clock.spin_until(clock.now() + CLOSURE_STEAL_PAUSE);
            }
        }
    }

    /// The job gives the closure an id and a priority, and shows it in dumps.
    fn steal_as_job(&self, scheduler: &Arc<Scheduler>, seat: &mut Seat, target: Target) -> bool {
        let (line, priority) = (target.inherited.line, target.inherited.priority);
        self.cpus.set_priority(seat, priority);
        let (seat, theirs) = (*seat, scheduler.clone());
        let steal = move || {
            let theft = Theft::new(target.inherited.theft.clone(), None);
            let mut is_stolen = false;
            let mut steal = || is_stolen = Site::new(&theirs, seat).steal(&target, &theft);
            match target.inherited.suspender {
                Some(it) => it.run(
                    &target.inherited.thieves.clone().unwrap_or_default(),
                    &mut steal,
                ),
                None => steal(),
            }
            is_stolen
        };
        let (mut job, mut handle) =
            scheduler.create(Function(Some(steal)), Origin::new(None, line));
        job.set_route(job.route().with_priority(priority).started().stolen());
        // Leaving tokio's context panics if the closure has leaked a guard of its own.
        ignore_panic(|| {
            let _current = scheduler.tokio.enter();
            job.run_to_end(false);
        });
        let is_stolen = handle.try_take().is_some_and(|it| it.unwrap_or(false));
        (scheduler.workers[seat.cpu].closure_steals).add(is_stolen.into());
        is_stolen
    }

    fn find_target(&self, first: usize, may_take: impl Fn(&Entry) -> bool) -> Option<Target> {
        (first..self.strands.len()).chain(0..first).find_map(|cpu| {
            self.strands[cpu].find(|strand| {
                Some(Target {
                    cpu,
                    strand: strand.id,
                    offer: may_take(strand).then(|| strand.shared.offers.lingering())??,
                    inherited: strand.inherited.clone(),
                })
            })
        })
    }

    fn for_each_strand(&self, mut visit: impl FnMut(&Entry)) {
        for strands in &self.strands {
            strands.find(|strand| {
                visit(strand);
                None::<()>
            });
        }
    }

    /// Wakes a thread for an offer of `strand`'s: an owner that waits, or else a compute thread.
    fn advertise(&self, scheduler: &Arc<Scheduler>, strand: &Inherited) {
        if !strand.theft.as_deref().is_some_and(Theft::wake_owners) {
            self.wake_thief(scheduler, strand.priority);
        }
    }

    fn wake_thief(&self, scheduler: &Arc<Scheduler>, priority: Priority) {
        if !self.threads.has_woken_one() && is_parallel(scheduler) && self.cpus.has_free(priority) {
            self.threads.wake(scheduler);
        }
    }

    /// Wakes thieves for the closures that are on offer, and has the next ones advertised.
    pub(super) fn advertise_all(&self, scheduler: &Arc<Scheduler>) {
        let mut offered = None;
        self.for_each_strand(|strand| {
            strand.ask_to_advertise();
            let theft = strand.inherited.theft.as_deref();
            let needs_thief = strand.has_offer() && !theft.is_some_and(Theft::wake_owners);
            if needs_thief && offered != Some(Priority::Normal) {
                offered = Some(strand.inherited.priority);
            }
        });
        if let Some(priority) = offered {
            self.wake_thief(scheduler, priority);
        }
    }
}

impl Site<'_> {
    /// Runs the closure in a new strand, if it is still there and there is a stack. Says whether it has.
    fn steal(self, target: &Target, theft: &Arc<Theft>) -> bool {
        let (computations, mut is_stolen) = (self.computations, false);
        let inherited = Inherited {
            theft: Some(theft.clone()),
            ..target.inherited.clone()
        };
        self.enter(&inherited, &mut |_| {
            let taken = computations.strands[target.cpu].get(target.strand, |strand| {
                // SAFETY: they are a strand's, and the theft is new.
                let closure = unsafe { Stolen::take(&strand.shared.offers, target.offer, theft) };
                Some((closure?, strand.has_offer()))
            });
            if let Some((closure, has_more)) = taken.flatten() {
                is_stolen = true;
                computations.threads.allow_wake();
                if has_more {
                    computations.advertise(self.scheduler, &target.inherited);
                }
                closure.run();
            }
        });
        is_stolen
    }
}

impl Strand<'_> {
    pub(super) fn advertise(&self) {
        (self.site.computations).advertise(self.site.scheduler, self.inherited());
    }

    /// Returns when the theft is done.
    #[inline(never)]
    pub(super) fn wait_for(&self, theft: &Theft) {
        // After a wake in vain only the monitor wakes it, so that brief offers cannot keep it spinning.
        let mut has_helped = true;
        while !theft.is_done() {
            computing::begin();
            has_helped = self.help(theft, has_helped);
            if has_helped {
                continue;
            }
            if let Some(suspender) = self.inherited().suspender.filter(|_| theft.has_suspended()) {
                theft.set_owner_free(false);
                suspender.wait(theft);
            }
            theft.set_owner_free(true);
            if !theft.is_done() {
                theft.block();
            }
        }
    }

    /// Looks for a while for a part of `theft`, and runs that. Returns false if the while runs out.
    fn help(&self, theft: &Theft, ask_to_advertise: bool) -> bool {
        let (computations, clock) = (self.site.computations, &self.site.scheduler.config.clock);
        for rounds_left in (0..CLOSURE_SEARCH_ROUNDS).rev() {
            // Two looks follow, which find an offer that was made too soon to be advertised.
            if rounds_left == 1 && ask_to_advertise {
                theft.set_owner_free(true);
                computations.for_each_strand(|strand| {
                    if strand.is_within(theft) {
                        strand.ask_to_advertise();
                    }
                });
            }
            let target = computations.find_target(0, |strand| strand.is_within(theft));
            if target.is_some_and(|it| self.help_with(theft, &it)) {
                return true;
            }
            let next_look = clock.now() + CLOSURE_STEAL_PAUSE;
            while !LOOM && !theft.is_done() && clock.now() < next_look {
                std::hint::spin_loop();
            }
            if theft.is_done() {
                return true;
            }
        }
        false
    }

    fn help_with(&self, theft: &Theft, target: &Target) -> bool {
        theft.set_owner_free(false);
        let part = Theft::new(target.inherited.theft.clone(), Some(theft));
        let mut is_stolen = false;
        let mut steal = || is_stolen = self.while_paused(|| self.site.steal(target, &part));
        match target.inherited.suspender {
            Some(suspender) => suspender.help(&mut steal),
            None => steal(),
        }
        is_stolen
    }
}
