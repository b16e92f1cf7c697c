//! Real green threads, whose stacks go from one of loom's threads to another.
//!
//! Loom's threads share one OS thread, and so std's count of unwinds. No destructor here lets loom
//! switch threads during one, or another green thread would take that unwind for its own.

use std::cell::RefCell;
use std::future::pending;

use dunlin::green;
use dunlin::runtime::{Builder, Runtime};
use dunlin::task::JoinHandle;
use dunlin_loom_tests::{Flag, Gate, Token, explore_schedules, finish, parked, race, runtime, saw};
use loom::thread::{self, ThreadId};

dunlin::thread_local! {
    static OWNER: ThreadId = thread::current().id();
    /// loom objects if any other thread touches it.
    static SCRATCH: RefCell<Token> = RefCell::default();
}

fn shuffled() -> Runtime {
    let mut builder = Builder::new();
    builder.worker_threads(2).shuffle(true).build().unwrap()
}

fn migrating<T: Send + 'static>(
    runtime: &Runtime,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let _current = runtime.enter();
    // SAFETY: the models keep thread-locals' values inside `with`, and loom's threads are one thread.
    unsafe { green::spawn_migrating(body) }
}

fn staying(runtime: &Runtime, body: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    let _current = runtime.enter();
    // SAFETY: no model lends a borrow to a thread-local.
    unsafe { green::spawn(body) }
}

/// Uses the stack and the thread on both sides of `suspend`, and returns whether it moved.
fn moves_during(suspend: impl FnOnce()) -> bool {
    let on_stack = Token::default();
    let visit = || {
        on_stack.touch();
        SCRATCH.with_borrow(Token::touch);
        assert_eq!(OWNER.with(|owner| *owner), thread::current().id());
        thread::current().id()
    };
    let before = visit();
    suspend();
    let moved = visit() != before;
    saw(if moved { "moved" } else { "stayed" });
    moved
}

/// Suspends behind a task, so that the green thread waits where a thief can take it.
fn yield_behind_a_task() {
    dunlin::spawn(async {});
    green::yield_now();
}

#[test]
fn a_stolen_stack_reads_the_thiefs_thread_locals() {
    explore_schedules(2, &["stayed", "moved"], || {
        let runtime = parked(|| runtime(2));
        let thread = migrating(&runtime, || moves_during(yield_behind_a_task));
        runtime.block_on(thread).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_stack_is_pinned_inside_with_and_free_after_it() {
    explore_schedules(1, &["stayed", "moved"], || {
        let runtime = parked(shuffled);
        let thread = migrating(&runtime, || {
            SCRATCH.with(|scratch| {
                assert!(!moves_during(yield_behind_a_task));
                scratch.borrow().touch();
            });
            moves_during(green::yield_now)
        });
        assert!(runtime.block_on(thread).unwrap());
        finish(runtime);
    });
}

#[test]
fn a_wake_that_races_the_switch_resumes_the_stack_once() {
    explore_schedules(2, &["moved"], || {
        let (runtime, flag, polled) = (parked(shuffled), Flag::default(), Gate::default());
        let (raised, opens) = (flag.clone().wait(), polled.clone());
        let thread = migrating(&runtime, move || {
            let mut raised = std::pin::pin!(raised);
            let announced = std::future::poll_fn(|cx| {
                let poll = raised.as_mut().poll(cx);
                opens.open();
                poll
            });
            moves_during(|| green::wait(announced))
        });
        polled.pass();
        flag.raise();
        flag.waker().wake();
        runtime.block_on(thread).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_wake_and_an_abort_race_to_move_a_parked_stack() {
    explore_schedules(1, &["moved", "cancelled"], || {
        let flag = Flag::default();
        let (runtime, thread) = parked(|| {
            let (runtime, raised) = (shuffled(), flag.clone().wait());
            let thread = migrating(&runtime, || moves_during(|| green::wait(raised)));
            (runtime, thread)
        });
        let (waker, victim) = (flag.waker(), thread.abort_handle());
        flag.raise();
        race(|| waker.wake(), move || victim.abort());
        if let Err(error) = runtime.block_on(thread) {
            assert!(error.is_cancelled());
            saw("cancelled");
        }
        finish(runtime);
    });
}

/// Reports an unwind, which must be on the thread where the value was made.
struct Homebound(ThreadId, Token);

impl Homebound {
    fn new() -> Self {
        Self(thread::current().id(), Token::default())
    }
}

impl Drop for Homebound {
    fn drop(&mut self) {
        assert_eq!(self.0, thread::current().id());
        self.1.touch();
        saw("unwound");
    }
}

#[test]
fn an_abort_unwinds_a_staying_stack_at_home_or_finds_it_unstarted() {
    explore_schedules(1, &["unwound"], || {
        let (runtime, captured) = (parked(shuffled), Token::default());
        let thread = staying(&runtime, move || {
            let _locals = (Homebound::new(), captured);
            green::yield_now();
            green::wait(pending())
        });
        thread.abort();
        assert!(runtime.block_on(thread).unwrap_err().is_cancelled());
        finish(runtime);
    });
}

/// A parent whose child uses its local until it is unwound, on whichever worker it settles.
fn lend_for_ever(started: Gate) {
    struct Borrow<'a>(&'a mut Token);

    impl Drop for Borrow<'_> {
        fn drop(&mut self) {
            self.0.touch();
        }
    }

    let mut lent = Token::default();
    let borrow = Borrow(&mut lent);
    green::scope(|scope| {
        scope.spawn(|| {
            let _locals = (Homebound::new(), borrow);
            green::wait(pending::<()>());
        });
        started.open();
    });
    unreachable!("the child never ends");
}

#[test]
fn an_aborted_scope_outlives_its_child() {
    explore_schedules(1, &["unwound"], || {
        let (runtime, started) = (parked(|| runtime(2)), Gate::default());
        let opens = started.clone();
        let parent = migrating(&runtime, || lend_for_ever(opens));
        started.pass();
        parent.abort();
        assert!(runtime.block_on(parent).unwrap_err().is_cancelled());
        finish(runtime);
    });
}

#[test]
fn a_scope_outlives_its_child_through_a_shutdown() {
    explore_schedules(1, &["unwound"], || {
        let (runtime, started) = (parked(|| runtime(2)), Gate::default());
        let opens = started.clone();
        let parent = staying(&runtime, || lend_for_ever(opens));
        started.pass();
        drop(runtime);
        assert!(parent.is_finished());
    });
}
