//! tokio's resources and tasks on dunlin's workers.

use std::future::pending;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Arc, mpsc};

use dunlin::runtime::{Builder, worker_index};
use futures_util::FutureExt;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

use crate::support::{DEADLINE, OnDrop};
use crate::{millis, run, runtime};

/// Runs `hog` under a timeout on one worker, until a ticker beside it has advanced.
fn assert_yields(hog: impl Future<Output = ()> + Send + 'static) {
    run(&runtime(1), async {
        let ticks = Arc::new(AtomicU32::new(0));
        let counter = ticks.clone();
        dunlin::spawn(async move {
            loop {
                sleep(millis(1)).await;
                counter.fetch_add(1, SeqCst);
            }
        });
        let mut hog = Box::pin(hog);
        loop {
            assert!(timeout(millis(50), &mut hog).await.is_err());
            if ticks.load(SeqCst) >= 3 {
                break;
            }
        }
    });
}

#[test]
fn an_always_ready_channel_yields() {
    assert_yields(async {
        let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
        while sender.send(()).is_ok() {
            receiver.recv().await;
        }
    });
}

#[test]
fn an_always_ready_socket_yields() {
    assert_yields(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap())
            .await
            .unwrap();
        listener.accept().await.unwrap().0.shutdown().await.unwrap();
        while client.read(&mut [0]).await.is_ok() {}
    });
}

#[test]
fn a_destructor_has_tokios_context_however_its_task_ends() {
    let (runtime, (reports, report)) = (runtime(2), mpsc::channel());
    let guard = || {
        let reports = reports.clone();
        OnDrop(move || reports.send(sleep(DEADLINE).now_or_never()).unwrap())
    };
    let spawn = |ends: bool| {
        let guard = guard();
        runtime.spawn(async move {
            let _guard = guard;
            if !ends {
                pending::<()>().await;
            }
        })
    };
    runtime.block_on(spawn(true)).unwrap();
    let aborted = spawn(false);
    aborted.abort();
    assert!(runtime.block_on(aborted).unwrap_err().is_cancelled());
    spawn(false);
    drop(runtime);
    assert_eq!(report.try_iter().count(), 3);
}

#[test]
fn a_guard_of_another_runtime_can_be_held_across_awaits_in_block_on() {
    let other = tokio::runtime::Runtime::new().unwrap();
    runtime(2).block_on(async {
        for _ in 0..10 {
            tokio::spawn(pending::<()>());
            let _guard = other.enter();
            sleep(millis(1)).await;
            assert_eq!(tokio::runtime::Handle::current().id(), other.handle().id());
        }
    });
}

#[test]
fn block_in_place_steps_out_of_tokios_block_on_in_either_kind_of_blocking_job() {
    let job = || {
        let tokio = tokio::runtime::Handle::current();
        tokio.block_on(async { dunlin::task::block_in_place(|| tokio.block_on(async { 7 })) })
    };
    run(&runtime(2), async move {
        assert_eq!(dunlin::task::spawn_blocking(job).await.unwrap(), 7);
        assert_eq!(tokio::task::spawn_blocking(job).await.unwrap(), 7);
    });
}

#[test]
fn tokio_handle_uses_the_applications_runtime() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let runtime = Builder::new()
        .worker_threads(2)
        .tokio_handle(tokio.handle().clone())
        .build()
        .unwrap();
    let (id, worker) = run(&runtime, async {
        sleep(millis(1)).await;
        let nested = tokio::spawn(async { dunlin::spawn(async { worker_index() }).await });
        (
            tokio::runtime::Handle::current().id(),
            nested.await.unwrap().unwrap(),
        )
    });
    assert_eq!(id, tokio.handle().id());
    assert!(worker.is_some());
    assert_eq!(runtime.block_on(runtime.spawn_blocking(|| 7)).unwrap(), 7);

    drop(runtime);
    assert!(
        tokio
            .block_on(async { dunlin::runtime::Handle::try_current() })
            .is_err()
    );
}
