//! Bad input: each gives a clear error, and the worker carries on.

use std::io::ErrorKind;
use std::panic::catch_unwind;
use std::time::Duration;

use dunlin::green;
use dunlin::task::{block_in_place, migrate_to};

use crate::support::{isolated, panic_message};
use crate::{finish, in_green, migrating, runtime, staying};

/// The message with which `body` panics in a green thread, after which that one can still suspend.
fn refusal(body: fn()) -> String {
    in_green(1, move || {
        let payload = catch_unwind(body).unwrap_err();
        green::sleep(Duration::from_millis(1));
        panic_message(payload)
    })
}

#[test]
fn waiting_outside_a_green_thread_panics() {
    let calls: [fn(); 4] = [
        || green::wait(async {}),
        green::yield_now,
        || green::sleep(Duration::ZERO),
        || green::scope(|_| ()),
    ];
    let runtime = runtime(1);
    // A green thread that has been on the worker must leave no trace there.
    staying(&runtime, || green::wait(std::future::pending::<()>()));
    for call in calls {
        let on_a_thread = catch_unwind(call).unwrap_err();
        let in_a_task = finish(&runtime, runtime.spawn(async move { call() }));
        for payload in [on_a_thread, in_a_task.unwrap_err().into_panic()] {
            assert!(panic_message(payload).contains("outside a green thread"));
        }
    }
}

#[test]
fn spawning_outside_a_runtime_panics() {
    // SAFETY: the closure never suspends.
    let payload = catch_unwind(|| unsafe { green::spawn(|| ()) }).unwrap_err();
    assert!(panic_message(payload).contains("runtime"));
}

#[test]
fn a_stack_size_out_of_range_is_an_error() {
    let runtime = runtime(1);
    let _entered = runtime.handle().enter();
    for (size, fault) in [
        (0, "too small"),
        ((16 << 10) - 1, "too small"),
        ((1 << 30) + 1, "too large"),
        (usize::MAX, "too large"),
    ] {
        // SAFETY: the closure never suspends.
        let error = unsafe { green::Builder::new().stack_size(size).spawn(|| ()) }.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(fault), "{error}");
    }
}

#[test]
fn suspending_inside_a_poll_panics() {
    let bodies: [fn(); 4] = [
        || green::wait(async { green::yield_now() }),
        || green::wait(async { green::wait(async {}) }),
        || green::wait(async { green::pinned(green::yield_now) }),
        || green::wait(async { green::scope(|_| unreachable!()) }),
    ];
    for body in bodies {
        assert!(refusal(body).contains("cannot suspend inside a future's poll"));
    }
}

#[test]
fn suspending_in_a_thread_locals_initialiser_panics() {
    dunlin::thread_local!(static LAZY: () = green::yield_now());
    assert!(refusal(|| LAZY.with(|()| ())).contains("initialiser of a thread-local"));
}

#[test]
fn suspending_inside_block_in_place_panics() {
    assert!(refusal(|| block_in_place(green::yield_now)).contains("`block_in_place`"));
}

#[test]
fn suspending_under_dunlins_enter_guard_panics() {
    let message = refusal(|| {
        let handle = dunlin::runtime::Handle::current();
        let _entered = handle.enter();
        green::yield_now();
    });
    assert!(message.contains("`Handle::enter`"), "{message}");
}

#[test]
fn suspending_under_tokios_enter_guard_harms_only_that_green_thread() {
    isolated(|| {
        let runtime = runtime(1);
        for _ in 0..3 {
            let careless = staying(&runtime, || {
                let handle = tokio::runtime::Handle::current();
                let _entered = handle.enter();
                green::sleep(Duration::from_millis(5));
            });
            let message = panic_message(runtime.block_on(careless).unwrap_err().into_panic());
            assert!(message.contains("`EnterGuard`"), "{message}");
            let sleeper = staying(&runtime, || green::sleep(Duration::from_millis(1)));
            runtime.block_on(sleeper).unwrap();
        }
    });
}

#[test]
fn moving_one_that_must_stay_panics() {
    fn leave() {
        let here = dunlin::runtime::worker_index().unwrap();
        green::wait(migrate_to(1 - here));
    }

    let runtime = runtime(2);
    for thread in [
        staying(&runtime, leave),
        migrating(&runtime, || green::pinned(leave)),
    ] {
        let message = panic_message(finish(&runtime, thread).unwrap_err().into_panic());
        assert!(message.contains("pinned"), "{message}");
    }
}
