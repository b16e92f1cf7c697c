//! Children that borrow their parent's stack.

use std::future::pending;
use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc;
use std::time::Duration;
use std::{mem, thread};

use dunlin::{green, tls};
use tokio::sync::Semaphore;

use crate::support::{Drops, OnDrop, eventually, isolated, panic_message};
use crate::{Checkpoint, checkpoint, finish, in_green, migrating, runtime, shuffling, staying};

#[test]
fn children_borrow_and_their_results_may_too() {
    let runtime = shuffling();
    let parent = migrating(&runtime, || {
        let mut numbers = [0; 64];
        let text = String::from("left right");
        let word = green::scope(|scope| {
            for (index, number) in numbers.iter_mut().enumerate() {
                scope.spawn(move || {
                    let home = tls::thread_id();
                    green::yield_now();
                    assert_eq!(tls::thread_id(), home);
                    *number = index;
                });
            }
            scope.spawn(|| &text[..4]).join().unwrap()
        });
        (numbers.iter().sum::<usize>(), word.to_owned())
    });
    assert_eq!(finish(&runtime, parent).unwrap(), (2016, "left".into()));
}

#[test]
fn the_scope_waits_for_leaked_handles_and_for_grandchildren() {
    let finished = in_green(2, || {
        let finished = AtomicUsize::new(0);
        let nap = || {
            green::sleep(Duration::from_millis(5));
            finished.fetch_add(1, SeqCst);
        };
        green::scope(|scope| {
            mem::forget(scope.spawn(nap));
            scope.spawn(|| {
                nap();
                scope.spawn(nap);
                green::scope(|inner| drop(inner.spawn(nap)));
            });
        });
        finished.into_inner()
    });
    assert_eq!(finished, 4);
}

#[test]
fn an_unjoined_result_drops_before_the_scope_ends() {
    let dropped = in_green(2, || {
        let dropped = AtomicUsize::new(0);
        let slow_to_drop = || {
            green::sleep(Duration::from_millis(2));
            dropped.fetch_add(1, SeqCst);
        };
        green::scope(|scope| (0..8).for_each(|_| drop(scope.spawn(|| OnDrop(slow_to_drop)))));
        dropped.into_inner()
    });
    assert_eq!(dropped, 8);
}

#[test]
fn a_childs_panic_goes_to_its_joiner_or_else_to_the_scope() {
    let (joined, unjoined) = in_green(2, || {
        let joined = green::scope(|scope| scope.spawn(|| panic!("joined")).join());
        let unjoined = catch_unwind(|| green::scope(|s| drop(s.spawn(|| panic!("unjoined")))));
        (joined, unjoined)
    });
    assert_eq!(panic_message(joined.unwrap_err()), "joined");
    assert_eq!(panic_message(unjoined.unwrap_err()), "unjoined");
}

const CHILDREN: usize = 6;

/// Starts children, two scopes deep, that use a local of this function until they are unwound, and
/// then runs `then` inside the scope. The local reports how many had let go of it when it dropped.
fn lend_to_children(report: mpsc::Sender<usize>, then: impl FnOnce()) {
    let (released, started) = (AtomicUsize::new(0), Semaphore::new(0));
    let _local = OnDrop(|| green::pinned(|| report.send(released.load(SeqCst)).unwrap()));
    let child = || {
        let _borrow = OnDrop(|| {
            thread::sleep(Duration::from_millis(2));
            released.fetch_add(1, SeqCst);
        });
        started.add_permits(1);
        green::wait(pending::<()>());
    };
    green::scope(|scope| {
        for _ in 0..CHILDREN / 2 {
            mem::forget(scope.spawn(child));
            scope.spawn(|| green::scope(|inner| inner.spawn(child).join().unwrap()));
        }
        green::wait(async {
            started
                .acquire_many(CHILDREN as u32)
                .await
                .unwrap()
                .forget()
        });
        then();
    });
}

