//! Workers pass between tokio's threads and their homes. A forgotten job shows as a deadlock, and a
//! worker on two threads as a race on its ring.

use dunlin::__loom::{Monitor, TokioThreads};
use dunlin::runtime::{Builder, Runtime};
use dunlin::task::{spawn_pinned, yield_now};
use dunlin_loom_tests::{
    Flag, Gate, Token, block_on_a_job_in_the_ring, explore, explore_schedules, parked, saw,
};
use loom::thread;

fn start(workers: usize, threads: usize) -> (Runtime, TokioThreads) {
    parked(|| TokioThreads::start(Builder::new().worker_threads(workers), threads, true))
}

#[test]
fn a_spawn_reaches_a_worker_that_is_being_released() {
    explore(1, &[], || {
        let (runtime, tokio) = start(1, 1);
        for _ in 0..2 {
            let token = Token::default();
            runtime.block_on(runtime.spawn(async { token })).unwrap();
        }
        tokio.finish(runtime);
    });
}

#[test]
fn two_threads_take_turns_with_one_worker() {
    explore_schedules(1, &["same thread", "another thread"], || {
        let (runtime, tokio) = start(1, 2);
        let task = || async {
            yield_now().await;
            thread::current().id()
        };
        let threads = [(); 2].map(|()| runtime.block_on(runtime.spawn(task())).unwrap());
        saw(["another thread", "same thread"][usize::from(threads[0] == threads[1])]);
        tokio.finish(runtime);
    });
}

#[test]
fn a_wake_reaches_a_worker_that_is_being_released() {
    explore(2, &[], || {
        let ((runtime, tokio), flag) = (start(1, 1), Flag::default());
        let task = parked(|| runtime.spawn(flag.clone().wait()));
        runtime.spawn(async {});
        flag.raise();
        flag.waker().wake();
        runtime.block_on(task).unwrap();
        tokio.finish(runtime);
    });
}

#[test]
fn a_call_for_help_is_passed_on_to_the_second_worker() {
    explore(1, &[], || {
        let ((runtime, tokio), gate) = (start(2, 2), Gate::default());
        let opener = gate.clone();
        let blocked = runtime.spawn(async move { gate.pass() });
        runtime.spawn(async move { opener.open() });
        runtime.block_on(blocked).unwrap();
        tokio.finish(runtime);
    });
}

#[test]
fn a_job_in_a_blocked_workers_ring_brings_help() {
    explore_schedules(1, &[], || {
        let (runtime, tokio) = start(2, 2);
        let parent = runtime.spawn(block_on_a_job_in_the_ring());
        runtime.block_on(parent).unwrap();
        tokio.finish(runtime);
    });
}

#[test]
fn a_core_that_parks_finds_the_job_for_which_nobody_called() {
    explore(0, &[], || {
        let (runtime, tokio) = TokioThreads::start(Builder::new().worker_threads(2), 2, true);
        let parent = runtime.spawn(block_on_a_job_in_the_ring());
        runtime.block_on(parent).unwrap();
        loom::skip_branch();
        tokio.finish(runtime);
    });
}

/// The second task calls for help while the first has the only worker. No thread parks, so no look
/// before a park makes up for a lost call.
fn spawn_after_a_vain_call(threads: usize) {
    let start = || TokioThreads::start(Builder::new().worker_threads(1), threads, false);
    let ((runtime, tokio), gate) = (parked(start), Gate::default());
    let opener = gate.clone();
    parked(|| runtime.spawn(async move { gate.pass() }));
    let second = parked(|| runtime.spawn(async {}));
    opener.open();
    runtime.block_on(second).unwrap();
    runtime.block_on(runtime.spawn(async {})).unwrap();
    loom::skip_branch();
    tokio.finish(runtime);
}

#[test]
fn a_spawn_calls_again_after_a_call_that_found_no_job() {
    explore(1, &[], || spawn_after_a_vain_call(1));
}

#[test]
fn a_spawn_calls_again_after_a_call_that_found_no_free_worker() {
    explore(1, &[], || spawn_after_a_vain_call(2));
}

#[test]
fn a_pinned_task_gets_its_home_back_from_tokios_thread() {
    explore(1, &[], || {
        let ((runtime, tokio), flag) = (start(1, 1), Flag::default());
        let woken = flag.clone();
        let pinned = move || async move {
            let home = thread::current().id();
            woken.wait().await;
            assert_eq!(thread::current().id(), home);
        };
        let parent = parked(|| {
            let parent = runtime.spawn(async move { spawn_pinned(pinned).await });
            Monitor(runtime.handle().clone()).start_home(0);
            parent
        });
        let other = runtime.spawn(async {});
        flag.raise();
        flag.waker().wake();
        runtime.block_on(parent).unwrap().unwrap();
        runtime.block_on(other).unwrap();
        tokio.finish(runtime);
    });
}

#[test]
fn a_home_that_starts_takes_the_worker_from_tokios_thread() {
    explore(1, &[], || {
        let (runtime, tokio) = start(1, 1);
        let parent = runtime.spawn(async { spawn_pinned(|| async { Token::default() }).await });
        Monitor(runtime.handle().clone()).start_home(0);
        runtime.block_on(parent).unwrap().unwrap();
        tokio.finish(runtime);
    });
}

#[test]
fn a_shutdown_ends_every_job_whoever_has_the_worker() {
    explore(2, &["polled"], || {
        let ((runtime, tokio), token) = (start(1, 1), Token::default());
        runtime.spawn(async move {
            let _token = token;
            saw("polled");
            std::future::pending::<()>().await;
        });
        tokio.finish(runtime);
    });
}
