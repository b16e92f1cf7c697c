//! Closures that borrow, on a whole runtime: against a theft, a panic, a helping owner and a shutdown.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use dunlin::parallel::join;
use dunlin_loom_tests::{Gate, Token, explore_schedules, finish, parked, runtime, saw};
use loom::thread;

/// Runs `parent` in a task, on two workers that were asleep.
fn run(parent: fn()) {
    let runtime = parked(|| runtime(2));
    runtime
        .block_on(runtime.spawn(async move { parent() }))
        .unwrap();
    finish(runtime);
}

/// A closure that writes to what it borrows, records where it runs, and gives a token.
fn borrowing(lent: &mut Token) -> impl FnOnce() -> Token + Send {
    let home = thread::current().id();
    move || {
        saw(if thread::current().id() == home {
            "kept"
        } else {
            "stolen"
        });
        lent.touch();
        Token::default()
    }
}

#[test]
fn the_second_closure_is_stolen_or_runs_in_place() {
    explore_schedules(1, &["kept", "stolen"], || {
        run(|| {
            let mut lent = Token::default();
            join(thread::yield_now, borrowing(&mut lent)).1.touch();
            lent.touch();
        });
    });
}

#[test]
fn a_panic_waits_for_the_thief() {
    explore_schedules(1, &["kept", "stolen"], || {
        run(|| {
            let mut lent = Token::default();
            let fails = || {
                thread::yield_now();
                resume_unwind(Box::new(()))
            };
            let both = || join(fails, borrowing(&mut lent));
            assert!(catch_unwind(AssertUnwindSafe(both)).is_err());
            lent.touch();
        });
    });
}

#[test]
fn a_waiting_owner_takes_back_a_part() {
    explore_schedules(1, &["kept", "stolen"], || {
        run(|| {
            let (mut lent, is_stolen) = (Token::default(), Gate::default());
            let forks = || {
                is_stolen.open();
                join(thread::yield_now, borrowing(&mut lent)).1
            };
            join(|| is_stolen.pass(), forks).1.touch();
            lent.touch();
        });
    });
}

#[test]
fn a_thread_outside_joins_beside_a_shutdown() {
    explore_schedules(1, &["kept", "stolen"], || {
        let runtime = parked(|| runtime(2));
        let handle = runtime.handle().clone();
        let caller = thread::spawn(move || {
            let (_current, mut lent) = (handle.enter(), Token::default());
            join(thread::yield_now, borrowing(&mut lent)).1.touch();
            lent.touch();
        });
        thread::yield_now();
        drop(runtime);
        caller.join().unwrap();
    });
}
