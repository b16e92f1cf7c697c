//! Abort and shutdown.

use std::future::pending;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;

use dunlin::{green, tls};

use crate::support::{Drops, OnDrop, isolated, panic_message};
use crate::{checkpoint, finish, in_green, migrating, runtime, shuffling, staying};

#[test]
fn abort_drops_each_local_once_and_innermost_first() {
    let runtime = runtime(2);
    let (checkpoint, arrivals) = checkpoint();
    let (log, logged) = mpsc::channel();
    let victim = staying(&runtime, move || {
        let _outer = OnDrop(|| log.send("outer").unwrap());
        let _inner = OnDrop(|| log.send("inner").unwrap());
        green::wait(async {
            let _awaited = OnDrop(|| log.send("future").unwrap());
            checkpoint.pass();
            pending::<()>().await;
        });
    });
    arrivals.expect(1);
    victim.abort();
    assert!(finish(&runtime, victim).unwrap_err().is_cancelled());
    assert_eq!(Vec::from_iter(logged), ["future", "inner", "outer"]);
}

#[test]
fn one_that_has_not_started_never_runs() {
    let drops = Drops::new();
    let token = drops.token();
    let cancelled = in_green(1, move || {
        // Only a backup could take it while this worker is busy, and those start no green thread.
        // SAFETY: the closure never suspends.
        let unstarted = unsafe { green::spawn(move || std::mem::forget(token)) };
        unstarted.abort();
        green::wait(unstarted).unwrap_err().is_cancelled()
    });
    assert_eq!((cancelled, drops.count()), (true, 1));
}

#[test]
fn a_green_thread_aborts_a_task() {
    assert!(in_green(2, || {
        let task = dunlin::spawn(pending::<()>());
        task.abort();
        green::wait(task).unwrap_err().is_cancelled()
    }));
}

#[test]
fn a_caught_cancellation_is_raised_again_unless_the_wait_is_ready_and_the_hook_is_silent() {
    let stderr = isolated(|| {
        panic::set_hook(Box::new(|info| eprintln!("hook: {info}")));
        let (runtime, drops) = (runtime(2), Drops::new());
        let (checkpoint, arrivals) = checkpoint();
        let (token, caught) = (drops.token(), Drops::new());
        let catches = caught.clone();
        let stubborn = staying(&runtime, move || {
            let _local = token;
            let waits: [&dyn Fn(); 3] = [
                &|| checkpoint.wait_for_ever(),
                &|| green::wait(pending()),
                &green::yield_now,
            ];
            for wait in waits {
                catch_unwind(AssertUnwindSafe(wait)).unwrap_err();
                drop(catches.token());
            }
            green::wait(async { drop(catches.token()) });
            green::wait(pending::<()>());
        });
        arrivals.expect(1);
        stubborn.abort();
        assert!(finish(&runtime, stubborn).unwrap_err().is_cancelled());
        assert_eq!((caught.count(), drops.count()), (4, 1));
    });
    assert_eq!(stderr, "");
}

#[test]
fn one_that_catches_its_cancellation_keeps_its_own_ending() {
    let runtime = runtime(1);
    let (checkpoint, arrivals) = checkpoint();
    let [returns, panics] = [false, true].map(|panics| {
        let checkpoint = checkpoint.clone();
        staying(&runtime, move || {
            catch_unwind(|| checkpoint.wait_for_ever()).unwrap_err();
            assert!(!panics, "cleanup failed");
            "partial result"
        })
    });
    arrivals.expect(2);
    returns.abort();
    panics.abort();
    assert_eq!(finish(&runtime, returns).unwrap(), "partial result");
    let payload = finish(&runtime, panics).unwrap_err().into_panic();
    assert_eq!(panic_message(payload), "cleanup failed");
}

#[test]
fn abort_and_shutdown_unwind_a_staying_one_on_its_own_thread() {
    let runtime = shuffling();
    let (checkpoint, arrivals) = checkpoint();
    let (report, reports) = mpsc::channel();
    let spawn = |_| {
        let (checkpoint, report) = (checkpoint.clone(), report.clone());
        staying(&runtime, move || {
            let home = tls::thread_id();
            let _local = OnDrop(|| report.send(tls::thread_id() == home).unwrap());
            checkpoint.wait_for_ever();
        })
    };
    let threads: Vec<_> = (0..40).map(spawn).collect();
    arrivals.expect(40);
    threads[..20].iter().for_each(|each| each.abort());
    drop(runtime);
    assert_eq!(Vec::from_iter(reports.try_iter()), [true; 40]);
}

#[test]
fn shutdown_drops_each_local_once_at_whatever_stage() {
    for _ in 0..20 {
        let (runtime, drops) = (shuffling(), Drops::new());
        let spawn = |index| {
            let token = drops.token();
            let body = move || {
                let _local = token;
                loop {
                    match index % 3 {
                        0 => green::wait(pending()),
                        1 => green::pinned(green::yield_now),
                        _ => green::yield_now(),
                    }
                }
            };
            match index % 2 {
                0 => staying(&runtime, body),
                _ => migrating(&runtime, body),
            }
        };
        let threads: Vec<_> = (0..60).map(spawn).collect();
        drop(runtime);
        assert_eq!(drops.count(), 60);
        assert!(threads.iter().all(|each| each.is_finished()));
    }
}

#[test]
fn the_smallest_stack_has_room_to_be_cancelled() {
    isolated(|| {
        let runtime = runtime(1);
        let (checkpoint, arrivals) = checkpoint();
        let small = {
            let _entered = runtime.handle().enter();
            let builder = green::Builder::new().stack_size(16 << 10);
            // SAFETY: the closure lends nothing to a thread-local.
            unsafe { builder.spawn(move || checkpoint.wait_for_ever()) }.unwrap()
        };
        arrivals.expect(1);
        small.abort();
        assert!(finish(&runtime, small).unwrap_err().is_cancelled());
    });
}

#[test]
fn a_shutdown_drops_an_unstarted_closure_that_the_only_home_is_waiting_for() {
    isolated(|| {
        let (runtime, (checkpoint, arrivals)) = (runtime(1), checkpoint());
        staying(&runtime, move || {
            let (sender, receiver) = mpsc::channel::<()>();
            // SAFETY: the closure never suspends.
            unsafe { green::spawn(|| drop(sender)) };
            checkpoint.pass();
            receiver.recv().unwrap_err();
        });
        arrivals.expect(1);
        drop(runtime);
    });
}
