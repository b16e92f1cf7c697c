//! The outcome and the join waker, as they pass between a job and its handle.

use std::panic::resume_unwind;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use dunlin::__loom::{Cells, Job};
use dunlin::task::JoinHandle;
use dunlin_loom_tests::{Token, explore, race, saw};
use loom::future::block_on;

fn task() -> (Job, JoinHandle<Token>) {
    Cells::default().spawn(async { Token::default() })
}

/// Polls with a waker that does nothing, but that loom misses if it leaks.
fn poll_once(handle: &mut JoinHandle<Token>) -> Poll<Token> {
    struct Tracked(#[expect(dead_code)] loom::alloc::Track<()>);

    impl Wake for Tracked {
        fn wake(self: Arc<Self>) {
            saw("first waker woken");
        }
    }

    let waker = Waker::from(Arc::new(Tracked(loom::alloc::Track::new(()))));
    let poll = Pin::new(handle).poll(&mut Context::from_waker(&waker));
    poll.map(Result::unwrap)
}

#[test]
fn the_joiner_gets_the_output() {
    explore(3, &[], || {
        let (job, handle) = task();
        race(|| job.run(), || block_on(handle).unwrap().touch());
    });
}

#[test]
fn the_joiner_gets_the_panic() {
    explore(3, &[], || {
        let (job, handle): (_, JoinHandle<()>) =
            Cells::default().spawn(async { resume_unwind(Box::new(Token::default())) });
        let join = || block_on(handle).unwrap_err().into_panic();
        let ((), payload) = race(|| job.run(), join);
        assert!(payload.is::<Token>());
    });
}

#[test]
fn the_latest_waker_is_the_one_woken() {
    explore(3, &["first waker woken"], || {
        let (job, mut handle) = task();
        assert!(poll_once(&mut handle).is_pending());
        race(|| job.run(), || block_on(handle).unwrap().touch());
    });
}

#[test]
fn a_dropped_handle_leaves_the_output_to_one_side() {
    explore(3, &[], || {
        let (job, handle) = task();
        race(|| job.run(), || drop(handle));
    });
}

#[test]
fn a_handle_drops_while_its_waker_is_lent() {
    explore(3, &["pending", "ready", "first waker woken"], || {
        let (job, mut handle) = task();
        let poll_and_drop = move || match poll_once(&mut handle) {
            Poll::Pending => saw("pending"),
            Poll::Ready(_) => saw("ready"),
        };
        race(|| job.run(), poll_and_drop);
    });
}
