//! Spawning, joining, aborting and panicking.

use std::collections::HashSet;
use std::future::{pending, poll_fn};
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::{hint, thread};

use dunlin::runtime::{Builder, Handle};
use dunlin::task::{self, yield_now};

use crate::support::{DEADLINE, Drops, OnDrop, eventually, panic_message};
use crate::{gate, run, runtime};

#[test]
fn every_result_arrives_when_the_queues_overflow() {
    let sum = run(&runtime(3), async {
        let spawn = |n: u64| {
            dunlin::spawn(async move {
                yield_now().await;
                n
            })
        };
        let mut sum = 0;
        for task in (0..20_000).map(spawn).collect::<Vec<_>>() {
            sum += task.await.unwrap();
        }
        sum
    });
    assert_eq!(sum, (0..20_000).sum::<u64>());
}

#[test]
fn futures_and_outputs_of_any_size_and_alignment_are_intact() {
    #[derive(Clone, Copy)]
    #[repr(align(4096))]
    struct Page(u8);

    async fn check<T: Copy + Send + 'static, const N: usize>(aligned: T) {
        let spawn = |fill: u8| {
            let (aligned, bytes) = (aligned, [fill; N]);
            dunlin::spawn(async move {
                let address = hint::black_box(&raw const aligned);
                assert!(address.is_aligned());
                (aligned, bytes)
            })
        };
        for (fill, task) in (0..40)
            .map(spawn)
            .collect::<Vec<_>>()
            .into_iter()
            .enumerate()
        {
            assert_eq!(task.await.unwrap().1, [fill as u8; N]);
        }
    }

    run(&runtime(2), async {
        Box::pin(check::<(), 0>(())).await;
        Box::pin(check::<u8, 9>(1)).await;
        Box::pin(check::<u128, 71>(1)).await;
        Box::pin(check::<u128, 1001>(1)).await;
        Box::pin(check::<u64, 8100>(1)).await;
        Box::pin(check::<u8, 20_000>(1)).await;
        Box::pin(check::<Page, 3>(Page(Page(1).0))).await;
    });
}

#[test]
fn a_panic_reaches_the_joiner_and_harms_no_other_task() {
    let runtime = runtime(1);
    let bystander = runtime.spawn(async {
        yield_now().await;
        7
    });
    let task = runtime.spawn(async { panic!("boom") });
    let id = task.id();
    let error = runtime.block_on(task).unwrap_err();
    assert!(error.is_panic() && !error.is_cancelled());
    assert_eq!(
        error.to_string(),
        format!("task {id} panicked with message \"boom\"")
    );
    assert_eq!(panic_message(error.into_panic()), "boom");
    assert_eq!(runtime.block_on(bystander).unwrap(), 7);
}

#[test]
fn a_panic_in_a_destructor_is_the_tasks_panic() {
    let runtime = runtime(1);
    let bomb = OnDrop(|| panic!("in drop"));
    let task = runtime.spawn(poll_fn(move |_| {
        let _ = &bomb;
        Poll::<()>::Pending
    }));
    task.abort();
    assert_eq!(
        panic_message(runtime.block_on(task).unwrap_err().into_panic()),
        "in drop"
    );

    drop(runtime.spawn(async { OnDrop(|| panic!("in the output's drop")) }));
    assert_eq!(run(&runtime, async { 7 }), 7);
}

