//! tokio's own tasks and functions behave as they do on tokio, whatever has run before.

use std::collections::HashSet;
use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;

use dunlin::runtime::{Builder, Handle, Runtime, worker_index};
use dunlin::task::{spawn_pinned, yield_now};
use futures_util::future::join_all;
use tokio::runtime::RuntimeFlavor;
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::places::{everywhere, pooled};
use crate::stalls::compute;
use crate::support::{DEADLINE, eventually, isolated};
use crate::{block_in_task, block_in_tokio_task, gate, millis, run, runtime, tokio_of};

#[test]
fn all_work_has_one_multi_threaded_tokio_from_its_first_poll() {
    let current = || tokio::runtime::Handle::current();
    for runtime in [runtime(1), runtime(3), pooled(1), pooled(3)] {
        let tokio = runtime.block_on(async { current() });
        assert_eq!(tokio.runtime_flavor(), RuntimeFlavor::MultiThread);
        let entered = tokio_of(&runtime);
        let others = run(&runtime, async move {
            // SAFETY: the thread does not suspend.
            let green = unsafe { dunlin::green::spawn(current) };
            [
                current(),
                entered,
                green.await.unwrap(),
                (spawn_pinned(move || async move { current() }).await).unwrap(),
                dunlin::task::spawn_blocking(current).await.unwrap(),
                (tokio::spawn(async move { block_in_place(current) }).await).unwrap(),
            ]
        });
        assert_eq!(others.map(|it| it.id()), [tokio.id(); 6]);
    }
}

#[test]
fn the_first_spawn_from_anywhere_can_block_in_place() {
    everywhere(|_| async {
        let block_on = || Handle::current().block_on(async { 2 });
        let tokios = tokio::spawn(async { block_in_place(|| 1) });
        let ours = tokio::spawn(async move { dunlin::task::block_in_place(block_on) });
        assert_eq!((tokios.await.unwrap(), ours.await.unwrap()), (1, 2));
    });
}

#[test]
fn a_task_and_the_tokio_task_that_it_awaits_share_a_thread() {
    let runtime = runtime(2);
    let shares = || async {
        let theirs = tokio::spawn(async { thread::current().id() }).await;
        theirs.unwrap() == thread::current().id()
    };
    eventually(|| run(&runtime, shares()));
}

#[test]
fn under_tokio_pool_a_worker_is_one_thread() {
    let runtime = pooled(1);
    let visit = || async {
        let theirs = tokio::spawn(async { thread::current().id() }).await;
        assert_ne!(theirs.unwrap(), thread::current().id());
        thread::current().id()
    };
    let home = run(&runtime, async move { spawn_pinned(visit).await }).unwrap();
    // On a loaded machine, a backup may step in.
    eventually(|| (0..20).all(|_| run(&runtime, visit()) == home));
}

#[dunlin::test(tokio_pool = true, worker_threads = 1)]
async fn the_attribute_can_turn_tokio_pool_on() {
    let is_on_core = dunlin::spawn(async { tokio::runtime::worker_index().is_some() });
    assert!(!is_on_core.await.unwrap());
}

#[dunlin::test(tokio_pool = false)]
async fn the_attribute_can_leave_tokio_pool_off() {
    let is_on_core = dunlin::spawn(async { tokio::runtime::worker_index().is_some() });
    assert!(is_on_core.await.unwrap());
}

#[test]
fn consumers_in_tokios_join_set_compute_on_every_core() {
    const WORKERS: usize = 3;
    let (computing, has_met) = (Arc::new(AtomicUsize::new(0)), Arc::<AtomicBool>::default());
    let consumer = || {
        let (computing, has_met) = (computing.clone(), has_met.clone());
        async move {
            while !has_met.load(SeqCst) {
                has_met.fetch_or(computing.fetch_add(1, SeqCst) + 1 == WORKERS, SeqCst);
                compute(millis(1));
                computing.fetch_sub(1, SeqCst);
                tokio::task::yield_now().await;
            }
        }
    };
    isolated(|| {
        runtime(WORKERS).block_on(async {
            let consumers = tokio::task::JoinSet::from_iter((0..8).map(|_| consumer()));
            consumers.join_all().await;
        });
    });
}

