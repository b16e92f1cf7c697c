//! A stuck worker holds up only what is pinned to it.
//!
//! The worker stays stuck until the test ends, so each test hangs unless the rescue happens.

use std::io;
use std::sync::{Arc, Mutex, mpsc};

use dunlin::runtime::{Builder, worker_index};
use dunlin::task::{self, migrate_to, spawn_pinned, yield_now};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::support::{DEADLINE, eventually, isolated};
use crate::{block_worker, gate, millis, run, runtime};

#[test]
fn children_of_a_task_that_blocks_run_on_another_worker() {
    for _ in 0..20 {
        run(&runtime(2), async {
            let (reports, report) = mpsc::channel();
            for _ in 0..3 {
                let reports = reports.clone();
                dunlin::spawn(async move { reports.send(worker_index()) });
            }
            for _ in 0..3 {
                assert_ne!(report.recv_timeout(DEADLINE).unwrap(), worker_index());
            }
        });
    }
}

#[test]
fn a_stuck_workers_queues_are_served_by_a_worker_that_never_idles() {
    let runtime = runtime(2);
    run(&runtime, async {
        migrate_to(0).await;
        spawn_pinned(|| async {
            loop {
                yield_now().await
            }
        });
        spawn_pinned(|| async {
            loop {
                yield_now().await
            }
        });
    });
    run(&runtime, async {
        let (reports, report) = mpsc::channel();
        for _ in 0..100 {
            let reports = reports.clone();
            dunlin::spawn(async move { reports.send(()) });
        }
        (0..100).for_each(|_| report.recv_timeout(DEADLINE).unwrap());
    });
}

#[test]
fn a_backup_runs_tasks_for_a_worker_in_block_in_place_while_the_other_is_busy() {
    let (runtime, (gate, latch)) = (runtime(2), gate());
    runtime.spawn(async move {
        migrate_to(0).await;
        task::block_in_place(|| gate.block())
    });
    latch.await_arrival();
    let (reports, report) = mpsc::channel();
    for _ in 0..16 {
        let reports = reports.clone();
        runtime.spawn(async move {
            while worker_index() != Some(0) {
                yield_now().await
            }
            reports.send(())
        });
    }
    report.recv_timeout(DEADLINE).unwrap();
}

#[test]
fn a_stuck_workers_timers_sockets_and_tokio_tasks_are_served() {
    for workers in [1, 2] {
        let (runtime, (gate, latch)) = (runtime(workers), gate());
        let (resources, made) = oneshot::channel();
        runtime.spawn(async move {
            sleep(millis(1)).await;
            let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            listener.set_nonblocking(true).unwrap();
            let made = (
                sleep(millis(50)),
                TcpListener::from_std(listener).unwrap(),
                tokio::spawn(async { 7 }),
            );
            // As on tokio, the last task that a poll wakes waits for that poll.
            tokio::spawn(async {});
            resources.send(made).unwrap();
            gate.block();
        });
        latch.await_arrival();
        run(&runtime, async {
            let (timer, listener, task) = made.await.unwrap();
            timer.await;
            let mut client = TcpStream::connect(listener.local_addr().unwrap())
                .await
                .unwrap();
            let (mut server, _) = listener.accept().await.unwrap();
            client.write_u8(task.await.unwrap()).await.unwrap();
            assert_eq!(server.read_u8().await.unwrap(), 7);
        });
    }
}

#[test]
fn a_stuck_backup_is_replaced_and_pinned_work_waits_for_its_worker() {
    let runtime = runtime(1);
    let home = || async { std::thread::current().id() };
    let worker = run(&runtime, async move { spawn_pinned(home).await }).unwrap();
    let first = block_worker(&runtime, 0);
    let (gate, second) = gate();
    runtime.spawn(async { gate.block() });
    second.await_arrival();

    let (index, pinned) = run(&runtime, async {
        let pinned = spawn_pinned(|| async { std::thread::current().id() });
        sleep(millis(20)).await;
        (worker_index(), pinned)
    });
    assert_eq!(index, Some(0));
    assert!(!pinned.is_finished());
    drop(first);
    assert_eq!(runtime.block_on(pinned).unwrap(), worker);
}

#[test]
fn shuffled_tasks_avoid_a_stuck_worker() {
    let runtime = Builder::new()
        .worker_threads(2)
        .shuffle(true)
        .build()
        .unwrap();
    let _latch = block_worker(&runtime, 1);
    run(&runtime, async {
        for _ in 0..100 {
            yield_now().await
        }
    });
}

#[test]
fn dunlin_tasks_leave_a_worker_that_is_stuck_in_a_tokio_task() {
    for workers in [1, 2] {
        let (runtime, (gate, latch)) = (runtime(workers), gate());
        let (reports, report) = mpsc::channel();
        run(&runtime, async {
            tokio::spawn(async move {
                dunlin::spawn(async move { reports.send(()) });
                gate.block();
            });
        });
        latch.await_arrival();
        report.recv_timeout(DEADLINE).unwrap();
        for n in 0..50 {
            assert_eq!(
                run(&runtime, async move {
                    dunlin::spawn(async move { n }).await.unwrap()
                }),
                n
            );
        }
    }
}

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        io::Write::write(&mut *self.0.lock().unwrap(), bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Log {
    fn lines_with(&self, text: &str) -> usize {
        let log = String::from_utf8(self.0.lock().unwrap().clone()).unwrap();
        log.lines().filter(|line| line.contains(text)).count()
    }
}

#[test]
fn a_stall_is_reported_once_with_the_tasks_name_and_spawn_line() {
    isolated(|| {
        let log = Log::default();
        let writer = log.clone();
        tracing_subscriber::fmt()
            .with_writer(move || writer.clone())
            .init();
        let runtime = runtime(2);

        let ((first, _first), (second, _second), (third, _third)) = (gate(), gate(), gate());
        let (builder, future) = (task::Builder::new().name("hog"), async { first.block() });
        let (line, _) = (line!(), builder.spawn_on(future, runtime.handle()));
        let report = format!("\"hog\" spawned at {}:{line}:", file!());
        eventually(|| log.lines_with(&report) > 0);

        run(&runtime, async {
            drop(tokio::spawn(async { second.block() }))
        });
        eventually(|| log.lines_with("tokio::spawn") > 0);
        std::thread::sleep(millis(100));
        assert_eq!(
            (log.lines_with(&report), log.lines_with("tokio::spawn")),
            (1, 1)
        );
        let metrics = runtime.metrics();
        assert!(metrics.workers().iter().map(|it| it.stalls).sum::<u64>() >= 2);

        drop((_first, _second));
        let builder = task::Builder::new().name("polite");
        let polite = async {
            migrate_to(0).await;
            task::block_in_place(|| third.block())
        };
        builder.spawn_on(polite, runtime.handle()).unwrap();
        _third.await_arrival();
        std::thread::sleep(millis(100));
        assert_eq!(log.lines_with("polite"), 0);
    });
}
