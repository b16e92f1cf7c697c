//! All that touches tokio's cooperative budget.
//!
//! tokio gives each poll 128 operations, after which its sockets, timers and channels return
//! `Pending`. It documents neither that figure nor some of what is used here, so each such
//! assumption has a test in `tests/tokio_assumptions`.

use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::pin::pin;
use std::sync::OnceLock;
use std::task::{Context, Poll, Waker, ready};

use tokio::runtime::Handle;
use tokio::task::coop::{self, RestoreOnPending};

const WHOLE: usize = 128;

/// The budget of one moment, which can be brought back any number of times.
pub(crate) struct Snapshot(ManuallyDrop<RestoreOnPending>);

// SAFETY: the guard is a saved number, which is only ever copied. See `restore`.
unsafe impl Send for Snapshot {}
// SAFETY: as above.
unsafe impl Sync for Snapshot {}

/// The budget with which a poll begins, and one with a single operation left.
pub(super) struct Budgets {
    pub(super) whole: Snapshot,
    pub(super) last: Snapshot,
}

static BUDGETS: OnceLock<Budgets> = OnceLock::new();

impl Budgets {
    /// For a thread that has just started. One of tokio's tasks may begin with what the task before
    /// it has left, so it cannot take these itself.
    pub(super) fn learn(tokio: &Handle) {
        BUDGETS.get_or_init(|| tokio.block_on(async { Self::take() }));
    }

    /// Unless `learn` has been called, the caller must have a whole budget.
    #[inline]
    pub(super) fn get() -> &'static Self {
        BUDGETS.get_or_init(Self::take)
    }

    pub(super) fn known() -> Option<&'static Self> {
        BUDGETS.get()
    }

    fn take() -> Self {
        let whole = Snapshot::take().expect("a new poll has a budget");
        cut_to(1);
        let last = Snapshot::take().expect("one operation is left");
        whole.restore();
        Self { whole, last }
    }
}

/// Test: `a_task_that_yields_or_runs_out_of_budget_waits_for_its_own_core`.
#[inline(always)]
pub(crate) fn is_spent() -> bool {
    !coop::has_budget_remaining()
}

/// Whether exactly one operation was left. The budget is one less afterwards.
#[inline]
pub(super) fn spend_last() -> bool {
    try_spend().is_some_and(|guard| {
        guard.made_progress();
        !coop::has_budget_remaining()
    })
}

impl Snapshot {
    /// `None` if the budget is spent.
    pub(crate) fn take() -> Option<Self> {
        let snapshot = Self(ManuallyDrop::new(try_spend()?));
        snapshot.restore();
        Some(snapshot)
    }

    /// tokio's guard restores the budget only as it drops, and making another spends a unit. So
    /// this drops a copy.
    #[inline(always)]
    pub(crate) fn restore(&self) {
        const { assert!(size_of::<RestoreOnPending>() < size_of::<u32>()) };
        // SAFETY: the guard is too small to own memory or a descriptor. It is a saved number.
        drop(unsafe { std::ptr::read::<RestoreOnPending>(&*self.0) });
    }
}

fn try_spend() -> Option<RestoreOnPending> {
    match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(guard) => Some(guard),
        Poll::Pending => None,
    }
}

/// Makes `poll` cost one operation if it is ready, and yields instead if none is left.
#[inline]
pub(crate) fn spend<T>(
    cx: &mut Context<'_>,
    poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
) -> Poll<T> {
    let refund = ready!(coop::poll_proceed(cx));
    let output = ready!(poll(cx));
    refund.made_progress();
    Poll::Ready(output)
}

/// Spends a whole budget down to `left` operations.
pub(crate) fn cut_to(left: u8) {
    for _ in usize::from(left)..WHOLE {
        if let Some(guard) = try_spend() {
            guard.made_progress();
        }
    }
}

/// Runs `call` with no limit, and then brings the budget back.
pub(crate) fn unlimited<R>(call: impl FnOnce() -> R) -> R {
    let mut call = Some(call);
    let once = poll_fn(|_| Poll::Ready(call.take().map(|call| call())));
    match pin!(coop::unconstrained(once)).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Some(result)) => result,
        _ => unreachable!("the first poll makes the call"),
    }
}

/// Whether there is a limit, as there is in a poll and is not inside `block_in_place`.
pub(crate) fn is_limited() -> bool {
    let Some(_refund) = try_spend() else {
        return true;
    };
    (0..WHOLE).any(|_| try_spend().map(|guard| guard.made_progress()).is_none())
}
