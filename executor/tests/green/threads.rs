//! Spawning, placement, waiting and joining.

use std::backtrace::Backtrace;
use std::collections::HashSet;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use dunlin::runtime::worker_index;
use dunlin::task::migrate_to;
use dunlin::{green, tls};
use tokio::sync::{Barrier, mpsc};

use crate::support::panic_message;
use crate::{finish, in_green, migrating, runtime, shuffling, staying};

#[test]
fn tasks_and_green_threads_join_each_other() {
    let sum = in_green(2, || {
        let task = dunlin::spawn(async {
            // SAFETY: the closure never suspends.
            unsafe { green::spawn(|| 40) }.await.unwrap() + 1
        });
        green::wait(task).unwrap() + 1
    });
    assert_eq!(sum, 42);
}

#[test]
fn a_panic_reaches_the_joiner_and_spares_the_worker() {
    let runtime = runtime(1);
    let error = finish(&runtime, staying(&runtime, || panic!("bad input"))).unwrap_err();
    assert_eq!(panic_message(error.into_panic()), "bad input");
    assert_eq!(finish(&runtime, staying(&runtime, || 1)).unwrap(), 1);
}

#[test]
fn one_that_holds_an_rc_from_a_std_thread_local_never_changes_thread() {
    std::thread_local!(static SHARED: Rc<u8> = Rc::new(0));

    for runtime in [runtime(2), shuffling()] {
        let holder = staying(&runtime, || {
            let (held, home) = (SHARED.with(Rc::clone), tls::thread_id());
            for round in 0..2000 {
                match round % 500 {
                    0 => green::sleep(Duration::from_millis(1)),
                    _ => green::yield_now(),
                }
                assert_eq!(tls::thread_id(), home);
                assert!(SHARED.with(|shared| Rc::ptr_eq(shared, &held)));
            }
        });
        finish(&runtime, holder).unwrap();
    }
}

#[test]
fn new_ones_spread_over_the_workers() {
    let homes = in_green(2, || {
        let all_started = Arc::new(Barrier::new(64));
        let spawn = |_| {
            let all_started = Arc::clone(&all_started);
            let body = move || {
                green::wait(all_started.wait());
                worker_index().unwrap()
            };
            // SAFETY: the closure lends nothing to a thread-local.
            unsafe { green::spawn(body) }
        };
        let threads: Vec<_> = (0..64).map(spawn).collect();
        let homes = threads.into_iter().map(|each| green::wait(each).unwrap());
        homes.collect::<Vec<_>>()
    });
    let on_first = homes.iter().filter(|&&home| home == 0).count();
    assert!((16..=48).contains(&on_first), "{on_first} of 64");
}

#[test]
fn a_migrating_one_moves_with_its_locals_intact() {
    let runtime = shuffling();
    let traveller = migrating(&runtime, || {
        let mut trail = [None; 100];
        for step in &mut trail {
            *step = worker_index();
            green::yield_now();
        }
        trail
    });
    let visited = HashSet::from(finish(&runtime, traveller).unwrap());
    assert_eq!(visited, HashSet::from([Some(0), Some(1)]));
}

#[test]
fn a_pinned_region_stays_put_and_moves_resume_after_it() {
    let runtime = shuffling();
    let traveller = migrating(&runtime, || {
        for worker in [0, 1, 0] {
            green::wait(migrate_to(worker));
            green::pinned(|| {
                for _ in 0..20 {
                    green::pinned(green::yield_now);
                    assert_eq!(worker_index(), Some(worker));
                    green::yield_now();
                    assert_eq!(worker_index(), Some(worker));
                }
            });
        }
    });
    finish(&runtime, traveller).unwrap();
}

#[test]
fn yielding_lets_another_run_on_the_same_worker() {
    let runtime = runtime(1);
    let flag = Arc::new(AtomicBool::new(false));
    let seen = Arc::clone(&flag);
    let spinner = staying(&runtime, move || {
        while !seen.load(SeqCst) {
            green::yield_now();
        }
    });
    staying(&runtime, move || flag.store(true, SeqCst));
    finish(&runtime, spinner).unwrap();
}

#[test]
fn an_always_ready_channel_does_not_starve_a_timer() {
    let runtime = runtime(1);
    let greedy = staying(&runtime, || {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        loop {
            sender.send(()).unwrap();
            green::wait(receiver.recv());
        }
    });
    let sleeper = staying(&runtime, || {
        let start = Instant::now();
        green::sleep(Duration::from_millis(10));
        start.elapsed()
    });
    assert!(finish(&runtime, sleeper).unwrap() >= Duration::from_millis(10));
    assert!(!greedy.is_finished());
}

#[test]
fn large_and_over_aligned_closures_and_results_arrive_intact() {
    #[derive(Clone, Copy)]
    #[repr(align(256))]
    struct Block([u8; 5000]);

    let block = Block(std::array::from_fn(|index| index as u8));
    let returned = in_green(1, move || {
        green::yield_now();
        assert!(black_box(&raw const block).is_aligned());
        block
    });
    assert_eq!(returned.0, block.0);
}

#[test]
fn a_backtrace_shows_the_users_functions() {
    #[inline(never)]
    fn outer_landmark() -> String {
        green::yield_now();
        black_box(inner_landmark())
    }

    #[inline(never)]
    fn inner_landmark() -> String {
        Backtrace::force_capture().to_string()
    }

    let runtime = shuffling();
    let trace = finish(&runtime, migrating(&runtime, outer_landmark)).unwrap();
    let inner = trace.find("inner_landmark").expect(&trace);
    assert!(trace[inner..].contains("outer_landmark"), "{trace}");
}
