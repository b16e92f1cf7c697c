//! The workloads. `runtime`, `task` and `task_local` are those of the side that is being compiled.

use std::future::pending;
use std::hint::black_box;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Release};
use std::thread;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{Barrier, Mutex, Notify, Semaphore, broadcast, mpsc, oneshot, watch};

use super::super::{Flavour, Setting, Work};
use super::{runtime, task, task_local};
use crate::harness::{Params, Workload, process};
use crate::runtimes::wake_self;

#[rustfmt::skip]
pub(in super::super) const ALL: &[Work] = &[
    Work::new("spawn", "a task spawns and awaits {N}", spawn).sizes(&[1, 8, 20_000]),
    Work::new("spawn-big", "the same with {N} futures of 2 KiB", spawn_big).sizes(&[500]),
    Work::new("spawn-in-main", "the future of `block_on` spawns and awaits {N}", spawn_in_main).sizes(&[1, 1000]),
    Work::new("spawn-in-thread", "a plain thread spawns {N} through a `Handle`", spawn_in_thread).sizes(&[1000]).only(Flavour::OWN),
    Work::new("spawn-chain", "each task spawns the next, detached, and ends", spawn_chain),
    Work::new("spawn-tree", "each task spawns two and awaits them, 10 levels deep", spawn_tree),
    Work::new("join-set", "a `JoinSet` of {N}", join_set).sizes(&[8, 5000]),
    Work::new("unordered", "{N} handles in a `FuturesUnordered`", unordered).sizes(&[1000]),
    Work::new("abort", "tasks that wait are aborted and awaited, {N} at a time", abort).sizes(&[1, 1000]),
    Work::new("blocking", "`spawn_blocking`, {N} at a time", blocking).sizes(&[1, 64]),
    Work::new("in-place", "an empty `block_in_place`", in_place).only(Flavour::THREADED),
    Work::new("local-spawn", "`spawn_local` in a `LocalSet`, {N} at a time", local_spawn).sizes(&[1, 1000]),
    Work::new("local-ping-pong", "ping-pong in a `LocalSet`, between {N} pairs", local_ping_pong).sizes(&[50]),
    Work::new("local-yield", "`yield_now` in a `LocalSet`, by {N}", local_yield).sizes(&[50]),
    Work::new("yield", "`yield_now`, by {N}", yield_now).sizes(&[1, 4, 300]),
    Work::new("tokio-yield", "tokio's `yield_now`, by {N}", tokio_yield).sizes(&[1, 300]).only(Flavour::OWN),
    Work::new("self-wake", "a wake of the running task, by {N}", self_wake).sizes(&[1, 300]),
    Work::new("ping-pong", "round trips over `mpsc`, {N} at a time", ping_pong).sizes(&[1, 150]),
    Work::new("actor", "calls with a `oneshot` for the answer, from {N}", actor).sizes(&[1, 100]),
    Work::new("tokio-actor", "the same to an actor from `tokio::spawn`, from {N}", tokio_actor).sizes(&[1, 100]).only(Flavour::OWN),
    Work::new("fan-in", "{N} senders share an `mpsc` of 16", fan_in).sizes(&[4, 200]),
    Work::new("from-thread", "a plain thread sends over an `mpsc` of {N}", from_thread).sizes(&[1, 128]),
    Work::new("broadcast", "a `broadcast` to {N}", broadcast).sizes(&[4, 200]),
    Work::new("watch", "a `watch` by {N}", watch).sizes(&[100]),
    Work::new("semaphore", "{N} share 4 permits, and yield while they hold one", semaphore).sizes(&[8, 200]),
    Work::new("mutex", "{N} share a `Mutex`, and wake themselves while they hold it", mutex).sizes(&[100]),
    Work::new("barrier", "{N} meet at a `Barrier`", barrier).sizes(&[50]),
    Work::new("sleep", "{N} sleep for a millisecond", sleep).sizes(&[10_000]),
    Work::new("task-local", "reading a task-local", read_task_local).bar(0.5),
    Work::new("task-local-scope", "polls inside a task-local's scope", task_local_scope),
    Work::new("block-on", "an empty `block_on`", block_on).only(Flavour::OWN),
    Work::new("round-trip", "`block_on` of a spawn from outside", round_trip).only(Flavour::OWN),
    Work::new("enter", "`Handle::enter` and `Handle::current`", enter).only(Flavour::OWN),
    Work::new("build", "building and dropping a runtime", build).only(Flavour::OWN).bar(0.3),
    Work::new("shutdown", "the same with {N} tasks that wait", shutdown).sizes(&[10_000]).only(Flavour::OWN),
];

