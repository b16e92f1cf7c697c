//! A turn: the time from resuming a green thread until it next suspends.
//!
//! This file is the whole of what the two sides of a stack switch share. Three rules keep it right
//! when the stack comes back on another thread:
//!
//! 1. A [`Turn`] is borrowed only inside a function that has a [`Barrier`] and does not suspend.
//! 2. The worker's side saves and restores all per-thread state, so the green side has nothing to
//!    do after a switch.
//! 3. The switch is inlined into its caller. A return between two switches would be mispredicted,
//!    and would cost more than both.

use std::cell::Cell;
use std::ops::Range;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll, Waker};

use super::Isolation;
use super::cancel::Cancellation;
use super::children::Children;
use super::isolated::ThreadPointer;
use crate::bridge::CarriedBudget;
use crate::compute::closures;
use crate::job::Running;
use crate::job::note_stack;
use crate::scheduler::{self, context};
use crate::sync::{Arc, cold_path};
use crate::tls::{Barrier, barrier, stack};

pub(super) type Yielder = corosensei::Yielder<ResumeFor, ()>;

/// What a green thread is resumed for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ResumeFor {
    Run,
    Cancel,
    /// To note its stack for a dump, and suspend again. That is no turn: none of its own code runs.
    ShowStack,
}

/// What a green thread is spawned with.
pub(super) struct Label {
    pub(super) name: Option<Box<str>>,
    pub(super) spawned_at: &'static Location<'static>,
    pub(super) stack_size: usize,
    pub(super) priority: Option<crate::job::Priority>,
    /// The scope that alone may cancel it.
    pub(super) canceller: Option<Arc<Children>>,
    /// Its closure is to be leaked: see `late`.
    pub(super) is_too_late: bool,
}

/// What the scheduler has been told about where a green thread may resume.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Pinning {
    /// Anywhere, whatever it is in the middle of, because its thread-locals go with it.
    Isolated,
    /// On the thread that starts it.
    Always,
    /// Anywhere.
    Never,
    /// Here, because it is inside a pinned region.
    ForNow,
}

/// The part of a green thread that its own code can reach.
#[repr(C)] // What each turn reads comes first.
pub(super) struct Control {
    /// At the base of the stack, from the first turn on.
    pub(super) yielder: Cell<*const Yielder>,
    pub(super) pinning: Cell<Pinning>,
    /// Whether the fiber's parked [`StackState`](stack::StackState) is other than new.
    pub(super) has_parked_state: bool,
    /// It is from an `unsafe` spawn, whose caller has promised for its scoped children too.
    pub(super) has_contract: bool,
    pub(super) cancellation: Cancellation,
    /// `Some` if the thread-locals that it runs with have no poll's budget.
    pub(super) budget: Option<CarriedBudget>,
    pub(super) isolated: Option<IsolatedState>,
    pub(super) guard: Range<usize>,
    pub(super) label: Label,
}

/// What an isolated green thread and its job tell each other.
pub(super) struct IsolatedState {
    pub(super) isolation: Isolation,
    /// It is inside `on_own_thread`.
    pub(super) wants_own_thread: Cell<bool>,
    pub(super) is_on_own_thread: Cell<bool>,
    /// How many more yields need not end this turn, which no runner waits for.
    free_yields: Cell<u8>,
    /// During a turn in place, that of the thread which runs it.
    pub(super) runner: Cell<Option<ThreadPointer>>,
}

impl IsolatedState {
    #[inline]
    pub(super) fn new(isolation: Isolation) -> Self {
        Self {
            isolation,
            wants_own_thread: Cell::new(isolation == Isolation::OsThread),
            is_on_own_thread: Cell::new(false),
            free_yields: Cell::new(0),
            runner: Cell::new(None),
        }
    }

    #[inline(always)]
    pub(super) fn begin_turn(&self, runner: Option<ThreadPointer>, free_yields: u8) {
        self.is_on_own_thread.set(runner.is_none());
        self.runner.set(runner);
        self.free_yields.set(free_yields);
    }

    /// Yields to other OS threads instead of ending the turn, if it may.
    #[inline(always)]
    pub(super) fn try_yield_on_donor(&self) -> bool {
        #[cold]
        fn yield_unless_wanted() -> bool {
            let is_wanted = |it: Running<'_>| it.is_aborted() || it.route().is_background();
            let may_stay = !Running::with(|job| job.is_none_or(is_wanted));
            may_stay.then(std::thread::yield_now).is_some()
        }

        let left = self.free_yields.get();
        left > 0 && {
            self.free_yields.set(left - 1);
            yield_unless_wanted()
        }
    }
}

pub(super) struct Turn<'a> {
    pub(super) control: &'a Control,
    pub(super) waker: &'a Waker,
    pub(super) cancelled: bool,
    /// How many guards from `Handle::enter` the thread may have at a suspension.
    pub(super) enter_depth: usize,
}

crate::thread_local! {
    static TURN: Cell<*const Turn<'static>> = const { Cell::new(ptr::null()) };
}

