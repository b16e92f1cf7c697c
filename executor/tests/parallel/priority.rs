//! Background priority: order, progress, inheritance, thefts and rescue.

use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use dunlin::runtime::{Handle, worker_index};
use dunlin::task::{self, Builder, JoinHandle, Priority, yield_now};

use crate::beside::Hog;
use crate::support::{Drops, eventually, isolated};
use crate::{join_with_theft, run, runtime, spin_until};

fn background<T: Send + 'static>(
    future: impl Future<Output = T> + Send + 'static,
) -> JoinHandle<T> {
    Builder::new()
        .priority(Priority::Background)
        .spawn(future)
        .unwrap()
}

/// What a dump says of the calling task.
fn is_background() -> bool {
    let (dump, id) = (Handle::current().dump().to_string(), task::id());
    let is_own = |line: &&str| {
        ["task", "green thread"]
            .iter()
            .any(|kind| line.starts_with(&format!("{kind} {id} ")))
    };
    dump.lines()
        .find(is_own)
        .unwrap()
        .contains("in the background")
}

#[test]
fn it_runs_when_no_other_task_is_ready() {
    let order = run(&runtime(1), async {
        let order = Arc::new(Mutex::new(String::new()));
        let note_twice = |name| {
            let order = order.clone();
            async move {
                order.lock().unwrap().push(name);
                yield_now().await;
                order.lock().unwrap().push(name);
            }
        };
        let last = background(note_twice('b'));
        (0..5).for_each(|_| drop(dunlin::spawn(note_twice('f'))));
        last.await.unwrap();
        order.lock().unwrap().clone()
    });
    assert_eq!(order, "ffffffffffbb");
}

#[test]
fn it_gets_one_poll_in_32_under_any_load() {
    for (busy_tasks, is_pinned) in [(1, false), (10, true), (1000, false)] {
        let gaps = run(&runtime(1), async move {
            if is_pinned {
                // Pinned tasks are not ready until their home has started.
                task::spawn_pinned(|| async {}).await.unwrap();
            }
            let polls = Arc::new(AtomicUsize::new(0));
            for polls in vec![polls.clone(); busy_tasks] {
                let busy = async move {
                    loop {
                        polls.fetch_add(1, SeqCst);
                        yield_now().await;
                    }
                };
                match is_pinned {
                    true => task::spawn_pinned(|| busy),
                    false => dunlin::spawn(busy),
                };
            }
            let gaps = background(async move {
                let mut gaps = Vec::new();
                for _ in 0..101 {
                    gaps.push(polls.swap(0, SeqCst));
                    yield_now().await;
                }
                gaps.split_off(1)
            });
            gaps.await.unwrap()
        });
        // A busy machine may bring in a backup for a moment, which counts its own polls.
        let exact = gaps.iter().filter(|&&gap| gap == 31).count();
        assert!(exact >= 95, "{busy_tasks} tasks: {gaps:?}");
    }
}

#[test]
fn a_timer_waits_behind_one_background_poll_at_most() {
    let behind = run(&runtime(1), async {
        let starts = Arc::new(Mutex::new(Vec::new()));
        for starts in vec![starts.clone(); 20] {
            background(async move {
                loop {
                    let start = tokio::time::Instant::now();
                    starts.lock().unwrap().push(start);
                    while start.elapsed() < Duration::from_millis(1) {}
                    yield_now().await;
                }
            });
        }
        let mut behind = Vec::new();
        for _ in 0..50 {
            let timer = tokio::time::sleep(Duration::from_millis(2));
            // tokio rounds a deadline up to a millisecond.
            let due = timer.deadline() + Duration::from_millis(1);
            timer.await;
            let starts = starts.lock().unwrap();
            behind.push(starts.iter().filter(|&&it| it > due).count());
        }
        behind
    });
    // On a busy machine a poll is preempted now and then, and a backup polls beside the worker.
    // A timer that queued behind background tasks would be late nearly every time.
    let prompt = behind.iter().filter(|&&polls| polls <= 1).count();
    assert!(prompt >= 35, "polls begun after it was due: {behind:?}");
}

#[test]
fn children_inherit_it_unless_a_builder_says_otherwise() {
    let runtime = runtime(2);
    let family = async || {
        let ask = || async { is_background() };
        tokio::time::sleep(Duration::from_millis(1)).await;
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let deferred = dunlin::fork::join(receiver, async { sender.send(is_background()) });
        let has_begun = Arc::new(AtomicBool::new(false));
        let theirs = has_begun.clone();
        let stolen = dunlin::fork::join(
            async move { spin_until(|| has_begun.load(SeqCst)) },
            async move {
                theirs.store(true, SeqCst);
                is_background()
            },
        );
        let mut answers = vec![
            is_background(),
            dunlin::spawn(ask()).await.unwrap(),
            deferred.await.0.unwrap(),
            stolen.await.1,
            join_with_theft(|| (), is_background).1,
            join_with_theft(|| (), || dunlin::spawn(ask()))
                .1
                .await
                .unwrap(),
            task::spawn_blocking(move || dunlin::spawn(ask()))
                .await
                .unwrap()
                .await
                .unwrap(),
        ];
        answers.push(task::spawn_pinned(ask).await.unwrap());
        #[cfg(feature = "green")]
        // SAFETY: it lends nothing to a thread-local.
        answers.push(
            unsafe { dunlin::green::spawn(is_background) }
                .await
                .unwrap(),
        );
        let normal = Builder::new().priority(Priority::Normal).spawn(ask());
        assert!(!normal.unwrap().await.unwrap());
        answers
    };
    let inherited = run(&runtime, async move { background(family()).await.unwrap() });
    assert!(inherited.iter().all(|&it| it), "{inherited:?}");
    let others = run(&runtime, family());
    assert!(others.iter().all(|&it| !it), "{others:?}");
}

