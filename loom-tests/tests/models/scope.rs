//! A scope against a worker that polls its child: its drop, its end, and the child's outcome.

use std::future::{pending, poll_fn};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use dunlin::Frame;
use dunlin::task::scope;
use dunlin_loom_tests::{OnDrop, Token, explore, finish, parked, runtime, saw};

/// Lets children borrow a token. loom objects if nothing orders their uses and its drop.
#[derive(Default)]
struct Lent(Token);

// SAFETY: to show that its uses are ordered is the purpose of each model.
unsafe impl Sync for Lent {}

impl Lent {
    fn touch(&self) {
        self.0.touch();
    }
}

/// Runs `drive` on this thread, beside one worker.
fn beside_a_worker(parent: Frame<'static, ()>, drive: impl FnOnce(Frame<'static, ()>)) {
    let runtime = parked(|| runtime(1));
    let entered = runtime.enter();
    drive(parent);
    drop(entered);
    finish(runtime);
}

fn poll_once_and_drop(mut parent: Frame<'static, ()>) {
    _ = Pin::new(&mut parent).poll(&mut Context::from_waker(Waker::noop()));
}

fn expect_panic(mut parent: Frame<'static, ()>) {
    let caught =
        poll_fn(
            |cx| match catch_unwind(AssertUnwindSafe(|| Pin::new(&mut parent).poll(cx))) {
                Ok(poll) => poll.map(|()| unreachable!("the panic is lost")),
                Err(payload) => Poll::Ready(payload),
            },
        );
    assert!(loom::future::block_on(caught).is::<Token>());
}

#[test]
fn a_dropped_scope_waits_for_a_running_child() {
    #[dunlin::coroutine]
    async fn parent() {
        let lent = Lent::default();
        scope!(|scope| {
            let held = OnDrop(|| lent.touch());
            scope.spawn(async {
                let _held = held;
                saw("polled");
                lent.touch();
                pending::<()>().await
            });
            pending::<()>().await
        });
    }

    explore(3, &["polled"], || {
        beside_a_worker(parent(), poll_once_and_drop)
    });
}

#[test]
fn a_dropped_scope_drops_a_result_whose_handle_is_outside() {
    #[dunlin::coroutine]
    async fn parent() {
        let (lent, mut handles) = (Lent::default(), Vec::new());
        scope!(|scope| {
            handles.push(scope.spawn(async {
                saw("polled");
                (Token::default(), OnDrop(|| lent.touch()))
            }));
            pending::<()>().await
        });
    }

    explore(3, &["polled"], || {
        beside_a_worker(parent(), poll_once_and_drop)
    });
}

#[test]
fn the_end_sees_all_that_the_children_have_done() {
    #[dunlin::coroutine]
    async fn parent() {
        let lent = [Lent::default(), Lent::default()];
        scope!(|scope| {
            scope.spawn(async {
                lent[0].touch();
                scope.spawn(async { lent[1].touch() });
            });
        });
    }

    explore(2, &[], || beside_a_worker(parent(), loom::future::block_on));
}

#[test]
fn a_handle_gets_the_output() {
    #[dunlin::coroutine]
    async fn parent() {
        scope!(|scope| scope
            .spawn(async { Token::default() })
            .await
            .unwrap()
            .touch());
    }

    explore(2, &[], || beside_a_worker(parent(), loom::future::block_on));
}

#[test]
fn a_panic_reaches_the_parent_whenever_the_handle_drops() {
    #[dunlin::coroutine]
    async fn parent() {
        scope!(|scope| {
            scope.spawn(async { resume_unwind(Box::new(Token::default())) });
            pending::<()>().await
        });
    }

    explore(2, &[], || beside_a_worker(parent(), expect_panic));
}

#[test]
fn a_panic_whose_handle_is_kept_resumes_at_the_end() {
    #[dunlin::coroutine]
    async fn parent() {
        let _handle =
            scope!(|scope| scope.spawn(async { resume_unwind(Box::new(Token::default())) }));
    }

    explore(2, &[], || beside_a_worker(parent(), expect_panic));
}

#[test]
fn whoever_sees_a_child_finished_sees_what_it_did() {
    #[dunlin::coroutine]
    async fn parent() {
        let lent = Lent::default();
        scope!(|scope| {
            let child = scope.spawn(async { lent.touch() });
            if child.is_finished() {
                saw("finished");
                lent.touch();
            }
        });
    }

    explore(2, &["finished"], || {
        beside_a_worker(parent(), loom::future::block_on)
    });
}
