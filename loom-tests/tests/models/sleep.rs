//! Sleep and wake, the shared queue and the inboxes. A lost wake shows as a deadlock.

use dunlin::runtime::worker_index;
use dunlin::task::{migrate_to, spawn_pinned, yield_now};
use dunlin_loom_tests::{
    Flag, Gate, Token, block_on_a_job_in_the_ring, explore, explore_schedules, finish, parked,
    runtime, saw,
};

#[test]
fn a_spawn_reaches_a_worker_that_is_falling_asleep() {
    explore(1, &[], || {
        let runtime = parked(|| runtime(1));
        for _ in 0..2 {
            let token = Token::default();
            runtime.block_on(runtime.spawn(async { token })).unwrap();
        }
        finish(runtime);
    });
}

#[test]
fn a_spawn_reaches_one_of_two_workers_that_are_starting() {
    explore(1, &["worker 0", "worker 1"], || {
        let runtime = runtime(2);
        let worker = runtime.block_on(runtime.spawn(async { worker_index() }));
        saw(["worker 0", "worker 1"][worker.unwrap().unwrap()]);
        finish(runtime);
    });
}

#[test]
fn a_searcher_that_finds_a_job_hands_the_search_on() {
    explore(1, &[], || {
        let (runtime, gate) = (parked(|| runtime(2)), Gate::default());
        let opener = gate.clone();
        let blocked = runtime.spawn(async move { gate.pass() });
        runtime.spawn(async move { opener.open() });
        runtime.block_on(blocked).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_job_in_a_blocked_workers_ring_is_stolen() {
    explore_schedules(1, &[], || {
        let runtime = parked(|| runtime(2));
        let parent = runtime.spawn(block_on_a_job_in_the_ring());
        runtime.block_on(parent).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_ring_overflows_into_the_shared_queue() {
    explore(1, &["overflowed"], || {
        let runtime = parked(|| runtime(2));
        let parent = runtime.spawn(async {
            let children = [(); 4].map(|()| dunlin::spawn(async { Token::default() }));
            loom::skip_branch();
            if dunlin::runtime::Handle::current()
                .metrics()
                .global_queue_depth()
                > 0
            {
                saw("overflowed");
            }
            for child in children {
                child.await.unwrap();
            }
        });
        runtime.block_on(parent).unwrap();
    });
}

#[test]
fn a_task_that_yields_for_ever_starves_no_spawn() {
    explore(2, &[], || {
        let runtime = parked(|| runtime(1));
        let busy = runtime.spawn(async {
            loop {
                // Tells loom that this loop waits for another thread.
                loom::thread::yield_now();
                yield_now().await;
            }
        });
        runtime.block_on(runtime.spawn(async {})).unwrap();
        busy.abort();
        finish(runtime);
    });
}

#[test]
fn a_task_reaches_a_workers_inbox_and_comes_back() {
    explore_schedules(1, &[], || {
        let runtime = parked(|| runtime(2));
        let token = Token::default();
        let task = runtime.spawn(async move {
            for worker in [0, 1, 0] {
                migrate_to(worker).await;
                assert_eq!(worker_index(), Some(worker));
                token.touch();
            }
        });
        runtime.block_on(task).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_second_job_in_the_inbox_needs_no_wake_of_its_own() {
    explore_schedules(2, &[], || {
        let flags = [(); 2].map(|()| Flag::default());
        let (runtime, tasks) = parked(|| {
            let runtime = runtime(1);
            let current = runtime.enter();
            let tasks = flags.clone().map(|flag| spawn_pinned(|| flag.wait()));
            drop(current);
            (runtime, tasks)
        });
        for flag in flags {
            flag.raise();
            flag.waker().wake();
        }
        for task in tasks {
            runtime.block_on(task).unwrap();
        }
        finish(runtime);
    });
}
