//! The monitor's remedies, against a worker that may come back at any moment.

use std::future::pending;
use std::rc::Rc;

use dunlin::__loom::Monitor;
use dunlin::runtime::Runtime;
use dunlin::task::{JoinHandle, spawn_pinned};
use dunlin::tls::thread_id;
use dunlin_loom_tests::{
    Flag, Gate, Token, explore, explore_schedules, finish, parked, race, runtime, saw,
};
use loom::thread;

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

fn rescue_against_return(children: usize, rescue: fn(&Monitor)) {
    let gate = Gate::default();
    let (runtime, parent) = parked(|| {
        let runtime = runtime(1);
        let parent = stall(&runtime, &gate, children);
        (runtime, parent)
    });
    let monitor = Monitor(runtime.handle().clone());
    gate.open();
    rescue(&monitor);
    if runtime.metrics().global_queue_depth() > 0 {
        saw("moved");
    }
    join_family(&runtime, parent);
    finish(runtime);
}

#[test]
fn relief_races_with_the_worker_for_its_run_next_job() {
    explore(2, &["moved"], || {
        rescue_against_return(1, |monitor| monitor.relieve(0));
    });
}

#[test]
fn evacuation_races_with_the_worker_for_its_queues() {
    explore_schedules(2, &["moved"], || {
        rescue_against_return(2, |monitor| monitor.evacuate(0));
    });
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
        (0..2).for_each(|worker| monitor.relieve(worker));
        runtime.block_on(parent).unwrap();
        finish(runtime);
    });
}

#[test]
fn evacuating_a_worker_that_sleeps_loses_no_wake() {
    explore_schedules(2, &[], || {
        let runtime = Rc::new(parked(|| runtime(1)));
        let (monitor, spawner) = (Monitor(runtime.handle().clone()), runtime.clone());
        let ((), task) = race(move || monitor.evacuate(0), move || spawner.spawn(async {}));
        runtime.block_on(task).unwrap();
        finish(Rc::into_inner(runtime).unwrap());
    });
}

#[test]
fn evacuation_leaves_a_pinned_task_to_its_worker() {
    explore_schedules(2, &[], || {
        let flag = Flag::default();
        let (runtime, task) = parked(|| {
            let (runtime, raised) = (runtime(1), flag.clone());
            let task = runtime.block_on(async { Some(spawn_pinned(|| raised.wait())) });
            (runtime, task.unwrap())
        });
        flag.raise();
        flag.waker().wake();
        Monitor(runtime.handle().clone()).evacuate(0);
        assert_eq!(runtime.metrics().global_queue_depth(), 0);
        runtime.block_on(task).unwrap();
        finish(runtime);
    });
}

fn start_stand_in(monitor: &Monitor) -> thread::JoinHandle<()> {
    monitor.appoint_stand_in(1);
    let monitor = monitor.clone();
    thread::spawn(move || monitor.stand_in(0, 1))
}

#[test]
fn a_stand_in_races_with_the_worker_that_comes_back() {
    explore(1, &["at home", "rescued"], || {
        let gate = Gate::default();
        let (runtime, parent) = parked(|| {
            let runtime = runtime(1);
            let parent = stall(&runtime, &gate, 1);
            (runtime, parent)
        });
        let monitor = Monitor(runtime.handle().clone());
        monitor.evacuate(0);
        let stand_in = start_stand_in(&monitor);
        gate.open();
        join_family(&runtime, parent);
        loom::skip_branch();
        monitor.appoint_stand_in(0);
        stand_in.join().unwrap();
    });
}

#[test]
fn a_stand_in_runs_what_a_stuck_worker_waits_for() {
    explore(1, &[], || {
        let gate = Gate::default();
        let (runtime, parent) = parked(|| {
            let runtime = runtime(1);
            let parent = stall(&runtime, &gate, 0);
            (runtime, parent)
        });
        let monitor = Monitor(runtime.handle().clone());
        let stand_in = start_stand_in(&monitor);
        runtime.spawn(async move { gate.open() });
        join_family(&runtime, parent);
        monitor.appoint_stand_in(0);
        stand_in.join().unwrap();
        finish(runtime);
    });
}

#[test]
fn a_stand_in_races_with_the_shutdown() {
    explore_schedules(2, &[], || {
        let (gate, token) = (Gate::default(), Token::default());
        let runtime = parked(|| {
            let runtime = runtime(1);
            stall(&runtime, &gate, 0);
            runtime
        });
        let monitor = Monitor(runtime.handle().clone());
        runtime.spawn(async move {
            token.touch();
            pending::<()>().await;
        });
        let stand_in = start_stand_in(&monitor);
        runtime.shutdown_background();
        gate.open();
        // The monitor would let a tick pass first.
        thread::yield_now();
        monitor.appoint_stand_in(0);
        stand_in.join().unwrap();
    });
}

#[test]
fn a_branch_that_is_evacuated_during_the_shutdown_is_dropped() {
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
        race(move || monitor.evacuate(0), shut_down);
    });
}

#[test]
fn a_reminder_does_not_hide_the_shutdown() {
    explore(1, &[], || {
        let runtime = parked(|| runtime(1));
        let monitor = Monitor(runtime.handle().clone());
        runtime.spawn(async {});
        race(move || monitor.remind(0), || drop(runtime));
    });
}
