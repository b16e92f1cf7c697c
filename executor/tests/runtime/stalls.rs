//! A rescue leaves nobody worse off: not the tasks, and not the machine.
//!
//! These count polls and threads, which a loaded machine does not change for the worse.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{fs, thread};

use dunlin::runtime::{Builder, Runtime};
use dunlin::task::yield_now;
use futures_util::future::join_all;
use tokio::time::sleep;

#[cfg(target_os = "linux")]
use crate::support::limits::{set_limit, status_bytes};
use crate::support::{Ended, eventually, in_children, isolated};
use crate::{millis, run, runtime};

/// How many backups a runtime of one or two workers starts at once.
const PROMPT_BACKUPS: usize = 4;
/// Two workers' cores, the spare cores, and those backups.
const MAX_THREADS: usize = 2 + 4 + PROMPT_BACKUPS;

type Count = Arc<AtomicUsize>;

/// A runtime, and the number of threads that it has started to run tasks.
fn counted(builder: &mut Builder, delay: Duration) -> (Runtime, Count) {
    let started = Count::default();
    let theirs = started.clone();
    let builder = builder.on_thread_start(move || {
        theirs.fetch_add(1, SeqCst);
        thread::sleep(delay);
    });
    (builder.build().unwrap(), started)
}

/// Starts a task that calls `work` and yields, for ever. Returns its number of turns.
fn repeat(runtime: &Runtime, work: impl Fn() + Send + 'static) -> Count {
    let turns = Count::default();
    let theirs = turns.clone();
    runtime.spawn(async move {
        loop {
            theirs.fetch_add(1, SeqCst);
            work();
            yield_now().await;
        }
    });
    turns
}

