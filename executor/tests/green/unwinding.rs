//! Destructors that suspend while their green thread unwinds.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use dunlin::green;
use dunlin::task::migrate_to;

use crate::support::{OnDrop, isolated, panic_message};
use crate::{checkpoint, finish, migrating, runtime, staying};

#[test]
fn a_yield_during_a_panic_shows_no_other_task_a_panic() {
    let runtime = runtime(1);
    let (checkpoint, arrivals) = checkpoint();
    let observer = staying(&runtime, move || {
        checkpoint.pass();
        while !thread::panicking() {
            green::yield_now();
        }
    });
    arrivals.expect(1);
    let panicker = staying(&runtime, || {
        let _local = OnDrop(|| (0..100).for_each(|_| green::yield_now()));
        panic!("the payload");
    });
    let payload = finish(&runtime, panicker).unwrap_err().into_panic();
    assert_eq!(panic_message(payload), "the payload");
    observer.abort();
    assert!(finish(&runtime, observer).unwrap_err().is_cancelled());
}

/// Waits for a timer, and for more channel operations than tokio's budget allows.
fn wait_for_everything() -> u32 {
    green::sleep(Duration::from_millis(2));
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    (0..1000).for_each(|_| sender.send(1).unwrap());
    (0..1000)
        .map(|_| green::wait(receiver.recv()).unwrap())
        .sum()
}

#[test]
fn a_wait_during_a_panic_completes_even_on_the_only_worker() {
    isolated(|| {
        let runtime = runtime(1);
        let (report, reports) = mpsc::channel();
        let panicker = staying(&runtime, move || {
            let _local = OnDrop(|| {
                let from_task = green::wait(dunlin::spawn(async { 1 })).unwrap();
                report.send(from_task + wait_for_everything()).unwrap();
            });
            panic!("the payload");
        });
        assert!(runtime.block_on(panicker).unwrap_err().is_panic());
        assert_eq!(reports.recv(), Ok(1001));
    });
}

#[test]
fn a_wait_completes_during_an_abort_and_during_shutdown() {
    isolated(|| {
        for abort in [true, false] {
            let runtime = runtime(1);
            let (checkpoint, arrivals) = checkpoint();
            let (report, reports) = mpsc::channel();
            let victim = staying(&runtime, move || {
                let _local = OnDrop(|| report.send(wait_for_everything()).unwrap());
                checkpoint.wait_for_ever();
            });
            arrivals.expect(1);
            if abort {
                victim.abort();
                assert!(runtime.block_on(victim).unwrap_err().is_cancelled());
            }
            drop(runtime);
            assert_eq!(reports.try_recv(), Ok(1000));
        }
    });
}

#[test]
fn a_wait_during_shutdown_is_served_by_another_workers_reactor() {
    isolated(|| {
        let runtime = runtime(2);
        let (checkpoint, arrivals) = checkpoint();
        let (report, reports) = mpsc::channel();
        migrating(&runtime, move || {
            green::wait(migrate_to(0));
            let reactor = green::pinned(tokio::runtime::Handle::current);
            green::wait(migrate_to(1));
            green::pinned(|| {
                let _local = OnDrop(|| {
                    let entered = reactor.enter();
                    let timer = tokio::time::sleep(Duration::from_millis(20));
                    drop(entered);
                    green::wait(timer);
                    report.send(()).unwrap();
                });
                checkpoint.wait_for_ever();
            });
        });
        arrivals.expect(1);
        drop(runtime);
        assert_eq!(reports.try_recv(), Ok(()));
    });
}

#[test]
fn a_scope_during_shutdown_still_runs_its_children() {
    isolated(|| {
        let runtime = runtime(2);
        let (checkpoint, arrivals) = checkpoint();
        let (report, reports) = mpsc::channel();
        staying(&runtime, move || {
            let _local = OnDrop(|| {
                let joined = green::scope(|scope| scope.spawn(wait_for_everything).join());
                report.send(joined.ok()).unwrap();
            });
            checkpoint.wait_for_ever();
        });
        arrivals.expect(1);
        drop(runtime);
        assert_eq!(reports.try_recv(), Ok(Some(1000)));
    });
}

#[test]
fn a_scope_during_a_panic_runs_its_children_even_on_the_only_worker() {
    isolated(|| {
        let runtime = runtime(1);
        let (report, reports) = mpsc::channel();
        let panicker = staying(&runtime, move || {
            let _local = OnDrop(|| {
                let (sender, receiver) = tokio::sync::oneshot::channel();
                let mut received = None;
                green::scope(|scope| {
                    scope.spawn(|| received = green::wait(receiver).ok());
                    scope.spawn(|| sender.send(7));
                });
                report.send(received).unwrap();
            });
            panic!("the payload");
        });
        assert!(runtime.block_on(panicker).unwrap_err().is_panic());
        assert_eq!(reports.recv(), Ok(Some(7)));
    });
}
