//! CPUs, threads and descriptors, as Linux reports them.

use std::fs;
use std::process::Command;
use std::time::Duration;

use dunlin::runtime::{Builder, Runtime};
use dunlin::task::migrate_to;

use crate::support::limits::{reporters, set_limit, threads};
use crate::support::{eventually, isolated};
use crate::{block_worker, gate, millis, run, runtime};

pub(crate) fn allowed_cpus() -> Vec<usize> {
    core_affinity::get_core_ids()
        .unwrap()
        .iter()
        .map(|cpu| cpu.id)
        .collect()
}

pub(crate) fn entries(folder: &str) -> usize {
    fs::read_dir(folder).unwrap().count()
}

fn context_switches() -> String {
    let threads = fs::read_dir("/proc/self/task")
        .unwrap()
        .map(|thread| thread.unwrap().path());
    let statuses = threads.filter_map(|thread| fs::read_to_string(thread.join("status")).ok());
    let ours: String = statuses
        .filter(|status| status.contains("dunlin-"))
        .collect();
    ours.lines()
        .filter(|line| line.contains("ctxt_switches") || line.starts_with("State"))
        .collect()
}

/// tokio's threads, with the four spares, and the monitor.
pub(crate) const fn threads_at_start(workers: usize) -> usize {
    workers + 5
}

/// Whether the runtime has `count` threads besides those, and none wakes for a while.
pub(crate) fn all_stay_asleep(count: usize) -> bool {
    let before = context_switches();
    std::thread::sleep(millis(300));
    let asleep = before.matches("(sleeping)").count();
    asleep == count + reporters()
        && asleep == before.matches("State").count()
        && context_switches() == before
}

/// For each worker of a pinned runtime: its CPUs, and those of a blocking thread that it starts.
fn cpus_of_workers(workers: usize) -> Vec<(Vec<usize>, Vec<usize>)> {
    let runtime = Builder::new()
        .worker_threads(workers)
        .pin_workers(true)
        .build()
        .unwrap();
    let of_worker = |worker| async move {
        migrate_to(worker).await;
        (
            allowed_cpus(),
            tokio::task::spawn_blocking(allowed_cpus).await.unwrap(),
        )
    };
    (0..workers)
        .map(|worker| run(&runtime, of_worker(worker)))
        .collect()
}

#[test]
fn pinning_takes_the_allowed_cpus_in_turn_and_leaves_other_threads_alone() {
    let allowed = allowed_cpus();
    for _ in 0..2 {
        for (worker, (own, helper)) in cpus_of_workers(3).into_iter().enumerate() {
            assert_eq!(
                (own, &helper),
                (vec![allowed[worker % allowed.len()]], &allowed)
            );
        }
        assert_eq!(allowed_cpus(), allowed);
    }
}

#[test]
fn a_child_process_inherits_a_pinned_workers_cpu_unless_a_blocking_job_starts_it() {
    fn cpus_of_a_child() -> usize {
        let status = Command::new("cat").arg("/proc/self/status").output();
        let status = String::from_utf8(status.unwrap().stdout).unwrap();
        let mask = status
            .lines()
            .find_map(|it| it.strip_prefix("Cpus_allowed:"));
        let digits = mask.unwrap().chars().filter_map(|it| it.to_digit(16));
        digits.map(|digit| digit.count_ones() as usize).sum()
    }

    let mut builder = Builder::new();
    let runtime = builder.worker_threads(1).pin_workers(true).build().unwrap();
    let counts = run(&runtime, async {
        migrate_to(0).await;
        let in_a_task = cpus_of_a_child();
        let in_place = dunlin::task::block_in_place(cpus_of_a_child);
        let in_a_job = dunlin::task::spawn_blocking(cpus_of_a_child).await;
        (in_a_task, in_place, in_a_job.unwrap())
    });
    assert_eq!(counts, (1, 1, allowed_cpus().len()));
}

#[test]
fn a_process_with_one_cpu_gets_one_worker_and_pins_only_to_that_cpu() {
    let id = allowed_cpus().pop().unwrap();
    assert!(core_affinity::set_for_current(core_affinity::CoreId { id }));
    assert_eq!(Runtime::new().unwrap().metrics().num_workers(), 1);
    assert_eq!(cpus_of_workers(3), vec![(vec![id], vec![id]); 3]);
    assert_eq!(allowed_cpus(), [id]);
}

