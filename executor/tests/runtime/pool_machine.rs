//! The pool's threads and descriptors, as Linux reports them.

use std::fs;
use std::future::pending;
use std::time::Duration;

use dunlin::runtime::{Builder, Runtime};
use dunlin::task::{migrate_to, spawn_pinned, yield_now};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

use crate::machine::{all_stay_asleep, allowed_cpus, entries, reporters};
use crate::places::{get_pool, has_pool, pooled};
use crate::support::limits::set_limit;
use crate::support::{eventually, is_emulated, isolated};
use crate::{gate, millis, run, runtime};

fn threads() -> usize {
    entries("/proc/self/task")
}

/// Has every later attempt to open a descriptor fail, until the result is dropped.
fn use_up_descriptors() -> Vec<fs::File> {
    set_limit(libc::RLIMIT_NOFILE as _, 64);
    std::iter::from_fn(|| fs::File::open("/dev/null").ok()).collect()
}

#[test]
fn the_pool_costs_nothing_until_tokio_spawn_is_called() {
    let no_spawn = || async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let client = dunlin::spawn(TcpStream::connect(listener.local_addr().unwrap()));
        listener.accept().await.unwrap();
        client.await.unwrap().unwrap();
        spawn_pinned(|| sleep(millis(1))).await.unwrap();
        // SAFETY: the thread holds nothing of a thread-local's across a suspension.
        let green = unsafe { dunlin::green::spawn(|| dunlin::green::sleep(millis(1))) };
        green.await.unwrap();
        dunlin::fork::join(yield_now(), yield_now()).await;
    };
    isolated(|| {
        let (outside, runtime) = (threads(), runtime(2));
        // Unlike the count of threads, this does not change with a backup on a loaded machine.
        let descriptors = entries("/proc/self/fd");
        runtime.block_on(no_spawn());
        run(&runtime, no_spawn());
        let workers_and_monitor = 3;
        // On a busy machine a stall may start the thread that writes the reports.
        let added = || threads() - outside - reporters();
        eventually(|| added() == workers_and_monitor);
        assert_eq!(entries("/proc/self/fd"), descriptors);

        run(&runtime, get_pool());
        eventually(|| added() == workers_and_monitor + 2);
        assert!(entries("/proc/self/fd") > descriptors);
    });
}

#[test]
fn pin_workers_leaves_the_pools_threads_unpinned() {
    let mut builder = Builder::new();
    let runtime = builder.worker_threads(2).pin_workers(true).build().unwrap();
    let (of_worker, of_pool) = run(&runtime, async {
        migrate_to(0).await;
        get_pool().await;
        let of_pool = tokio::spawn(async { allowed_cpus() }).await.unwrap();
        migrate_to(0).await;
        (allowed_cpus(), of_pool)
    });
    assert_eq!((of_worker.len(), of_pool), (1, allowed_cpus()));
}

#[test]
fn an_idle_pool_leaves_every_thread_asleep() {
    isolated(|| {
        let (runtime, (gate, latch)) = (runtime(2), gate());
        run(&runtime, async {
            get_pool().await;
            tokio::spawn(sleep(Duration::from_secs(3600)));
            tokio::spawn(async { gate.block() });
        });
        // The monitor watches the pool meanwhile, and must stop doing so.
        latch.await_arrival();
        std::thread::sleep(millis(30));
        drop(latch);
        eventually(|| all_stay_asleep(5));
    });
}

#[test]
fn no_kind_of_shutdown_leaves_a_thread_or_a_descriptor_of_the_pool_behind() {
    let from_a_pool_task = |runtime: Runtime| {
        let runtime_handle = runtime.handle().clone();
        runtime_handle.block_on(async {
            get_pool().await;
            tokio::spawn(async { drop(runtime) });
        });
    };
    let ends: [fn(Runtime); 3] = [drop, Runtime::shutdown_background, from_a_pool_task];
    isolated(|| {
        let usage = || (threads(), entries("/proc/self/fd"));
        let outside = threads();
        // tokio keeps a pipe for signals from its first runtime on.
        drop(pooled(1));
        let before = (outside, usage().1);
        for end in ends.repeat(10) {
            for runtime in [runtime(2), pooled(2)] {
                run(&runtime, async {
                    get_pool().await;
                    tokio::spawn(sleep(Duration::from_secs(3600)));
                    tokio::task::spawn_blocking(|| ()).await.unwrap();
                });
                end(runtime);
            }
        }
        eventually(|| usage() == before);
    });
}

#[test]
fn if_the_pool_cannot_start_tokios_tasks_stay_on_the_reactors() {
    let stderr = isolated(|| {
        tracing_subscriber::fmt()
            .with_writer(std::io::stderr)
            .init();
        let (runtime, _files) = (runtime(2), use_up_descriptors());
        let spawns = || async {
            for _ in 0..3 {
                tokio::spawn(pending::<()>());
                tokio::spawn(sleep(millis(1))).await.unwrap();
                assert!(!has_pool());
            }
        };
        run(&runtime, spawns());
        runtime.block_on(spawns());
    });
    let reports = stderr.matches("cannot start the pool").count();
    assert!(reports == 1 && stderr.contains("ulimit -n"), "{stderr}");
}

#[test]
fn if_the_pool_gets_no_thread_tokios_tasks_stay_on_the_reactors() {
    if is_emulated() {
        return eprintln!("skipped: an emulator ignores this limit");
    }
    isolated(|| {
        let mut builder = Builder::new();
        builder.worker_threads(2).thread_stack_size(2 << 30);
        let runtime = builder.build().unwrap();
        set_limit(libc::RLIMIT_AS as _, 5 << 30);
        run(&runtime, async {
            tokio::spawn(pending::<()>());
            yield_now().await;
            assert!(!tokio::spawn(async { has_pool() }).await.unwrap());
        });
    });
}

#[test]
fn under_tokio_pool_a_pool_that_cannot_start_fails_the_build() {
    isolated(|| {
        let outside = threads();
        let mut builder = Builder::new();
        builder.worker_threads(2).tokio_pool(true);
        let error = builder.thread_stack_size(1 << 60).build().unwrap_err();
        assert!(error.to_string().contains("ulimit -u"), "{error}");
        eventually(|| threads() == outside);
        assert!(run(&pooled(2), async { has_pool() }));
    });
}

#[test]
fn a_subscriber_that_panics_over_the_pools_failure_loses_no_task() {
    isolated(|| {
        let writer = || -> std::io::Sink { panic!("the subscriber's own fault") };
        tracing_subscriber::fmt().with_writer(writer).init();
        let (runtime, _files) = (runtime(2), use_up_descriptors());
        run(&runtime, async {
            tokio::spawn(pending::<()>());
            yield_now().await;
        });
    });
}