#[test]
fn the_future_and_the_output_drop_once_in_every_order_of_teardown() {
    #[derive(Clone, Copy, Debug, PartialEq)]
    enum Step {
        Finish,
        Abort,
        DropHandle,
        DropWaker,
        DropRuntime,
    }
    use Step::*;

    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..300 {
        let mut order = [Finish, Abort, DropHandle, DropWaker, DropRuntime];
        random.shuffle(&mut order);
        let (futures, outputs) = (Drops::new(), Drops::new());
        let (token, output) = (futures.token(), outputs.clone());
        let (made, finish) = (
            Arc::new(AtomicUsize::new(0)),
            Arc::new(AtomicBool::new(false)),
        );
        let (wakers, waker) = mpsc::channel();
        let runtime = runtime(2);
        let (count, is_due) = (made.clone(), finish.clone());
        let task = runtime.spawn(poll_fn(move |cx| {
            let _ = (&token, wakers.send(cx.waker().clone()));
            if !is_due.load(SeqCst) {
                return Poll::Pending;
            }
            count.fetch_add(1, SeqCst);
            Poll::Ready(output.token())
        }));
        let abort = task.abort_handle();
        let (mut runtime, mut task, mut waker) =
            (Some(runtime), Some(task), Some(waker.recv().unwrap()));
        for step in order {
            match step {
                Finish => {
                    finish.store(true, SeqCst);
                    waker.iter().for_each(Waker::wake_by_ref);
                }
                Abort => abort.abort(),
                DropHandle => drop(task.take()),
                DropWaker => drop(waker.take()),
                DropRuntime => drop(runtime.take()),
            }
        }
        assert!(abort.is_finished(), "{order:?}");
        assert_eq!(
            (futures.count(), outputs.count()),
            (1, made.load(SeqCst)),
            "{order:?}"
        );
    }
}

#[test]
fn an_abort_cancels_a_waiting_task_and_spares_a_finished_one() {
    let (runtime, drops) = (runtime(2), Drops::new());
    let token = drops.token();
    let waiting = runtime.spawn(async move {
        let _token = token;
        pending::<()>().await
    });
    waiting.abort_handle().abort();
    assert!(runtime.block_on(waiting).unwrap_err().is_cancelled());
    assert_eq!(drops.count(), 1);

    let finished = runtime.spawn(async { 7 });
    eventually(|| finished.is_finished());
    finished.abort();
    assert_eq!(runtime.block_on(finished).unwrap(), 7);
}

#[test]
fn a_storm_of_wakes_never_polls_a_task_on_two_threads() {
    let runtime = runtime(4);
    let (wakers, waker) = mpsc::channel();
    let (inside, mut polls) = (AtomicBool::new(false), 0);
    let task = runtime.spawn(poll_fn(move |cx| {
        assert!(!inside.swap(true, SeqCst));
        polls += 1;
        if polls == 1 {
            wakers.send(cx.waker().clone()).unwrap();
        }
        thread::yield_now();
        inside.store(false, SeqCst);
        if polls < 500 {
            Poll::Pending
        } else {
            Poll::Ready(())
        }
    }));
    let waker = waker.recv().unwrap();
    thread::scope(|scope| {
        for _ in 0..3 {
            scope.spawn(|| {
                while !task.is_finished() {
                    waker.wake_by_ref();
                    thread::yield_now();
                }
            });
        }
    });
    runtime.block_on(task).unwrap();
}

#[test]
fn a_join_wakes_only_the_latest_waker() {
    #[derive(Default)]
    struct Count(AtomicUsize);

    impl Wake for Count {
        fn wake(self: Arc<Self>) {
            self.0.fetch_add(1, SeqCst);
        }
    }

    let (runtime, (finish, finished)) = (runtime(1), tokio::sync::oneshot::channel::<()>());
    let mut task = runtime.spawn(finished);
    let counts = [Arc::new(Count::default()), Arc::default()];
    for count in &counts {
        let waker = Waker::from(count.clone());
        assert!(
            Pin::new(&mut task)
                .poll(&mut Context::from_waker(&waker))
                .is_pending()
        );
    }
    drop(finish);
    eventually(|| counts[1].0.load(SeqCst) == 1);
    assert_eq!(
        (counts[0].0.load(SeqCst), Arc::strong_count(&counts[0])),
        (0, 1)
    );
}

#[test]
fn ids_are_unique_and_known_inside_the_task() {
    let runtime = runtime(2);
    let tasks: Vec<_> = (0..100)
        .map(|_| runtime.spawn(async { (task::id(), dunlin::spawn(async {}).id()) }))
        .collect();
    let mut ids = HashSet::new();
    for task in tasks {
        let id = task.id();
        let (own, child) = runtime.block_on(task).unwrap();
        assert!(own == id && ids.insert(own) && ids.insert(child));
    }
    assert_eq!(runtime.block_on(async { task::try_id() }), None);
}

