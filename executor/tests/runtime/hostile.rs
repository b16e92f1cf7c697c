//! Patterns of stalls that line up with the rescue's own rhythm, or that use up its threads.
//!
//! Polls wait for each other rather than for the clock, so a pattern holds until the test ends it.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};

use dunlin::runtime::{Handle, Runtime};
use dunlin::task::{spawn_pinned, yield_now};
use tokio::net::UdpSocket;
use tokio::sync::oneshot;

use crate::support::{DEADLINE, OnDrop, eventually, isolated};
use crate::{Gate, block_worker, gate, millis, run, runtime};

/// Counts polls, and lets one wait for others.
#[derive(Clone, Default)]
struct Turns(Arc<(AtomicUsize, AtomicBool)>);

impl Turns {
    fn count(&self) -> usize {
        self.0.0.load(SeqCst)
    }

    /// Returns the new count.
    fn take(&self) -> usize {
        self.0.0.fetch_add(1, SeqCst) + 1
    }

    fn block_until_past(&self, count: usize) {
        eventually(|| self.count() > count || self.0.1.load(SeqCst));
    }

    /// No poll blocks once the result is dropped.
    fn for_a_while(&self) -> impl Drop + use<> {
        let turns = self.clone();
        OnDrop(move || turns.0.1.store(true, SeqCst))
    }
}

#[test]
fn a_pinned_task_that_stalls_at_every_poll_does_not_starve_another() {
    let (runtime, turns, stalls) = (runtime(1), Turns::default(), Turns::default());
    let (_pattern, (wakes, wake)) = (turns.for_a_while(), mpsc::channel());
    let (_current, theirs, stalled) = (runtime.enter(), turns.clone(), stalls.clone());
    runtime.spawn(async move {
        loop {
            turns.take();
            yield_now().await;
        }
    });
    spawn_pinned(move || async move {
        loop {
            theirs.block_until_past(theirs.count() + 2);
            stalled.take();
            yield_now().await;
        }
    });
    spawn_pinned(move || async move {
        loop {
            let (wake, woken) = oneshot::channel::<()>();
            let _ = wakes.send(wake);
            let _ = woken.await;
        }
    });
    for _ in 0..5 {
        let _wakes_on_drop = wake.recv_timeout(DEADLINE).unwrap();
        stalls.block_until_past(stalls.count() + 2);
    }
}

/// Has each backup stall in its first job, until the next backup has taken one.
fn use_each_backup_once(runtime: &Runtime) -> impl Drop + use<> {
    let turns = Turns::default();
    for _ in 0..4 {
        let turns = turns.clone();
        runtime.spawn(async move {
            loop {
                turns.block_until_past(turns.take());
                yield_now().await;
            }
        });
    }
    turns.block_until_past(12);
    turns.for_a_while()
}

#[test]
fn backups_that_each_run_one_job_serve_the_shared_queue() {
    let runtime = runtime(1);
    let _latch = block_worker(&runtime, 0);
    let _pattern = use_each_backup_once(&runtime);
    (0..20).for_each(|_| run(&runtime, async {}));
}

#[test]
fn backups_that_each_run_one_job_serve_the_timers() {
    let runtime = runtime(1);
    let _latch = block_worker(&runtime, 0);
    let _pattern = use_each_backup_once(&runtime);
    let (handle, (reports, report)) = (runtime.handle().clone(), mpsc::channel());
    std::thread::spawn(move || {
        for _ in 0..20 {
            handle.block_on(async { tokio::time::sleep(millis(1)).await });
        }
        reports.send(())
    });
    report.recv_timeout(DEADLINE).unwrap();
}

#[test]
fn sockets_are_served_when_every_backup_waits_for_one() {
    /// The worker, and as many backups as may run its jobs.
    const THREADS: usize = 17;
    isolated(|| {
        let (runtime, waiting) = (runtime(1), Turns::default());
        let socket = Arc::new(run(&runtime, UdpSocket::bind("127.0.0.1:0")).unwrap());
        let tasks = Vec::from_iter((0..2 * THREADS).map(|_| {
            let (socket, waiting) = (socket.clone(), waiting.clone());
            runtime.spawn(async move {
                waiting.take();
                let tokio = tokio::runtime::Handle::current();
                tokio::task::block_in_place(|| tokio.block_on(socket.readable()))
            })
        }));
        waiting.block_until_past(THREADS - 1);
        let sender = std::net::UdpSocket::bind("127.0.0.1:0").unwrap();
        sender.send_to(&[0], socket.local_addr().unwrap()).unwrap();
        for task in tasks {
            runtime.block_on(task).unwrap().unwrap();
        }
    });
}

/// Blocks until the current runtime has begun to shut down.
fn await_shutdown() {
    let runtime = Handle::current();
    let is_refused = move || runtime.block_on(runtime.spawn(async {})).is_err();
    std::thread::spawn(|| eventually(is_refused))
        .join()
        .unwrap();
}

#[test]
fn a_branch_that_its_sibling_waits_for_is_dropped_at_shutdown() {
    isolated(|| {
        let (runtime, (begin, begun)) = (runtime(1), mpsc::channel());
        runtime.spawn(async move {
            begin.send(()).unwrap();
            await_shutdown();
            let (gate, latch) = gate();
            dunlin::fork::join(async { gate.block() }, async { drop(latch) }).await;
        });
        begun.recv().unwrap();
        drop(runtime);
    });
}

#[test]
fn a_subscriber_that_waits_for_the_dropping_thread_does_not_hang_the_drop() {
    isolated(|| {
        let (gate, subscriber) = gate();
        let gate = Mutex::new(Some(gate));
        let writer = move || {
            gate.lock()
                .unwrap()
                .take()
                .into_iter()
                .for_each(Gate::block);
            std::io::sink()
        };
        tracing_subscriber::fmt().with_writer(writer).init();
        let runtime = runtime(1);
        let worker = block_worker(&runtime, 0);
        subscriber.await_arrival();
        drop(worker);
        drop(runtime);
    });
}
