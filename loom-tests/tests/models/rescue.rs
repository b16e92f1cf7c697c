//! The monitor's remedies, against a worker that may come back at any moment.

use std::future::pending;

use dunlin::__loom::Monitor;
use dunlin::runtime::Runtime;
use dunlin::task::{JoinHandle, spawn_pinned, yield_now};
use dunlin::tls::thread_id;
use dunlin_loom_tests::{
    Flag, Gate, OnDrop, Token, explore, explore_schedules, finish, parked, race, runtime, saw,
};

/// Blocks a worker until the gate opens, with `children` tasks in its run-next slot and its ring.
/// The task gives their handles, and they record where they run.
fn stall(runtime: &Runtime, gate: &Gate, children: usize) -> JoinHandle<Vec<JoinHandle<Token>>> {
    let gate = gate.clone();
    runtime.spawn(async move {
        let home = thread_id();
        let child = |_| {
            let token = Token::default();
            dunlin::spawn(async move {
                saw(if thread_id() == home {
                    "at home"
                } else {
                    "rescued"
                });
                token
            })
        };
        let children = Vec::from_iter((0..children).map(child));
        gate.pass();
        children
    })
}

fn join_family(runtime: &Runtime, parent: JoinHandle<Vec<JoinHandle<Token>>>) {
    for child in runtime.block_on(parent).unwrap() {
        runtime.block_on(child).unwrap().touch();
    }
}

/// A runtime whose only worker is known to be stalled at `gate`.
fn stalled(gate: &Gate, children: usize) -> (Runtime, Monitor, JoinHandle<Vec<JoinHandle<Token>>>) {
    let (runtime, parent) = parked(|| {
        let runtime = runtime(1);
        let parent = stall(&runtime, gate, children);
        (runtime, parent)
    });
    let monitor = Monitor(runtime.handle().clone());
    monitor.set_stalled(0);
    (runtime, monitor, parent)
}