#[test]
fn an_idle_runtime_never_wakes() {
    isolated(|| {
        let runtime = runtime(4);
        run(&runtime, async { tokio::time::sleep(millis(20)).await });
        runtime.spawn(async { tokio::time::sleep(Duration::from_secs(3600)).await });
        eventually(|| all_stay_asleep(threads_at_start(4)));
    });
}

#[test]
fn a_tick_that_blocks_is_rescued_though_the_monitor_dozes_between_ticks() {
    isolated(|| {
        run(&runtime(1), async move {
            for _ in 0..3 {
                tokio::time::sleep(millis(15)).await;
            }
            // Only a backup can run this while the worker waits for it.
            let (sender, receiver) = std::sync::mpsc::channel();
            dunlin::spawn(async move { sender.send(()) });
            receiver.recv().unwrap();
        });
    });
}

#[test]
fn a_shutdown_that_nobody_awaits_stops_ticking_over_a_poll_that_never_returns() {
    isolated(|| {
        let mut builder = Builder::new();
        let runtime = builder.worker_threads(2).tokio_pool(true).build().unwrap();
        let (gate, latch) = gate();
        runtime.spawn(async { dunlin::task::block_in_place(|| gate.block()) });
        latch.await_arrival();
        runtime.shutdown_background();
        eventually(|| {
            let before = context_switches();
            std::thread::sleep(millis(300));
            context_switches() == before
        });
    });
}

#[test]
fn a_thousand_runtimes_leave_no_thread_descriptor_or_memory_behind() {
    let cycle = |round| {
        let runtime = runtime(2);
        runtime.spawn(async { tokio::time::sleep(Duration::from_secs(3600)).await });
        run(&runtime, async {
            tokio::spawn(std::future::pending::<()>());
            dunlin::task::spawn_blocking(|| ()).await.unwrap();
        });
        if round % 250 == 0 {
            let _latches = [block_worker(&runtime, 0), block_worker(&runtime, 1)];
            run(&runtime, async {});
        }
    };
    isolated(|| {
        let usage = || {
            (
                threads(),
                entries("/proc/self/fd"),
                crate::allocations::live_bytes(),
            )
        };
        cycle(0);
        std::thread::sleep(millis(100));
        let before = usage();
        (0..1000).for_each(cycle);
        eventually(|| {
            let now = usage();
            now.0 <= before.0 && now.1 <= before.1 && now.2 <= before.2 + 999
        });
    });
}

#[test]
fn running_out_of_descriptors_is_an_error_that_names_the_limit() {
    isolated(|| {
        drop(runtime(1));
        set_limit(libc::RLIMIT_NOFILE as _, 64);
        let files = Vec::from_iter(std::iter::from_fn(|| fs::File::open("/dev/null").ok()));
        let error = Builder::new().worker_threads(2).build().unwrap_err();
        drop(files);
        assert!(error.to_string().contains("ulimit -n"), "{error}");
        assert_eq!(run(&runtime(2), async { 7 }), 7);
    });
}

#[test]
fn a_thread_that_cannot_start_is_an_error_that_names_the_limit() {
    isolated(|| {
        let error = Builder::new()
            .worker_threads(2)
            .thread_stack_size(1 << 60)
            .build()
            .unwrap_err();
        assert!(error.to_string().contains("ulimit -u"), "{error}");
        assert_eq!(run(&runtime(2), async { 7 }), 7);
    });
}

#[test]
fn a_blocking_job_without_a_thread_is_an_error_and_later_ones_run() {
    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator ignores this limit");
    }
    isolated(|| {
        let runtime = Builder::new()
            .worker_threads(1)
            .thread_stack_size(2 << 30)
            .build()
            .unwrap();
        let spawn = |n| dunlin::task::Builder::new().spawn_blocking_on(move || n, runtime.handle());
        // Room for the heap, but not for one more stack.
        let used = crate::support::limits::status_bytes("VmSize:");
        set_limit(libc::RLIMIT_AS as _, (used + (1 << 30)) as _);
        let error = spawn(1).unwrap_err();
        assert!(error.to_string().contains("ulimit -u"), "{error}");
        set_limit(libc::RLIMIT_AS as _, libc::RLIM_INFINITY);
        assert_eq!(runtime.block_on(spawn(2).unwrap()).unwrap(), 2);
    });
}
