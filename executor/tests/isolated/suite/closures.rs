//! `parallel::join` in an isolated green thread, whose second closure may go to a thief.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use dunlin::runtime::Handle;
use dunlin::task::{self, Priority};
use dunlin::{green, parallel};

use super::{builder, run, run_many, spawn_until_checkpoint, wait_for_ever};
use crate::support::{Drops, isolated};
use crate::{finish, runtime, shuffling};

/// A join whose first closure begins once a thief has the second.
fn join_with_theft<A: Send, B: Send>(
    first: impl FnOnce() -> A + Send,
    second: impl FnOnce() -> B + Send,
) -> (A, B) {
    let is_stolen = AtomicBool::new(false);
    parallel::join(
        || {
            while !is_stolen.load(SeqCst) {
                green::sleep(Duration::from_millis(1));
            }
            first()
        },
        || {
            is_stolen.store(true, SeqCst);
            second()
        },
    )
}

#[test]
fn each_closure_keeps_its_thread_locals_across_suspensions() {
    thread_local!(static OWN: RefCell<Rc<()>> = RefCell::default());

    fn count_owners() -> usize {
        OWN.with_borrow_mut(|own| {
            let _second = Rc::clone(own);
            (0..20).for_each(|_| green::yield_now());
            green::on_own_thread(|| green::sleep(Duration::from_millis(1)));
            green::scope(|scope| scope.spawn(green::yield_now).join().unwrap());
            Rc::strong_count(own)
        })
    }

    let counts = run_many(&shuffling(), 8, |_| {
        join_with_theft(count_owners, count_owners)
    });
    assert_eq!(counts, [(2, 2); 8]);
}

#[test]
fn an_abort_unwinds_both_closures() {
    let (runtime, drops) = (shuffling(), Drops::new());
    let (first, second) = (drops.token(), drops.token());
    let joiner = spawn_until_checkpoint(&runtime, |ready| {
        let first = || {
            let _token = first;
            ready();
            wait_for_ever();
        };
        join_with_theft(first, || {
            let _token = second;
            wait_for_ever();
        });
    });
    joiner.abort();
    assert!(finish(&runtime, joiner).unwrap_err().is_cancelled());
    assert_eq!(drops.count(), 2);
}

#[test]
fn a_stolen_closure_may_wait_for_a_pinned_task() {
    isolated(|| {
        let ask = || green::wait(task::spawn_pinned(|| async { 7 })).unwrap();
        let (_, answer) = run(&runtime(1), move || join_with_theft(|| (), ask));
        assert_eq!(answer, 7);
    });
}

#[test]
fn a_stolen_closure_may_suspend_under_a_guard_from_enter() {
    let ask = || {
        let handle = Handle::current();
        let _entered = handle.enter();
        green::wait(dunlin::spawn(async { 7 })).unwrap()
    };
    let (_, answer) = run(&runtime(2), move || join_with_theft(|| (), ask));
    assert_eq!(answer, 7);
}

#[test]
fn closures_of_a_background_green_thread_may_wait() {
    let runtime = runtime(2);
    let _entered = runtime.enter();
    let ask = || green::wait(builder().spawn_isolated(|| 7).unwrap()).unwrap();
    let background = builder().priority(Priority::Background);
    let joiner = background.spawn_isolated(move || join_with_theft(ask, ask));
    assert_eq!(finish(&runtime, joiner.unwrap()).unwrap(), (7, 7));
}