#[test]
fn a_sleeper_takes_the_run_next_job_of_a_relieved_worker() {
    explore_schedules(1, &[], || {
        let (runtime, gate, spawned) = (parked(|| runtime(2)), Gate::default(), Gate::default());
        let announce = spawned.clone();
        let parent = runtime.spawn(async move {
            let opener = gate.clone();
            dunlin::spawn(async move { opener.open() });
            announce.open();
            gate.pass();
        });
        spawned.pass();
        let monitor = Monitor(runtime.handle().clone());
        (0..2).for_each(|worker| monitor.wake_helper_for(worker));
        runtime.block_on(parent).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_backup_races_with_the_worker_that_comes_back() {
    fn model(children: usize) {
        let gate = Gate::default();
        let (runtime, monitor, parent) = stalled(&gate, children);
        let backup = monitor.appoint(0);
        gate.open();
        join_family(&runtime, parent);
        loom::skip_branch();
        backup.dismiss();
    }
    explore(1, &["at home", "rescued"], || model(1));
    explore_schedules(1, &["at home", "rescued"], || model(2));
}

#[test]
fn a_spawn_reaches_a_backup_that_is_falling_asleep() {
    explore(1, &[], || {
        let gate = Gate::default();
        let (runtime, monitor, parent) = stalled(&gate, 0);
        let backup = monitor.appoint(0);
        runtime.spawn(async move { gate.open() });
        join_family(&runtime, parent);
        loom::skip_branch();
        backup.dismiss();
    });
}

#[test]
fn a_dismissed_backup_leaves_no_job_and_no_notification_behind() {
    explore_schedules(2, &["begun by the worker", "begun by the backup"], || {
        let gate = Gate::default();
        let (runtime, backup) = parked(|| {
            let runtime = runtime(1);
            let monitor = Monitor(runtime.handle().clone());
            // A worker that slept would get the notification instead.
            stall(&runtime, &gate, 0);
            loom::thread::yield_now();
            let backup = monitor.appoint(0);
            (runtime, backup)
        });
        let token = Token::default();
        let task = runtime.spawn(async move {
            saw(match loom::thread::current().name() {
                Some(_) => "begun by the worker",
                None => "begun by the backup",
            });
            yield_now().await;
            token.touch();
        });
        gate.open();
        backup.dismiss();
        runtime.block_on(task).unwrap();
        finish(runtime);
    });
}

#[test]
fn a_backup_leaves_a_pinned_task_to_its_worker() {
    explore_schedules(1, &[], || {
        let flag = Flag::default();
        let (runtime, task) = parked(|| {
            let (runtime, raised) = (runtime(1), flag.clone());
            let stays = || async {
                let home = thread_id();
                raised.wait().await;
                assert_eq!(thread_id(), home);
            };
            let task = runtime.block_on(async { Some(spawn_pinned(stays)) });
            (runtime, task.unwrap())
        });
        let monitor = Monitor(runtime.handle().clone());
        monitor.set_stalled(0);
        flag.raise();
        flag.waker().wake();
        let backup = monitor.appoint(0);
        runtime.block_on(task).unwrap();
        loom::skip_branch();
        backup.dismiss();
    });
}

#[test]
fn a_backup_races_with_the_shutdown() {
    explore_schedules(1, &["polled"], || {
        let (gate, token) = (Gate::default(), Token::default());
        let (runtime, monitor, _) = stalled(&gate, 0);
        runtime.spawn(async move {
            saw("polled");
            dunlin::spawn(async move {
                token.touch();
                pending::<()>().await;
            });
            pending::<()>().await;
        });
        let backup = monitor.appoint(0);
        runtime.shutdown_background();
        gate.open();
        backup.dismiss();
    });
}

#[test]
fn a_backup_cancels_what_a_stalled_worker_waits_for() {
    explore_schedules(1, &[], || {
        let gate = Gate::default();
        let (runtime, monitor, parent) = stalled(&gate, 0);
        let opener = OnDrop(move || gate.open());
        runtime.spawn(async move {
            let _opener = opener;
            pending::<()>().await;
        });
        let backup = monitor.appoint(0);
        runtime.shutdown_background();
        loom::future::block_on(parent).unwrap();
        backup.dismiss();
    });
}

/// The new task is in a heap that the worker's scan may have passed, and its parent in a later one.
#[test]
fn a_task_that_a_dismissed_backup_spawns_is_not_missed_by_the_drain() {
    explore_schedules(2, &[], || {
        let (gate, dropping) = (Gate::default(), Gate::default());
        let (runtime, backup) = parked(|| {
            let (runtime, opener, dropping) = (runtime(1), gate.clone(), dropping.clone());
            let spawner = OnDrop(move || {
                dropping.open();
                loom::thread::yield_now();
                opener.open();
                let token = Token::default();
                dunlin::spawn(async move { token.touch() });
            });
            runtime.spawn(async move {
                dunlin::spawn(async move {
                    let _held = spawner;
                    pending::<()>().await;
                });
                gate.pass();
            });
            loom::thread::yield_now();
            let monitor = Monitor(runtime.handle().clone());
            monitor.set_stalled(0);
            (runtime, monitor.appoint(0))
        });
        runtime.shutdown_background();
        dropping.pass();
        backup.dismiss();
    });
}

#[test]
fn a_branch_that_is_queued_during_the_shutdown_is_dropped() {
    explore(2, &[], || {
        let gate = Gate::default();
        let runtime = parked(|| {
            let (runtime, gate, token) = (runtime(1), gate.clone(), Token::default());
            let second = async move {
                token.touch();
                pending::<()>().await;
            };
            runtime.spawn(dunlin::fork::join(async move { gate.pass() }, second));
            runtime
        });
        let monitor = Monitor(runtime.handle().clone());
        let shut_down = move || {
            runtime.shutdown_background();
            gate.open();
        };
        race(move || monitor.queue_offer(0), shut_down);
    });
}

#[test]
fn a_reminder_does_not_hide_the_shutdown() {
    explore(1, &[], || {
        let runtime = parked(|| runtime(1));
        let monitor = Monitor(runtime.handle().clone());
        runtime.spawn(async {});
        race(move || monitor.request_maintenance(0), || drop(runtime));
    });
}
