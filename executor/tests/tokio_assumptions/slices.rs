//! The LIFO slot and the list of deferred tasks, for `bridge/{slices,spares}.rs`.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Wake, Waker};

use tokio::runtime::{Builder, Runtime};
use tokio::task::{block_in_place, coop};

use crate::budget::{exhaust, try_spend};
use crate::multi_thread;
use crate::support::{DEADLINE, eventually};

fn one_core() -> Runtime {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).build().unwrap()
}

#[derive(Default)]
struct Flag(AtomicBool);

impl Wake for Flag {
    fn wake(self: Arc<Self>) {
        self.0.store(true, SeqCst);
    }
}

/// Polls tokio's `yield_now` once. The result tells whether the waker has been woken.
fn defer() -> impl Fn() -> bool {
    let flag = Arc::<Flag>::default();
    let waker = Waker::from(flag.clone());
    let poll = pin!(tokio::task::yield_now()).poll(&mut Context::from_waker(&waker));
    assert!(poll.is_pending());
    move || flag.0.load(SeqCst)
}

#[test]
fn the_lifo_slot_is_off_after_three_polls_from_it() {
    type Log = Arc<Mutex<String>>;

    fn spawn(log: Log, name: char, then: impl FnOnce(Log) + Send + 'static) {
        tokio::spawn(async move {
            log.lock().unwrap().push(name);
            then(log);
        });
    }

    /// With the slot on, the second of two spawns runs first.
    fn hop(log: Log, left: usize) {
        match left {
            0 => "ab".chars().for_each(|name| spawn(log.clone(), name, drop)),
            _ => spawn(log, '.', move |log| hop(log, left - 1)),
        }
    }

    for (hops, expected) in [(2, "..ba"), (3, "...ab")] {
        let (runtime, log) = (one_core(), Log::default());
        let theirs = log.clone();
        runtime.spawn(async move { hop(theirs, hops) });
        eventually(|| log.lock().unwrap().len() == expected.len());
        assert_eq!(*log.lock().unwrap(), expected);
    }
}

#[test]
fn a_task_from_the_lifo_slot_inherits_the_budget() {
    let runtime = one_core();
    let parent = runtime.spawn(async {
        (0..127).for_each(|_| try_spend().unwrap().made_progress());
        [(); 2].map(|()| tokio::spawn(async { exhaust() }))
    });
    let [from_queue, from_slot] = runtime.block_on(parent).unwrap();
    assert_eq!(runtime.block_on(from_slot).unwrap(), Some(1));
    assert_eq!(runtime.block_on(from_queue).unwrap(), Some(128));
}

#[test]
fn a_second_wake_lets_another_core_steal_the_first_task() {
    let (runtime, (report, reported)) = (multi_thread(), mpsc::channel());
    let task = runtime.spawn(async move {
        tokio::spawn(async move { report.send(()) });
        tokio::spawn(async {});
        reported.recv_timeout(DEADLINE)
    });
    runtime.block_on(task).unwrap().unwrap();
}

#[test]
fn a_task_that_yields_or_runs_out_of_budget_waits_for_its_own_core() {
    let (runtime, flag) = (multi_thread(), Arc::<Flag>::default());
    let theirs = flag.clone();
    let task = runtime.spawn(async move {
        let (is_woken, waker) = (defer(), Waker::from(theirs.clone()));
        exhaust();
        assert!(coop::poll_proceed(&mut Context::from_waker(&waker)).is_pending());
        assert!(!is_woken() && !theirs.0.load(SeqCst));
        is_woken
    });
    let is_woken = runtime.block_on(task).unwrap();
    eventually(|| is_woken() && flag.0.load(SeqCst));
}

#[test]
fn block_in_place_wakes_deferred_tasks_and_without_a_core_none_is_deferred() {
    let (runtime, (report, reported)) = (one_core(), mpsc::channel());
    let (release, released) = mpsc::channel::<()>();
    let task = runtime.spawn(async move {
        let is_woken = defer();
        // This keeps the core on the other thread.
        tokio::spawn(async move { (report.send(()), released.recv_timeout(DEADLINE)) });
        block_in_place(|| reported.recv_timeout(DEADLINE).unwrap());
        (is_woken(), defer()())
    });
    assert_eq!(runtime.block_on(task).unwrap(), (true, true));
    drop(release);
}
