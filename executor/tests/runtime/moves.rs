//! Moves on demand, and tasks that must not move.

use std::collections::HashSet;
use std::future::pending;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread;

use dunlin::runtime::{Builder, worker_index};
use dunlin::task::{migrate_to, spawn_pinned, yield_now};

use crate::support::OnDrop;
use crate::{millis, run, runtime};

#[test]
fn migrate_to_returns_on_the_worker_that_it_names() {
    let threads = run(&runtime(3), async {
        let mut threads = HashSet::new();
        for target in [2, 0, 0, 1].repeat(100) {
            migrate_to(target).await;
            assert_eq!(worker_index(), Some(target));
            threads.insert((target, thread::current().id()));
        }
        threads
    });
    assert_eq!(threads.len(), 3);
    assert_eq!(worker_index(), None);
}

#[test]
fn shuffle_moves_a_task_at_every_kind_of_resume() {
    let runtime = Builder::new()
        .worker_threads(3)
        .shuffle(true)
        .build()
        .unwrap();
    run(&runtime, async {
        for round in 0..90 {
            let before = worker_index();
            let mut wait: std::pin::Pin<Box<dyn Future<Output = ()> + Send>> = match round % 3 {
                0 => Box::pin(yield_now()),
                1 => Box::pin(tokio::time::sleep(millis(1))),
                _ => Box::pin(async { dunlin::task::spawn_blocking(|| ()).await.unwrap() }),
            };
            if futures_util::poll!(&mut wait).is_pending() {
                futures_util::pending!();
                assert_ne!(worker_index(), before);
                wait.await;
            }
        }
    });
    assert!(
        runtime
            .metrics()
            .workers()
            .iter()
            .map(|worker| worker.moves)
            .sum::<u64>()
            >= 30
    );
}

#[test]
fn pinned_tasks_spread_out_then_stay_put_until_they_are_dropped() {
    let runtime = Builder::new()
        .worker_threads(2)
        .shuffle(true)
        .build()
        .unwrap();
    let (reports, log) = mpsc::channel();
    let (ready, all_ready) = mpsc::channel();
    let _current = runtime.enter();
    let spawn = |_| {
        let (reports, ready) = (reports.clone(), ready.clone());
        let task = spawn_pinned(|| async move {
            let home = Rc::new(thread::current().id());
            let _report = OnDrop(|| reports.send((*home, thread::current().id())).unwrap());
            for _ in 0..5 {
                yield_now().await;
                tokio::time::sleep(millis(1)).await;
                assert_eq!(*home, thread::current().id());
            }
            ready.send(()).unwrap();
            pending::<()>().await;
        });
        all_ready.recv().unwrap();
        task
    };
    let tasks: Vec<_> = (0..8).map(spawn).collect();
    tasks[..4].iter().for_each(|task| task.abort());
    drop(_current);
    drop(runtime);

    let drops: Vec<_> = log.try_iter().collect();
    assert_eq!(drops.len(), 8);
    assert!(drops.iter().all(|(home, dropped_on)| home == dropped_on));
    assert_eq!(
        drops.iter().filter(|(home, _)| *home == drops[0].0).count(),
        4
    );
}
