//! The resume chain: any depth, and no wrapper skipped.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

use dunlin::Frame;

use crate::harness::{Log, fail, on_a_stack_of, pause, poll, run};
use crate::support::{OnDrop, isolated, panic_message};

const DEPTH: usize = 1_000_000;

/// Checks that the levels of `sum` drop once each, innermost first.
#[derive(Default)]
struct Levels {
    dropped: AtomicUsize,
    while_panicking: AtomicUsize,
}

#[dunlin::coroutine]
async fn sum(n: usize, levels: &Levels, leaf: fn()) -> usize {
    let _level = OnDrop(|| {
        assert_eq!(levels.dropped.fetch_add(1, Relaxed), n);
        (levels.while_panicking).fetch_add(thread::panicking().into(), Relaxed);
    });
    if n == 0 {
        pause().await;
        leaf();
        return 0;
    }
    n + sum(n - 1, levels, leaf).await
}

/// Runs `end` on a suspended chain of full depth, and returns how many levels an unwind dropped.
fn at_full_depth(leaf: fn(), end: fn(&mut Frame<'_, usize>)) -> usize {
    on_a_stack_of(64 << 10, || {
        let levels = Levels::default();
        let mut frame = sum(DEPTH, &levels, leaf);
        assert!(poll(&mut frame).is_pending());
        assert_eq!(levels.dropped.load(Relaxed), 0);
        end(&mut frame);
        drop(frame);
        assert_eq!(levels.dropped.load(Relaxed), DEPTH + 1);
        levels.while_panicking.load(Relaxed)
    })
}

#[test]
fn a_million_frames_finish_on_a_small_stack() {
    let finish = |frame: &mut Frame<'_, _>| assert_eq!(run(frame), DEPTH * (DEPTH + 1) / 2);
    isolated(|| assert_eq!(at_full_depth(|| (), finish), 0));
}

#[test]
fn a_million_frames_are_cancelled_on_a_small_stack() {
    isolated(|| assert_eq!(at_full_depth(|| (), |_| ()), 0));
}

#[test]
fn a_million_frames_drop_during_the_unwind_of_the_leaf() {
    let unwind = |frame: &mut Frame<'_, _>| {
        let payload = catch_unwind(AssertUnwindSafe(|| run(frame))).unwrap_err();
        assert_eq!(panic_message(payload), "planned");
    };
    isolated(|| assert_eq!(at_full_depth(|| fail(), unwind), DEPTH + 1));
}

/// Awaits `leaf` from `depth` frames down.
#[dunlin::coroutine]
pub(crate) async fn below<F: Future + Send>(depth: usize, leaf: F) -> F::Output {
    match depth {
        0 => leaf.await,
        _ => below(depth - 1, leaf).await,
    }
}

#[test]
fn a_wake_resumes_the_leaf_without_passing_through_its_ancestors() {
    // Through 200,000 ancestors, this many resumes would miss the deadline by far.
    let leaf = async {
        for _ in 0..200_000 {
            pause().await;
        }
        1
    };
    isolated(|| assert_eq!(run(below(200_000, leaf)), 1));
}

#[test]
fn a_panic_poisons_the_lock_of_an_ancestor() {
    #[dunlin::coroutine(?Send)]
    async fn locked(lock: &Mutex<()>, depth: usize) {
        #![allow(clippy::await_holding_lock)]
        let _guard = lock.lock();
        let leaf = async {
            pause().await;
            fail()
        };
        below(depth, leaf).await
    }
    for depth in [0, 1000] {
        let lock = Mutex::new(());
        let mut frame = locked(&lock, depth);
        assert!(catch_unwind(AssertUnwindSafe(|| run(&mut frame))).is_err());
        assert!(lock.is_poisoned());
    }
}

#[test]
fn cancellation_goes_on_after_a_destructor_panics() {
    #[dunlin::coroutine]
    async fn nest(level: usize, log: &Log, bomb: usize) {
        let _name = log.value(level.to_string());
        let _bomb = OnDrop(|| {
            if level == bomb {
                fail()
            }
        });
        match level {
            0 => pause().await,
            _ => nest(level - 1, log, bomb).await,
        }
    }
    let log = Log::default();
    for expected in [["0!", "1!", "2!"], ["0", "1!", "2!"], ["0", "1", "2!"]] {
        let bomb = expected.iter().position(|name| name.ends_with('!'));
        let mut frame = nest(2, &log, bomb.unwrap());
        assert!(poll(&mut frame).is_pending());
        assert!(catch_unwind(AssertUnwindSafe(|| drop(frame))).is_err());
        assert_eq!(log.take(), expected);
    }
}

