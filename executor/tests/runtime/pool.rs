//! Who gets the pool for tokio's tasks, and when, and what works in it.

use std::future::pending;
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use dunlin::runtime::{Builder, Handle, worker_index};
use dunlin::task::{migrate_to, spawn_pinned, yield_now};
use tokio::task::block_in_place;
use tokio::time::sleep;

use crate::places::{get_pool, has_pool, pooled};
use crate::support::{DEADLINE, eventually, isolated};
use crate::{block_worker, gate, millis, run, runtime};

/// A task that is one of many from the same line. Returns whether it began with the pool.
fn serve_one(runtime: &Handle, spawns: bool) -> bool {
    let task = runtime.spawn(async move {
        if spawns {
            tokio::spawn(pending::<()>());
        }
        has_pool()
    });
    runtime.block_on(task).unwrap()
}

#[test]
fn work_gets_the_pool_from_the_poll_after_its_first_spawn() {
    let story = || async {
        assert!(!has_pool());
        let first = tokio::spawn(pending::<()>());
        assert!(!has_pool());
        yield_now().await;
        assert!(has_pool());
        tokio::spawn(async { block_in_place(|| ()) }).await.unwrap();
        first.abort();
    };
    runtime(2).block_on(story());
    run(&runtime(2), story());
    run(&runtime(2), async move { spawn_pinned(story).await }).unwrap();
    run(&runtime(2), async move {
        // SAFETY: the thread holds nothing of a thread-local's across a suspension.
        unsafe { dunlin::green::spawn_migrating(move || dunlin::green::wait(story())) }.await
    })
    .unwrap();

    let runtime = runtime(2);
    let _stalled = [block_worker(&runtime, 0), block_worker(&runtime, 1)];
    run(&runtime, story());
}

#[test]
fn work_keeps_the_pool_on_every_worker() {
    run(&runtime(3), async {
        get_pool().await;
        for worker in 0..3 {
            migrate_to(worker).await;
            assert!(has_pool());
        }
    });
}

#[test]
fn the_pool_goes_to_all_work_from_the_same_line_and_to_no_other() {
    let runtime = runtime(2);
    assert!(!serve_one(runtime.handle(), false));
    assert!(!serve_one(runtime.handle(), true));
    for _ in 0..10 {
        assert!(serve_one(runtime.handle(), false));
        assert!(!run(&runtime, async { has_pool() }));
    }
}

#[test]
fn a_child_task_does_not_inherit_the_pool() {
    run(&runtime(2), async {
        get_pool().await;
        assert!(!dunlin::spawn(async { has_pool() }).await.unwrap());
    });
}

#[test]
fn a_blocking_job_that_spawns_gives_the_pool_to_the_next_from_its_line() {
    let runtime = runtime(2);
    let job = || {
        let job = runtime.spawn_blocking(|| (tokio::spawn(pending::<()>()), has_pool()).1);
        runtime.block_on(job).unwrap()
    };
    assert!(!job());
    // The spawn is noted just after the job has given its result.
    eventually(job);
}

#[test]
fn an_accept_loop_that_stayed_on_a_reactor_sends_its_handlers_to_the_pool() {
    let runtime = runtime(2);
    let (connect, mut connections) = tokio::sync::mpsc::unbounded_channel::<mpsc::Sender<bool>>();
    run(&runtime, async {
        tokio::spawn(async move {
            while let Some(reply) = connections.recv().await {
                tokio::spawn(async move {
                    let may_block = std::panic::catch_unwind(|| block_in_place(|| ())).is_ok();
                    reply.send(may_block).unwrap();
                    pending::<()>().await;
                });
            }
        });
    });
    let handler_may_block = || {
        let (reply, replied) = mpsc::channel();
        connect.send(reply).unwrap();
        replied.recv_timeout(DEADLINE).unwrap()
    };
    eventually(handler_may_block);
    assert!((0..10).all(|_| handler_may_block()));
}

#[test]
fn children_that_keep_a_reactor_busy_and_never_wait_get_to_the_pool() {
    let child = || async {
        crate::stalls::compute(millis(1));
        worker_index()
    };
    let parent = async move {
        while tokio::spawn(child()).await.unwrap().is_some() {
            sleep(millis(1)).await;
        }
    };
    run(&runtime(2), async { tokio::spawn(parent).await }).unwrap();
}