#[test]
fn tasks_of_both_kinds_together_use_as_many_threads_as_there_are_workers() {
    let (polling, counts) = (Arc::new(AtomicUsize::new(0)), Arc::new(Mutex::new(vec![])));
    let work = || {
        let (polling, counts) = (polling.clone(), counts.clone());
        async move {
            for _ in 0..200 {
                (counts.lock().unwrap()).push(polling.fetch_add(1, SeqCst) + 1);
                compute(millis(1) / 10);
                polling.fetch_sub(1, SeqCst);
                yield_now().await;
            }
        }
    };
    let runtime = runtime(2);
    // A loaded machine may make a thread seem stuck, which frees a spare core.
    eventually(|| {
        runtime.block_on(async {
            let ours = join_all((0..4).map(|_| dunlin::spawn(work())));
            tokio::join!(ours, join_all((0..4).map(|_| tokio::spawn(work()))));
        });
        counts.lock().unwrap().drain(..).max() == Some(2)
    });
}

#[test]
fn neither_kind_of_task_starves_the_other() {
    let spin = || async {
        loop {
            yield_now().await;
        }
    };
    let turns = || async {
        for _ in 0..100 {
            sleep(millis(0)).await;
            yield_now().await;
        }
    };
    let runtime = runtime(1);
    for _ in 0..50 {
        runtime.spawn(spin());
        tokio_of(&runtime).spawn(spin());
    }
    run(&runtime, turns());
    run(&runtime, async move { tokio::spawn(turns()).await }).unwrap();
}

#[test]
fn tokios_tasks_cannot_spawn_faster_than_the_children_end() {
    const PARENTS: usize = 20;
    let most_alive = |runtime: Runtime| {
        let (live, most) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
        let parent = || {
            let (live, most) = (live.clone(), most.clone());
            tokio::spawn(async move {
                for _ in 0..100 {
                    for live in vec![live.clone(); 8] {
                        most.fetch_max(live.fetch_add(1, SeqCst), SeqCst);
                        dunlin::spawn(async move {
                            compute(millis(1) / 50);
                            live.fetch_sub(1, SeqCst);
                        });
                    }
                    tokio::task::yield_now().await;
                }
            })
        };
        runtime.block_on(async { join_all((0..PARENTS).map(|_| parent())).await });
        most.load(SeqCst)
    };
    let limit = 20 * 8 * PARENTS;
    assert!(most_alive(Builder::new_current_thread().build().unwrap()) < limit);
    // On a loaded machine, a rescue may give the parents a thread of their own.
    eventually(|| most_alive(runtime(1)) < limit);
}

#[test]
fn a_task_that_has_spent_its_budget_does_not_wait_for_the_next_to_stop_blocking() {
    for earlier in 0..8 {
        run(&runtime(1), async move {
            let (report, reported) = mpsc::channel();
            (0..earlier).for_each(|_| drop(dunlin::spawn(async {})));
            dunlin::spawn(async move {
                for _ in 0..200 {
                    tokio::task::consume_budget().await;
                }
                report.send(())
            });
            let blocked = dunlin::spawn(async move { reported.recv_timeout(DEADLINE) });
            blocked.await.unwrap().unwrap();
        });
    }
}

#[test]
fn a_task_yields_for_a_free_mutex_after_tokios_block_in_place() {
    let (runtime, (loops, is_looping)) = (runtime(1), oneshot::channel());
    let task = runtime.spawn(async {
        let mutex = tokio::sync::Mutex::new(());
        block_in_place(|| loops.send(()).unwrap());
        loop {
            drop(mutex.lock().await);
        }
    });
    is_looping.blocking_recv().unwrap();
    task.abort();
    eventually(|| task.is_finished());
}