#[test]
fn polling_or_awaiting_a_frame_that_has_ended_panics_clearly() {
    #[dunlin::coroutine]
    async fn await_it(frame: Frame<'_, ()>) {
        frame.await;
    }
    fn message(frame: &mut Frame<'_, ()>) -> String {
        panic_message(catch_unwind(AssertUnwindSafe(|| run(frame))).unwrap_err())
    }
    let mut finished = below(3, pause());
    run(&mut finished);
    assert!(message(&mut finished).contains("polled after it had finished"));
    assert!(message(&mut await_it(finished)).contains("polled after it had finished"));

    for (suspends, expected) in [(true, "finished or panicked"), (false, "after panicking")] {
        let mut panicked = below(3, async move {
            if suspends {
                pause().await;
            }
            fail()
        });
        assert_eq!(message(&mut panicked), "planned");
        assert!(message(&mut panicked).contains(expected));
        assert!(message(&mut await_it(panicked)).contains(expected));
    }
}

#[test]
fn a_chain_that_was_polled_elsewhere_joins_its_new_parent_and_gets_its_waker() {
    struct Count(AtomicUsize);
    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, Relaxed);
        }
    }
    #[dunlin::coroutine]
    async fn adopt(frame: Frame<'_, u32>) -> u32 {
        frame.await + 1
    }

    isolated(|| {
        on_a_stack_of(64 << 10, || {
            let (sender, receiver) = tokio::sync::oneshot::channel();
            let mut frame = below(10, async { receiver.await.unwrap() });
            for _ in 0..100_000 {
                assert!(poll(&mut frame).is_pending());
                frame = adopt(frame);
            }
            let wakes = Arc::new(Count(AtomicUsize::new(0)));
            let waker = Waker::from(wakes.clone());
            let polled = Pin::new(&mut frame).poll(&mut Context::from_waker(&waker));
            assert!(polled.is_pending());
            sender.send(5).unwrap();
            assert_eq!(wakes.0.load(Relaxed), 1);
            assert_eq!(poll(&mut frame), Poll::Ready(100_005));
        });
    });
}

#[test]
fn suspended_chains_may_be_swapped_and_moved_between_threads() {
    let numbered = |number| {
        below(500, async move {
            pause().await;
            pause().await;
            number
        })
    };
    let (mut a, mut b) = (numbered(1), numbered(2));
    assert!(poll(&mut a).is_pending() && poll(&mut b).is_pending());
    std::mem::swap(&mut a, &mut b);
    assert_eq!(thread::spawn(|| run(a)).join().unwrap(), 2);
    assert_eq!(run(b), 1);
}

#[test]
fn a_wrapper_in_the_middle_of_a_chain_sees_every_poll() {
    #[dunlin::coroutine]
    async fn counted() -> usize {
        let mut polls = 0;
        let mut inner = below(300, async {
            for _ in 0..5 {
                below(300, pause()).await;
            }
        });
        let counting = poll_fn(|cx| {
            polls += 1;
            Pin::new(&mut inner).poll(cx)
        });
        counting.await;
        polls
    }
    assert_eq!(run(below(300, counted())), 6);
}

#[test]
fn a_frame_that_is_awaited_by_reference_survives_its_awaiter() {
    #[dunlin::coroutine]
    async fn borrow(frame: &mut Frame<'_, u32>) -> u32 {
        frame.await
    }
    let mut frame = below(3, async {
        pause().await;
        7
    });
    assert!(poll(&mut borrow(&mut frame)).is_pending());
    assert_eq!(poll(&mut frame), Poll::Ready(7));
}

#[tokio::test]
async fn select_timeout_and_join_work_around_frames_on_another_executor() {
    #[dunlin::coroutine]
    async fn race(log: &Log) -> (u32, u32) {
        let stuck = |name| {
            let value = log.value(name);
            below(1000, async move {
                let _value = value;
                std::future::pending::<()>().await;
            })
        };
        let soon = Duration::from_millis(1);
        assert!(tokio::time::timeout(soon, stuck("timeout")).await.is_err());
        tokio::select! {
            () = async { stuck("select").await } => unreachable!(),
            () = below(1000, tokio::time::sleep(soon)) => log.note("slept"),
        }
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let receive = pin!(below(1000, receiver));
        let send = async { below(1000, async { sender.send(1).map(|()| 2) }).await };
        let (received, sent) = tokio::join!(receive, send);
        (received.unwrap(), sent.unwrap())
    }
    let log = Log::default();
    assert_eq!(below(1000, race(&log)).await, (1, 2));
    assert_eq!(log.take(), ["timeout", "select", "slept"]);
}
