//! `task_local!` in tasks and in green threads.

use std::future::pending;
use std::pin::pin;
use std::sync::mpsc;

use dunlin::green;
use dunlin::task::migrate_to;
use tokio::sync::oneshot;

use crate::support::{OnDrop, panic_message};
use crate::{checkpoint, finish, migrating, runtime, staying};

dunlin::task_local! {
    /// Attributes and visibility pass through.
    pub(crate) static REQUEST: u32;
    static USER: u32
}

#[test]
fn scopes_nest_and_keys_are_independent() {
    REQUEST.sync_scope(1, || {
        assert!(USER.try_get().is_err());
        REQUEST.with(|outer| {
            let inner = || REQUEST.sync_scope(2, || (*outer, REQUEST.get(), USER.get()));
            assert_eq!(USER.sync_scope(7, inner), (1, 2, 7));
        });
        assert_eq!(REQUEST.get(), 1);
    });
    let unset = std::panic::catch_unwind(|| REQUEST.get()).unwrap_err();
    assert!(panic_message(unset).contains("`REQUEST` without setting it"));
}

#[test]
fn a_panic_ends_the_scope() {
    std::panic::catch_unwind(|| REQUEST.sync_scope(1, || panic!("inside"))).unwrap_err();
    assert!(REQUEST.try_get().is_err());
}

#[test]
fn a_taken_value_hides_the_outer_one() {
    let seen = finish(
        &runtime(1),
        REQUEST.scope(1, async {
            let mut inner = pin!(REQUEST.scope(2, async { REQUEST.try_get().ok() }));
            (inner.as_mut().take_value(), inner.await)
        }),
    );
    assert_eq!(seen, (Some(2), None));
}

#[test]
fn a_value_follows_its_task_but_not_that_tasks_children() {
    let runtime = runtime(2);
    let task = runtime.spawn(REQUEST.scope(3, async {
        for worker in [0, 1, 0] {
            migrate_to(worker).await;
            assert_eq!(REQUEST.get(), 3);
        }
        dunlin::spawn(async { REQUEST.try_get().ok() }).await
    }));
    assert_eq!(finish(&runtime, task).unwrap().unwrap(), None);
}

#[test]
fn a_borrowed_value_follows_a_green_thread_and_leaves_nothing_behind() {
    let runtime = runtime(2);
    let traveller = migrating(&runtime, || {
        green::wait(migrate_to(0));
        REQUEST.sync_scope(4, || {
            REQUEST.with(|request| {
                green::wait(migrate_to(1));
                assert_eq!((*request, green::wait(async { REQUEST.get() })), (4, 4));
            });
        });
        REQUEST.try_get().ok()
    });
    assert_eq!(finish(&runtime, traveller).unwrap(), None);
    for worker in [0, 1] {
        let bystander = runtime.spawn(async move {
            migrate_to(worker).await;
            REQUEST.try_get().ok()
        });
        assert_eq!(finish(&runtime, bystander).unwrap(), None);
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    Return,
    Panic,
    Abort,
    Shutdown,
}

#[test]
fn a_destructor_sees_its_own_value_however_its_task_ends() {
    for end in [End::Return, End::Panic, End::Abort, End::Shutdown] {
        let runtime = runtime(2);
        let (checkpoint, arrivals) = checkpoint();
        let (report, reports) = mpsc::channel();
        let reader = |kind| {
            let report = report.clone();
            OnDrop(move || report.send((kind, REQUEST.try_get().ok())).unwrap())
        };
        let work = move || {
            let checkpoint = checkpoint.clone();
            async move {
                checkpoint.pass();
                match end {
                    End::Return => {}
                    End::Panic => panic!("on purpose"),
                    End::Abort | End::Shutdown => pending().await,
                }
            }
        };

        let (local, future) = (reader("task"), work());
        let task = runtime.spawn(REQUEST.scope(1, async move {
            let _local = local;
            future.await;
        }));
        let (local, future) = (reader("green"), work());
        let thread = staying(&runtime, || {
            REQUEST.sync_scope(2, || {
                let _local = local;
                green::wait(future);
            });
        });

        arrivals.expect(2);
        for handle in [task, thread] {
            if end == End::Abort {
                handle.abort();
            }
            if end != End::Shutdown {
                assert_eq!(finish(&runtime, handle).is_ok(), end == End::Return);
            }
        }
        drop(runtime);
        let mut seen: Vec<_> = reports.try_iter().collect();
        seen.sort();
        assert_eq!(seen, [("green", Some(2)), ("task", Some(1))], "{end:?}");
    }
}

#[test]
fn green_threads_on_one_worker_keep_their_scopes_apart() {
    let runtime = runtime(1);
    let (checkpoint, arrivals) = checkpoint();
    let suspended = [1, 2].map(|request| {
        let (release, released) = oneshot::channel();
        let checkpoint = checkpoint.clone();
        let thread = staying(&runtime, move || {
            REQUEST.sync_scope(request, || {
                checkpoint.pass();
                green::wait(released).unwrap();
                REQUEST.get()
            })
        });
        arrivals.expect(1);
        (request, release, thread)
    });

    // First in is first out, which a stack of scopes for each thread would get wrong.
    for (request, release, thread) in suspended {
        let bystander = runtime.spawn(async { REQUEST.try_get().ok() });
        assert_eq!(finish(&runtime, bystander).unwrap(), None);
        release.send(()).unwrap();
        assert_eq!(finish(&runtime, thread).unwrap(), request);
    }
}

#[test]
fn a_foreign_stack_switch_that_would_leave_a_dangling_value_stops_the_process() {
    dunlin::task_local!(static TEXT: String);

    let suspended_in_scope = || {
        let mut coroutine = corosensei::Coroutine::<(), (), ()>::new(|yielder, ()| {
            TEXT.sync_scope("inner".to_owned(), || yielder.suspend(()));
        });
        coroutine.resume(());
        coroutine
    };
    let endings = crate::support::in_children(&[true, false], |&under_a_reader| {
        let mut first = suspended_in_scope();
        if under_a_reader {
            TEXT.with(|_| first.resume(()));
        } else {
            let _second = suspended_in_scope();
            first.resume(());
        }
    });
    for ended in endings {
        assert!(
            !ended.returned() && ended.stderr.contains("out of order"),
            "{ended:?}"
        );
    }
}

#[test]
fn keys_that_differ_only_in_type_are_kept_apart() {
    use dunlin::task::LocalKey;

    // Unlike statics, equal constants may share an address.
    let (number, text): (&LocalKey<u8>, &LocalKey<String>) = (
        const { &LocalKey::named("KEY") },
        const { &LocalKey::named("KEY") },
    );
    assert!(!std::ptr::addr_eq(number, text));
    assert!(number.sync_scope(7, || text.try_get()).is_err());
}
