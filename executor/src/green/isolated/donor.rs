//! A donor's thread, and the lease that gives one green thread the use of it.

use std::io;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;
use std::task::{Poll, Waker};

use super::deadline::DeadlineSlot;
use super::donors::Donors;
use super::link::{Exit, Link, Message};
use super::placement::Spawns;
use super::switch::{Lender, ThreadPointer};
use crate::green::size;
use crate::runtime;
use crate::scheduler::threads::Afterwards;
use crate::scheduler::{Scheduler, Stage, context};
use crate::stacks::pool::LARGEST_POOLED;
use crate::stacks::{POOLED, Stack, ThreadRoom, overflow};
use crate::sync::{Arc, Mutex};
use crate::tuning::KEEP_ALIVE;

pub(super) struct Donor {
    pub(super) link: Link,
    /// Set as the thread starts, if it can lend its thread-locals.
    thread_pointer: OnceLock<ThreadPointer>,
    /// The last lessee's stack. It is kept here because a cache in each donor would hoard stacks.
    spare_stack: Mutex<Option<Stack>>,
    pub(super) deadline: DeadlineSlot,
    spawns: Arc<Spawns>,
    /// The id of its runtime.
    runtime: u64,
}

/// The use of a donor. Dropping it gives the donor back, so no turn may be suspended then.
pub(super) struct Lease(ManuallyDrop<Arc<Donor>>);

/// A donor and a stack for a new green thread, or `None` if the runtime has ended.
#[inline(never)]
pub(super) fn lease(
    scheduler: &Arc<Scheduler>,
    stack_size: usize,
) -> io::Result<Option<(Lease, Stack)>> {
    let size = size::rounded(stack_size)?;
    let donors = Donors::of(scheduler);
    if scheduler.is_closed() && scheduler.stage() == Stage::Drained {
        return Ok(None);
    }
    let Some(donor) = donors.take() else {
        let stack = Stack::new(size)?;
        let donor = start(scheduler, donors).or_else(|error| donors.take_any().ok_or(error))?;
        return Ok(Some((Lease(ManuallyDrop::new(donor)), stack)));
    };
    let lease = Lease(ManuallyDrop::new(donor));
    let spare = lease.0.spare_stack.lock().take();
    let stack = (spare.filter(|it| it.size() == size)).map_or_else(|| Stack::new(size), Ok)?;
    Ok(Some((lease, stack)))
}

/// Starts a donor that is leased to the caller, and does not wait for it.
#[cold]
fn start(scheduler: &Arc<Scheduler>, donors: &Donors) -> io::Result<Arc<Donor>> {
    let room = ThreadRoom::reserve()?;
    let donor = Arc::new(Donor {
        link: Link::leased(),
        thread_pointer: OnceLock::new(),
        spare_stack: Mutex::new(None),
        deadline: DeadlineSlot::default(),
        spawns: donors.spawns.clone(),
        runtime: scheduler.config.id,
    });
    let (membership, theirs) = (donors.admit(&donor), donor.clone());
    // For the application's hooks and for thread-locals' destructors. Turns have a stack of their own.
    let stack_size = runtime::default_stack_size().max(size::SMALL);
    scheduler.spawn_thread_with_stack(None, stack_size, move |_| {
        let _room = room;
        let exit = theirs.deadline.during(|| theirs.serve());
        drop(membership);
        match exit {
            Exit::Retired => Afterwards::Exit,
            Exit::Abandoned => Afterwards::Linger,
        }
    })?;
    Ok(donor)
}

impl Donor {
    fn serve(&self) -> Exit {
        overflow::pass_over_this_thread();
        let lender = Lender::prepare();
        if let Some(lender) = &lender {
            self.thread_pointer.get_or_init(|| lender.thread_pointer());
        }
        let exit = self.link.serve(KEEP_ALIVE, |message| {
            overflow::watch_this_thread_after_all();
            match &lender {
                Some(lender) => lender.with_signals(message),
                None => message(),
            }
        });
        drop(self.spare_stack.lock().take());
        exit
    }
}

impl Lease {
    /// Where the donor's thread-locals are, if it lends them. Ask once it is parked.
    #[inline]
    pub(super) fn thread_pointer(&self) -> Option<ThreadPointer> {
        self.0.thread_pointer.get().copied()
    }

    #[inline]
    pub(super) fn spawns(&self) -> &Spawns {
        &self.0.spawns
    }

    #[inline]
    pub(super) fn poll_parked(&self, waker: &Waker) -> Poll<()> {
        self.0.link.poll_parked(waker)
    }

    pub(super) fn wait_until_parked(&self) {
        self.0.link.wait_until_parked();
    }

    pub(super) fn send(&self, message: Message) {
        self.0.link.send(message);
    }

    /// Leaves a stack on which nothing is live to the next lessee.
    #[inline]
    pub(super) fn leave_stack(&self, stack: Stack) {
        if POOLED && stack.size() <= LARGEST_POOLED.max(size::isolated().next_power_of_two()) {
            *self.0.spare_stack.lock() = Some(stack);
        }
    }

    /// Makes sure that there is no next lessee.
    pub(super) fn dismiss(&self) {
        self.0.link.dismiss();
    }

    /// Keeps the donor's thread-locals as they are for as long as the process lives.
    pub(super) fn abandon(self) {
        self.0.link.abandon();
        std::mem::forget(self);
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let donor = unsafe { ManuallyDrop::take(&mut self.0) };
        donor.link.release();
        let scheduler = context::scheduler().filter(|it| it.config.id == donor.runtime);
        match scheduler.as_deref().map(|it| Donors::of(it)) {
            Some(donors) => donors.put(donor),
            None => donor.link.dismiss(),
        }
    }
}
