//! Tasks of tokio's that do dunlin's work: carriers against aborts, and idle tasks against their claims.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use dunlin::__loom::{Cells, IdleTasks};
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
fn an_abort_reaches_a_carrier_at_any_point_of_its_first_poll() {
    explore(3, &["seen at once", "woken"], || {
        let token = Token::default();
        let (job, handle) = Cells::default().spawn(async move {
            token.touch();
            pending::<()>().await;
        });
        let (wakes, waker) = counting_waker();
        let poll = move || {
            let mut carrier = job.carrier();
            let poll = pin!(&mut carrier).poll(&mut Context::from_waker(&waker));
            poll.is_pending().then_some(carrier)
        };
        let abort = move || {
            handle.abort();
            handle
        };
        let (carrier, handle) = race(poll, abort);
        match carrier {
            None => saw("seen at once"),
            Some(carrier) => {
                assert_eq!(wakes.0.load(Relaxed), 1, "the abort was lost");
                saw("woken");
                block_on(carrier);
            }
        }
        assert!(block_on(handle).unwrap_err().is_cancelled());
        assert_eq!(Arc::strong_count(&wakes), 1, "the waker was leaked");
    });
}

#[test]
fn the_last_holder_drops_a_carriers_waker() {
    explore(3, &[], || {
        let (job, handle) = Cells::default().spawn(pending::<()>());
        let (wakes, waker) = counting_waker();
        let end = move || _ = pin!(job.carrier()).poll(&mut Context::from_waker(&waker));
        race(end, move || handle.abort());
        assert_eq!(Arc::strong_count(&wakes), 1, "the waker was leaked");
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