/// About how many operations one run of a workload does.
const OPERATIONS: usize = 20_000;

fn start(setting: Setting) -> runtime::Runtime {
    let mut builder = runtime::Builder::new_current_thread();
    if setting.flavour != Flavour::CurrentThread {
        builder = runtime::Builder::new_multi_thread();
        builder.worker_threads(setting.workers);
    }
    builder.enable_all().build().expect("the runtime starts")
}

/// How often to repeat work of the setting's size.
fn rounds(setting: Setting) -> usize {
    (OPERATIONS / setting.size).max(1)
}

/// A workload whose future runs in `block_on`, and returns how many operations were really done.
fn in_main<F>(setting: Setting, operations: usize, work: impl Fn() -> F + 'static) -> Workload
where
    F: Future<Output = usize>,
{
    let runtime = start(setting);
    Workload::new(operations, move || {
        assert_eq!(runtime.block_on(work()), operations)
    })
}

/// The same in a task.
fn in_task<F>(setting: Setting, operations: usize, work: impl Fn() -> F + 'static) -> Workload
where
    F: Future<Output = usize> + Send + 'static,
{
    in_main(setting, operations, move || {
        let work = work();
        async { task::spawn(work).await.expect("it ends") }
    })
}

/// The same in a `LocalSet`.
fn in_set<F>(setting: Setting, operations: usize, work: impl Fn() -> F + 'static) -> Workload
where
    F: Future<Output = usize>,
{
    in_main(setting, operations, move || {
        let work = work();
        async { task::LocalSet::new().run_until(work).await }
    })
}

async fn sum(handles: Vec<task::JoinHandle<usize>>) -> usize {
    let mut sum = 0;
    for handle in handles {
        sum += handle.await.expect("it ends");
    }
    sum
}

fn spawn_all<F>(count: usize, mut make: impl FnMut() -> F) -> Vec<task::JoinHandle<usize>>
where
    F: Future<Output = usize> + Send + 'static,
{
    (0..count).map(|_| task::spawn(make())).collect()
}

/// Spawns `count` tasks, and sums their outputs.
async fn crowd<F>(count: usize, make: impl FnMut() -> F) -> usize
where
    F: Future<Output = usize> + Send + 'static,
{
    sum(spawn_all(count, make)).await
}

async fn repeat<F: Future<Output = usize>>(times: usize, mut work: impl FnMut() -> F) -> usize {
    let mut sum = 0;
    for _ in 0..times {
        sum += work().await;
    }
    sum
}

/// A task repeats `batch`, which does as many operations as the size that it is given.
fn batches<F>(setting: Setting, batch: fn(usize) -> F) -> Workload
where
    F: Future<Output = usize> + Send + 'static,
{
    let (rounds, size) = (rounds(setting), setting.size);
    in_task(setting, rounds * size, move || {
        repeat(rounds, move || batch(size))
    })
}

/// Each of the setting's tasks repeats `step` on what `share` has made.
fn steps<S, F>(setting: Setting, share: fn(usize) -> S, step: fn(Arc<S>) -> F) -> Workload
where
    S: Send + Sync + 'static,
    F: Future<Output = ()> + Send + 'static,
{
    let (rounds, size) = (rounds(setting), setting.size);
    in_task(setting, rounds * size, move || async move {
        let shared = Arc::new(share(size));
        let task = || {
            let shared = shared.clone();
            async move {
                for _ in 0..rounds {
                    step(shared.clone()).await;
                }
                rounds
            }
        };
        crowd(size, task).await
    })
}

/// As `steps`, with nothing to share.
fn lone_steps<F>(setting: Setting, step: impl Fn() -> F + Copy + Send + 'static) -> Workload
where
    F: Future<Output = ()> + Send + 'static,
{
    let (rounds, size) = (rounds(setting), setting.size);
    let task = move || async move {
        for _ in 0..rounds {
            step().await;
        }
        rounds
    };
    in_task(setting, rounds * size, move || crowd(size, task))
}

fn spawn(setting: Setting) -> Workload {
    batches(setting, |size| crowd(size, || async { 1 }))
}

fn spawn_big(setting: Setting) -> Workload {
    let big = || {
        let data = black_box([1_u8; 2000]);
        async move { black_box(&data)[7].into() }
    };
    let (rounds, size) = (rounds(setting), setting.size);
    in_task(setting, rounds * size, move || {
        repeat(rounds, move || crowd(size, big))
    })
}

fn spawn_in_main(setting: Setting) -> Workload {
    // A lone task costs two changes of thread.
    let (rounds, size) = (rounds(setting).min(200), setting.size);
    in_main(setting, rounds * size, move || {
        repeat(rounds, move || crowd(size, || async { 1 }))
    })
}

fn spawn_in_thread(setting: Setting) -> Workload {
    let runtime = start(setting);
    Workload::new(setting.size, move || {
        let handles = Vec::from_iter((0..setting.size).map(|_| runtime.spawn(async { 1 })));
        let join = async {
            let mut sum = 0;
            for handle in handles {
                sum += handle.await.expect("it ends");
            }
            sum
        };
        assert_eq!(runtime.block_on(join), setting.size);
    })
}

fn spawn_chain(setting: Setting) -> Workload {
    fn link(done: usize, last: oneshot::Sender<usize>) {
        if done == OPERATIONS {
            return last.send(done).expect("the first listens");
        }
        task::spawn(async move { link(done + 1, last) });
    }

    in_task(setting, OPERATIONS, || async {
        let (last, done) = oneshot::channel();
        link(0, last);
        done.await.expect("the last sends")
    })
}

fn spawn_tree(setting: Setting) -> Workload {
    fn node(levels: u32) -> task::JoinHandle<usize> {
        task::spawn(async move {
            if levels == 1 {
                return 1;
            }
            let (left, right) = (node(levels - 1), node(levels - 1));
            1 + left.await.expect("it ends") + right.await.expect("it ends")
        })
    }

    in_task(setting, 10 * 1023, || {
        repeat(10, || async { node(10).await.expect("it ends") })
    })
}

fn join_set(setting: Setting) -> Workload {
    batches(setting, |size| async move {
        let mut set = task::JoinSet::from_iter((0..size).map(|_| async { 1 }));
        let mut sum = 0;
        while let Some(one) = set.join_next().await {
            sum += one.expect("it ends");
        }
        sum
    })
}

fn unordered(setting: Setting) -> Workload {
    batches(setting, |size| {
        FuturesUnordered::from_iter((0..size).map(|_| task::spawn(async {}))).count()
    })
}

fn abort(setting: Setting) -> Workload {
    batches(setting, |size| async move {
        let handles = Vec::from_iter((0..size).map(|_| task::spawn(pending::<()>())));
        wake_self().await;
        handles.iter().for_each(task::JoinHandle::abort);
        let mut cancelled = 0;
        for handle in handles {
            cancelled += usize::from(handle.await.is_err_and(|error| error.is_cancelled()));
        }
        cancelled
    })
}

fn blocking(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting).min(100), setting.size);
    let batch = move || sum((0..size).map(|_| task::spawn_blocking(|| 1)).collect());
    in_task(setting, rounds * size, move || repeat(rounds, batch))
}

fn in_place(setting: Setting) -> Workload {
    in_task(setting, 200, || {
        repeat(200, || async {
            wake_self().await;
            task::block_in_place(|| 1)
        })
    })
}

fn local_spawn(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting), setting.size);
    let one = Rc::new(1);
    in_set(setting, rounds * size, move || {
        let one = one.clone();
        repeat(rounds, move || {
            let spawn = |one: Rc<usize>| task::spawn_local(async move { *one });
            sum(std::iter::repeat_n(one.clone(), size).map(spawn).collect())
        })
    })
}

