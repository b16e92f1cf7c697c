//! The cooperative budget, for `bridge/budget.rs` and its callers.

use std::future::poll_fn;
use std::mem::ManuallyDrop;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};

use tokio::task::block_in_place;
use tokio::task::coop::{self, RestoreOnPending};

use crate::both_flavours;

pub(crate) fn try_spend() -> Option<RestoreOnPending> {
    match coop::poll_proceed(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(guard) => Some(guard),
        Poll::Pending => None,
    }
}

/// Spends the budget, and returns how much there was. `None` if there is no limit.
pub(crate) fn exhaust() -> Option<usize> {
    (0..10_000).find(|_| try_spend().map(|guard| guard.made_progress()).is_none())
}

/// Calls `call` as a home polls a job.
fn under_handle(call: impl Fn()) {
    for runtime in both_flavours() {
        runtime.handle().block_on(async { call() });
    }
}

#[test]
fn a_poll_has_128_operations() {
    under_handle(|| assert_eq!(exhaust(), Some(128)));
    for runtime in both_flavours() {
        let task = runtime.spawn(async { exhaust() });
        assert_eq!(runtime.block_on(task).unwrap(), Some(128));
    }
}

#[test]
fn there_is_no_limit_outside_a_poll_or_in_a_blocking_job() {
    for runtime in both_flavours() {
        let _current = runtime.enter();
        assert_eq!(exhaust(), None);
        let job = runtime.spawn_blocking(exhaust);
        assert_eq!(runtime.block_on(job).unwrap(), None);
    }
}

#[test]
fn restore_on_pending_brings_back_the_whole_figure_and_not_just_its_own_unit() {
    under_handle(|| {
        let guard = try_spend().unwrap();
        assert_eq!(exhaust(), Some(127));
        drop(guard);
        assert_eq!(exhaust(), Some(128));
    });
}

#[test]
fn restore_on_pending_brings_back_a_limit_that_another_scope_has_lifted() {
    under_handle(|| {
        let guard = try_spend().unwrap();
        block_in_place(|| ());
        drop(guard);
        assert_eq!(exhaust(), Some(128));
    });
}

#[test]
fn restore_on_pending_is_a_saved_number_that_can_be_copied() {
    assert!(size_of::<RestoreOnPending>() < size_of::<u32>());
    under_handle(|| {
        let guard = ManuallyDrop::new(try_spend().unwrap());
        for _ in 0..3 {
            // SAFETY: as checked above, the guard is too small to own memory or a descriptor.
            drop(unsafe { std::ptr::read::<RestoreOnPending>(&*guard) });
            assert_eq!(exhaust(), Some(128));
        }
    });
}

#[test]
fn block_in_place_inside_block_on_leaves_the_budget_off() {
    under_handle(|| {
        assert_eq!(block_in_place(exhaust), None);
        assert_eq!(exhaust(), None);
    });
}

#[test]
fn unconstrained_restores_the_budget_that_block_in_place_left_off() {
    under_handle(|| {
        try_spend().unwrap().made_progress();
        let call = pin!(coop::unconstrained(async { block_in_place(|| ()) }));
        let poll = call.poll(&mut Context::from_waker(Waker::noop()));
        assert!(poll.is_ready());
        assert_eq!(exhaust(), Some(127));
    });
}

#[test]
fn unconstrained_polls_its_future_even_when_the_budget_is_spent() {
    under_handle(|| {
        exhaust();
        let call = pin!(coop::unconstrained(poll_fn(|_| Poll::Ready(exhaust()))));
        let poll = call.poll(&mut Context::from_waker(Waker::noop()));
        assert_eq!(poll, Poll::Ready(None));
    });
}

/// A home stays in one poll of `Handle::block_on` for many jobs, so a deferred wake would wait.
#[test]
fn a_forced_yield_under_handle_block_on_wakes_at_once() {
    struct Flag(AtomicBool);

    impl Wake for Flag {
        fn wake(self: Arc<Self>) {
            self.0.store(true, SeqCst);
        }
    }

    let wakes_at_once = |poll: &dyn Fn(&mut Context<'_>) -> bool| {
        let flag = Arc::new(Flag(AtomicBool::new(false)));
        let is_pending = poll(&mut Context::from_waker(&flag.clone().into()));
        is_pending && flag.0.load(SeqCst)
    };
    under_handle(|| {
        assert!(wakes_at_once(&|cx| {
            pin!(tokio::task::yield_now()).poll(cx).is_pending()
        }));
        exhaust();
        assert!(wakes_at_once(&|cx| coop::poll_proceed(cx).is_pending()));
    });
}

#[cfg(tokio_unstable)]
#[test]
fn the_hook_before_a_poll_can_spend_its_budget() {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.on_before_task_poll(|_| try_spend().unwrap().made_progress());
    let runtime = builder.build().unwrap();
    let left = runtime.block_on(runtime.spawn(async { exhaust() }));
    assert_eq!(left.unwrap(), Some(127));
}
