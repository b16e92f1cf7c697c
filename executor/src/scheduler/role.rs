//! What a thread is doing for a scheduler.

use std::mem::{Discriminant, discriminant};

use scopeguard::defer;

use super::context::CONTEXT;
use super::worker::Worker;
use super::{Runner, Scheduler};
use crate::tls::{self, Barrier, stack};

#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    Worker(&'a Worker),
    /// It polls jobs, and has no queues: it is a backup, or a thread of a [`Dispatcher`](super::Dispatcher).
    Runner(&'a Runner),
    /// One of those that takes no jobs for now, so what it spawns or wakes goes to others.
    Blocked(&'a Runner),
    Proxy(Proxy),
    /// It is in `block_on` of the current-thread runtime whose scheduler has this address.
    Caller(usize),
    Outside,
}

/// A thread that runs work in a worker's name, outside any poll: a donor, or a compute thread. It may
/// touch nothing of the worker.
#[derive(Clone, Copy)]
pub(crate) struct Proxy {
    pub(super) worker: u16,
    pub(super) workers: u16,
    /// Where the job is to be polled next.
    pub(super) destination: u16,
    /// It is in a call that cannot suspend, so no poll would take the job anywhere.
    pub(super) is_blocked: bool,
}

impl<'a> Role<'a> {
    pub(crate) fn proxy(worker: usize, workers: usize) -> Self {
        Self::Proxy(Proxy {
            worker: worker as u16,
            workers: workers as u16,
            destination: worker as u16,
            is_blocked: false,
        })
    }

    /// Calls `use_role`, which must not suspend the stack, with this thread's role.
    #[inline(always)]
    pub(super) fn with_plain<R>(barrier: Barrier, use_role: impl FnOnce(Role<'_>) -> R) -> R {
        let role = CONTEXT.try_with_plain(barrier, |context| context.role.get());
        use_role(role.unwrap_or(Role::Outside))
    }

    /// As `with_plain`, from any stack.
    #[inline(always)]
    pub(crate) fn with<R>(use_role: impl FnOnce(Role<'_>) -> R) -> R {
        tls::afresh(|barrier| Self::with_plain(barrier, use_role))
    }

    /// Gives the thread this role during `call`, which must not suspend the stack.
    #[inline(never)]
    pub(crate) fn during<R>(self, call: impl FnOnce() -> R) -> R {
        let barrier = tls::barrier();
        // SAFETY: the thread-local has the role only during this call, and `with_plain` lends it
        // only to calls that end sooner.
        let own = unsafe { std::mem::transmute::<Role<'_>, Role<'static>>(self) };
        let exchange = |role| CONTEXT.with_plain(barrier, |context| context.role.replace(role));
        let outer = exchange(own);
        defer!(own.assert_is(exchange(outer)));
        call()
    }

    /// As `during`, for a `call` that does not unwind either. It also returns the role at the end.
    #[inline(always)]
    pub(super) fn during_plain<R>(self, barrier: Barrier, call: impl FnOnce() -> R) -> (R, Self) {
        // SAFETY: as in `during`.
        let own = unsafe { std::mem::transmute::<Role<'_>, Role<'static>>(self) };
        let outer = CONTEXT.with_plain(barrier, |context| context.role.replace(own));
        let result = call();
        let last = CONTEXT.with_plain(barrier, |context| context.role.replace(outer));
        own.assert_is(last);
        (result, last)
    }

    /// The runner, if it takes jobs.
    #[inline(always)]
    pub(super) fn active_runner(self) -> Option<&'a Runner> {
        match self {
            Self::Worker(worker) => Some(&worker.runner),
            Self::Runner(runner) => Some(runner),
            _ => None,
        }
    }

    #[inline(always)]
    pub(crate) fn runner(self) -> Option<&'a Runner> {
        match self {
            Self::Blocked(runner) => Some(runner),
            _ => self.active_runner(),
        }
    }

    #[inline(always)]
    fn assert_is(self, other: Self) {
        let identity = |role: Self| -> (Discriminant<Self>, _) {
            (discriminant(&role), role.runner().map(std::ptr::from_ref))
        };
        if identity(self) != identity(other) {
            stack::ended_out_of_order("a call that blocks its worker");
        }
    }
}

impl Proxy {
    /// Returns whether the job must be polled again to get to `target`.
    pub(super) fn move_to(mut self, target: usize) -> bool {
        self.destination = target as u16;
        CONTEXT.with(|context| context.role.set(Role::Proxy(self)));
        self.destination != self.worker
    }
}

impl Scheduler {
    /// For a thread that the runtime has just started.
    pub(crate) fn adopt_thread(&self) {
        CONTEXT.with(|context| context.owner.set(self.address()));
    }

    pub(crate) fn owns_thread(&self) -> bool {
        Role::with(|role| match role {
            Role::Caller(scheduler) if scheduler == self.address() => true,
            _ => role.runner().is_some_and(|runner| runner.serves(self)),
        }) || CONTEXT.try_with(|context| context.owner.get()).ok() == Some(self.address())
    }

    pub(super) fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }
}