#[test]
fn one_worker_stays_on_its_reactor() {
    let stays = || async {
        for _ in 0..3 {
            tokio::spawn(pending::<()>());
            assert!(!tokio::spawn(async { has_pool() }).await.unwrap());
            assert!(!has_pool());
        }
    };
    run(&runtime(1), stays());
    runtime(1).block_on(stays());
}

#[test]
fn under_tokio_pool_all_work_has_one_runtime_from_its_first_poll() {
    let current = || tokio::runtime::Handle::current();
    for workers in [1, 3] {
        let runtime = pooled(workers);
        let pool = runtime.block_on(async { current() });
        assert_eq!(pool.metrics().num_workers(), workers);
        let entered = (runtime.enter(), current()).1;
        let others = run(&runtime, async move {
            // SAFETY: the thread does not suspend.
            let green = unsafe { dunlin::green::spawn(current) };
            [
                current(),
                entered,
                green.await.unwrap(),
                spawn_pinned(move || async move { current() })
                    .await
                    .unwrap(),
                dunlin::task::spawn_blocking(current).await.unwrap(),
                (tokio::spawn(async move { block_in_place(current) }).await).unwrap(),
            ]
        });
        assert_eq!(others.map(|it| it.id()), [pool.id(); 6]);
    }
}

#[dunlin::test(tokio_pool = true, worker_threads = 1)]
async fn the_attribute_can_turn_tokio_pool_on() {
    assert!(has_pool());
}

#[dunlin::test(tokio_pool = false)]
async fn the_attribute_can_leave_tokio_pool_off() {
    assert!(!has_pool());
}

#[test]
fn the_pools_tasks_run_side_by_side_on_as_many_threads_as_there_are_workers() {
    let fan_out = async {
        get_pool().await;
        let barrier = Arc::new(Barrier::new(3));
        let meet = |barrier: Arc<Barrier>| tokio::spawn(async move { barrier.wait() });
        for task in [(); 3].map(|()| meet(barrier.clone())) {
            task.await.unwrap();
        }
    };
    isolated(|| run(&runtime(3), fan_out));
}

#[test]
fn a_pool_task_can_spawn_on_dunlin_and_block_on_it() {
    let in_pool = || async {
        assert_eq!(worker_index(), None);
        let on_worker = dunlin::spawn(async { worker_index() });
        assert!(on_worker.await.unwrap().is_some());
        assert_eq!(dunlin::task::spawn_blocking(|| 7).await.unwrap(), 7);
        let spawn_again = async { tokio::spawn(async { has_pool() }).await.unwrap() };
        assert!(dunlin::task::block_in_place(|| {
            Handle::current().block_on(spawn_again)
        }));
        let runtime = Handle::current();
        let _entered = runtime.enter();
        assert!(has_pool());
    };
    run(&runtime(2), async move {
        get_pool().await;
        tokio::spawn(in_pool()).await.unwrap();
    });
    run(&pooled(1), async move { tokio::spawn(in_pool()).await }).unwrap();
}

#[test]
fn a_pool_task_forks_onto_the_workers() {
    isolated(|| {
        run(&pooled(2), async {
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
fn the_pools_threads_get_the_name_the_stack_size_and_the_hooks() {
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
        get_pool().await;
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
fn the_pools_drivers_are_served_while_one_of_its_tasks_blocks() {
    let runtime = pooled(2);
    let pool = runtime.block_on(async { tokio::runtime::Handle::current() });
    for _ in 0..8 {
        let (gate, latch) = gate();
        // The timer has it run on the thread that holds the drivers, while the other sleeps.
        let task = pool.spawn(async {
            sleep(millis(20)).await;
            gate.block();
        });
        latch.await_arrival();
        // A dunlin task would end the monitor's doze, so this waits with no worker's help.
        let ((ring, rung), pool) = (mpsc::channel(), pool.clone());
        thread::spawn(move || {
            pool.block_on(async { sleep(millis(1)).await });
            ring.send(())
        });
        rung.recv_timeout(DEADLINE).expect("the pool is frozen");
        assert!(!task.is_finished());
    }
}

#[test]
fn a_pool_task_that_blocks_holds_up_no_worker() {
    let (runtime, (gate, latch)) = (runtime(2), gate());
    run(&runtime, async {
        get_pool().await;
        tokio::spawn(async { gate.block() });
    });
    latch.await_arrival();
    for worker in 0..2 {
        let task = runtime.spawn(async move {
            migrate_to(worker).await;
            sleep(millis(1)).await;
        });
        eventually(|| task.is_finished());
    }
}