#[test]
fn a_parents_panic_cancels_the_children_and_outlives_them() {
    let runtime = runtime(2);
    let (report, reports) = mpsc::channel();
    let parent = staying(&runtime, || lend_to_children(report, || panic!("parent")));
    let payload = finish(&runtime, parent).unwrap_err().into_panic();
    assert_eq!(panic_message(payload), "parent");
    assert_eq!(reports.recv(), Ok(CHILDREN));
}

#[test]
fn a_cancelled_parent_outlives_its_children() {
    let stderr = isolated(|| {
        let in_the_body = Checkpoint::wait_for_ever as fn(&Checkpoint);
        let at_the_end = Checkpoint::pass;
        for place in [in_the_body, at_the_end] {
            for (workers, abort, moves) in [
                (1, true, false),
                (1, false, false),
                (2, true, true),
                (2, false, true),
                (3, false, false),
            ] {
                let runtime = runtime(workers);
                let (checkpoint, arrivals) = checkpoint();
                let (report, reports) = mpsc::channel();
                let body = move || lend_to_children(report, || place(&checkpoint));
                let parent = match moves {
                    true => migrating(&runtime, body),
                    false => staying(&runtime, body),
                };
                arrivals.expect(1);
                if abort {
                    parent.abort();
                    assert!(finish(&runtime, parent).unwrap_err().is_cancelled());
                }
                drop(runtime);
                assert_eq!(reports.try_recv(), Ok(CHILDREN));
            }
        }
    });
    assert!(!stderr.contains("panicked"), "{stderr}");
}

#[test]
fn a_child_spawned_after_the_cancellation_is_cancelled_too() {
    let (runtime, drops) = (runtime(2), Drops::new());
    let (checkpoint, arrivals) = checkpoint();
    let token = drops.token();
    let parent = staying(&runtime, move || {
        green::scope(|scope| {
            scope.spawn(|| {
                catch_unwind(|| checkpoint.wait_for_ever()).unwrap_err();
                scope.spawn(|| {
                    let _local = token;
                    green::wait(pending::<()>());
                });
            });
        });
    });
    arrivals.expect(1);
    parent.abort();
    assert!(finish(&runtime, parent).unwrap_err().is_cancelled());
    assert_eq!(drops.count(), 1);
}

#[test]
fn a_shutdown_deadline_frees_nothing_that_a_stuck_child_borrows() {
    isolated(|| {
        let (runtime, drops) = (runtime(2), Drops::new());
        let (checkpoint, arrivals) = checkpoint();
        let (release, released) = mpsc::channel::<()>();
        let (report, reports) = mpsc::channel();
        let token = drops.token();
        staying(&runtime, move || {
            let (_local, borrowed) = (token, [7_u64; 100]);
            let borrowed = std::hint::black_box(&borrowed);
            green::scope(|scope| {
                scope.spawn(move || {
                    checkpoint.pass();
                    released.recv().unwrap();
                    report.send(borrowed.iter().sum::<u64>()).unwrap();
                });
            });
        });
        arrivals.expect(1);
        runtime.shutdown_timeout(Duration::from_millis(50));
        assert_eq!(drops.count(), 0);
        release.send(()).unwrap();
        assert_eq!(reports.recv(), Ok(700));
        eventually(|| drops.count() == 1);
    });
}

#[test]
fn a_scope_does_not_return_if_shutdown_reached_only_its_child() {
    isolated(|| {
        let runtime = runtime(2);
        let (checkpoint, arrivals) = checkpoint();
        let (report, reports) = mpsc::channel();
        staying(&runtime, move || {
            green::scope(|scope| {
                let child = scope.spawn(|| checkpoint.wait_for_ever());
                // The parent stays in one turn, so it never hears of the shutdown.
                dunlin::task::block_in_place(|| eventually(|| child.is_finished()));
            });
            report.send("the scope returned").unwrap();
        });
        arrivals.expect(1);
        drop(runtime);
        assert_eq!(reports.recv(), Err(mpsc::RecvError));
    });
}

#[test]
fn a_child_that_gets_no_stack_does_not_hold_the_scope_open() {
    let refused = in_green(1, || {
        let tiny = green::Builder::new().stack_size(1);
        green::scope(|scope| tiny.spawn_scoped(scope, || ()).is_err())
    });
    assert!(refused);
}
