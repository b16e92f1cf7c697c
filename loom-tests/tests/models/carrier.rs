//! Tasks of tokio's that do dunlin's work: carriers against aborts, and idle tasks against their claims.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use dunlin::__loom::{IdleTasks, carried};
use dunlin::task::JoinHandle;
use dunlin_loom_tests::{Token, explore, race, saw};
use loom::future::block_on;

/// Counts wakes, and orders nothing.
#[derive(Default)]
struct Wakes(AtomicUsize);

impl Wake for Wakes {
    fn wake(self: Arc<Self>) {
        self.0.fetch_add(1, Relaxed);
    }
}

fn counting_waker() -> (Arc<Wakes>, Waker) {
    let wakes = Arc::<Wakes>::default();
    (wakes.clone(), wakes.into())
}

#[test]
fn an_abort_reaches_a_carrier_at_any_point_of_its_spawn() {
    explore(3, &["passed on"], || abort_during_spawn(|| ()));
    // loom does not try the abort before the first poll by itself.
    explore(3, &["seen at once"], || {
        abort_during_spawn(loom::thread::yield_now)
    });
}

fn abort_during_spawn(head_start: fn()) {
    let (token, (aborts, on_abort), mut aborter) = (Token::default(), counting_waker(), None);
    let work = async move {
        token.touch();
        pending::<()>().await;
    };
    let mut share = |handle: &JoinHandle<()>| {
        let handle = handle.abort_handle();
        aborter = Some(loom::thread::spawn(move || handle.abort()));
        head_start();
    };
    let (mut carrier, link) = carried(work, &mut share, on_abort);
    let poll = pin!(&mut carrier).poll(&mut Context::from_waker(Waker::noop()));
    let handle = link();
    aborter.unwrap().join().unwrap();
    assert_eq!(aborts.0.load(Relaxed), 1, "the abort was lost");
    saw(if poll.is_ready() {
        "seen at once"
    } else {
        "passed on"
    });
    drop(carrier);
    assert!(block_on(handle).unwrap_err().is_cancelled());
    assert_eq!(Arc::strong_count(&aborts), 1, "the handle was leaked");
}

#[test]
fn the_last_holder_drops_a_carriers_handle() {
    explore(3, &[], || {
        let (aborts, on_abort) = counting_waker();
        let (carrier, link) = carried(pending(), &mut |_| (), on_abort);
        race(move || drop(carrier), move || link().abort());
        assert_eq!(aborts.0.load(Relaxed), 1, "the abort was lost");
        assert_eq!(Arc::strong_count(&aborts), 1, "the handle was leaked");
    });
}

#[test]
fn a_reference_that_ends_before_a_carriers_spawn_is_not_forgotten() {
    explore(3, &[], || {
        let ((aborts, on_abort), mut reader) = (counting_waker(), None);
        let mut share = |handle: &JoinHandle<()>| {
            let handle = handle.abort_handle();
            reader = Some(loom::thread::spawn(move || handle.id()));
            loom::thread::yield_now();
        };
        let (carrier, link) = carried(pending(), &mut share, on_abort);
        drop((link(), carrier));
        reader.unwrap().join().unwrap();
        assert_eq!(Arc::strong_count(&aborts), 1, "the handle was leaked");
    });
}

#[test]
fn an_idle_task_gets_one_of_two_messages_with_its_wake() {
    explore(3, &["claimed", "missed"], || {
        let (tasks, (wakes, waker)) = (Arc::<IdleTasks>::default(), counting_waker());
        let mut task = tasks.send(2).expect("there is no task yet");
        assert_eq!(task.take(), Some(2));
        let (one, other) = (tasks.clone(), tasks);
        let become_idle = move || {
            assert!(task.become_idle(&waker));
            (one.send(3), task)
        };
        let ((first, task), second) = race(become_idle, move || other.send(4));
        assert_eq!(wakes.0.load(Relaxed), 1);
        let (taken, left) = (task.take(), first.xor(second).and_then(|it| it.take()));
        match (taken, left) {
            (Some(4), Some(3)) => saw("claimed"),
            (Some(3), Some(4)) => saw("missed"),
            other => panic!("a message was lost: {other:?}"),
        }
    });
}