fn local_ping_pong(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting), setting.size);
    in_set(setting, rounds * size, move || async move {
        let pair = |_| {
            let (pinger, partner) = pair(rounds);
            task::spawn_local(partner);
            task::spawn_local(pinger)
        };
        sum((0..size).map(pair).collect()).await
    })
}

fn local_yield(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting), setting.size);
    let step = || async {
        task::yield_now().await;
        1
    };
    in_set(setting, rounds * size, move || async move {
        let spawn = |_| task::spawn_local(repeat(rounds, step));
        sum((0..size).map(spawn).collect()).await
    })
}

fn yield_now(setting: Setting) -> Workload {
    lone_steps(setting, task::yield_now)
}

fn tokio_yield(setting: Setting) -> Workload {
    lone_steps(setting, tokio::task::yield_now)
}

fn self_wake(setting: Setting) -> Workload {
    lone_steps(setting, wake_self)
}

/// Two futures that exchange `rounds` messages. The first counts them.
fn pair(rounds: usize) -> (impl Future<Output = usize>, impl Future<Output = ()>) {
    let ((ping, mut pings), (pong, mut pongs)) = (mpsc::channel(1), mpsc::channel(1));
    let pinger = async move {
        let mut count = 0;
        while count < rounds {
            ping.send(count).await.expect("the partner listens");
            count = pongs.recv().await.expect("the partner answers");
        }
        count
    };
    let partner = async move {
        while let Some(count) = pings.recv().await {
            pong.send(count + 1).await.expect("the pinger listens");
        }
    };
    (pinger, partner)
}