/// Uses `length` of CPU time.
#[cfg(unix)]
pub(crate) fn compute(length: Duration) {
    let used = || {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is valid for the write.
        unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let end = used() + length;
    while used() < end {}
}

#[cfg(not(unix))]
pub(crate) fn compute(length: Duration) {
    let start = std::time::Instant::now();
    while start.elapsed() < length {}
}

/// Counts a poll, and returns how many came before it. Then it blocks until another has begun, or the
/// count is at `last`. With one worker, each such poll needs a rescue.
fn block_until_the_next(polls: &AtomicUsize, last: usize) -> usize {
    let before = polls.fetch_add(1, SeqCst);
    eventually(|| polls.load(SeqCst) > (before + 1).min(last));
    before
}

#[test]
fn tasks_that_keep_blocking_take_equal_turns_and_starve_no_timer() {
    const TASKS: usize = 8;
    const LAST: usize = 20 * TASKS;
    let (runtime, polls) = (runtime(1), Count::default());
    let take_turns = |_| {
        let polls = polls.clone();
        dunlin::spawn(async move {
            let mut turns = Vec::new();
            while polls.load(SeqCst) <= LAST {
                turns.push(block_until_the_next(&polls, LAST));
                yield_now().await;
            }
            turns
        })
    };
    let (at_timer, tasks) = runtime.block_on(async {
        let tasks = join_all((0..TASKS).map(take_turns));
        sleep(millis(1)).await;
        (polls.load(SeqCst), tasks.await)
    });
    assert!(at_timer < LAST, "the timer waited for the last poll");
    for turns in tasks.into_iter().map(Result::unwrap) {
        let mut gaps = Vec::from_iter(turns.windows(2).map(|it| it[1] - it[0]));
        gaps.sort_unstable();
        assert!(gaps[gaps.len() / 2] <= TASKS + 1, "{turns:?}");
    }
}

#[test]
fn queued_tasks_start_in_their_order_through_any_stalls() {
    const TASKS: usize = 100;
    let polls = Count::default();
    let places = run(&runtime(1), async move {
        let spawn = |n| {
            let polls = polls.clone();
            let last = if n % 3 == 0 { TASKS - 1 } else { 0 };
            dunlin::spawn(async move { block_until_the_next(&polls, last) })
        };
        join_all((0..TASKS).map(spawn)).await
    });
    // However the threads are scheduled, each of the others holds back one earlier task at most.
    for (n, place) in places.into_iter().map(Result::unwrap).enumerate() {
        assert!(
            n <= place + PROMPT_BACKUPS,
            "task {n} began in place {place}"
        );
    }
}

#[test]
fn backups_are_few_and_reused_even_if_they_are_slow_to_start() {
    for delay in [0, 100] {
        let (runtime, started) = counted(Builder::new().worker_threads(2), millis(delay));
        let turns = [(); 2].map(|()| repeat(&runtime, || thread::sleep(millis(7))));
        eventually(|| turns.iter().all(|turns| turns.load(SeqCst) >= 100));
        assert!(started.load(SeqCst) <= MAX_THREADS, "{started:?}");
    }
}

#[test]
fn tasks_that_wait_for_each_other_get_more_backups_in_the_end() {
    const TASKS: usize = 4 + PROMPT_BACKUPS;
    let (runtime, barrier) = (runtime(1), Arc::new(Barrier::new(TASKS)));
    let spawn = |_| {
        let barrier = barrier.clone();
        runtime.spawn(async move { barrier.wait().is_leader() })
    };
    let leaders = run(&runtime, join_all((0..TASKS).map(spawn)));
    assert_eq!(leaders.into_iter().flatten().filter(|&it| it).count(), 1);
}

#[test]
fn a_task_that_spins_until_another_has_run_is_released() {
    let (runtime, flag) = (runtime(1), Count::default());
    let theirs = flag.clone();
    run(&runtime, async move {
        dunlin::spawn(async move { theirs.store(1, SeqCst) });
        while flag.load(SeqCst) == 0 {}
    });
}

#[test]
#[cfg(target_os = "linux")]
fn tasks_that_compute_get_no_extra_thread() {
    let (runtime, computing) = (runtime(1), Count::default());
    let spawn = |_| {
        let computing = computing.clone();
        runtime.spawn(async move { others_during(&computing, millis(50)) })
    };
    let others = runtime.block_on(join_all((0..20).map(spawn)));
    assert_eq!(others.into_iter().flatten().max(), Some(0));
}

/// Computes for `length`, and returns how many others were at it already.
#[cfg(target_os = "linux")]
fn others_during(computing: &AtomicUsize, length: Duration) -> usize {
    let others = computing.fetch_add(1, SeqCst);
    compute(length);
    computing.fetch_sub(1, SeqCst);
    others
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_whose_state_cannot_be_read_does_not_count_as_blocked() {
    let ended = in_children(&[true, false], |&has_descriptors| {
        let mut builder = Builder::new();
        // The kernel keeps 15 bytes, and so half of a character.
        builder.worker_threads(2).thread_name("ééééééééé");
        let (runtime, started) = counted(&mut builder, Duration::ZERO);
        let mut files = Vec::new();
        if !has_descriptors {
            set_limit(libc::RLIMIT_NOFILE as _, 64);
            files.extend(std::iter::from_fn(|| fs::File::open("/dev/null").ok()));
        }
        let (computing, most_others) = (Count::default(), Count::default());
        let turns = [(); 4].map(|()| {
            let (computing, most) = (computing.clone(), most_others.clone());
            repeat(&runtime, move || {
                most.fetch_max(others_during(&computing, millis(5)), SeqCst);
            })
        });
        eventually(|| turns.iter().all(|turns| turns.load(SeqCst) >= 30));
        assert!(started.load(SeqCst) <= MAX_THREADS, "{started:?}");
        // With no descriptor, a worker that has no CPU for long cannot be told from a blocked one.
        assert!(!has_descriptors || most_others.load(SeqCst) == 1);
    });
    assert!(ended.iter().all(Ended::returned), "{ended:#?}");
}

#[test]
#[cfg(target_os = "linux")]
fn backups_leave_the_address_space_to_the_application() {
    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator ignores this limit");
    }
    isolated(|| {
        let (runtime, started) = counted(Builder::new().worker_threads(2), Duration::ZERO);
        run(&runtime, async { sleep(millis(20)).await });
        set_limit(
            libc::RLIMIT_AS as _,
            (status_bytes("VmSize:") + (512 << 20)) as _,
        );

        let spawn = |_| runtime.spawn(async { thread::sleep(millis(200)) });
        runtime.block_on(join_all((0..20).map(spawn)));
        assert!(started.load(SeqCst) <= MAX_THREADS, "{started:?}");
        assert!(Vec::<u8>::new().try_reserve(64 << 20).is_ok());
    });
}
