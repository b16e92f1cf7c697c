//! Which reactor gets a socket.

use std::collections::{HashMap, HashSet, VecDeque};
use std::future::{pending, poll_fn};
use std::net::{SocketAddr, TcpStream as StdStream};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use dunlin::runtime::worker_index;
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{Handle, Id, RuntimeFlavor};
use tokio::time::sleep;

use crate::support::{DEADLINE, in_children, isolated};
use crate::{gate, millis, run, runtime};

fn reactor() -> Id {
    Handle::current().id()
}

/// The runtime's own threads open descriptors too, so a share may be off by a few.
#[track_caller]
fn assert_even(reactors: Vec<Id>, workers: usize) {
    let mut shares = HashMap::<Id, usize>::new();
    (reactors.iter()).for_each(|&it| *shares.entry(it).or_default() += 1);
    let is_fair = |share: &usize| share.abs_diff(reactors.len() / workers) <= 6;
    assert!(
        shares.len() == workers && shares.values().all(is_fair),
        "{shares:?}"
    );
}

pub(crate) fn listen() -> (TcpListener, SocketAddr) {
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

#[derive(Clone, Copy, Debug)]
enum Tasks {
    One,
    /// With one of tokio's operations between their spawns.
    Two,
}

/// Returns the reactor of each socket.
async fn accept_loop(count: usize, clients: Clients, tasks: Tasks) -> Vec<Id> {
    let (listener, address) = listen();
    let connect = move || StdStream::connect(address).unwrap();
    let (mut streams, mut sockets, mut reactors) = (Vec::new(), Vec::new(), Vec::new());
    if let Clients::AtOnce = clients {
        streams.extend((0..count).map(|_| connect()));
    }
    event().await;
    for n in 0..count {
        if matches!(clients, Clients::Sparse) && n >= 2 {
            event().await;
            event().await;
        }
        if !matches!(clients, Clients::AtOnce) {
            // Until the listener has been found empty, so that the next client is an event.
            assert!(futures_util::poll!(pin!(listener.accept())).is_pending());
            streams.push(connect());
        }
        sockets.push(listener.accept().await.unwrap());
        reactors.push(reactor());
        dunlin::spawn(async {});
        if let Tasks::Two = tasks {
            tokio::task::consume_budget().await;
            dunlin::spawn(async {});
        }
    }
    reactors
}

/// Suspends until a reactor wakes it, however slow the machine is.
pub(crate) async fn event() {
    let mut polls = 0;
    while polls < 2 {
        polls = 0;
        let mut timer = pin!(sleep(millis(2)));
        let counted = poll_fn(|cx| {
            polls += 1;
            timer.as_mut().poll(cx)
        });
        counted.await;
    }
}

/// Spawns as an accept loop does, and leaks the socket.
fn spawn_for_socket() {
    std::mem::forget(listen());
    dunlin::spawn(async {});
}

/// Each time in a process of its own, where no other test opens descriptors.
#[track_caller]
fn in_a_task_and_in_block_on<F>(workers: usize, body: impl Fn() -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let endings = in_children(&[true, false], |&is_task| match is_task {
        true => run(&runtime(workers), body()),
        false => runtime(workers).block_on(body()),
    });
    for ended in endings {
        assert!(
            ended.returned() && ended.stderr.is_empty(),
            "{}",
            ended.stderr
        );
    }
}

#[test]
fn an_accept_loop_ends_up_balanced() {
    use Clients::*;
    let cases = [AtOnce, OneByOne, Sparse]
        .map(|it| [(2, it), (3, it)])
        .concat();
    let cases =
        [Tasks::One, Tasks::Two].map(|tasks| Vec::from_iter(cases.iter().map(|&it| (it, tasks))));
    let endings = in_children(&cases.concat(), |&((workers, clients), tasks)| {
        let (runtime, body) = (runtime(workers), || accept_loop(48, clients, tasks));
        for reactors in [run(&runtime, body()), runtime.block_on(body())] {
            assert_even(reactors, workers);
        }
    });
    endings
        .iter()
        .for_each(|it| assert!(it.returned(), "{}", it.stderr));
}

#[test]
fn a_backlog_that_outlasts_the_budget_is_spread_too() {
    in_a_task_and_in_block_on(2, || async {
        let reactors = accept_loop(300, Clients::AtOnce, Tasks::One).await;
        assert_even(reactors, 2);
    });
}

#[test]
fn a_connection_that_gets_the_number_of_a_closed_one_is_spread_too() {
    in_a_task_and_in_block_on(2, || async {
        let (listener, address) = listen();
        let (mut sockets, mut reactors) = (VecDeque::new(), Vec::new());
        let clients = [(); 48].map(|()| TcpSocket::new_v4().unwrap());
        let mut streams = Vec::new();
        for client in clients {
            if sockets.len() == 3 {
                sockets.pop_front();
                event().await;
                event().await;
            }
            assert!(futures_util::poll!(pin!(listener.accept())).is_pending());
            streams.push(client.connect(address).await.unwrap());
            sockets.push_back(listener.accept().await.unwrap());
            reactors.push(reactor());
            dunlin::spawn(async {});
        }
        assert_even(reactors, 2);
    });
}

#[test]
fn a_connections_task_begins_on_the_reactor_of_its_socket() {
    in_a_task_and_in_block_on(3, || async {
        let (listener, address) = listen();
        let _clients = [(); 6].map(|()| StdStream::connect(address).unwrap());
        let mut tasks = Vec::new();
        for _ in 0..6 {
            let socket = listener.accept().await.unwrap();
            tasks.push((socket, reactor(), dunlin::spawn(async { reactor() })));
        }
        for (_, of_socket, task) in tasks {
            assert_eq!(task.await.unwrap(), of_socket);
        }
    });
}

#[test]
fn a_pinned_task_begins_on_its_workers_reactor() {
    in_a_task_and_in_block_on(2, || async {
        let mut seen = HashSet::new();
        for _ in 0..12 {
            event().await;
            std::mem::forget(listen());
            let first_and_later = dunlin::task::spawn_pinned(|| async {
                let first = reactor();
                event().await;
                (worker_index(), first, reactor())
            });
            let (worker, first, later) = first_and_later.await.unwrap();
            seen.extend([(worker, first), (worker, later)]);
        }
        let workers = HashSet::<_>::from_iter(seen.iter().map(|it| it.0));
        assert_eq!(seen.len(), workers.len());
    });
}

#[test]
fn spawns_with_no_new_descriptor_leave_the_reactor_as_it_is() {
    in_a_task_and_in_block_on(2, || async {
        // What the runtime opens as it starts may count once on each thread.
        let mut turns = 0;
        for _ in 0..20 {
            event().await;
            let before = reactor();
            dunlin::spawn(async {});
            turns += usize::from(reactor() != before);
        }
        assert!(turns <= 4, "{turns}");
    });
}

#[test]
fn work_that_spawns_for_one_socket_gets_its_own_reactor_back() {
    in_a_task_and_in_block_on(2, || async {
        event().await;
        let before = (worker_index(), reactor());
        spawn_for_socket();
        assert_ne!(reactor(), before.1);
        event().await;
        for _ in 0..4 {
            event().await;
            assert_eq!(reactor() == before.1, worker_index() == before.0);
        }
    });
}

#[test]
fn a_spawn_leaves_the_callers_own_guard_alone() {
    in_a_task_and_in_block_on(2, || async {
        let other = tokio::runtime::Builder::new_current_thread()
            .enable_io()
            .build()
            .unwrap();
        for is_other in [false, true, false, true] {
            event().await;
            let chosen = match is_other {
                true => other.handle().clone(),
                false => Handle::current(),
            };
            let guard = chosen.enter();
            spawn_for_socket();
            assert_eq!(reactor(), chosen.id());
            drop(guard);
            spawn_for_socket();
        }
        other.shutdown_background();
    });
}

#[test]
fn block_on_may_hold_a_guard_across_polls() {
    runtime(2).block_on(async {
        spawn_for_socket();
        let chosen = Handle::current();
        let _guard = chosen.enter();
        for _ in 0..3 {
            event().await;
            spawn_for_socket();
            assert_eq!(reactor(), chosen.id());
        }
    });
}

#[test]
fn block_on_gets_the_pool_once_it_has_dropped_its_guard() {
    runtime(2).block_on(async {
        let chosen = Handle::current();
        let guard = chosen.enter();
        tokio::spawn(pending::<()>());
        event().await;
        assert_eq!(reactor(), chosen.id());
        drop(guard);
        event().await;
        assert!(has_pool());
    });
}

fn has_pool() -> bool {
    Handle::current().runtime_flavor() == RuntimeFlavor::MultiThread
}

#[test]
#[cfg(feature = "test-util")]
fn work_that_has_paused_its_reactors_clock_stays_with_it() {
    runtime(2).block_on(async {
        tokio::time::pause();
        for _ in 0..3 {
            sleep(DEADLINE * 10).await;
            spawn_for_socket();
            tokio::time::advance(millis(1)).await;
        }
    });
}

#[test]
fn a_call_of_tokio_spawn_on_another_workers_reactor_gives_the_pool_to_the_caller_alone() {
    in_a_task_and_in_block_on(2, || async {
        let is_over = Arc::new(AtomicBool::new(false));
        event().await;
        let (other, theirs) = (1 - worker_index().unwrap_or(0), is_over.clone());
        let (begins, has_begun) = mpsc::channel();
        // It is in the middle of a poll when the task arrives on its worker's reactor.
        let bystander = async move {
            dunlin::task::migrate_to(other).await;
            begins.send(()).unwrap();
            while !theirs.load(SeqCst) {}
            dunlin::task::yield_now().await;
            has_pool()
        };
        let runtime = dunlin::runtime::Handle::current();
        let bystander = thread::spawn(move || runtime.spawn(bystander))
            .join()
            .unwrap();
        has_begun.recv().unwrap();
        spawn_for_socket();
        tokio::spawn(pending::<()>());
        is_over.store(true, SeqCst);
        event().await;
        assert!(has_pool() && !bystander.await.unwrap());
    });
}

#[test]
fn block_on_leaves_a_reactor_that_a_task_holds() {
    isolated(|| {
        let runtime = runtime(2);
        let (gate, latch) = gate();
        runtime.block_on(async {
            for _ in 0..3 {
                spawn_for_socket();
                dunlin::task::yield_now().await;
            }
            let second = Handle::current();
            let (id, (sender, receiver)) = (second.id(), tokio::sync::oneshot::channel());
            thread::spawn(move || {
                second.spawn(async { gate.block() });
                latch.await_arrival();
                sender.send(latch)
            });
            let _latch = receiver.await;
            let start = Instant::now();
            while reactor() == id {
                assert!(start.elapsed() < DEADLINE / 2);
                dunlin::task::yield_now().await;
            }
            event().await;
        });
    });
}