fn ping_pong(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting), setting.size);
    in_task(setting, rounds * size, move || async move {
        let pinger = || {
            let (pinger, partner) = pair(rounds);
            task::spawn(partner);
            pinger
        };
        crowd(size, pinger).await
    })
}

type Calls = mpsc::Sender<oneshot::Sender<()>>;

fn new_actor() -> (Calls, impl Future<Output = ()>) {
    let (calls, mut inbox): (Calls, _) = mpsc::channel(32);
    let serve = async move {
        while let Some(answer) = inbox.recv().await {
            answer.send(()).expect("the caller listens");
        }
    };
    (calls, serve)
}

async fn call(calls: Arc<Calls>) {
    let (answer, answered) = oneshot::channel();
    calls.send(answer).await.expect("the actor listens");
    answered.await.expect("the actor answers");
}

fn actor(setting: Setting) -> Workload {
    let start = |_| {
        let (calls, serve) = new_actor();
        task::spawn(serve);
        calls
    };
    steps(setting, start, call)
}

fn tokio_actor(setting: Setting) -> Workload {
    let start = |_| {
        let (calls, serve) = new_actor();
        tokio::spawn(serve);
        calls
    };
    steps(setting, start, call)
}

async fn count(mut receiver: mpsc::Receiver<()>) -> usize {
    let mut count = 0;
    while receiver.recv().await.is_some() {
        count += 1;
    }
    count
}

fn fan_in(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting), setting.size);
    in_task(setting, rounds * size, move || async move {
        let (sender, receiver) = mpsc::channel(16);
        for sender in vec![sender; size] {
            task::spawn(async move {
                for _ in 0..rounds {
                    sender.send(()).await.expect("the receiver listens");
                }
            });
        }
        count(receiver).await
    })
}

fn from_thread(setting: Setting) -> Workload {
    let messages = (200 * setting.size).min(OPERATIONS);
    in_task(setting, messages, move || {
        let (sender, receiver) = mpsc::channel(setting.size);
        thread::spawn(move || (0..messages).try_for_each(|_| sender.blocking_send(())));
        count(receiver)
    })
}

fn broadcast(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting), setting.size);
    in_task(setting, rounds * size, move || async move {
        let sender = broadcast::Sender::new(rounds);
        let receivers = spawn_all(size, || {
            let mut receiver = sender.subscribe();
            async move {
                let mut count = 0;
                while receiver.recv().await.is_ok() {
                    count += 1;
                }
                count
            }
        });
        for _ in 0..rounds {
            sender.send(()).expect("the receivers listen");
            task::yield_now().await;
        }
        drop(sender);
        sum(receivers).await
    })
}

