//! However a scope ends, its children and their results go before what they borrow.

use std::future::pending;
use std::mem::forget;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use dunlin::runtime::Builder;
use dunlin::task::{Scope, scope, yield_now};
use tokio::sync::oneshot;

use crate::support::{Drops, OnDrop, eventually, panic_message};
use crate::{Log, everywhere, poll_once, runtime};

/// Leaves three children: one that waits, one that has a result, and one that may not have begun.
async fn populate<'env>(scope: &Scope<'env>, log: &'env Log) {
    let (waiting, unstarted) = (log.on_drop("child"), log.on_drop("child"));
    scope.spawn(async move {
        let _held = waiting;
        pending::<()>().await
    });
    let finished = scope.spawn(async { log.on_drop("child") });
    while !finished.is_finished() {
        yield_now().await;
    }
    forget(finished);
    scope.spawn(async move {
        let _held = unstarted;
        pending::<()>().await
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Way {
    Return,
    Question,
    Break,
    Exit,
    Drop,
}

#[dunlin::coroutine]
async fn leave(way: Way, log: Arc<Log>, populated: Arc<AtomicBool>) -> Option<()> {
    let _local = log.on_drop("local");
    for _ in 0..1 {
        scope!(|scope| {
            populate(scope, &log).await;
            populated.store(true, SeqCst);
            match way {
                Way::Return => return None,
                Way::Question => None?,
                Way::Break => break,
                Way::Exit => dunlin::side_exit!(std::future::ready(None)),
                Way::Drop => {}
            }
        });
    }
    None
}

#[test]
fn leaving_early_drops_children_and_results_first() {
    #[dunlin::coroutine]
    async fn test() {
        for way in [Way::Return, Way::Question, Way::Break, Way::Exit, Way::Drop] {
            let (log, populated) = (Arc::<Log>::default(), Arc::<AtomicBool>::default());
            let mut frame = leave(way, log.clone(), populated.clone());
            while poll_once(&mut frame).await.is_pending() {
                if way == Way::Drop && populated.load(SeqCst) {
                    assert_eq!(log.take(), [""; 0]);
                    break;
                }
                yield_now().await;
            }
            drop(frame);
            assert_eq!(log.take(), ["child", "child", "child", "local"]);
        }
    }
    everywhere(test);
}

#[test]
fn an_early_end_waits_for_a_poll_but_first_drops_the_idle_children() {
    #[dunlin::coroutine]
    async fn parent(log: Arc<Log>) {
        let _local = log.on_drop("local");
        let ((sender, receiver), (begun, has_begun)) = (mpsc::channel::<()>(), oneshot::channel());
        scope!(|scope| {
            let log = &log;
            scope.spawn(async move {
                let _held = log.on_drop("running");
                begun.send(()).unwrap();
                dunlin::task::block_in_place(|| _ = receiver.recv());
                pending::<()>().await
            });
            let held = (log.on_drop("idle"), sender);
            scope.spawn(async move {
                let _held = held;
                pending::<()>().await
            });
            has_begun.await.unwrap();
            return;
        })
    }

    for runtime in [
        runtime(1),
        runtime(2),
        Builder::new().seed(1).build().unwrap(),
    ] {
        let log = Arc::<Log>::default();
        runtime
            .block_on(runtime.spawn(parent(log.clone())))
            .unwrap();
        assert_eq!(log.take(), ["idle", "running", "local"]);
    }
}

#[test]
fn cancel_ends_the_children_and_lets_the_block_go_on() {
    #[dunlin::coroutine]
    async fn test() {
        let drops = Drops::new();
        let endless = || {
            let token = drops.token();
            async move {
                let _held = token;
                pending::<()>().await
            }
        };
        let value = scope!(|scope| {
            let (aborted, waiting) = (scope.spawn(endless()), scope.spawn(endless()));
            aborted.abort();
            assert!(aborted.await.unwrap_err().is_cancelled());
            let canceller = scope.spawn(async {
                scope.cancel();
                7
            });
            assert!(waiting.await.unwrap_err().is_cancelled());
            let late = scope.spawn(endless());
            assert_eq!(drops.count(), 3);
            assert!(late.await.unwrap_err().is_cancelled());
            canceller.await.unwrap()
        });
        assert_eq!(value, 7);
    }
    everywhere(test);
}

#[dunlin::test]
async fn a_clone_that_outlives_its_scope_starts_nothing() {
    let ended = scope!(|scope| scope.clone());
    let spawn = || _ = ended.spawn(async {});
    let message = panic_message(std::panic::catch_unwind(spawn).unwrap_err());
    assert!(
        message.contains("`task::Scope` that has ended"),
        "{message}"
    );

    let left = 'left: { scope!(|scope| break 'left scope.clone()) };
    assert!(
        left.spawn(async { unreachable!() })
            .await
            .unwrap_err()
            .is_cancelled()
    );
}

