//! Forks on a whole runtime, against a steal, the completion of the stolen branch, and cancellation.

use std::future::{pending, poll_fn};
use std::panic::resume_unwind;
use std::task::Poll;

use dunlin::fork::{join, join_all};
use dunlin::runtime::worker_index;
use dunlin::task::JoinError;
use dunlin_loom_tests::{Gate, Token, explore_schedules, finish, parked, runtime, saw};

/// Runs `parent` on two workers that were asleep.
fn run<T: Send + 'static>(
    parent: impl Future<Output = T> + Send + 'static,
) -> Result<T, JoinError> {
    let runtime = parked(|| runtime(2));
    let result = runtime.block_on(runtime.spawn(parent));
    finish(runtime);
    result
}

/// A branch that records whether it starts on the worker that made it, and gives a token.
fn branch() -> impl Future<Output = Token> + Send + 'static {
    let (home, token) = (worker_index(), Token::default());
    async move {
        saw(if worker_index() == home {
            "kept"
        } else {
            "stolen"
        });
        token.touch();
        token
    }
}

#[test]
fn the_second_branch_is_stolen_or_runs_in_place() {
    explore_schedules(2, &["kept", "stolen"], || {
        run(async { join(async {}, branch()).await.1.touch() }).unwrap();
    });
}

#[test]
fn join_all_keeps_its_order_when_it_is_split() {
    explore_schedules(2, &["kept", "stolen"], || {
        let parent = async {
            let numbered = |number| {
                let branch = branch();
                async move { (number, branch.await) }
            };
            let outputs = join_all((0..3).map(numbered)).await;
            assert!(outputs.iter().map(|output| output.0).eq(0..3));
        };
        run(parent).unwrap();
    });
}

#[test]
fn the_first_branch_can_wait_for_the_second() {
    explore_schedules(1, &["kept", "stolen"], || {
        let parent = async {
            let signal = std::sync::Arc::new(loom::sync::Mutex::new((false, None)));
            let sender = signal.clone();
            let first = poll_fn(move |cx| {
                let mut signal = signal.lock().unwrap();
                if signal.0 {
                    return Poll::Ready(());
                }
                signal.1 = Some(cx.waker().clone());
                Poll::Pending
            });
            let branch = branch();
            let second = async move {
                let waiting = std::mem::replace(&mut *sender.lock().unwrap(), (true, None));
                waiting.1.into_iter().for_each(std::task::Waker::wake);
                branch.await
            };
            join(first, second).await.1.touch();
        };
        run(parent).unwrap();
    });
}

/// A branch that never ends, and opens the gate when it is dropped.
fn endless(dropped: Gate) -> impl Future<Output = ()> + Send + 'static {
    struct OpenOnDrop(Gate);

    impl Drop for OpenOnDrop {
        fn drop(&mut self) {
            self.0.open();
        }
    }

    let (guard, branch) = (OpenOnDrop(dropped), branch());
    async move {
        let _held = (guard, branch.await);
        pending().await
    }
}

#[test]
fn dropping_the_join_cancels_a_stolen_branch() {
    explore_schedules(2, &["stolen"], || {
        let (runtime, dropped) = (parked(|| runtime(2)), Gate::default());
        let theirs = dropped.clone();
        runtime.spawn(async {
            let mut fork = Box::pin(join(async {}, endless(theirs)));
            let poll = poll_fn(|cx| Poll::Ready(fork.as_mut().poll(cx))).await;
            assert!(poll.is_pending());
        });
        dropped.pass();
        finish(runtime);
    });
}

#[test]
fn a_panic_in_the_first_branch_cancels_the_second() {
    explore_schedules(2, &["stolen"], || {
        let (runtime, dropped) = (parked(|| runtime(2)), Gate::default());
        let theirs = dropped.clone();
        let parent = runtime.spawn(async {
            let fails = async { resume_unwind(Box::new(())) };
            let ((), ()) = join(fails, endless(theirs)).await;
        });
        dropped.pass();
        assert!(runtime.block_on(parent).unwrap_err().is_panic());
        finish(runtime);
    });
}

#[test]
fn a_panic_in_a_stolen_branch_resumes_in_the_parent() {
    explore_schedules(2, &["kept", "stolen"], || {
        let parent = async {
            let branch = branch();
            let ((), ()) = join(async {}, async { resume_unwind(Box::new(branch.await)) }).await;
        };
        assert!(run(parent).unwrap_err().into_panic().is::<Token>());
    });
}