fn watch(setting: Setting) -> Workload {
    let (rounds, size) = (rounds(setting), setting.size);
    in_task(setting, rounds * size, move || async move {
        let (sender, seen) = (watch::Sender::new(0), Arc::new(Notify::new()));
        let left = Arc::new(AtomicUsize::new(0));
        let receivers = spawn_all(size, || {
            let (mut receiver, seen, left) = (sender.subscribe(), seen.clone(), left.clone());
            async move {
                let mut count = 0;
                while receiver.changed().await.is_ok() {
                    count += 1;
                    if left.fetch_sub(1, AcqRel) == 1 {
                        seen.notify_one();
                    }
                }
                count
            }
        });
        for round in 0..rounds {
            left.store(size, Release);
            sender.send_replace(round);
            seen.notified().await;
        }
        drop(sender);
        sum(receivers).await
    })
}

fn semaphore(setting: Setting) -> Workload {
    let hold = |permits: Arc<Semaphore>| async move {
        let _permit = permits.acquire().await.expect("it is open");
        task::yield_now().await;
    };
    steps(setting, |_| Semaphore::new(4), hold)
}

fn mutex(setting: Setting) -> Workload {
    let hold = |mutex: Arc<Mutex<()>>| async move {
        let _guard = mutex.lock().await;
        wake_self().await;
    };
    steps(setting, |_| Mutex::new(()), hold)
}

fn barrier(setting: Setting) -> Workload {
    steps(
        setting,
        Barrier::new,
        |it| async move { _ = it.wait().await },
    )
}

fn sleep(setting: Setting) -> Workload {
    let sleep = || async {
        tokio::time::sleep(Duration::from_millis(1)).await;
        1
    };
    in_task(setting, setting.size, move || crowd(setting.size, sleep))
}

task_local! {
    static ONE: usize;
    static OTHER: u8;
}

fn read_task_local(setting: Setting) -> Workload {
    #[inline(never)]
    fn read() -> usize {
        black_box(ONE.get())
    }

    let reads = || async { (0..10 * OPERATIONS).map(|_| read()).sum() };
    in_task(setting, 10 * OPERATIONS, move || {
        ONE.scope(1, OTHER.scope(0, reads()))
    })
}

fn task_local_scope(setting: Setting) -> Workload {
    lone_steps(setting, || ONE.scope(1, wake_self()))
}

fn block_on(setting: Setting) -> Workload {
    let runtime = start(setting);
    Workload::new(1000, move || {
        let sum: usize = (0..1000).map(|_| runtime.block_on(async { 1 })).sum();
        assert_eq!(sum, 1000);
    })
}

fn round_trip(setting: Setting) -> Workload {
    let runtime = start(setting);
    Workload::new(100, move || {
        let trip = |_| runtime.block_on(runtime.spawn(async {})).is_ok();
        assert!((0..100).all(trip));
    })
}

fn enter(setting: Setting) -> Workload {
    let runtime = start(setting);
    Workload::new(1000, move || {
        for _ in 0..1000 {
            let _current = runtime.handle().enter();
            assert_eq!(runtime::Handle::current().id(), runtime.handle().id());
        }
    })
}

fn build(setting: Setting) -> Workload {
    Workload::new(1, move || assert!(start(setting).block_on(async { true })))
}

fn shutdown(setting: Setting) -> Workload {
    Workload::new(setting.size, move || {
        let (runtime, held) = (start(setting), Arc::new(()));
        for held in vec![held.clone(); setting.size] {
            runtime.spawn(async move {
                let _held = held;
                pending::<()>().await;
            });
        }
        runtime.block_on(task::yield_now());
        drop(runtime);
        assert_eq!(Arc::strong_count(&held), 1);
    })
}

#[allow(dead_code, reason = "only the two sides under plain tokio use it")]
pub(in super::super) fn memory_of_short_threads(params: Params) -> [f64; 1] {
    let runtime = start(Setting {
        flavour: Flavour::OnTokio,
        workers: params.workers,
        size: 1,
    });
    let spawn = || {
        let _current = runtime.enter();
        task::spawn(pending::<()>())
    };
    let in_thread = |_| thread::scope(|scope| scope.spawn(spawn).join());
    let _handles = Vec::from_iter((0..params.scaled(10_000)).map(in_thread));
    [process::resident_bytes()]
}