impl Turn<'_> {
    /// Makes this the thread's turn while `resume` runs, which must not unwind.
    #[inline(always)]
    pub(super) fn take<R>(&self, barrier: Barrier, resume: impl FnOnce() -> R) -> R {
        let outer = TURN.with_plain(barrier, |turn| turn.replace(ptr::from_ref(self).cast()));
        let result = resume();
        TURN.with_plain(barrier, |turn| turn.set(outer));
        result
    }

    /// Whether a green thread that is unwinding may suspend here.
    ///
    /// std counts unwinds in a thread-local, so other work would see this one as its own, unless the
    /// green thread is isolated.
    pub(super) fn may_suspend_unwinding(&self, barrier: Barrier) -> bool {
        self.control.isolated.is_some() && stack::mobility(barrier).refusal().is_none()
    }

    /// Just after a suspension. For one that is not isolated, std would count an abandoned unwind.
    pub(super) fn was_suspended_unwinding(&self) -> bool {
        self.control.isolated.is_some() && std::thread::panicking()
    }

    /// Polls with the green thread's waker and budget.
    #[inline(always)]
    pub(super) fn poll<T>(&self, poll: impl FnOnce(&mut Context<'_>) -> Poll<T>) -> Poll<T> {
        let cx = &mut Context::from_waker(self.waker);
        match &self.control.budget {
            None => poll(cx),
            Some(budget) => budget.spend_on(|| poll(cx)).unwrap_or_else(|| {
                self.waker.wake_by_ref();
                Poll::Pending
            }),
        }
    }

    /// Checks that the green thread may suspend here.
    #[inline(always)]
    #[track_caller]
    pub(super) fn assert_suspendable(&self, barrier: Barrier) {
        if let Some(reason) = stack::mobility(barrier).refusal() {
            refuse(reason.0);
        }
        if context::enter_depth(barrier) > self.enter_depth {
            refuse("while it holds a guard from `Handle::enter`");
        }
    }

    /// Tells the scheduler where the green thread may resume. Call it before any poll:
    /// `migrate_to` asks the scheduler whether it may move.
    #[inline(always)]
    pub(super) fn prepare_switch(&self, barrier: Barrier) -> Switch {
        let pinning = &self.control.pinning;
        match (pinning.get(), stack::mobility(barrier).is_free()) {
            (Pinning::Never, false) => {
                pinning.set(Pinning::ForNow);
                scheduler::current::pin();
            }
            (Pinning::ForNow, true) => {
                pinning.set(Pinning::Never);
                scheduler::current::unpin();
            }
            _ => {}
        }
        // SAFETY: the green thread stored its yielder before it ran any code that can come here.
        let yielder = unsafe { NonNull::new_unchecked(self.control.yielder.get().cast_mut()) };
        let is_in_join = stack::is_in_join(barrier);
        Switch {
            yielder,
            is_in_join,
        }
    }
}

/// Leave to end the current turn. Use it at once, or not at all.
pub(super) struct Switch {
    yielder: NonNull<Yielder>,
    is_in_join: bool,
}

impl Switch {
    /// Returns at the next turn, perhaps on another thread, and says whether that is to cancel.
    #[inline(always)]
    pub(super) fn suspend(self) -> bool {
        // SAFETY: the yielder lives at the base of the stack that this is running on.
        let yielder = unsafe { self.yielder.as_ref() };
        if self.is_in_join {
            cold_path();
            return closures::while_suspended(|| obey(yielder, yielder.suspend(())));
        }
        match yielder.suspend(()) {
            ResumeFor::Run => false,
            order => obey(yielder, order),
        }
    }
}

/// Returns at the next turn, and says whether that is to cancel.
#[cold]
#[inline(never)]
fn obey(yielder: &Yielder, mut order: ResumeFor) -> bool {
    while matches!(order, ResumeFor::ShowStack) {
        let base = ptr::from_ref(yielder).addr();
        // This stack may be small, or nearly full.
        yielder.on_parent_stack(move || note_stack(base));
        order = yielder.suspend(());
    }
    matches!(order, ResumeFor::Cancel)
}

/// The current turn, if a green thread is running.
///
/// # Safety
///
/// The caller keeps rule 1.
#[inline(always)]
pub(super) unsafe fn current<'a>(barrier: Barrier) -> Option<&'a Turn<'a>> {
    // SAFETY: `Turn::take` keeps the turn alive until the green thread suspends.
    unsafe {
        TURN.with_plain(barrier, Cell::get)
            .cast::<Turn<'a>>()
            .as_ref()
    }
}

/// Calls `f`, which must not suspend, if a green thread is running.
#[inline(never)]
pub(super) fn with_running(f: impl FnOnce(&Control)) {
    // SAFETY: `f` does not suspend.
    if let Some(turn) = unsafe { current(barrier()) } {
        f(turn.control);
    }
}

#[cold]
#[track_caller]
fn refuse(place: &str) -> ! {
    panic!("a green thread cannot suspend {place}")
}
