//! The options of `#[dunlin::test]` and `#[dunlin::main]`, and the environment's part in them.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use dunlin::runtime::{Builder, Handle, RuntimeFlavor, worker_index};
use dunlin::task::yield_now;
use tokio::time::{Instant, sleep};

use crate::secs;
use crate::support::in_children;

#[dunlin::test]
async fn a_test_with_no_flavour_has_workers() {
    assert_eq!(
        Handle::current().runtime_flavor(),
        RuntimeFlavor::MultiThread
    );
}

#[dunlin::test(flavor = "current_thread", start_paused = true, name = "mine")]
async fn tokios_options_work() {
    let (handle, start) = (Handle::current(), Instant::now());
    assert_eq!(handle.runtime_flavor(), RuntimeFlavor::CurrentThread);
    assert_eq!(handle.name(), Some("mine"));
    sleep(secs(3600)).await;
    assert_eq!(start.elapsed(), secs(3600));
}

#[dunlin::test(flavor = "local")]
async fn the_local_flavour_needs_no_set() {
    let shared = std::rc::Rc::new(7);
    assert_eq!(
        dunlin::task::spawn_local(async move { *shared })
            .await
            .unwrap(),
        7
    );
}

async fn moves_at_each_yield() -> bool {
    let task = dunlin::spawn(async {
        let mut moves = 0;
        for _ in 0..50 {
            let before = worker_index();
            yield_now().await;
            moves += usize::from(worker_index() != before);
        }
        // One that is sent to a worker that has stalled may be rescued.
        moves > 40
    });
    task.await.unwrap()
}

#[dunlin::test(worker_threads = 2, shuffle = true)]
async fn shuffle_is_an_option() {
    assert!(moves_at_each_yield().await);
}

#[test]
fn the_shuffle_variable_is_read_as_people_type_it() {
    let cases = [
        ("1", Some(true)),
        (" True\r\n", Some(true)),
        ("0", Some(false)),
        ("", Some(false)),
        ("2", None),
    ];
    let endings = in_children(&cases, |(text, expected)| {
        // SAFETY: this child runs one test, and no other thread reads the environment.
        unsafe { std::env::set_var("DUNLIN_SHUFFLE", text) };
        let mut builder = Builder::new();
        match builder.worker_threads(2).build() {
            Ok(runtime) => assert_eq!(Some(runtime.block_on(moves_at_each_yield())), *expected),
            Err(error) => {
                assert!(expected.is_none() && error.to_string().contains("DUNLIN_SHUFFLE"))
            }
        }
        assert!(
            !builder
                .shuffle(false)
                .build()
                .unwrap()
                .block_on(moves_at_each_yield())
        );
    });
    assert!(endings.iter().all(|ended| ended.returned()), "{endings:?}");
}

#[test]
fn each_seed_runs_once_and_a_function_keeps_its_result() {
    static RUNS: AtomicU64 = AtomicU64::new(0);

    #[dunlin::main(seeds = 5 * 5)]
    async fn many() -> std::io::Result<()> {
        RUNS.fetch_add(1, SeqCst);
        Ok(())
    }

    #[dunlin::main(seed = 7)]
    async fn one(text: String) -> usize {
        text.len()
    }

    many();
    assert_eq!((RUNS.load(SeqCst), one("four".into())), (25, 4));
}

#[dunlin::test(seeds = 3)]
#[test_case::test_case(1, 2)]
#[test_case::test_case(2, 4)]
async fn it_can_stand_above_test_case(number: u32, double: u32) {
    assert_eq!(
        dunlin::spawn(async move { 2 * number }).await.unwrap(),
        double
    );
}

#[dunlin::test]
#[test_log::test]
async fn above_test_log_it_is_one_test() {
    static RUNS: AtomicU64 = AtomicU64::new(0);
    assert_eq!(RUNS.fetch_add(1, SeqCst), 0);
}

#[test]
fn settings_that_conflict_are_named() {
    let host = tokio::runtime::Runtime::new().unwrap();
    let hosted = || Builder::new().tokio_handle(host.handle().clone()).clone();
    let cases = [
        (
            hosted().seed(1).clone(),
            "`seed` conflicts with `tokio_handle`",
        ),
        (
            hosted().start_paused(true).clone(),
            "`start_paused(true)` conflicts with `tokio_handle`",
        ),
        (
            Builder::new().tokio_pool(true).seed(1).clone(),
            "`seed` conflicts with `tokio_pool(true)`",
        ),
        (
            Builder::new_current_thread().tokio_pool(true).clone(),
            "`new_current_thread` conflicts",
        ),
        (
            Builder::new_current_thread().shuffle(true).clone(),
            "`shuffle(true)` conflicts",
        ),
    ];
    for (mut builder, cause) in cases {
        let error = builder.build().unwrap_err();
        assert_eq!(error.kind(), std::io::ErrorKind::InvalidInput);
        assert!(error.to_string().contains(cause), "{error}");
    }
}
