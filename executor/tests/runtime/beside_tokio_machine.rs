//! tokio's threads and descriptors, as Linux reports them.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use dunlin::runtime::{Builder, Runtime, worker_index};
use dunlin::task::{spawn_pinned, yield_now};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::machine::{all_stay_asleep, allowed_cpus, entries, threads_at_start};
use crate::places::pooled;
use crate::support::limits::{reporters, threads};
use crate::support::{eventually, isolated};
use crate::{block_in_task, block_in_tokio_task, millis, run, runtime, tokio_of};

#[test]
fn a_home_starts_only_for_work_that_needs_one() {
    isolated(|| {
        let (outside, runtime) = (threads(), runtime(2));
        let added = || threads() - outside - reporters();
        run(&runtime, async {
            tokio::spawn(sleep(millis(1))).await.unwrap();
            dunlin::fork::join(yield_now(), yield_now()).await;
        });
        // A reporter that is starting has no name yet.
        eventually(|| added() == threads_at_start(2));
        run(&runtime, async { spawn_pinned(|| async {}).await }).unwrap();
        eventually(|| added() == threads_at_start(2) + 1);
    });
}

#[test]
fn under_pin_workers_each_poll_runs_on_its_workers_cpu() {
    let (mut builder, allowed) = (Builder::new(), allowed_cpus());
    let runtime = builder.worker_threads(2).pin_workers(true).build().unwrap();
    let visit = || async {
        tokio::spawn(sleep(millis(1))).await.unwrap();
        (worker_index().unwrap(), allowed_cpus())
    };
    // A backup, which a loaded machine may bring in, is no worker.
    eventually(|| {
        let polls = runtime.block_on(join_all((0..200).map(|_| runtime.spawn(visit()))));
        (polls.into_iter().flatten()).all(|(it, cpus)| cpus == [allowed[it % allowed.len()]])
    });
}

#[test]
fn every_thread_sleeps_again_after_a_rescue() {
    isolated(|| {
        let runtime = runtime(2);
        tokio_of(&runtime).spawn(async { sleep(Duration::from_secs(3600)).await });
        let latches = [(); 3].map(|()| block_in_tokio_task(&runtime));
        run(&runtime, async { sleep(millis(1)).await });
        drop(latches);
        eventually(|| all_stay_asleep(threads_at_start(2)));
    });
}

#[test]
fn a_child_process_from_a_backup_outlives_the_stall() {
    let start = || async {
        let mut command = Command::new("cat");
        // SAFETY: `prctl` is a plain system call, which a forked child may make.
        let die_with_thread = || match unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) }
        {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        };
        // SAFETY: the closure neither allocates nor locks.
        unsafe { command.pre_exec(die_with_thread) };
        command.stdin(Stdio::piped()).spawn().unwrap()
    };
    let runtimes = [runtime(1), pooled(1)];
    let mut children = Vec::new();
    for runtime in &runtimes {
        // Beside one of tokio's tasks, a spare core may change threads as it is held again.
        tokio_of(runtime).spawn(std::future::pending::<()>());
        for _ in 0..30 {
            let stall = block_in_task(runtime);
            children.push(run(runtime, start()));
            drop(stall);
            std::thread::sleep(millis(10));
        }
    }
    // Longer than an idle thread of tokio's stays.
    std::thread::sleep(Duration::from_secs(11));
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn no_kind_of_shutdown_leaves_a_thread_or_a_descriptor_behind() {
    let from_a_tokio_task = |runtime: Runtime| {
        tokio_of(&runtime).spawn(async { drop(runtime) });
    };
    let ends: [fn(Runtime); 3] = [drop, Runtime::shutdown_background, from_a_tokio_task];
    isolated(|| {
        let usage = || (threads(), entries("/proc/self/fd"));
        let outside = threads();
        // tokio keeps a pipe for signals from its first runtime on.
        drop(runtime(1));
        let before = (outside, usage().1);
        for end in ends.repeat(10) {
            for runtime in [runtime(2), pooled(2)] {
                run(&runtime, async {
                    tokio::spawn(sleep(Duration::from_secs(3600)));
                    tokio::task::spawn_blocking(|| ()).await.unwrap();
                });
                end(runtime);
            }
        }
        eventually(|| usage() == before);
    });
}
