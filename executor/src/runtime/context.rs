//! Which runtime is current on a thread.

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::AssertUnwindSafe;
use std::sync::{PoisonError, RwLock};
use std::{fmt, ptr};

use tokio::runtime::Handle as TokioHandle;
use tokio::task::LocalEnterGuard;

use super::{Handle, local};
use crate::bridge::{Entered, budget};
use crate::scheduler::current;
use crate::sync::LOOM;
use crate::tls::{Barrier, barrier, stack};

crate::thread_local! {
    static CONTEXT: Context = const {
        Context {
            scope: Cell::new(Scope { handle: ptr::null(), depth: 0, is_block_on: false }),
            depth: Cell::new(0),
        }
    };
    /// Owned, because guards can be leaked or dropped out of order. It is apart from `CONTEXT`,
    /// which must have no destructor.
    static ENTERED: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// The runtimes that were built on an application's tokio, whose threads have no context of ours.
static GUESTS: RwLock<Vec<(tokio::runtime::Id, Handle)>> = RwLock::new(Vec::new());

struct Context {
    scope: Cell<Scope>,
    /// The length of `ENTERED`.
    depth: Cell<usize>,
}

/// A handle that is lent to this thread for the length of a call.
#[derive(Clone, Copy, PartialEq)]
struct Scope {
    handle: *const Handle,
    /// The context's depth when the call began. Handles that were entered since then come first.
    depth: usize,
    is_block_on: bool,
}

/// Makes `handle` current during `call`, which must not suspend the stack.
pub(super) fn lend<R>(handle: &Handle, call: impl FnOnce() -> R) -> R {
    in_scope(handle, false, call)
}

pub(super) fn lend_to_block_on<R>(handle: &Handle, call: impl FnOnce() -> R) -> R {
    let reason = &stack::NoSuspending("inside `block_on`");
    stack::forbidding(reason, || in_scope(handle, true, call))
}

fn in_scope<R>(handle: &Handle, is_block_on: bool, call: impl FnOnce() -> R) -> R {
    struct Restore {
        own: Scope,
        outer: Scope,
    }

    impl Drop for Restore {
        fn drop(&mut self) {
            if CONTEXT.with(|context| context.scope.replace(self.outer)) != self.own {
                stack::ended_out_of_order("`block_on`");
            }
        }
    }

    let _restore = CONTEXT.with(|context| {
        let depth = context.depth.get();
        let own = Scope {
            handle,
            depth,
            is_block_on,
        };
        let outer = context.scope.replace(own);
        Restore { own, outer }
    });
    call()
}

pub(crate) fn is_in_block_on() -> bool {
    CONTEXT.with(|context| context.scope.get().is_block_on)
}

/// How many guards from `Handle::enter` this thread holds.
#[cfg_attr(not(feature = "green"), expect(dead_code))]
#[inline(always)]
pub(crate) fn enter_depth(barrier: Barrier) -> usize {
    CONTEXT.with_plain(barrier, |context| context.depth.get())
}

/// False inside one of this runtime's polls. The budget shows those: `block_in_place` turns it off,
/// be it dunlin's or tokio's.
pub(super) fn may_block() -> bool {
    match LOOM {
        true => current::worker_index().is_none(),
        false => CONTEXT.with(|it| it.scope.get().handle.is_null()) || !budget::is_limited(),
    }
}

/// Makes `handle` current until `leave` is called with the result, or the thread exits.
pub(super) fn enter(handle: &Handle) -> usize {
    ENTERED.with_borrow_mut(|entered| entered.push(handle.clone()));
    CONTEXT.with(|context| context.depth.replace(context.depth.get() + 1))
}

fn leave(depth: usize) {
    let left = ENTERED.try_with(|entered| {
        let mut entered = entered.borrow_mut();
        let depth = depth.min(entered.len());
        CONTEXT.with(|context| context.depth.set(depth));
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
    guests.retain(|(_, handle)| handle.id() != guest.id());
}

/// The current runtime. On a worker, this touches no reference count.
///
/// The caller drops the result before it returns: the `'static` is only nominal.
#[inline(always)]
pub(crate) fn try_current() -> Option<Cow<'static, Handle>> {
    // SAFETY: the pointer is set only during a scope further up this thread's stack, or, for a stack
    // that a job switches to, that of a worker, which does not leave while a job is alive.
    match unsafe { lent().as_ref() } {
        Some(handle) => Some(Cow::Borrowed(handle)),
        None => find().map(Cow::Owned),
    }
}

/// As `try_current`, but panics outside a runtime.
#[inline(always)]
#[track_caller]
pub(crate) fn current() -> Cow<'static, Handle> {
    match try_current() {
        Some(handle) => handle,
        None => panic!("{}", TryCurrentError::new()),
    }
}

#[inline(never)]
fn lent() -> *const Handle {
    let innermost = |context: &Context| match context.scope.get() {
        scope if context.depth.get() <= scope.depth => scope.handle,
        _ => ptr::null(),
    };
    (CONTEXT.try_with_plain(barrier(), innermost)).unwrap_or(ptr::null())
}

/// Never inlined, because it reads tokio's thread-local for a stack that may move.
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

/// Keeps a runtime current, for dunlin and for tokio, until it is dropped. See [`Handle::enter`].
#[must_use = "the runtime is current only until the guard is dropped"]
pub struct EnterGuard<'a> {
    _local: Option<AssertUnwindSafe<LocalEnterGuard>>,
    _dunlin: Leave,
    _tokio: Option<Entered>,
    // No destructor sees the lifetime, so the runtime can be shut down while the guard is in scope.
    _borrow: PhantomData<(&'a Handle, *const ())>,
}

struct Leave(usize);

impl Drop for Leave {
    fn drop(&mut self) {
        leave(self.0);
    }
}

impl<'a> EnterGuard<'a> {
    pub(super) fn new(handle: &'a Handle) -> Self {
        Self {
            _local: local::enter(handle).map(AssertUnwindSafe),
            _dunlin: Leave(enter(handle)),
            _tokio: handle.scheduler().tokio.enter(),
            _borrow: PhantomData,
        }
    }
}

impl fmt::Debug for EnterGuard<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EnterGuard").finish_non_exhaustive()
    }
}

/// No runtime is current on this thread. See [`Handle::try_current`].
#[derive(Debug)]
pub struct TryCurrentError {
    is_thread_ending: bool,
}

impl TryCurrentError {
    #[inline(never)]
    pub(super) fn new() -> Self {
        let tokio = TokioHandle::try_current();
        Self {
            is_thread_ending: ENTERED.try_with(|_| ()).is_err()
                || tokio.is_err_and(|error| error.is_thread_local_destroyed()),
        }
    }

    /// Whether the thread could have had a current runtime, and has none.
    pub fn is_missing_context(&self) -> bool {
        !self.is_thread_ending
    }

    /// Whether the thread is exiting, and has lost the thread-local that would say.
    pub fn is_thread_local_destroyed(&self) -> bool {
        self.is_thread_ending
    }
}

impl fmt::Display for TryCurrentError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(
            "there is no dunlin runtime on this thread: this must be called from a task, under \
             `#[dunlin::main]` or `Runtime::block_on`, or after `Handle::enter`",
        )
    }
}

impl std::error::Error for TryCurrentError {}
