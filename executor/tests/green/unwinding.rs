//! Destructors that suspend while their green thread unwinds.

use std::panic::catch_unwind;
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use dunlin::green;
use dunlin::runtime::Builder;
use dunlin::task::migrate_to;

use crate::support::{Drops, Ended, OnDrop, in_children, isolated, panic_message};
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
    green::sleep(Duration::from_millis(1));
    green::wait(async { tokio::time::sleep(Duration::from_millis(2)).await });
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
fn a_wait_completes_though_nobody_waits_for_the_shutdown() {
    isolated(|| {
        for workers in [1, 2] {
            let runtime = runtime(workers);
            let (checkpoint, arrivals) = checkpoint();
            let (report, reports) = mpsc::channel();
            staying(&runtime, move || {
                let _local = OnDrop(|| report.send(wait_for_everything()).unwrap());
                checkpoint.wait_for_ever();
            });
            arrivals.expect(1);
            runtime.shutdown_background();
            assert_eq!(reports.recv(), Ok(1000));
        }
    });
}

#[test]
fn a_timer_fires_for_a_destructor_during_the_shutdown() {
    isolated(|| {
        let runtime = runtime(2);
        let (checkpoint, arrivals) = checkpoint();
        let (report, reports) = mpsc::channel();
        migrating(&runtime, move || {
            green::wait(migrate_to(1));
            green::pinned(|| {
                let _local = OnDrop(|| {
                    green::wait(tokio::time::sleep(Duration::from_millis(20)));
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

#[test]
fn scopes_nest_during_a_panic_and_during_shutdown() {
    let ended = in_children(&[true, false], |&panics| {
        let runtime = runtime(1);
        let (checkpoint, arrivals) = checkpoint();
        let (report, reports) = mpsc::channel();
        let parent = staying(&runtime, move || {
            let _local = OnDrop(|| {
                let child = || green::scope(|inner| inner.spawn(|| 7).join().ok());
                green::scope(|outer| drop(outer.spawn(|| report.send(child()))));
            });
            assert!(!panics);
            checkpoint.wait_for_ever();
        });
        match panics {
            true => assert!(runtime.block_on(parent).unwrap_err().is_panic()),
            false => arrivals.expect(1),
        }
        drop(runtime);
        assert_eq!(reports.try_recv(), Ok(Some(7)));
    });
    assert!(ended.iter().all(Ended::returned), "{ended:#?}");
}

#[test]
fn a_child_spawned_during_a_panic_is_cancelled_with_its_scope() {
    isolated(|| {
        for lets_it_start in [true, false] {
            let (runtime, drops) = (runtime(1), Drops::new());
            let mut token = Some(drops.token());
            let parent = staying(&runtime, move || {
                let (checkpoint, arrivals) = checkpoint();
                green::scope(|scope| {
                    let _local = OnDrop(|| {
                        let (token, checkpoint) = (token.take(), &checkpoint);
                        scope.spawn(move || {
                            let _local = token;
                            checkpoint.wait_for_ever();
                        });
                        arrivals.expect(lets_it_start.into());
                    });
                    panic!("the payload");
                });
            });
            assert!(runtime.block_on(parent).unwrap_err().is_panic());
            assert_eq!(drops.count(), 1);
        }
    });
}

#[test]
fn moving_during_a_panic_is_refused() {
    isolated(|| {
        let runtime = runtime(2);
        let (report, reports) = mpsc::channel();
        let panicker = migrating(&runtime, move || {
            green::wait(migrate_to(0));
            green::pinned(|| {
                let _local = OnDrop(|| {
                    let refusal = catch_unwind(|| green::wait(migrate_to(1))).unwrap_err();
                    report.send(panic_message(refusal)).unwrap();
                });
                panic!("the payload");
            });
        });
        assert!(runtime.block_on(panicker).unwrap_err().is_panic());
        assert!(reports.recv().unwrap().contains("while it unwinds"));
    });
}

#[test]
fn destructors_that_cannot_end_are_abandoned_and_their_neighbours_unwound() {
    let endless: [fn(); 3] = [
        || green::wait(std::future::pending()),
        || {
            green::wait(async {
                loop {
                    tokio::time::sleep(Duration::from_secs(3600)).await
                }
            })
        },
        || loop {
            green::yield_now()
        },
    ];
    let builders = [Builder::new, Builder::new_current_thread, || {
        Builder::new().seed(0).clone()
    }];
    isolated(|| {
        thread::scope(|scope| {
            for (builder, first) in builders
                .iter()
                .flat_map(|it| endless.map(|first| (it, first)))
            {
                scope.spawn(move || {
                    let (runtime, drops) =
                        (builder().worker_threads(1).build().unwrap(), Drops::new());
                    for destructor in [first]
                        .into_iter()
                        .chain(endless)
                        .chain([|| ()] as [fn(); 1])
                    {
                        let (token, (ready, is_ready)) =
                            (drops.token(), tokio::sync::oneshot::channel());
                        staying(&runtime, move || {
                            let (_token, _guard) = (token, OnDrop(destructor));
                            ready.send(()).unwrap();
                            green::wait(std::future::pending::<()>());
                        });
                        runtime.block_on(is_ready).unwrap();
                    }
                    drop(runtime);
                    assert_eq!(drops.count(), 1);
                });
            }
        });
    });
}

#[test]
fn a_closure_that_never_starts_is_dropped_on_a_green_thread() {
    let (runtime, (report, reports)) = (runtime(1), mpsc::channel());
    let guard = OnDrop(move || report.send(wait_for_everything()).unwrap());
    let parent = staying(&runtime, || {
        // SAFETY: the closure lends nothing to a thread-local.
        let unstarted = unsafe { green::spawn(|| std::mem::forget(guard)) };
        unstarted.abort();
        green::wait(unstarted).unwrap_err().is_cancelled()
    });
    assert!(finish(&runtime, parent).unwrap());
    assert_eq!(reports.try_recv(), Ok(1000));
}