#[test]
fn a_leaked_frame_keeps_what_its_children_borrow() {
    #[dunlin::coroutine(elide)]
    async fn parent(go: oneshot::Receiver<()>, answer: oneshot::Sender<u64>) {
        let numbers = [3_u64; 100];
        scope!(|scope| {
            scope.spawn(async {
                go.await.unwrap();
                answer.send(numbers.iter().sum()).unwrap();
            });
        });
    }

    runtime(2).block_on(async {
        let ((go, gone), (answer, answered)) = (oneshot::channel(), oneshot::channel());
        let mut frame = Box::pin(parent(gone, answer));
        assert!(poll_once(&mut frame).await.is_pending());
        forget(frame);
        // It would get the same block, if that had been freed.
        let (other_go, other_answer) = (oneshot::channel().1, oneshot::channel().0);
        drop(parent(other_go, other_answer));
        go.send(()).unwrap();
        assert_eq!(answered.await, Ok(300));
    });
}

#[test]
fn a_shutdown_drops_children_before_their_parents_locals() {
    for builder in [Builder::new_current_thread, Builder::new] {
        for _ in 0..20 {
            let runtime = builder().build().unwrap();
            let (log, populated) = (Arc::<Log>::default(), Arc::<AtomicBool>::default());
            runtime.spawn(leave(Way::Drop, log.clone(), populated.clone()));
            runtime.block_on(async {
                while !populated.load(SeqCst) {
                    yield_now().await;
                }
            });
            drop(runtime);
            assert_eq!(log.take(), ["child", "child", "child", "local"]);
        }
    }
}

#[test]
fn a_parent_does_not_go_on_after_a_shutdown_has_dropped_its_child() {
    #[dunlin::coroutine]
    async fn parent() {
        scope!(|scope| _ = scope.spawn(pending::<()>()));
    }

    let mut frame = parent();
    assert!(runtime(1).block_on(poll_once(&mut frame)).is_pending());
    let runtime = runtime(1);
    let error = runtime.block_on(runtime.spawn(frame)).unwrap_err();
    assert!(panic_message(error.into_panic()).contains("its runtime has shut down"));
}

#[test]
fn a_hundred_thousand_waiting_children_are_dropped_by_the_time_that_the_scope_is_left() {
    const CHILDREN: usize = 100_000;

    #[dunlin::coroutine]
    async fn parent(dropped: Arc<AtomicUsize>) {
        let begun = AtomicUsize::new(0);
        scope!(|scope| {
            for _ in 0..CHILDREN {
                scope.spawn(async {
                    let _held = OnDrop(|| _ = dropped.fetch_add(1, SeqCst));
                    begun.fetch_add(1, SeqCst);
                    pending::<()>().await
                });
            }
            while begun.load(SeqCst) < CHILDREN {
                yield_now().await;
            }
            return;
        })
    }

    let (runtime, dropped) = (runtime(2), Arc::<AtomicUsize>::default());
    runtime.block_on(parent(dropped.clone()));
    assert_eq!(dropped.load(SeqCst), CHILDREN);
    eventually(|| runtime.metrics().num_alive_tasks() == 0);
}

#[test]
fn scopes_nest_as_deep_as_memory_allows() {
    #[dunlin::coroutine]
    async fn through_children(depth: u32, bottom: oneshot::Sender<()>, drops: Drops) {
        let _token = drops.token();
        scope!(|scope| match depth {
            0 => (bottom.send(()), pending::<()>().await).1,
            _ => _ = scope.spawn(through_children(depth - 1, bottom, drops.clone())),
        })
    }

    #[dunlin::coroutine]
    async fn through_awaits(depth: u32) -> u32 {
        scope!(|scope| match depth {
            0 => scope.spawn(async { depth }).await.unwrap(),
            _ => 1 + through_awaits(depth - 1).await,
        })
    }

    runtime(2).block_on(async {
        let ((bottom, reached), drops) = (oneshot::channel(), Drops::new());
        tokio::select! {
            () = through_children(50_000, bottom, drops.clone()) => unreachable!(),
            _ = reached => {}
        }
        assert_eq!(drops.count(), 50_001);
        assert_eq!(dunlin::spawn(through_awaits(50_000)).await.unwrap(), 50_000);
    });
}

#[test]
fn timers_go_on_while_a_scope_waits_for_a_poll() {
    #[dunlin::coroutine]
    async fn parent(sleep: fn()) {
        let (begun, has_begun) = oneshot::channel();
        scope!(|scope| {
            scope.spawn(async {
                begun.send(()).unwrap();
                dunlin::task::block_in_place(sleep);
            });
            has_begun.await.unwrap();
            return;
        })
    }

    async fn sleep() {
        tokio::time::sleep(std::time::Duration::from_millis(50)).await;
    }

    crate::support::isolated(|| {
        let mut tokio = tokio::runtime::Builder::new_multi_thread();
        let tokio = tokio.worker_threads(1).enable_all().build().unwrap();
        let on_tokio = parent(|| tokio::runtime::Handle::current().block_on(sleep()));
        tokio.block_on(tokio.spawn(on_tokio)).unwrap();

        for seed in 0..3 {
            let seeded = Builder::new().worker_threads(2).seed(seed).build().unwrap();
            let parent = || parent(|| dunlin::runtime::Handle::current().block_on(sleep()));
            seeded.block_on(seeded.spawn(parent())).unwrap();
            seeded.block_on(parent());
        }
    });
}
