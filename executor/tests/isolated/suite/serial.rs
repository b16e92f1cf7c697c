//! Runtimes that run one poll at a time.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dunlin::runtime::{Builder, worker_index};
use dunlin::{green, task};
use tokio::time::Instant;

use super::{builder, spawn, wait_for_ever};
use crate::support::{Drops, OnDrop, isolated};

#[test]
fn a_seed_replays_every_turn() {
    fn trace(seed: u64) -> Vec<(u64, Option<usize>)> {
        let runtime = Builder::new().worker_threads(2).seed(seed).build().unwrap();
        let (log, lock) = (
            Arc::new(Mutex::new(Vec::new())),
            Arc::new(tokio::sync::Mutex::new(())),
        );
        let start = |number| {
            let (log, lock) = (log.clone(), lock.clone());
            let note = move || log.lock().unwrap().push((number, worker_index()));
            let body = move || {
                for _ in 0..5 {
                    drop(green::wait(lock.lock()));
                    note();
                    green::scope(|scope| _ = scope.spawn(&note));
                    green::on_own_thread(&note);
                    green::sleep(Duration::from_millis(number % 2));
                }
            };
            builder().spawn_isolated(body).unwrap()
        };
        runtime.block_on(async {
            for handle in Vec::from_iter((0..4).map(start)) {
                handle.await.unwrap();
            }
        });
        log.lock().unwrap().clone()
    }

    isolated(|| {
        let traces = Vec::from_iter((0..8).map(trace));
        assert_eq!(Vec::from_iter((0..8).map(trace)), traces);
        assert!(HashSet::<_>::from_iter(traces).len() > 4);
    });
}

#[test]
fn the_paused_clock_moves_only_while_it_waits() {
    isolated(|| {
        for mut flavour in [Builder::new(), Builder::new_current_thread()] {
            let runtime = flavour.start_paused(true).build().unwrap();
            runtime.spawn(async { tokio::time::sleep(Duration::from_secs(1)).await });
            let sleeper = spawn(&runtime, || {
                let start = Instant::now();
                std::thread::sleep(Duration::from_millis(20));
                let blocked = start.elapsed();
                green::sleep(Duration::from_secs(3600));
                (blocked, start.elapsed().as_secs())
            });
            assert_eq!(runtime.block_on(sleeper).unwrap(), (Duration::ZERO, 3600));
        }
    });
}

#[test]
fn others_go_on_while_it_blocks_in_place() {
    isolated(|| {
        let runtime = Builder::new().start_paused(true).build().unwrap();
        let blocker = spawn(&runtime, || {
            let (sender, receiver) = std::sync::mpsc::channel();
            dunlin::spawn(async move { sender.send(42) });
            task::block_in_place(|| receiver.recv())
        });
        assert_eq!(runtime.block_on(blocker).unwrap(), Ok(42));
    });
}

#[test]
fn a_std_lock_may_be_held_across_a_suspension() {
    isolated(|| {
        let flavours = [
            Builder::new_current_thread(),
            Builder::new_current_thread().start_paused(true).clone(),
            Builder::new().worker_threads(1).start_paused(true).clone(),
        ];
        for mut flavour in flavours {
            let (runtime, count) = (flavour.build().unwrap(), Arc::new(Mutex::new(0)));
            let add = |count: Arc<Mutex<u32>>| {
                spawn(&runtime, move || {
                    let mut count = count.lock().unwrap();
                    green::wait(dunlin::spawn(task::yield_now())).unwrap();
                    *count += 1;
                })
            };
            for adder in [(); 4].map(|()| add(count.clone())) {
                runtime.block_on(adder).unwrap();
            }
            assert_eq!(*count.lock().unwrap(), 4);
        }
    });
}

#[test]
fn a_shutdown_unwinds_it() {
    isolated(|| {
        for mut flavour in [Builder::new(), Builder::new_current_thread()] {
            let (runtime, drops) = (flavour.start_paused(true).build().unwrap(), Drops::new());
            let theirs = drops.clone();
            spawn(&runtime, move || {
                let _guard = OnDrop(|| {
                    green::wait(tokio::time::sleep(Duration::from_millis(5)));
                    drop(theirs.token());
                });
                wait_for_ever();
            });
            runtime.block_on(async { tokio::time::sleep(Duration::from_secs(1)).await });
            drop(runtime);
            assert_eq!(drops.count(), 1);
        }
    });
}

#[test]
fn it_may_drive_a_runtime_that_has_isolated_green_threads_of_its_own() {
    thread_local!(static DEPTH: std::cell::Cell<u8> = const { std::cell::Cell::new(0) });

    isolated(|| {
        let depths = super::run(&crate::shuffling(), || {
            DEPTH.set(1);
            let inner = Builder::new_current_thread().build().unwrap();
            let task = inner.block_on(inner.spawn(async { DEPTH.get() }));
            green::yield_now();
            let green = inner.block_on(spawn(&inner, || DEPTH.get()));
            (task.unwrap(), green.unwrap())
        });
        assert_eq!(depths, (1, 0));
    });
}

#[test]
fn the_tasks_of_a_runtime_that_it_drops_cannot_suspend_it() {
    isolated(|| {
        let message = super::run(&crate::shuffling(), || {
            let (inner, (sender, receiver)) = (
                Builder::new_current_thread().build().unwrap(),
                std::sync::mpsc::channel(),
            );
            let guard = OnDrop(move || _ = sender.send(std::panic::catch_unwind(green::yield_now)));
            inner.spawn(async move { drop(guard) });
            drop(inner);
            crate::support::panic_message(receiver.recv().unwrap().unwrap_err())
        });
        assert!(message.contains("shuts a runtime down"), "{message}");
    });
}
