//! Children that reach their own parent, and wakers that outlive a scope.

use std::future::{pending, poll_fn};
use std::sync::{Arc, Mutex};
use std::task::Poll;

use dunlin::Frame;
use dunlin::task::{scope, yield_now};
use tokio::sync::oneshot;

use crate::support::panic_message;
use crate::{Log, everywhere, poll_once};

#[dunlin::coroutine]
async fn drop_the_frame(frame: oneshot::Receiver<Frame<'static, ()>>, log: Arc<Log>) {
    let (_local, text) = (log.on_drop("local"), String::from("still here"));
    scope!(|scope| {
        scope.spawn(async {
            let _held = log.on_drop("child");
            drop(frame.await.unwrap());
            drop(log.on_drop(if text == "still here" { "went on" } else { "" }));
            pending::<()>().await
        });
    });
}

#[test]
fn a_child_that_drops_its_parent_finishes_its_poll_first() {
    #[dunlin::coroutine]
    async fn linked(frame: Frame<'static, ()>) {
        frame.await
    }

    #[dunlin::coroutine]
    async fn grandparent(frame: Frame<'static, ()>) {
        scope!(|scope| _ = scope.spawn(frame));
    }

    #[dunlin::coroutine]
    async fn test() {
        for case in 0..3 {
            let ((sender, receiver), log) = (oneshot::channel(), Arc::<Log>::default());
            let parent = drop_the_frame(receiver, log.clone());
            let mut root = match case {
                0 => parent,
                1 => linked(parent),
                _ => grandparent(parent),
            };
            assert!(poll_once(&mut root).await.is_pending());
            sender.send(root).unwrap();
            while Arc::strong_count(&log) > 1 {
                yield_now().await;
            }
            assert_eq!(log.take(), ["went on", "child", "local"]);
        }
    }
    everywhere(test);
}

#[test]
fn a_child_cannot_poll_its_parent() {
    #[dunlin::coroutine]
    async fn parent(frame: oneshot::Receiver<Frame<'static, ()>>, told: oneshot::Sender<String>) {
        scope!(|scope| {
            scope.spawn(async {
                let polling = std::panic::AssertUnwindSafe(frame.await.unwrap());
                let panic = futures_util::FutureExt::catch_unwind(polling).await;
                told.send(panic_message(panic.unwrap_err())).unwrap();
            });
        });
    }

    #[dunlin::coroutine]
    async fn test() {
        let ((sender, receiver), (tell, told)) = (oneshot::channel(), oneshot::channel());
        let mut frame = parent(receiver, tell);
        assert!(poll_once(&mut frame).await.is_pending());
        sender.send(frame).unwrap();
        assert!(told.await.unwrap().contains("has polled the coroutine"));
    }
    everywhere(test);
}

#[test]
fn a_waker_that_outlives_the_scope_polls_nothing() {
    #[dunlin::coroutine]
    async fn test() {
        let wakers = Mutex::new(Vec::new());
        'left: {
            scope!(|scope| {
                scope.spawn(poll_fn(|cx| {
                    wakers.lock().unwrap().push(cx.waker().clone());
                    Poll::<()>::Pending
                }));
                while wakers.lock().unwrap().is_empty() {
                    yield_now().await;
                }
                break 'left;
            })
        }
        let stale = std::mem::take(&mut *wakers.lock().unwrap());
        for _ in 0..10 {
            stale[0].wake_by_ref();
            yield_now().await;
        }
        assert!(wakers.lock().unwrap().is_empty());
    }
    everywhere(test);
}

#[test]
fn the_hidden_macro_that_links_an_await_is_stopped_in_a_scope() {
    #[dunlin::coroutine]
    async fn leaf() {
        yield_now().await;
    }

    #[dunlin::coroutine]
    async fn parent() {
        leaf().await;
        scope!(|_| __dunlin_await!(leaf()));
    }

    let ended = crate::support::in_child(|| crate::runtime(1).block_on(parent()));
    assert!(
        !ended.returned() && ended.stderr.contains("a hidden macro"),
        "{ended:?}"
    );
}

#[test]
fn a_drop_does_not_depend_on_the_parents_waker() {
    struct Broken;

    impl std::task::Wake for Broken {
        fn wake(self: Arc<Self>) {
            std::panic::resume_unwind(Box::new("waker"));
        }
    }

    #[dunlin::coroutine]
    async fn parent(begun: std::sync::mpsc::Sender<()>) {
        let (sender, receiver) = std::sync::mpsc::channel::<()>();
        scope!(|scope| {
            scope.spawn(async move { (begun.send(()), receiver.recv()) });
            scope.spawn(async move { (pending::<()>().await, sender) });
        });
    }

    crate::support::isolated(|| {
        let (runtime, (begun, has_begun)) = (crate::runtime(2), std::sync::mpsc::channel());
        let (_entered, waker) = (runtime.enter(), Arc::new(Broken).into());
        let mut frame = std::pin::pin!(parent(begun));
        assert!(
            frame
                .as_mut()
                .poll(&mut std::task::Context::from_waker(&waker))
                .is_pending()
        );
        has_begun.recv().unwrap();
    });
}
