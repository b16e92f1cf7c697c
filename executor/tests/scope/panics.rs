//! A child's panic goes to its handle, or else to the parent, and is never lost.

use std::future::pending;
use std::mem::forget;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::{Arc, Mutex};

use dunlin::runtime::Builder;
use dunlin::task::{scope, yield_now};
use futures_util::FutureExt;

use crate::support::{OnDrop, panic_message};
use crate::{Log, everywhere, poll_once};

/// With no report on stderr.
fn fail<T>(message: &'static str) -> T {
    resume_unwind(Box::new(message))
}

async fn panic_of(future: impl Future<Output = ()>) -> String {
    panic_message(AssertUnwindSafe(future).catch_unwind().await.unwrap_err())
}

#[test]
fn a_panic_that_is_awaited_affects_nothing_else() {
    #[dunlin::coroutine]
    async fn test() {
        scope!(|scope| {
            let failed = scope.spawn(async { fail::<()>("child") });
            let sibling = scope.spawn(async {
                yield_now().await;
                failed.await.unwrap_err().into_panic()
            });
            assert_eq!(panic_message(sibling.await.unwrap()), "child");
        });
    }
    everywhere(test);
}

#[test]
fn any_other_cancels_the_siblings_and_resumes_wherever_the_parent_waits() {
    #[dunlin::coroutine]
    async fn forever() {
        pending().await
    }

    #[dunlin::coroutine]
    async fn parent(case: u32, log: Arc<Log>) {
        let _local = log.on_drop("local");
        let _poisoned = OnDrop(|| assert!(std::thread::panicking()));
        scope!(|scope| {
            let held = log.on_drop("sibling");
            let sibling = scope.spawn(async move {
                let _held = held;
                pending::<()>().await
            });
            let failed = scope.spawn(async { fail::<()>("child") });
            while case == 0 && !failed.is_finished() {
                yield_now().await;
            }
            drop(failed);
            match case {
                0 => return,
                1 => {}
                2 => forever().await,
                3 => sibling.await.unwrap(),
                _ => scope!(|_| tokio::select! { () = pending() => {} }),
            }
        });
    }

    #[dunlin::coroutine]
    async fn test() {
        for case in 0..5 {
            let log = Arc::<Log>::default();
            assert_eq!(panic_of(parent(case, log.clone())).await, "child");
            assert_eq!(log.take(), ["sibling", "local"]);
        }
    }
    everywhere(test);
}

#[test]
fn a_leaked_handle_does_not_hide_one() {
    #[dunlin::coroutine]
    async fn parent() {
        scope!(|scope| forget(scope.spawn(async { fail::<()>("child") })));
    }

    #[dunlin::coroutine]
    async fn test() {
        assert_eq!(panic_of(parent()).await, "child");
    }
    everywhere(test);
}

#[dunlin::test]
#[should_panic(expected = "in a test's child")]
async fn one_ends_the_body_of_a_test_too() {
    scope!(|scope| {
        scope.spawn(async { panic!("in a test's child") });
        pending::<()>().await;
    });
}

#[test]
fn panics_that_cannot_resume_go_to_the_runtimes_hook() {
    #[dunlin::coroutine]
    async fn parent(panics: bool) {
        scope!(|scope| {
            for _ in 0..2 {
                let bomb = OnDrop(|| fail("destructor"));
                scope.spawn(async move { drop(bomb) });
            }
            if panics {
                fail("parent")
            }
        });
    }

    let seen = Arc::new(Mutex::new(Vec::new()));
    let hook = seen.clone();
    let runtime = Builder::new_current_thread()
        .on_unjoined_panic(move |it| hook.lock().unwrap().push(panic_message(it.into_panic())))
        .build();
    runtime.unwrap().block_on(async {
        assert_eq!(panic_of(parent(true)).await, "parent");
        assert_eq!(*seen.lock().unwrap(), ["destructor"; 2]);

        let mut dropped = parent(false);
        assert!(poll_once(&mut dropped).await.is_pending());
        drop(dropped);
        assert_eq!(*seen.lock().unwrap(), ["destructor"; 4]);
    });
}

#[test]
fn a_panic_in_the_destructor_of_a_result_or_an_aborted_future_is_the_childs() {
    #[dunlin::coroutine]
    async fn parent(is_aborted: bool) {
        scope!(|scope| {
            let (bomb, (go, gone)) = (
                OnDrop(|| fail("destructor")),
                tokio::sync::oneshot::channel::<()>(),
            );
            let child = scope.spawn(async move { (gone.await, bomb) });
            if is_aborted {
                child.abort();
                forget(go);
            } else {
                drop((child, go));
            }
        });
    }

    #[dunlin::coroutine]
    async fn test() {
        for is_aborted in [false, true] {
            assert_eq!(panic_of(parent(is_aborted)).await, "destructor");
        }
    }
    everywhere(test);
}

#[dunlin::test]
#[should_panic(expected = "in a result's destructor")]
async fn a_panic_in_the_destructor_of_a_result_is_not_lost_if_its_handle_drops_later() {
    scope!(|scope| {
        let child = scope.spawn(async { OnDrop(|| panic!("in a result's destructor")) });
        while !child.is_finished() {
            yield_now().await;
        }
    });
}
