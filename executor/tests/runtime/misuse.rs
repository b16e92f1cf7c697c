//! Mistakes fail at once, and name their cause.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;

use dunlin::runtime::{Builder, Handle, Runtime};
use dunlin::task::{migrate_to, spawn_pinned};

use crate::support::{in_children, panic_message};
use crate::{run, runtime};

#[track_caller]
fn assert_panics<R>(cause: &str, mistake: impl FnOnce() -> R) {
    let payload = catch_unwind(AssertUnwindSafe(mistake))
        .err()
        .expect("no panic");
    let message = panic_message(payload);
    assert!(message.contains(cause), "{message}");
}

#[track_caller]
fn assert_task_panics(cause: &str, mistake: impl Future<Output: Send> + Send + 'static) {
    let runtime = runtime(2);
    let error = runtime
        .block_on(runtime.spawn(mistake))
        .err()
        .expect("no panic");
    assert!(error.to_string().contains(cause), "{error}");
}

#[test]
fn impossible_settings_are_refused() {
    assert_panics("at least 1 worker", || {
        drop(Builder::new().worker_threads(0).build())
    });
    assert_panics("at most 65535", || {
        drop(Builder::new().worker_threads(1 << 20).build())
    });
    assert_panics("max_blocking_threads", || {
        drop(Builder::new().max_blocking_threads(0).build())
    });
    assert_panics("NUL", || drop(Builder::new().thread_name("a\0b").build()));
}

#[test]
fn tokio_pool_and_tokio_handle_exclude_each_other() {
    let host = tokio::runtime::Runtime::new().unwrap();
    let mut builder = Builder::new();
    builder.tokio_handle(host.handle().clone());
    let error = builder.tokio_pool(true).build().unwrap_err();
    assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
    assert!(error.to_string().contains("conflicts with `tokio_handle`"));
    builder.tokio_pool(false).build().unwrap();
}

#[test]
fn the_worker_variable_is_read_as_people_type_it() {
    let cases = [
        ("3", Ok(3)),
        (" 3\r\n", Ok(3)),
        ("0", Err("\"0\"")),
        ("many", Err("\"many\"")),
    ];
    let endings = in_children(&cases, |(text, expected)| {
        // SAFETY: this child runs one test, and no other thread reads the environment.
        unsafe { std::env::set_var("DUNLIN_WORKER_THREADS", text) };
        match (Runtime::new(), expected) {
            (Ok(runtime), Ok(workers)) => assert_eq!(runtime.metrics().num_workers(), *workers),
            (Err(error), Err(value)) => {
                let message = error.to_string();
                assert!(message.contains("DUNLIN_WORKER_THREADS") && message.contains(value));
            }
            (built, _) => panic!("{built:?}"),
        }
        assert_eq!(runtime(1).metrics().num_workers(), 1);
    });
    assert!(endings.iter().all(|ended| ended.returned()), "{endings:?}");
}

#[test]
fn spawning_needs_a_runtime() {
    assert_panics("no dunlin runtime", || dunlin::spawn(async {}));
    assert_panics("no dunlin runtime", || dunlin::task::spawn_blocking(|| ()));
    assert!(
        Handle::try_current()
            .unwrap_err()
            .to_string()
            .contains("no dunlin runtime")
    );

    runtime(1).block_on(async {});
    assert!(Handle::try_current().is_err());
}

#[test]
fn block_on_is_refused_where_it_would_stop_a_runtime() {
    let nested = || Handle::current().block_on(async {});
    assert_task_panics("inside a task", async move { nested() });
    assert_panics("another `block_on`", || {
        runtime(1).block_on(async { nested() })
    });

    let in_tokio_task = run(&runtime(1), async move {
        tokio::spawn(async move { nested() }).await
    });
    assert!(
        in_tokio_task
            .unwrap_err()
            .to_string()
            .contains("from within a runtime")
    );
    let tokio = tokio::runtime::Runtime::new().unwrap();
    assert_panics("from within a runtime", || {
        tokio.block_on(async { runtime(1).block_on(async {}) })
    });
}

#[test]
fn an_impossible_move_is_refused() {
    assert_task_panics("out of range, as the runtime has 2 workers", migrate_to(2));
    assert_panics("only a task can move", || {
        runtime(2).block_on(migrate_to(0))
    });
    let pinned = run(&runtime(2), async {
        spawn_pinned(|| migrate_to(1 - dunlin::runtime::worker_index().unwrap())).await
    });
    assert!(pinned.unwrap_err().to_string().contains("pinned"));
}

#[test]
fn a_handle_gives_its_result_once() {
    assert_task_panics("polled after it gave its result", async {
        let mut task = dunlin::spawn(async { String::from("once") });
        Pin::new(&mut task).await.unwrap();
        task.await.unwrap();
    });
}

#[test]
fn a_guard_that_a_pinned_task_keeps_across_a_suspension_does_not_end_the_worker() {
    let runtime = runtime(1);
    run(&runtime, async {
        let careless = spawn_pinned(|| async {
            let tokio = tokio::runtime::Handle::current();
            let _guard = tokio.enter();
            tokio::time::sleep(crate::millis(5)).await;
        });
        let _ = careless.await;
    });
    assert_eq!(run(&runtime, async { 7 }), 7);
}
