//! Which thread serves a reactor's events, and which runs the tasks that they wake.

use std::collections::HashSet;
use std::io::{Read, Write};
use std::net::TcpStream as StdStream;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Instant;

use dunlin::runtime::Runtime;
use dunlin::task::{migrate_to, yield_now};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::sockets::{event, listen};
use crate::support::{DEADLINE, eventually};
use crate::{gate, millis, run, runtime};

#[test]
fn an_idle_worker_serves_the_events_of_one_that_is_in_long_polls() {
    let runtime = runtime(2);
    run(&runtime, async {
        let served = Arc::new(AtomicUsize::new(0));
        let theirs = served.clone();
        dunlin::task::spawn_pinned(move || async move {
            // Made here, so that it is on this worker's reactor.
            let mut ticks = tokio::time::interval(millis(1));
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            dunlin::spawn(async move {
                loop {
                    ticks.tick().await;
                    theirs.fetch_add(1, SeqCst);
                }
            });
            // Three ticks within one poll need a thread that drives the reactor meanwhile.
            let mut polls_with_ticks = 0;
            while polls_with_ticks < 20 {
                let (start, before) = (Instant::now(), served.load(SeqCst));
                while start.elapsed() < millis(5) {}
                polls_with_ticks += usize::from(served.load(SeqCst) >= before + 3);
                yield_now().await;
            }
        })
        .await
        .unwrap();
    });
}

/// Serves two clients whose sockets are on one reactor, until `handler` has returned true.
fn two_clients_on_one_reactor<F>(handler: impl Fn() -> F + Clone + Send + 'static)
where
    F: Future<Output = bool> + Send,
{
    let (runtime, (addresses, address)) = (runtime(2), mpsc::channel());
    let is_done = Arc::new(AtomicBool::new(false));
    let done = is_done.clone();
    runtime.spawn(async move {
        let (listener, address) = listen();
        addresses.send(address).unwrap();
        let sockets = [
            listener.accept().await.unwrap(),
            listener.accept().await.unwrap(),
        ];
        for (mut socket, _) in sockets {
            let (handler, done) = (handler.clone(), done.clone());
            dunlin::spawn(async move {
                while let Ok(byte) = socket.read_u8().await {
                    done.fetch_or(handler().await, SeqCst);
                    socket.write_u8(byte).await.unwrap();
                }
            });
        }
    });
    let (address, start) = (address.recv().unwrap(), Instant::now());
    let client = || {
        let mut stream = StdStream::connect(address).unwrap();
        while !is_done.load(SeqCst) {
            assert!(start.elapsed() < DEADLINE, "one worker did it all");
            stream.write_all(&[1]).unwrap();
            stream.read_exact(&mut [0]).unwrap();
        }
    };
    thread::scope(|scope| _ = [scope.spawn(client), scope.spawn(client)]);
}

#[test]
fn two_connections_that_compute_on_one_reactor_run_side_by_side() {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    static OVERLAPS: AtomicUsize = AtomicUsize::new(0);
    for yields_first in [false, true] {
        OVERLAPS.store(0, SeqCst);
        two_clients_on_one_reactor(move || async move {
            if yields_first {
                yield_now().await;
            }
            let (start, others) = (Instant::now(), RUNNING.fetch_add(1, SeqCst));
            while start.elapsed() < millis(1) {}
            RUNNING.fetch_sub(1, SeqCst);
            OVERLAPS.fetch_add(others, SeqCst) >= 50
        });
    }
}

#[test]
fn tasks_that_one_tick_wakes_are_all_run_when_the_first_blocks() {
    let runtime = runtime(2);
    let workers = run(&runtime, async {
        let (barrier, first) = (
            Arc::new(std::sync::Barrier::new(2)),
            Instant::now() + millis(20),
        );
        // Made here, so that they are all on one reactor.
        let ticks = || {
            Vec::from_iter((0..20).map(|n| tokio::time::sleep_until((first + millis(n)).into())))
        };
        let tasks = [ticks(), ticks()].map(|ticks| {
            let barrier = barrier.clone();
            dunlin::spawn(async move {
                for tick in ticks {
                    tick.await;
                }
                barrier.wait();
                thread::current().id()
            })
        });
        HashSet::<_>::from_iter(futures_util::future::try_join_all(tasks).await.unwrap())
    });
    assert_eq!(workers.len(), 2);
}

/// The thread and the reactor of `worker`.
fn parts_of(runtime: &Runtime, worker: usize) -> (thread::ThreadId, Handle) {
    run(runtime, async move {
        // Another worker may take the task if this one is slow.
        while dunlin::runtime::worker_index() != Some(worker) {
            migrate_to(worker).await;
        }
        (thread::current().id(), Handle::current())
    })
}

#[test]
fn a_task_that_blocks_the_thief_of_its_reactors_events_holds_up_that_reactor_alone() {
    let runtime = runtime(2);
    let ((thief, thiefs_reactor), (_, reactor)) = (parts_of(&runtime, 0), parts_of(&runtime, 1));
    let ticks = Arc::new(AtomicUsize::new(0));
    let counted = ticks.clone();
    // Its timers wake the thief, which then finds the other worker in a long poll.
    runtime.spawn(async move {
        loop {
            let tick = (thiefs_reactor.enter(), sleep(millis(1))).1;
            tick.await;
            counted.fetch_add(1, SeqCst);
        }
    });

    let (gate, latch) = gate();
    let (gate, victims_reactor) = (Arc::new(Mutex::new(Some(gate))), reactor.clone());
    runtime.spawn(async move {
        while gate.lock().unwrap().is_some() {
            migrate_to(1).await;
            let gate = gate.clone();
            victims_reactor.spawn(async move {
                let is_thief = thread::current().id() == thief;
                let taken = gate.lock().unwrap().take_if(|_| is_thief);
                taken.into_iter().for_each(|it| it.block());
            });
            let start = Instant::now();
            while start.elapsed() < millis(4) {}
            // Lets the worker sleep, so that the monitor gives it no backup.
            event().await;
        }
    });
    latch.await_arrival();

    let held_up = (reactor.enter(), sleep(millis(1))).1;
    let before = ticks.load(SeqCst);
    eventually(|| ticks.load(SeqCst) > before + 20);
    eventually(|| parts_of(&runtime, 1).1.id() != reactor.id());
    run(&runtime, event());
    drop(latch);
    run(&runtime, held_up);
    eventually(|| parts_of(&runtime, 1).1.id() == reactor.id());
}
