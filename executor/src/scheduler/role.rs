//! What the current thread is. One thread-local says it.

use std::cell::Cell;
use std::mem::{Discriminant, discriminant};

use super::Scheduler;
use super::runner::Runner;
use super::serial::Participant;
use super::worker::Worker;
use crate::tls::{self, Barrier, stack};

#[derive(Clone, Copy)]
pub(super) enum Role<'a> {
    Worker(&'a Worker),
    /// It covers for a worker that has stalled.
    Backup(&'a Runner),
    /// A worker or a backup that takes no jobs for now, so what it spawns or wakes goes to others.
    Blocked(&'a Runner),
    /// A thread of a scheduler that runs one poll at a time.
    Serial(&'a Participant),
    /// Any other thread of the runtime whose scheduler has this address: one that runs tokio's
    /// tasks or blocking jobs, or one that is starting or ending.
    Helper(usize),
    /// It is in `block_on` of the current-thread runtime whose scheduler has this address.
    Caller(usize),
    Outside,
}

crate::thread_local! {
    static ROLE: Cell<Role<'static>> = const { Cell::new(Role::Outside) };
}

impl<'a> Role<'a> {
    /// Calls `use_role`, which must not suspend the stack, with this thread's role.
    #[inline(always)]
    pub(super) fn with_plain<R>(barrier: Barrier, use_role: impl FnOnce(Role<'_>) -> R) -> R {
        let role = ROLE.try_with_plain(barrier, Cell::get);
        use_role(role.unwrap_or(Role::Outside))
    }

    /// As `with_plain`, from any stack.
    #[inline(always)]
    pub(super) fn with<R>(use_role: impl FnOnce(Role<'_>) -> R) -> R {
        tls::afresh(|barrier| Self::with_plain(barrier, use_role))
    }

    /// Gives the thread this role during `call`, which must not suspend the stack.
    pub(super) fn during<R>(self, call: impl FnOnce() -> R) -> R {
        struct Restore {
            own: Role<'static>,
            outer: Role<'static>,
        }

        impl Drop for Restore {
            fn drop(&mut self) {
                if ROLE.replace(self.outer).identity() != self.own.identity() {
                    stack::ended_out_of_order("a call that blocks its worker");
                }
            }
        }

        // SAFETY: the thread-local has the role only during this call, and `with_plain` lends it
        // only to calls that end sooner.
        let own = unsafe { std::mem::transmute::<Role<'_>, Role<'static>>(self) };
        let outer = ROLE.replace(own);
        let _restore = Restore { own, outer };
        call()
    }

    /// As `during`, for a `call` that does not unwind either.
    #[inline(always)]
    pub(super) fn during_plain<R>(self, barrier: Barrier, call: impl FnOnce() -> R) -> R {
        // SAFETY: as in `during`.
        let own = unsafe { std::mem::transmute::<Role<'_>, Role<'static>>(self) };
        let outer = ROLE.with_plain(barrier, |role| role.replace(own));
        let result = call();
        let last = ROLE.with_plain(barrier, |role| role.replace(outer));
        if last.identity() != own.identity() {
            stack::ended_out_of_order("a call that blocks its worker");
        }
        result
    }

    /// The runner, if it takes jobs.
    #[inline(always)]
    pub(super) fn active_runner(self) -> Option<&'a Runner> {
        match self {
            Self::Worker(worker) => Some(&worker.runner),
            Self::Backup(runner) => Some(runner),
            Self::Serial(thread) if !thread.is_blocked() => Some(&thread.runner),
            _ => None,
        }
    }

    #[inline(always)]
    pub(super) fn runner(self) -> Option<&'a Runner> {
        match self {
            Self::Blocked(runner) => Some(runner),
            Self::Serial(thread) => Some(&thread.runner),
            _ => self.active_runner(),
        }
    }

    fn identity(self) -> (Discriminant<Self>, Option<*const Runner>) {
        (discriminant(&self), self.runner().map(std::ptr::from_ref))
    }
}

impl Scheduler {
    /// Makes a thread that has just started a helper of this scheduler, for life.
    pub(crate) fn adopt_thread(&self) {
        ROLE.set(Role::Helper(self.address()));
    }

    pub(crate) fn owns_thread(&self) -> bool {
        Role::with(|role| match role {
            Role::Helper(scheduler) | Role::Caller(scheduler) => scheduler == self.address(),
            _ => role.runner().is_some_and(|runner| runner.serves(self)),
        })
    }

    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
