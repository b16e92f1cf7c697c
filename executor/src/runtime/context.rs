//! Which runtime is current on a thread, and whether the thread may block.

use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::{PoisonError, RwLock};
use std::{fmt, ptr};

use tokio::runtime::{Handle as TokioHandle, RuntimeFlavor};

use super::Handle;
use crate::job::Running;
use crate::scheduler::current;
use crate::tls::stack::{self, NoSuspending};

crate::thread_local! {
    static SCOPE: Cell<Scope> = const { Cell::new(Scope { handle: ptr::null(), entered: 0, role: Role::Free }) };
    /// `ENTERED`'s length, which can be read without a borrow or a destructor.
    static DEPTH: Cell<usize> = const { Cell::new(0) };
    /// Owned, because guards can be leaked or dropped out of order.
    static ENTERED: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
    /// The identity of the runtime that started this thread.
    static STARTED_BY: Cell<usize> = const { Cell::new(0) };
}

/// The runtimes that were built on an application's tokio, whose threads have no context of ours.
static GUESTS: RwLock<Vec<(tokio::runtime::Id, Handle)>> = RwLock::new(Vec::new());

/// A handle that is lent to this thread for the length of a call.
#[derive(Clone, Copy, PartialEq)]
struct Scope {
    handle: *const Handle,
    /// `DEPTH` when the call began. Handles that were entered since then come first.
    entered: usize,
    role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// The thread may block.
    Free,
    RunsTasks,
    BlocksOn,
}

impl Scope {
    fn during<R>(self, call: impl FnOnce() -> R) -> R {
        struct Restore {
            own: Scope,
            outer: Scope,
        }

        impl Drop for Restore {
            fn drop(&mut self) {
                if SCOPE.replace(self.outer) != self.own {
                    stack::ended_out_of_order("`block_on` or `block_in_place`");
                }
            }
        }

        let _restore = Restore {
            own: self,
            outer: SCOPE.replace(self),
        };
        call()
    }
}

/// Makes `handle` current during `call`, which must not suspend a green thread.
pub(super) fn lend<R>(handle: &Handle, role: Role, call: impl FnOnce() -> R) -> R {
    let entered = DEPTH.get();
    Scope {
        handle,
        entered,
        role,
    }
    .during(call)
}

/// Whether no guard from `Handle::enter` was made inside the current `lend` and is still there.
pub(super) fn is_undisturbed() -> bool {
    DEPTH.get() <= SCOPE.get().entered
}

/// How many guards from `Handle::enter` this thread holds.
#[cfg(feature = "green")]
#[inline(always)]
pub(crate) fn enter_depth(barrier: crate::tls::Barrier) -> usize {
    DEPTH.with_plain(barrier, Cell::get)
}

pub(super) fn may_block() -> bool {
    SCOPE.get().role == Role::Free
}

pub(super) fn adopt_thread(handle: &Handle) {
    STARTED_BY.set(handle.identity());
}

pub(super) fn is_thread_of(handle: &Handle) -> bool {
    STARTED_BY
        .try_with(Cell::get)
        .is_ok_and(|runtime| runtime == handle.identity())
}

/// Makes `handle` current until `leave` is called with the result, or the thread exits.
pub(super) fn enter(handle: &Handle) -> usize {
    ENTERED.with_borrow_mut(|entered| entered.push(handle.clone()));
    DEPTH.replace(DEPTH.get() + 1)
}

fn leave(depth: usize) {
    let left = ENTERED.try_with(|entered| {
        let mut entered = entered.borrow_mut();
        let depth = depth.min(entered.len());
        DEPTH.set(depth);
        entered.split_off(depth)
    });
    // After the borrow, since this may drop a runtime's hooks.
    drop(left);
}

pub(super) fn register_guest(host: &TokioHandle, guest: &Handle) {
    GUESTS
        .write()
        .unwrap_or_else(PoisonError::into_inner)
        .push((host.id(), guest.clone()));
}

pub(super) fn unregister_guest(guest: &Handle) {
    let mut guests = GUESTS.write().unwrap_or_else(PoisonError::into_inner);
    guests.retain(|(_, handle)| handle.identity() != guest.identity());
}

