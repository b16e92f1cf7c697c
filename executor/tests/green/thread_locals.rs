//! `thread_local!` on threads and on green threads. A stale address shows only in an optimised
//! build, which `scripts/migration` makes.

use std::cell::{Cell, RefCell};
use std::sync::mpsc;
use std::thread::{self, ThreadId};

use dunlin::runtime::worker_index;
use dunlin::task::migrate_to;
use dunlin::{green, tls};

use crate::support::{DropToken, Drops, OnDrop, panic_message};
use crate::{checkpoint, finish, migrating, runtime, shuffling};

dunlin::thread_local! {
    /// Attributes and visibility pass through.
    pub(crate) static OWNER: ThreadId = thread::current().id();
    static COUNT: Cell<u32> = const { Cell::new(0) };
    #[cfg(any())]
    static COUNT: NoSuchType = no_such_function();
    static TOKEN: RefCell<Option<DropToken>> = const { RefCell::new(None) }
}

#[test]
fn each_thread_has_its_own_value() {
    COUNT.set(5);
    let other = thread::spawn(|| (COUNT.replace(9), OWNER.with(|owner| *owner)));
    let id = other.thread().id();
    assert_eq!(other.join().unwrap(), (0, id));
    assert_eq!(COUNT.get(), 5);
    assert_eq!(COUNT.as_ptr(), COUNT.with(std::ptr::from_ref));
}

#[test]
fn set_does_not_run_the_initialiser() {
    dunlin::thread_local!(static UNSET: Cell<u8> = panic!("must be set first"));
    UNSET.set(3);
    assert_eq!(UNSET.get(), 3);
}

#[test]
fn a_lazy_value_is_made_on_each_thread_after_another_has_used_the_key() {
    dunlin::thread_local!(static SEED: Cell<u64> = Cell::new(std::hint::black_box(7)));
    for _ in 0..3 {
        let reads = thread::spawn(|| [SEED.replace(8), SEED.get(), SEED.take()]);
        assert_eq!(reads.join().unwrap(), [7, 8, 8]);
    }
}

#[test]
fn values_drop_when_their_worker_exits() {
    let (runtime, drops) = (runtime(2), Drops::new());
    let tokens = [drops.token(), drops.token()];
    let sower = migrating(&runtime, || {
        for (worker, token) in tokens.into_iter().enumerate() {
            green::wait(migrate_to(worker));
            TOKEN.set(Some(token));
        }
    });
    finish(&runtime, sower).unwrap();
    assert_eq!(drops.count(), 0);
    drop(runtime);
    assert_eq!(drops.count(), 2);
}

#[test]
fn a_destroyed_value_is_out_of_reach() {
    type Probe = OnDrop<Box<dyn FnMut()>>;
    dunlin::thread_local!(static DOOMED: Cell<Option<Probe>> = const { Cell::new(None) });

    let (sender, receiver) = mpsc::channel();
    let probe = move || {
        let refusal = std::panic::catch_unwind(|| DOOMED.as_ptr().addr());
        let seen = (DOOMED.try_with(|_| ()).is_err(), refusal);
        sender.send(seen).unwrap();
    };
    thread::spawn(|| DOOMED.set(Some(OnDrop(Box::new(probe)))));
    let (try_with_failed, refusal) = receiver.recv().unwrap();
    assert!(try_with_failed);
    assert!(panic_message(refusal.unwrap_err()).contains("after its destruction"));
}

#[test]
fn keys_and_identity_follow_each_move() {
    let runtime = runtime(2);
    let traveller = migrating(&runtime, || {
        [0, 1, 0, 1].map(|worker| {
            green::wait(migrate_to(worker));
            let actual = green::pinned(|| thread::current().id());
            assert_eq!(OWNER.with(|owner| *owner), actual);
            assert_eq!((tls::thread_id(), worker_index()), (actual, Some(worker)));
            COUNT.update(|count| count + 1);
            (COUNT.as_ptr().addr(), COUNT.get())
        })
    });
    let [a, b, c, d] = finish(&runtime, traveller).unwrap();
    assert_ne!(a.0, b.0);
    assert_eq!([a, b, c, d], [(a.0, 1), (b.0, 1), (a.0, 2), (b.0, 2)]);
}

#[test]
fn suspending_inside_with_comes_back_on_the_same_worker() {
    let runtime = shuffling();
    let borrower = migrating(&runtime, || {
        for worker in [1, 0] {
            green::wait(migrate_to(worker));
            OWNER.with(|owner| {
                for _ in 0..50 {
                    COUNT.with(|_| green::yield_now());
                    green::wait(dunlin::spawn(async {})).unwrap();
                    assert_eq!(*owner, tls::thread_id());
                }
            });
        }
    });
    finish(&runtime, borrower).unwrap();
}

#[test]
fn one_that_is_suspended_inside_with_does_not_pin_its_neighbours() {
    let runtime = runtime(2);
    let (checkpoint, arrivals) = checkpoint();
    migrating(&runtime, move || {
        green::wait(migrate_to(0));
        OWNER.with(|_| checkpoint.wait_for_ever());
    });
    arrivals.expect(1);
    let neighbour = migrating(&runtime, || {
        green::wait(migrate_to(0));
        green::wait(migrate_to(1));
        worker_index()
    });
    assert_eq!(finish(&runtime, neighbour).unwrap(), Some(1));
}

#[test]
fn shutdown_unwinds_a_borrow_before_its_value_drops() {
    let (runtime, drops) = (shuffling(), Drops::new());
    let (checkpoint, arrivals) = checkpoint();
    let (report, seen) = mpsc::channel();
    let watched = drops.clone();
    migrating(&runtime, move || {
        TOKEN.with(|slot| {
            slot.replace(Some(watched.token()));
            let home = tls::thread_id();
            let _last = OnDrop(|| {
                let seen = (watched.count(), tls::thread_id() == home);
                report.send(seen).unwrap();
            });
            checkpoint.wait_for_ever();
        });
    });
    arrivals.expect(1);
    drop(runtime);
    assert_eq!((seen.recv().unwrap(), drops.count()), ((0, true), 1));
}

#[test]
fn an_initialiser_that_reads_its_own_key_gets_a_value_that_has_been_made() {
    dunlin::thread_local! {
        static ENTERED: Cell<bool> = const { Cell::new(false) };
        static TEXT: &'static str = match ENTERED.replace(true) {
            false => TEXT.with(|inner| &inner[1..]),
            true => "inner",
        };
    }
    // Later threads find the shortcut open before they have a value.
    for _ in 0..3 {
        let reads = thread::spawn(|| [TEXT.with(|text| *text), TEXT.with(|text| *text)]);
        assert_eq!(reads.join().unwrap(), ["nner"; 2]);
    }
}
