//! Frames, chains and side exits that suspend on one thread and go on on another.

use std::cell::RefCell;
use std::future::pending;
use std::panic::resume_unwind;

use dunlin::runtime::{Builder, Runtime};
use dunlin::task::{JoinError, yield_now};
use dunlin::tls::address;
use dunlin::{guard, side_exit};
use dunlin_loom_tests::{Gate, Token, explore_schedules, finish, parked, runtime, saw};
use loom::thread::{self, ThreadId};

dunlin::thread_local! {
    static OWNER: ThreadId = thread::current().id();
    /// loom objects if any other thread touches it.
    static SCRATCH: RefCell<Token> = RefCell::default();
}

/// Suspends once, behind another task, so that the frame waits where a thief can take it.
#[dunlin::coroutine]
async fn hop(token: Token) -> Token {
    let owner = address!(OWNER);
    let scratch = address!(SCRATCH);
    let before = *owner;
    scratch.borrow().touch();
    token.touch();

    dunlin::spawn(async {});
    yield_now().await;

    let after = *owner;
    assert_eq!(after, thread::current().id());
    scratch.borrow().touch();
    token.touch();
    saw(if after == before { "stayed" } else { "moved" });
    token
}

/// A chain of `depth` frames above `innermost`. Each has state of its own to carry along.
#[dunlin::coroutine]
async fn chain(depth: u32, innermost: dunlin::Frame<'static, Token>) -> Token {
    let owner = address!(OWNER);
    let local = Token::default();
    let output = match depth {
        1 => innermost.await,
        _ => chain(depth - 1, innermost).await,
    };
    let after = *owner;
    assert_eq!(after, thread::current().id());
    local.touch();
    output
}

fn shuffled() -> Runtime {
    let mut builder = Builder::new();
    builder.worker_threads(2).shuffle(true).build().unwrap()
}

fn run(
    runtime: fn() -> Runtime,
    frame: impl Future<Output = Token> + Send + 'static,
) -> Result<Token, JoinError> {
    let runtime = parked(runtime);
    let result = runtime.block_on(runtime.spawn(frame));
    finish(runtime);
    result
}

#[test]
fn a_stolen_frame_reads_the_thiefs_thread_local() {
    explore_schedules(2, &["stayed", "moved", "stolen"], || {
        let runtime = parked(|| runtime(2));
        let task = runtime.spawn(async {
            let home = thread::current().id();
            hop(Token::default()).await;
            (thread::current().id() != home).then(dunlin::runtime::worker_index)
        });
        let thief = runtime.block_on(task).unwrap().flatten();
        loom::skip_branch();
        if let Some(thief) = thief {
            assert!(runtime.metrics().workers()[thief].steals > 0);
            saw("stolen");
        }
    });
}

#[test]
fn a_stolen_chain_returns_through_every_frame_on_the_thief() {
    explore_schedules(1, &["stayed", "moved"], || {
        let frame = chain(2, hop(Token::default()));
        run(|| runtime(2), frame).unwrap().touch();
    });
}

#[test]
fn a_side_exit_goes_on_from_wherever_its_frame_has_moved() {
    #[dunlin::coroutine]
    async fn leaves(token: Token, stays: bool) -> Token {
        let left_behind = Token::default();
        yield_now().await;
        left_behind.touch();
        guard!(stays, leaves_again(token));
        token
    }

    #[dunlin::coroutine]
    async fn leaves_again(token: Token) -> Token {
        side_exit!(hop(token))
    }

    explore_schedules(1, &["moved"], || {
        let frame = chain(1, leaves(Token::default(), false));
        run(shuffled, frame).unwrap().touch();
    });
}

#[test]
fn a_chain_unwinds_on_the_thread_that_it_moved_to() {
    #[dunlin::coroutine]
    async fn fails() -> Token {
        let home = thread::current().id();
        yield_now().await;
        assert_ne!(thread::current().id(), home);
        resume_unwind(Box::new(()))
    }

    explore_schedules(1, &[], || {
        assert!(run(shuffled, chain(2, fails())).is_err_and(|error| error.is_panic()));
    });
}

#[test]
fn a_chain_is_cancelled_while_it_moves() {
    #[dunlin::coroutine]
    async fn endless(started: Gate) -> Token {
        let token = Token::default();
        started.open();
        yield_now().await;
        token.touch();
        pending().await
    }

    explore_schedules(1, &[], || {
        let (runtime, started) = (parked(shuffled), Gate::default());
        let task = runtime.spawn(chain(2, endless(started.clone())));
        started.pass();
        task.abort();
        assert!(
            runtime
                .block_on(task)
                .is_err_and(|error| error.is_cancelled())
        );
        finish(runtime);
    });
}