#[cfg(feature = "green")]
#[test]
fn a_green_thread_keeps_it_when_it_waits() {
    use dunlin::green;

    let answers = runtime(2).block_on(async {
        let body = || {
            green::sleep(Duration::from_millis(1));
            green::yield_now();
            (
                is_background(),
                green::scope(|it| it.spawn(is_background).join().unwrap()),
            )
        };
        // SAFETY: it lends nothing to a thread-local.
        unsafe {
            green::Builder::new()
                .priority(Priority::Background)
                .spawn(body)
        }
        .unwrap()
        .await
    });
    assert_eq!(answers.unwrap(), (true, true));
}

#[test]
fn idle_workers_steal_it() {
    run(&runtime(2), async {
        let seen = Arc::new([AtomicBool::new(false), AtomicBool::new(false)]);
        let visit = |seen: Arc<[AtomicBool; 2]>| {
            background(async move {
                while !seen.iter().all(|it| it.load(SeqCst)) {
                    seen[worker_index().unwrap()].store(true, SeqCst);
                    yield_now().await;
                }
            })
        };
        for task in [seen.clone(), seen].map(visit) {
            task.await.unwrap();
        }
    });
}

#[test]
fn it_is_rescued_from_a_worker_that_is_stuck_or_computes() {
    isolated(|| {
        for (workers, computes) in [(1, false), (1, true), (2, false)] {
            let runtime = runtime(workers);
            run(&runtime, async move {
                // They keep any rescuer busy.
                for _ in 0..8 {
                    dunlin::spawn(async {
                        loop {
                            yield_now().await;
                        }
                    });
                }
                let hog = Hog::default();
                let theirs = hog.clone();
                let task = background(async move {
                    yield_now().await;
                    theirs.stop();
                });
                match computes {
                    true => hog.compute(1),
                    false => eventually(|| task.is_finished()),
                }
            });
        }
    });
}

#[test]
fn beside_a_computation_it_gets_one_poll_for_each_tick_of_the_monitor() {
    run(&runtime(1), async {
        let polls = Arc::new(AtomicUsize::new(0));
        let counted = polls.clone();
        background(async move {
            loop {
                counted.fetch_add(1, SeqCst);
                yield_now().await;
            }
        });
        // The limit begins at a tick. Polls that are not limited take microseconds.
        let ten_take_eight_ticks = || {
            let (start, before) = (Instant::now(), polls.load(SeqCst));
            spin_until(|| polls.load(SeqCst) >= before + 10);
            polls.load(SeqCst) == before + 10 && start.elapsed() >= Duration::from_millis(24)
        };
        let is_limited = || (0..3).all(|_| ten_take_eight_ticks());
        dunlin::parallel::join(|| spin_until(is_limited), || ());
    });
}

#[test]
fn background_computations_that_wait_for_it_do_not_starve_it() {
    isolated(|| {
        static BEGUN: AtomicUsize = AtomicUsize::new(0);

        fn await_child() -> u32 {
            BEGUN.fetch_add(1, SeqCst);
            spin_until(|| BEGUN.load(SeqCst) == 2);
            let (sender, receiver) = std::sync::mpsc::channel();
            dunlin::spawn(async move {
                yield_now().await;
                sender.send(7)
            });
            receiver.recv().unwrap()
        }

        let request = || background(async { dunlin::parallel::join(await_child, || ()).0 });
        let sum = run(&runtime(1), async move {
            let (first, second) = (request(), request());
            first.await.unwrap() + second.await.unwrap()
        });
        assert_eq!(sum, 14);
    });
}

#[test]
fn metrics_count_it() {
    let metrics = run(&runtime(1), async {
        (0..3).for_each(|_| drop(background(pending::<()>())));
        dunlin::spawn(pending::<()>());
        Handle::current().metrics()
    });
    let worker = &metrics.workers()[0];
    assert_eq!(
        (metrics.num_alive_tasks(), metrics.num_background_tasks()),
        (5, 3)
    );
    assert_eq!((worker.queue_depth, worker.background_queue_depth), (4, 3));
}

#[test]
fn a_shutdown_drops_it_and_refuses_more() {
    let (runtime, drops) = (runtime(2), Drops::new());
    let handle = runtime.handle().clone();
    let spawn = || {
        let token = drops.token();
        let endless = async move {
            let _token = token;
            loop {
                yield_now().await;
            }
        };
        Builder::new()
            .priority(Priority::Background)
            .spawn_on(endless, &handle)
            .unwrap()
    };
    (0..100).for_each(|_| drop(spawn()));
    drop(runtime);
    assert!(spawn().is_finished());
    assert_eq!(drops.count(), 101);
}
