//! Which reactor gets a socket, and which worker runs the task that it wakes.

use std::collections::{HashMap, HashSet};
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream as StdStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Handle, Id, RuntimeFlavor};
use tokio::time::sleep;

use crate::support::DEADLINE;
use crate::{millis, run, runtime};

fn reactor() -> Id {
    Handle::current().id()
}

/// How often each reactor is named, in rising order.
fn shares(reactors: impl IntoIterator<Item = Id>) -> Vec<usize> {
    let mut counts = HashMap::<Id, usize>::new();
    (reactors.into_iter()).for_each(|it| *counts.entry(it).or_default() += 1);
    let mut shares = Vec::from_iter(counts.into_values());
    shares.sort();
    shares
}

fn listen() -> (TcpListener, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket.listen(1024).unwrap(), address)
}

#[derive(Clone, Copy, Debug)]
enum Clients {
    /// They are in the backlog before the first accept.
    AtOnce,
    OneByOne,
    /// Timers wake the loop between them.
    Sparse,
}

/// Returns the reactor of each socket.
async fn accept_loop(count: usize, clients: Clients, tasks_each: usize) -> Vec<Id> {
    let (listener, address) = listen();
    let connect = move || StdStream::connect(address).unwrap();
    let (mut streams, mut reactors) = (Vec::new(), Vec::new());
    if let Clients::AtOnce = clients {
        streams.extend((0..count).map(|_| connect()));
    }
    for n in 0..count {
        if matches!(clients, Clients::Sparse) && n >= 2 {
            sleep(millis(1)).await;
            sleep(millis(1)).await;
        }
        if !matches!(clients, Clients::AtOnce) {
            // Until the listener has been found empty, so that the next client is an event.
            assert!(futures_util::poll!(std::pin::pin!(listener.accept())).is_pending());
            streams.push(connect());
        }
        let socket = Arc::new(listener.accept().await.unwrap());
        reactors.push(reactor());
        for socket in vec![socket; tasks_each] {
            dunlin::spawn(async move { drop(socket) });
        }
    }
    reactors
}

#[test]
fn an_accept_loop_ends_up_balanced_in_a_task_and_in_block_on() {
    for workers in [2, 3] {
        for clients in [Clients::AtOnce, Clients::OneByOne, Clients::Sparse] {
            for tasks_each in [1, 2] {
                let (runtime, body) = (runtime(workers), || accept_loop(12, clients, tasks_each));
                for reactors in [run(&runtime, body()), runtime.block_on(body())] {
                    let even = vec![12 / workers; workers];
                    assert_eq!(
                        shares(reactors),
                        even,
                        "{clients:?}, {tasks_each} tasks each"
                    );
                }
            }
        }
    }
}

#[test]
fn a_backlog_that_outlasts_the_budget_is_spread_too() {
    let shares = shares(run(&runtime(2), accept_loop(300, Clients::AtOnce, 1)));
    assert_eq!(shares, [150, 150]);
}

#[test]
fn a_connections_task_begins_on_the_reactor_of_its_socket() {
    run(&runtime(3), async {
        let (listener, address) = listen();
        let _clients = [(); 6].map(|()| StdStream::connect(address).unwrap());
        let mut tasks = Vec::new();
        for _ in 0..6 {
            let _socket = listener.accept().await.unwrap();
            tasks.push((reactor(), dunlin::spawn(async { reactor() })));
        }
        for (of_socket, task) in tasks {
            assert_eq!(task.await.unwrap(), of_socket);
        }
    });
}

#[test]
fn spawns_with_no_operation_between_them_leave_the_reactor_as_it_is() {
    runtime(2).block_on(async {
        let first = reactor();
        for _ in 0..10 {
            dunlin::spawn(async {});
            assert_eq!(reactor(), first);
        }
    });
}

#[test]
fn a_task_that_spawns_once_gets_its_workers_reactor_back() {
    run(&runtime(2), async {
        sleep(millis(1)).await;
        let before = (dunlin::runtime::worker_index(), reactor());
        dunlin::spawn(async {});
        assert_ne!(reactor(), before.1);
        sleep(millis(1)).await;
        for _ in 0..4 {
            sleep(millis(1)).await;
            assert_eq!(
                reactor() == before.1,
                dunlin::runtime::worker_index() == before.0
            );
        }
    });
}

#[test]
fn a_spawn_leaves_the_callers_own_guard_alone() {
    let other = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    let body = |other: Handle| async move {
        for is_other in [false, true, false, true] {
            sleep(millis(1)).await;
            let chosen = if is_other {
                other.clone()
            } else {
                Handle::current()
            };
            let guard = chosen.enter();
            dunlin::spawn(async {});
            assert_eq!(reactor(), chosen.id());
            drop(guard);
            dunlin::spawn(async {});
        }
    };
    let runtime = runtime(2);
    run(&runtime, body(other.handle().clone()));
    runtime.block_on(body(other.handle().clone()));
}

#[test]
fn block_on_may_hold_a_guard_across_polls() {
    runtime(2).block_on(async {
        sleep(millis(1)).await;
        dunlin::spawn(async {});
        let chosen = Handle::current();
        let _guard = chosen.enter();
        for _ in 0..3 {
            sleep(millis(1)).await;
            dunlin::spawn(async {});
            assert_eq!(reactor(), chosen.id());
        }
    });
}

#[test]
fn block_on_gets_the_pool_once_it_has_dropped_its_guard() {
    runtime(2).block_on(async {
        let chosen = Handle::current();
        let guard = chosen.enter();
        tokio::spawn(std::future::pending::<()>());
        sleep(millis(1)).await;
        assert_eq!(reactor(), chosen.id());
        drop(guard);
        sleep(millis(1)).await;
        assert_eq!(
            Handle::current().runtime_flavor(),
            RuntimeFlavor::MultiThread
        );
    });
}

#[test]
fn work_that_has_paused_its_reactors_clock_stays_with_it() {
    runtime(2).block_on(async {
        tokio::time::pause();
        for _ in 0..3 {
            sleep(DEADLINE * 10).await;
            dunlin::spawn(async {});
            tokio::time::advance(millis(1)).await;
        }
    });
}

#[test]
fn a_call_of_tokio_spawn_is_seen_on_whichever_reactor_has_the_turn() {
    let body = || async {
        sleep(millis(1)).await;
        dunlin::spawn(async {});
        tokio::spawn(std::future::pending::<()>());
        sleep(millis(1)).await;
        Handle::current().runtime_flavor()
    };
    assert_eq!(run(&runtime(2), body()), RuntimeFlavor::MultiThread);
    assert_eq!(runtime(2).block_on(body()), RuntimeFlavor::MultiThread);
}

/// Serves two clients whose sockets are on one reactor, until `handler` has returned true.
fn two_clients_on_one_reactor(handler: impl Fn() -> bool + Clone + Send + 'static) {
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
                    done.fetch_or(handler(), SeqCst);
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
    two_clients_on_one_reactor(|| {
        let (start, others) = (Instant::now(), RUNNING.fetch_add(1, SeqCst));
        while start.elapsed() < millis(1) {}
        RUNNING.fetch_sub(1, SeqCst);
        OVERLAPS.fetch_add(others, SeqCst) >= 50
    });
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