#[test]
fn the_hook_sees_exactly_the_panics_that_nobody_joins() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let hook =
        move |error: task::JoinError| log.lock().unwrap().push(panic_message(error.into_panic()));
    let runtime = Builder::new()
        .worker_threads(1)
        .on_unjoined_panic(hook)
        .build()
        .unwrap();

    assert!(
        runtime
            .block_on(runtime.spawn(async { panic!("joined") }))
            .is_err()
    );
    let late = runtime.spawn(async { panic!("handle dropped late") });
    eventually(|| late.is_finished());
    drop(late);
    run(&runtime, async {
        drop(dunlin::spawn(async { panic!("detached") }))
    });
    eventually(|| seen.lock().unwrap().len() == 2);
    runtime.spawn(pending::<()>());
    drop(runtime);
    assert_eq!(*seen.lock().unwrap(), ["handle dropped late", "detached"]);
}

#[test]
fn blocking_jobs_respect_the_limit_and_can_be_aborted_until_they_start() {
    let runtime = Builder::new()
        .worker_threads(2)
        .max_blocking_threads(1)
        .build()
        .unwrap();
    let (gate, latch) = gate();
    let first = runtime.spawn_blocking(|| {
        gate.block();
        Handle::current().block_on(dunlin::spawn(async { 7 }))
    });
    latch.await_arrival();
    let (second, third) = run(&runtime, async {
        task::migrate_to(1).await;
        (
            task::spawn_blocking(|| unreachable!()),
            task::spawn_blocking(task::id),
        )
    });
    first.abort();
    second.abort();
    assert!(!third.is_finished());
    drop(latch);
    assert_eq!(runtime.block_on(first).unwrap().unwrap(), 7);
    assert!(runtime.block_on(second).unwrap_err().is_cancelled());
    assert_eq!(third.id(), runtime.block_on(third).unwrap());
}

#[test]
fn block_in_place_can_wait_for_tasks_and_timers_on_the_only_worker() {
    let runtime = runtime(1);
    let result = run(&runtime, async {
        let child = dunlin::spawn(async {
            tokio::time::sleep(crate::millis(1)).await;
            7
        });
        task::block_in_place(|| Handle::current().block_on(child)).unwrap()
    });
    assert_eq!(result, 7);
    assert_eq!(runtime.block_on(async { task::block_in_place(|| 8) }), 8);
    assert_eq!(
        run(&runtime, async {
            tokio::spawn(async { task::block_in_place(|| 9) })
                .await
                .unwrap()
        }),
        9
    );
}

#[test]
fn an_entered_handle_takes_precedence_until_its_guard_drops() {
    let named = |name| {
        Builder::new()
            .worker_threads(1)
            .thread_name(name)
            .build()
            .unwrap()
    };
    let (outer, inner) = (named("outer"), named("inner"));
    let handle = inner.handle().clone();
    let names = run(&outer, async move {
        let spawn = || dunlin::spawn(async { thread::current().name().unwrap().to_owned() });
        let there = {
            let _entered = handle.enter();
            spawn()
        };
        (there.await.unwrap(), spawn().await.unwrap())
    });
    assert_eq!(names, ("inner".into(), "outer".into()));
}

#[test]
fn threads_get_the_hooks_and_the_stack_size() {
    let (events, log) = mpsc::channel();
    let (starts, stops) = (events.clone(), events);
    let runtime = Builder::new()
        .worker_threads(2)
        .thread_stack_size(16 << 20)
        .on_thread_start(move || starts.send((thread::current().id(), "start")).unwrap())
        .on_thread_stop(move || stops.send((thread::current().id(), "stop")).unwrap())
        .build()
        .unwrap();
    assert_eq!(
        run(&runtime, async move {
            hint::black_box(&mut [0_u8; 4 << 20]).len()
        }),
        4 << 20
    );
    let pool_thread = runtime
        .block_on(runtime.spawn_blocking(|| thread::current().id()))
        .unwrap();
    drop(runtime);

    let events: Vec<_> = std::iter::from_fn(|| log.recv_timeout(DEADLINE).ok()).collect();
    let threads: HashSet<_> = events.iter().map(|(thread, _)| *thread).collect();
    assert!(threads.len() >= 3 && threads.contains(&pool_thread));
    for thread in threads {
        let own: Vec<_> = events
            .iter()
            .filter(|event| event.0 == thread)
            .map(|event| event.1)
            .collect();
        assert_eq!(own, ["start", "stop"]);
    }
}