/// Calls `use_handle` with the current runtime. On a worker, this touches no reference count.
#[inline(always)]
pub(crate) fn try_with_current<R>(use_handle: impl FnOnce(Option<&Handle>) -> R) -> R {
    let mut found = None;
    // SAFETY: the pointer is set only during a `lend` further up this thread's stack, or, for a
    // green thread, that of a worker, which does not leave while a job is alive.
    let handle = unsafe { lent().as_ref() }.or_else(|| {
        found = find();
        found.as_ref()
    });
    use_handle(handle)
}

/// As `try_with_current`, but panics outside a runtime.
#[inline(always)]
#[track_caller]
pub(crate) fn with_current<R>(use_handle: impl FnOnce(&Handle) -> R) -> R {
    match try_with_current(|handle| handle.map(use_handle)) {
        Some(result) => result,
        None => panic!("{}", TryCurrentError(())),
    }
}

#[inline(never)]
fn lent() -> *const Handle {
    let barrier = crate::tls::barrier();
    let is_innermost = |scope: &Scope| DEPTH.with_plain(barrier, Cell::get) <= scope.entered;
    let scope = SCOPE
        .try_with_plain(barrier, Cell::get)
        .ok()
        .filter(is_innermost);
    scope.map_or(ptr::null(), |scope| scope.handle)
}

/// Never inlined, because it reads tokio's thread-local for a green thread that may move.
#[cold]
#[inline(never)]
fn find() -> Option<Handle> {
    let entered = ENTERED.try_with(|entered| entered.borrow().last().cloned());
    entered.ok().flatten().or_else(|| {
        let host = TokioHandle::try_current().ok()?.id();
        let guests = GUESTS.read().unwrap_or_else(PoisonError::into_inner);
        guests
            .iter()
            .rfind(|(id, _)| *id == host)
            .map(|(_, guest)| guest.clone())
    })
}

/// See `task::block_in_place`.
#[inline(never)]
pub(crate) fn block_in_place<R>(block: impl FnOnce() -> R) -> R {
    let barrier = crate::tls::barrier();
    // The worker's duties are with other threads meanwhile.
    let reason = &NoSuspending("inside `block_in_place`");
    let block = || stack::without_suspending(barrier, reason, block);
    let scope = SCOPE.get();
    // tokio lets a thread step out of its context, except in a current-thread runtime's own tasks.
    let is_multi_thread = |tokio: TokioHandle| tokio.runtime_flavor() == RuntimeFlavor::MultiThread;
    let can_step_out = scope.role == Role::BlocksOn
        || Running::with(|running| running.is_some())
        || TokioHandle::try_current().is_ok_and(is_multi_thread);
    current::while_blocked(|| match can_step_out {
        true => Scope {
            role: Role::Free,
            ..scope
        }
        .during(|| tokio::task::block_in_place(block)),
        false => block(),
    })
}

/// Keeps a runtime current, for dunlin and for tokio, until it is dropped. See [`Handle::enter`].
#[must_use = "the runtime is current only until the guard is dropped"]
pub struct EnterGuard<'a> {
    depth: usize,
    tokio: Option<tokio::runtime::EnterGuard<'a>>,
    _not_send: PhantomData<*const ()>,
}

impl<'a> EnterGuard<'a> {
    /// Like the drop, it is never inlined: a green thread may move between two guards, and must not
    /// keep the address of tokio's thread-local.
    #[inline(never)]
    pub(super) fn new(handle: &'a Handle) -> Self {
        Self {
            depth: enter(handle),
            tokio: handle.enter_reactor(worker_or_first()),
            _not_send: PhantomData,
        }
    }
}

fn worker_or_first() -> usize {
    current::worker_index().unwrap_or(0)
}

impl Drop for EnterGuard<'_> {
    #[inline(never)]
    fn drop(&mut self) {
        leave(self.depth);
        self.tokio = None;
    }
}

impl fmt::Debug for EnterGuard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnterGuard").finish_non_exhaustive()
    }
}

/// No runtime is current on this thread. See [`Handle::try_current`].
#[derive(Debug)]
pub struct TryCurrentError(pub(super) ());

impl fmt::Display for TryCurrentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "there is no dunlin runtime on this thread: this must be called from a task, under \
             `#[dunlin::main]` or `Runtime::block_on`, or after `Handle::enter`",
        )
    }
}

impl std::error::Error for TryCurrentError {}
