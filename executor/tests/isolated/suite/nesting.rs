//! Runtimes and blocking calls inside an isolated green thread.

use std::panic::{catch_unwind, set_hook};

use dunlin::runtime::Handle;
use dunlin::{green, task};

use super::run;
use crate::runtime;
use crate::support::{isolated, panic_message};

#[test]
fn a_panic_hook_does_not_carry_a_blocked_worker_off() {
    isolated(|| {
        set_hook(Box::new(|_| green::yield_now()));
        let outcome = run(&runtime(1), || {
            let tokio = tokio::runtime::Builder::new_current_thread().build();
            // tokio refuses this call, once dunlin has announced it.
            let refused = async { catch_unwind(|| task::block_in_place(|| 7)).unwrap_or(7) };
            tokio.unwrap().block_on(refused)
        });
        assert_eq!(outcome, 7);
    });
}

#[test]
fn a_move_inside_block_on_is_refused() {
    isolated(|| {
        let refusal = run(&runtime(2), || {
            let tour = async {
                task::migrate_to(0).await;
                task::migrate_to(1).await;
            };
            catch_unwind(|| Handle::current().block_on(tour)).unwrap_err()
        });
        assert!(panic_message(refusal).contains("only a task can move"));
    });
}

#[cfg(feature = "test-util")]
#[test]
fn an_inner_runtime_cannot_send_it_to_a_worker_of_its_own() {
    isolated(|| {
        let refusal = run(&runtime(1), || {
            let mut inner = dunlin::runtime::Builder::new();
            let inner = inner.worker_threads(4).start_paused(true).build().unwrap();
            let refusal = catch_unwind(|| inner.block_on(task::migrate_to(3))).unwrap_err();
            green::yield_now();
            refusal
        });
        assert!(panic_message(refusal).contains("only a task can move"));
    });
}