#[test]
fn many_tasks_meet_inside_tokios_block_in_place() {
    const TASKS: usize = 64;
    isolated(|| {
        for runtime in [runtime(1), runtime(2)] {
            let barrier = Arc::new(Barrier::new(TASKS));
            let meet = |barrier: Arc<Barrier>| {
                runtime.spawn(async move { block_in_place(|| barrier.wait().is_leader()) })
            };
            let tasks = join_all(vec![barrier; TASKS].into_iter().map(meet));
            let leaders = runtime.block_on(tasks).into_iter().flatten();
            assert_eq!(leaders.filter(|&it| it).count(), 1);
        }
    });
}

#[test]
fn blocking_jobs_share_one_limit_on_threads() {
    const LIMIT: usize = 512;
    isolated(|| {
        let (runtime, open) = (runtime(64), Arc::new(std::sync::RwLock::new(())));
        let (closed, threads) = (open.write(), Arc::new(Mutex::new(HashSet::new())));
        let spawn = |_| {
            let (open, threads) = (open.clone(), threads.clone());
            let job = move || {
                threads.lock().unwrap().insert(thread::current().id());
                drop(open.read());
            };
            runtime.spawn(async { tokio::task::spawn_blocking(job).await })
        };
        let tasks = join_all((0..4000).map(spawn));
        eventually(|| threads.lock().unwrap().len() >= LIMIT);
        drop(closed);
        runtime.block_on(tasks);
        assert_eq!(threads.lock().unwrap().len(), LIMIT);
    });
}

#[test]
fn an_interval_from_before_the_first_spawn_never_panics_at_the_exit() {
    let stderr = isolated(|| {
        for _ in 0..100 {
            runtime(2).block_on(async {
                let mut interval = tokio::time::interval(millis(1) / 10);
                tokio::spawn(pending::<()>());
                yield_now().await;
                tokio::spawn(async move {
                    loop {
                        interval.tick().await;
                    }
                });
                sleep(millis(2)).await;
            });
        }
    });
    assert_eq!(stderr, "");
}

#[test]
fn rust_min_stack_sizes_every_thread() {
    async fn use_4_mib() {
        std::hint::black_box(&mut [0_u8; 4 << 20]);
    }

    isolated(|| {
        // SAFETY: this process has no other thread that uses the environment.
        unsafe { std::env::set_var("RUST_MIN_STACK", (16 << 20).to_string()) };
        run(&runtime(2), async {
            dunlin::spawn(use_4_mib()).await.unwrap();
            tokio::spawn(use_4_mib()).await.unwrap();
            spawn_pinned(use_4_mib).await.unwrap();
        });
    });
}

#[test]
fn busy_tokio_tasks_show_in_metrics_and_dumps() {
    let runtime = runtime(2);
    for _ in 0..50 {
        tokio_of(&runtime).spawn(async {
            loop {
                compute(millis(1));
                tokio::task::yield_now().await;
            }
        });
    }
    let busy = || Vec::from_iter(runtime.metrics().workers().iter().map(|it| it.busy));
    eventually(|| busy().iter().all(|&it| it > millis(100)));
    eventually(|| runtime.metrics().num_tokio_tasks() == 50);
    let dump = runtime.handle().dump().to_string();
    let lines = dump.lines().filter(|it| it.starts_with("worker "));
    assert_eq!(
        lines.filter(|it| it.contains("tokio's tasks")).count(),
        2,
        "{dump}"
    );
}

/// On tokio, the woken task would be polled before the thread took another.
#[test]
fn a_tokio_task_that_one_task_wakes_does_not_wait_for_the_next_to_stop_blocking() {
    for earlier in 0..8 {
        let runtime = runtime(1);
        let ((wake, woken), (report, reported)) = (oneshot::channel(), mpsc::channel());
        run(&runtime, async move {
            tokio::spawn(async move { report.send(woken.await) });
            sleep(millis(1)).await;
            (0..earlier).for_each(|_| drop(dunlin::spawn(async {})));
            dunlin::spawn(async { wake.send(()) });
            let blocked = dunlin::spawn(async move { reported.recv_timeout(DEADLINE) });
            dunlin::spawn(async {});
            blocked.await.unwrap().unwrap().unwrap();
        });
    }
}

