//! `parallel::join` in an isolated green thread, whose second closure may go to a thief.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;

use dunlin::runtime::Handle;
use dunlin::task::{self, Priority};
use dunlin::{green, parallel};

use super::{builder, run, run_many, spawn, spawn_until_checkpoint, wait_for_ever};
use crate::support::{DEADLINE, Drops, OnDrop, eventually, isolated};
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
                // During an unwind `green::sleep` would keep the worker busy, and so thieves away.
                green::wait(tokio::time::sleep(Duration::from_millis(1)));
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

#[test]
fn a_closure_may_wait_in_a_join_that_a_destructor_begins() {
    isolated(|| {
        let (runtime, drops) = (runtime(1), Drops::new());
        let mut token = Some(drops.token());
        let joiner = spawn_until_checkpoint(&runtime, move |ready| {
            let _flush = OnDrop(|| {
                let token = token.take();
                let release = || green::wait(task::spawn_pinned(|| async { drop(token) }));
                dunlin::parallel::join(|| (), release).1.unwrap();
            });
            ready();
            wait_for_ever();
        });
        joiner.abort();
        assert!(finish(&runtime, joiner).unwrap_err().is_cancelled());
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn a_shutdown_keeps_timers_for_the_destructors_of_a_stolen_closure() {
    isolated(|| {
        let (runtime, drops, (sender, receiver)) = (runtime(2), Drops::new(), mpsc::channel());
        let token = drops.token();
        let second = move || {
            let _token = token;
            let _flush = OnDrop(|| green::wait(tokio::time::sleep(Duration::from_millis(1))));
            let has_begun = AtomicBool::new(false);
            green::scope(|scope| {
                // This child gets an OS thread, so the runtime sees only the thief's wait for it.
                let _late = OnDrop(|| {
                    scope.spawn(|| {
                        has_begun.store(true, SeqCst);
                        std::thread::sleep(Duration::from_millis(200));
                    });
                    eventually(|| has_begun.load(SeqCst));
                });
                sender.send(()).unwrap();
                wait_for_ever();
            });
        };
        spawn(&runtime, || join_with_theft(|| (), second));
        receiver.recv_timeout(DEADLINE).unwrap();
        drop(runtime);
        assert_eq!(drops.count(), 1);
    });
}

#[test]
fn an_abort_spares_a_join_in_a_destructor_of_a_stolen_closure() {
    isolated(|| {
        let (runtime, drops) = (runtime(3), Drops::new());
        let theirs = drops.clone();
        let joiner = spawn_until_checkpoint(&runtime, move |ready| {
            let flush = |millis| {
                green::sleep(Duration::from_millis(millis));
                drop(theirs.token());
            };
            let second = || {
                let _flush = OnDrop(|| _ = parallel::join(|| flush(100), || flush(1)));
                ready();
                wait_for_ever();
            };
            join_with_theft(|| (), second);
        });
        joiner.abort();
        assert!(finish(&runtime, joiner).unwrap_err().is_cancelled());
        assert_eq!(drops.count(), 2);
    });
}
