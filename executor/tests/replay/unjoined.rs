//! Under a seed, a panic that nobody joins fails the test.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use dunlin::runtime::Builder;
use dunlin::task::JoinSet;
use tokio::time::sleep;

use crate::support::OnDrop;
use crate::{Log, panic_of, secs, seeded};

async fn fail() {
    assert_eq!(1 + 1, 3, "the sum");
}

#[track_caller]
fn assert_fails(test: impl AsyncFn()) {
    for seed in 0..10 {
        let message = panic_of(|| seeded(seed).block_on(test()));
        assert!(
            message.contains("the sum") && message.ends_with("nobody joined it"),
            "{message}"
        );
    }
}

#[test]
fn it_ends_a_test_that_would_wait_for_ever() {
    assert_fails(async || {
        dunlin::spawn(fail());
        pending().await
    });
}

#[test]
fn a_handle_or_a_set_that_is_dropped_at_the_end_has_not_joined() {
    assert_fails(async || {
        let _handle = dunlin::spawn(fail());
        sleep(secs(1)).await;
    });
    assert_fails(async || {
        let mut set = JoinSet::new();
        set.spawn(fail());
        sleep(secs(1)).await;
    });
}

#[test]
fn green_threads_and_blocking_jobs_count() {
    assert_fails(async || {
        dunlin::green::spawn_isolated(|| dunlin::green::wait(fail()));
        pending().await
    });
    assert_fails(async || {
        dunlin::task::spawn_blocking(|| panic!("the sum"));
        pending().await
    });
}

#[test]
fn one_that_only_the_shutdown_finds_fails_the_drop() {
    assert_fails(async || {
        let failed = dunlin::spawn(fail());
        dunlin::spawn(async { (failed, pending::<()>().await).1 });
        sleep(secs(1)).await;
    });
    assert_fails(async || {
        let check = OnDrop(|| panic!("the sum"));
        dunlin::spawn(async { (check, pending::<()>().await).1 });
    });
}

#[dunlin::test(seeds = 20)]
async fn a_panic_that_is_joined_is_no_failure() {
    let late = dunlin::spawn(fail());
    assert!(dunlin::spawn(fail()).await.unwrap_err().is_panic());
    sleep(secs(1)).await;
    assert!(late.await.unwrap_err().is_panic());
}

#[dunlin::test(seeds = 3)]
#[should_panic = "nobody joined it"]
async fn the_attribute_fails_too() {
    dunlin::spawn(fail());
    sleep(secs(1)).await;
}

#[test]
fn the_hook_takes_it() {
    let log = Log::new();
    let (of_hook, mut builder) = (log.clone(), Builder::new());
    builder
        .seed(0)
        .on_unjoined_panic(move |error| of_hook.push(error.id().to_string()));
    builder.build().unwrap().block_on(async {
        dunlin::spawn(fail());
        sleep(secs(1)).await;
    });
    assert_eq!(log.take(), ["1"]);

    static TAKEN: AtomicU32 = AtomicU32::new(0);
    #[dunlin::main(seeds = 4, on_unjoined_panic = |_| _ = TAKEN.fetch_add(1, SeqCst))]
    async fn with_option() {
        dunlin::spawn(fail());
        sleep(secs(1)).await;
    }
    with_option();
    assert_eq!(TAKEN.load(SeqCst), 4);
}