#[test]
fn timers_and_both_kinds_of_task_are_served_while_every_core_is_blocked() {
    for block in [block_in_task, block_in_tokio_task] {
        let runtime = runtime(2);
        // The second round needs the spare cores again.
        for _ in 0..2 {
            let _latches = [(); 5].map(|()| block(&runtime));
            run(&runtime, async {
                sleep(millis(1)).await;
                tokio::spawn(sleep(millis(1))).await.unwrap();
                dunlin::spawn(sleep(millis(1))).await.unwrap();
            });
        }
    }
}

#[test]
fn a_tokio_task_can_spawn_on_dunlin_and_block_on_it() {
    let body = || async {
        assert_eq!(worker_index(), None);
        let on_worker = dunlin::spawn(async { worker_index() });
        assert!(on_worker.await.unwrap().is_some());
        assert_eq!(dunlin::task::spawn_blocking(|| 7).await.unwrap(), 7);
        let both = async { tokio::spawn(dunlin::spawn(async { 7 })).await };
        let both = dunlin::task::block_in_place(|| Handle::current().block_on(both));
        assert_eq!(both.unwrap().unwrap(), 7);
    };
    for runtime in [runtime(1), runtime(2), pooled(1)] {
        run(&runtime, async move { tokio::spawn(body()).await }).unwrap();
    }
}

#[test]
fn a_tokio_task_forks_onto_the_workers() {
    isolated(|| {
        run(&runtime(2), async {
            let barrier = Arc::new(Barrier::new(2));
            let meet = move || {
                let barrier = barrier.clone();
                async move { (barrier.wait(), worker_index()).1 }
            };
            let fork = tokio::spawn(async move { dunlin::fork::join(meet(), meet()).await });
            let (first, second) = fork.await.unwrap();
            assert!(first.or(second).is_some());
        });
    });
}

#[test]
fn tokios_threads_get_the_name_the_stack_size_and_the_hooks() {
    let (events, log) = mpsc::channel();
    let note = |event| {
        let events = events.clone();
        move || {
            let has_runtime = Handle::try_current().is_ok();
            _ = events.send((thread::current().id(), event, has_runtime));
        }
    };
    let mut builder = Builder::new();
    builder.worker_threads(2).thread_name("named");
    builder.on_thread_start(note("start"));
    builder.on_thread_stop(note("stop"));
    let runtime = builder.thread_stack_size(16 << 20).build().unwrap();
    let note_task = note("task");
    let thread = run(&runtime, async {
        let task = tokio::spawn(async move {
            std::hint::black_box(&mut [0_u8; 4 << 20]);
            note_task();
            thread::current()
        });
        task.await.unwrap()
    });
    drop(runtime);

    assert_eq!(thread.name(), Some("named"));
    let own = log.try_iter().filter(|event| event.0 == thread.id());
    let own: Vec<_> = own.map(|(_, event, has_it)| (event, has_it)).collect();
    assert_eq!(own, [("start", true), ("task", true), ("stop", true)]);
}

#[test]
fn the_drivers_are_served_while_one_of_tokios_tasks_blocks() {
    let runtime = runtime(2);
    let tokio = tokio_of(&runtime);
    for _ in 0..8 {
        let (gate, latch) = gate();
        // The timer has it run on the thread that holds the drivers, while the other sleeps.
        let task = tokio.spawn(async {
            sleep(millis(20)).await;
            gate.block();
        });
        latch.await_arrival();
        // A dunlin task would end the monitor's doze, so this waits with no worker's help.
        let ((ring, rung), tokio) = (mpsc::channel(), tokio.clone());
        thread::spawn(move || {
            tokio.block_on(async { sleep(millis(1)).await });
            ring.send(())
        });
        rung.recv_timeout(DEADLINE).expect("the drivers are frozen");
        assert!(!task.is_finished());
    }
}
