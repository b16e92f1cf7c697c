//! The end of a runtime that has tasks of tokio's.

use std::future::pending;
use std::sync::mpsc;
use std::time::Duration;

use dunlin::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::places::pooled;
use crate::support::{DEADLINE, Drops, OnDrop, eventually, in_children};
use crate::{gate, millis, runtime, tokio_of};

/// Runs `test` with the workers on tokio's threads, and on their homes.
#[track_caller]
fn in_both_modes(test: fn(Runtime, tokio::runtime::Handle)) {
    let endings = in_children(&[runtime as fn(_) -> _, pooled], |start| {
        let runtime = start(2);
        let tokio = tokio_of(&runtime);
        test(runtime, tokio);
    });
    assert!(endings.iter().all(|ended| ended.returned()), "{endings:?}");
}

async fn holding(_value: impl Send) {
    pending::<()>().await;
}

#[test]
fn the_drop_cancels_tokios_tasks_and_waits_for_its_blocking_jobs() {
    in_both_modes(|runtime, tokio| {
        let (drops, (gate, latch)) = (Drops::new(), gate());
        let task = tokio.spawn(holding((drops.token(), ())));
        let token = drops.token();
        tokio.spawn_blocking(move || {
            gate.block();
            std::thread::sleep(millis(20));
            drop(token);
        });
        latch.await_arrival();
        tokio.spawn(holding(latch));
        drop(runtime);
        assert_eq!(drops.count(), 2);
        assert!(tokio.block_on(task).unwrap_err().is_cancelled());
        assert!(tokio.spawn(async {}).is_finished());
    });
}

#[test]
fn tokios_tasks_run_until_dunlins_have_been_dropped() {
    in_both_modes(|runtime, tokio| {
        let (reports, report) = mpsc::channel();
        runtime.spawn(holding(OnDrop(move || {
            let (reply, replied) = mpsc::channel();
            tokio.spawn(async move {
                sleep(millis(5)).await;
                reply.send(())
            });
            reports.send(replied.recv()).unwrap();
        })));
        drop(runtime);
        assert_eq!(report.try_recv(), Ok(Ok(())));
    });
}

#[test]
fn the_destructor_of_a_tokio_task_can_spawn_on_either_runtime() {
    in_both_modes(|runtime, tokio| {
        let (reports, report) = mpsc::channel();
        tokio.spawn(holding(OnDrop(move || {
            let tasks = (dunlin::spawn(async {}), tokio::spawn(async {}));
            _ = reports.send((tasks.0.is_finished(), tasks.1.is_finished()));
        })));
        drop(runtime);
        assert_eq!(report.try_recv(), Ok((true, true)));
    });
}

#[test]
fn a_timeout_gives_up_on_a_stuck_tokio_task_and_the_rest_goes_later() {
    in_both_modes(|runtime, tokio| {
        let (drops, (gate, latch)) = (Drops::new(), gate());
        let token = drops.token();
        tokio.spawn(async {
            gate.block();
            holding(token).await;
        });
        latch.await_arrival();
        runtime.shutdown_timeout(millis(20));
        assert_eq!(drops.count(), 0);
        drop(latch);
        eventually(|| drops.count() == 1);
    });
}

#[test]
fn a_tokio_task_can_drop_the_runtime() {
    in_both_modes(|runtime, tokio| {
        let drops = Drops::new();
        runtime.spawn(holding(drops.token()));
        let token = drops.token();
        tokio.spawn(async {
            drop(runtime);
            holding(token).await;
        });
        eventually(|| drops.count() == 2);
    });
}

#[test]
fn a_tokio_task_that_blocks_until_a_task_of_either_kind_is_dropped_does_not_hang_the_drop() {
    in_both_modes(|runtime, tokio| {
        let ((first, ours), (second, theirs)) = (gate(), gate());
        tokio.spawn(async { tokio::task::block_in_place(|| first.block()) });
        tokio.spawn(async { tokio::task::block_in_place(|| second.block()) });
        ours.await_arrival();
        theirs.await_arrival();
        runtime.spawn(holding(ours));
        tokio.spawn(holding(theirs));
        drop(runtime);
    });
}

#[test]
fn a_wait_inside_either_block_in_place_fails_at_the_shutdown() {
    type BlockInPlace = fn(Box<dyn FnOnce()>);
    let (ours, theirs): (BlockInPlace, BlockInPlace) =
        (dunlin::task::block_in_place, tokio::task::block_in_place);
    let cases = [(runtime as fn(_) -> _, ours), (runtime, theirs)];
    let cases = [cases, [(pooled, ours), (pooled, theirs)]].concat();
    let endings = in_children(&cases, |&(start, block_in_place)| {
        let (runtime, (waits, is_waiting)) = (start(2), oneshot::channel());
        let wait = move || {
            tokio::runtime::Handle::current().block_on(async {
                let timer = sleep(Duration::from_secs(3600));
                waits.send(()).unwrap();
                timer.await;
            });
        };
        let task = runtime.spawn(async move { block_in_place(Box::new(wait)) });
        is_waiting.blocking_recv().unwrap();
        drop(runtime);
        let error = futures_util::FutureExt::now_or_never(task).unwrap();
        assert!(error.unwrap_err().is_panic());
    });
    assert!(endings.iter().all(|ended| ended.returned()), "{endings:?}");
}

#[test]
fn a_spawn_from_a_destructor_at_the_shutdown_leaves_nothing_running() {
    let (runtime, drops) = (runtime(2), Drops::new());
    for _ in 0..10 {
        let drops = drops.clone();
        runtime.spawn(holding(OnDrop(move || {
            tokio::spawn(holding(drops.token()));
        })));
    }
    drop(runtime);
    assert_eq!(drops.count(), 10);
}

#[test]
fn each_thread_gets_both_hooks_or_neither_however_soon_the_shutdown_comes() {
    for _ in 0..50 {
        let (starts, log) = mpsc::channel();
        let (mut builder, stops) = (dunlin::runtime::Builder::new(), starts.clone());
        builder.worker_threads(4).tokio_pool(true);
        builder.on_thread_start(move || starts.send(1).unwrap());
        builder.on_thread_stop(move || stops.send(-1).unwrap());
        builder.build().unwrap().shutdown_background();
        drop(builder);
        let events = std::iter::from_fn(|| log.recv_timeout(DEADLINE).ok());
        assert_eq!(events.sum::<i32>(), 0);
    }
}

#[test]
fn a_runtime_can_be_shut_down_while_its_guard_is_in_scope() {
    for runtime in [runtime(2), pooled(2)] {
        let (task, _guard) = (runtime.spawn(pending::<()>()), runtime.enter());
        runtime.shutdown_timeout(DEADLINE);
        assert!(task.is_finished());
        assert!(dunlin::spawn(async {}).is_finished() && tokio::spawn(async {}).is_finished());
    }
}

#[test]
fn a_blocking_job_that_has_got_a_new_thread_runs_however_soon_the_shutdown_comes() {
    let current_thread = || dunlin::runtime::Builder::new_current_thread().build();
    for _ in 0..50 {
        let runtime = current_thread().unwrap();
        let (job, handle) = (runtime.spawn_blocking(|| 7), runtime.handle().clone());
        drop(runtime);
        assert_eq!(handle.block_on(job).unwrap(), 7);
    }
}
