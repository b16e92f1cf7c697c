//! The one thread-local that says where the caller is: in which runtime, and in what role.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{PoisonError, RwLock};

use scopeguard::defer;
use tokio::runtime::Handle as TokioHandle;

use super::{Role, Scheduler};
use crate::bridge::budget;
use crate::sync::{Arc, LOOM};
use crate::tls::{Barrier, barrier, stack};

pub(super) struct Context {
    pub(super) role: Cell<Role<'static>>,
    /// The address of the scheduler that has started this thread, or zero.
    pub(super) owner: Cell<usize>,
    scope: Cell<Scope>,
    /// The length of `ENTERED`.
    depth: Cell<usize>,
}

/// A scheduler that is current for the length of a call.
#[derive(Clone, Copy, PartialEq)]
struct Scope {
    scheduler: *const Arc<Scheduler>,
    /// The context's depth when the call began. Those that were entered since then come first.
    depth: usize,
    is_block_on: bool,
}

crate::thread_local! {
    pub(super) static CONTEXT: Context = const {
        Context {
            role: Cell::new(Role::Outside),
            owner: Cell::new(0),
            scope: Cell::new(Scope { scheduler: ptr::null(), depth: 0, is_block_on: false }),
            depth: Cell::new(0),
        }
    };
    /// What guards have entered, since those can be leaked or dropped out of order. It is apart from
    /// `CONTEXT`, which must have no destructor.
    static ENTERED: RefCell<Vec<Arc<Scheduler>>> = const { RefCell::new(Vec::new()) };
}

/// For threads that have no context of ours: each runtime, and the application's tokio if it is built on one.
static RUNTIMES: RwLock<Vec<(Option<tokio::runtime::Id>, Arc<Scheduler>)>> =
    RwLock::new(Vec::new());
/// Whether any has ever been built on one. If not, a spawn under plain tokio need not take the lock.
static HAS_HAD_HOST: AtomicBool = AtomicBool::new(false);

/// Makes `scheduler` current during `call`, which must not suspend the stack.
pub(crate) fn with_current<R>(scheduler: &Arc<Scheduler>, call: impl FnOnce() -> R) -> R {
    in_scope(scheduler, false, call)
}

pub(crate) fn with_current_in_block_on<R>(
    scheduler: &Arc<Scheduler>,
    call: impl FnOnce() -> R,
) -> R {
    in_scope(scheduler, true, call)
}

#[inline(never)]
fn in_scope<R>(scheduler: &Arc<Scheduler>, is_block_on: bool, call: impl FnOnce() -> R) -> R {
    let barrier = barrier();
    let (own, outer) = CONTEXT.with_plain(barrier, |context| {
        let own = Scope {
            scheduler,
            depth: context.depth.get(),
            is_block_on,
        };
        (own, context.scope.replace(own))
    });
    defer! {
        if CONTEXT.with_plain(barrier, |context| context.scope.replace(outer)) != own {
            stack::ended_out_of_order("`block_on`");
        }
    }
    if is_block_on {
        stack::without_suspending(barrier, &stack::NoSuspending("inside `block_on`"), call)
    } else {
        call()
    }
}

pub(crate) fn is_in_block_on() -> bool {
    CONTEXT.with(|context| context.scope.get().is_block_on)
}

/// How many guards from `Handle::enter` this thread holds.
#[inline(always)]
pub(crate) fn enter_depth(barrier: Barrier) -> usize {
    CONTEXT.with_plain(barrier, |context| context.depth.get())
}

/// False inside one of this runtime's polls. The budget shows those: `block_in_place` turns it off,
/// be it dunlin's or tokio's.
pub(crate) fn may_block() -> bool {
    if LOOM {
        super::current::worker_index().is_none()
    } else {
        CONTEXT.with(|it| it.scope.get().scheduler.is_null()) || !budget::is_limited()
    }
}

/// Makes `scheduler` current until `leave` is called with the result, or the thread exits.
pub(crate) fn enter(scheduler: &Arc<Scheduler>) -> usize {
    ENTERED.with_borrow_mut(|entered| entered.push(scheduler.clone()));
    CONTEXT.with(|context| context.depth.replace(context.depth.get() + 1))
}

pub(crate) fn leave(depth: usize) {
    let pop = |entered: &RefCell<Vec<_>>| {
        let mut entered = entered.borrow_mut();
        let left = (entered.len() > depth).then(|| entered.pop())??;
        CONTEXT.with(|context| context.depth.set(entered.len()));
        Some((left, entered.len() > depth))
    };
    // Each is dropped after the borrow, since that may drop a runtime's hooks.
    while let Ok(Some((_left, true))) = ENTERED.try_with(pop) {}
}

/// Whether this thread is exiting, and can enter nothing any more.
pub(crate) fn is_destroyed() -> bool {
    ENTERED.try_with(|_| ()).is_err()
}

/// Lets `by_id` find `scheduler`, and makes it current wherever the application's `tokio` is.
pub(crate) fn register(scheduler: &Arc<Scheduler>, tokio: Option<&TokioHandle>) {
    let mut all = RUNTIMES.write().unwrap_or_else(PoisonError::into_inner);
    HAS_HAD_HOST.fetch_or(tokio.is_some(), Relaxed);
    all.push((tokio.map(TokioHandle::id), scheduler.clone()));
}

pub(crate) fn deregister(scheduler: &Arc<Scheduler>) {
    let mut all = RUNTIMES.write().unwrap_or_else(PoisonError::into_inner);
    all.retain(|(_, other)| !Arc::ptr_eq(other, scheduler));
}

/// An id, unlike an `Arc`, can be kept with no write to memory that all workers share.
#[cold]
pub(crate) fn by_id(id: u64) -> Option<Arc<Scheduler>> {
    let all = RUNTIMES.read().unwrap_or_else(PoisonError::into_inner);
    Some(all.iter().find(|(_, it)| it.config.id == id)?.1.clone())
}

/// The current scheduler. On a worker, this touches no reference count.
///
/// The caller drops the result before it returns: the `'static` is only nominal.
#[inline(always)]
pub(crate) fn scheduler() -> Option<Cow<'static, Arc<Scheduler>>> {
    // SAFETY: the pointer is set only during a scope further up this thread's stack, or, for a stack
    // that a job switches to, that of a worker, which does not leave while a job is alive.
    match unsafe { lent().as_ref() } {
        Some(scheduler) => Some(Cow::Borrowed(scheduler)),
        None => find().map(Cow::Owned),
    }
}

#[inline(never)]
fn lent() -> *const Arc<Scheduler> {
    let innermost = |context: &Context| match context.scope.get() {
        scope if context.depth.get() <= scope.depth => scope.scheduler,
        _ => ptr::null(),
    };
    (CONTEXT.try_with_plain(barrier(), innermost)).unwrap_or(ptr::null())
}

/// Never inlined, because it reads tokio's thread-local for a stack that may move.
#[cold]
#[inline(never)]
fn find() -> Option<Arc<Scheduler>> {
    let entered = ENTERED.try_with(|entered| entered.borrow().last().cloned());
    entered.ok().flatten().or_else(|| {
        let host = (HAS_HAD_HOST
            .load(Relaxed)
            .then(TokioHandle::try_current)?
            .ok()?)
        .id();
        let all = RUNTIMES.read().unwrap_or_else(PoisonError::into_inner);
        Some(all.iter().rfind(|(id, _)| *id == Some(host))?.1.clone())
    })
}
