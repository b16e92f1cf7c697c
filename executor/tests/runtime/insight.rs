//! Metrics and dumps.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use dunlin::runtime::Handle;
use dunlin::task::{self, migrate_to, yield_now};

use crate::dumps::dump_where;
use crate::support::{DEADLINE, eventually};
use crate::{gate, run, runtime};

#[dunlin::coroutine]
async fn outer() {
    middle().await;
}

#[dunlin::coroutine]
async fn middle() {
    inner().await;
}

#[dunlin::coroutine]
async fn inner() {
    pending::<()>().await;
}

#[test]
fn metrics_count_what_the_workers_do() {
    let runtime = runtime(2);
    runtime.spawn(pending::<()>());
    run(&runtime, async {
        for worker in [0, 1].repeat(10) {
            migrate_to(worker).await;
        }
        let (ran, has_run) = std::sync::mpsc::channel();
        for _ in 0..2 {
            let ran = ran.clone();
            dunlin::spawn(async move { ran.send(()) });
        }
        (0..2).for_each(|_| has_run.recv_timeout(DEADLINE).unwrap());
    });
    eventually(|| {
        let metrics = runtime.metrics();
        let busy = |worker: &dunlin::runtime::WorkerMetrics| {
            worker.polls >= 10 && worker.moves >= 9 && worker.parks >= 1 && worker.queue_depth == 0
        };
        metrics.num_alive_tasks() == 1
            && metrics.global_queue_depth() == 0
            && metrics.workers().iter().all(busy)
    });

    let depth = run(&crate::runtime(1), async {
        (0..10).for_each(|_| drop(dunlin::spawn(async {})));
        let metrics = Handle::current().metrics();
        metrics.workers()[0].queue_depth + metrics.global_queue_depth()
    });
    assert_eq!(depth, 10);
}

#[test]
fn a_dump_names_each_task_and_marks_only_the_blocked_worker() {
    let (runtime, (gate, latch)) = (runtime(2), gate());
    let _current = runtime.enter();
    let named = |name| task::Builder::new().name(name);
    let (line, _) = (line!(), named("deep").spawn(outer()));
    named("wrapped")
        .spawn(async { tokio::time::timeout(DEADLINE, middle()).await })
        .unwrap();
    let green = dunlin::green::Builder::new().name("parked");
    // SAFETY: it lends nothing to a thread-local.
    unsafe { green.spawn(|| dunlin::green::wait(inner())) }.unwrap();
    named("hog")
        .spawn(async {
            migrate_to(1).await;
            gate.block()
        })
        .unwrap();
    latch.await_arrival();

    dump_where(&runtime, |dump| {
        let lines: Vec<_> = dump.lines().collect();
        let chain_of = |name: &str| {
            lines
                .iter()
                .skip_while(|line| !line.contains(name))
                .nth(1)
                .copied()
                .unwrap_or("")
        };
        let blocked: Vec<_> = lines
            .iter()
            .filter(|line| line.contains(": blocked"))
            .collect();
        let has_in_order = |chain: &str, names: &[&str]| {
            let places: Option<Vec<_>> = names.iter().map(|name| chain.find(name)).collect();
            places.is_some_and(|places| places.is_sorted())
        };
        assert!(
            dump.contains(&format!("\"deep\" spawned at {}:{line}:", file!())),
            "{dump}"
        );
        let is_green =
            |line: &&str| line.starts_with("green thread") && line.contains("\"parked\"");
        assert!(lines.iter().any(is_green), "{dump}");
        matches!(blocked[..], [line] if line.starts_with("worker 1") && line.contains("\"hog\""))
            && has_in_order(chain_of("\"deep\""), &["outer", "middle", "inner"])
            && has_in_order(chain_of("\"wrapped\""), &["middle", "inner"])
    });
}

#[test]
fn dumps_and_metrics_are_safe_under_load_and_from_a_task() {
    let (runtime, stop) = (runtime(2), Arc::new(AtomicBool::new(false)));
    let churn = |_| {
        let stop = stop.clone();
        runtime.spawn(async move {
            while !stop.load(SeqCst) {
                let spawn = |n| {
                    task::Builder::new().name("brief").spawn(async move {
                        yield_now().await;
                        n
                    })
                };
                for (n, task) in (0..700)
                    .map(spawn)
                    .collect::<Vec<_>>()
                    .into_iter()
                    .enumerate()
                {
                    assert_eq!(task.unwrap().await.unwrap(), n);
                }
            }
        })
    };
    let churners: Vec<_> = (0..2).map(churn).collect();
    for _ in 0..10 {
        assert!(runtime.handle().dump().to_string().contains(file!()));
        assert!(
            run(&runtime, async { Handle::current().dump() })
                .to_string()
                .contains(file!())
        );
        assert!(runtime.metrics().num_alive_tasks() >= 2);
    }
    stop.store(true, SeqCst);
    churners
        .into_iter()
        .for_each(|task| runtime.block_on(task).unwrap());
}
