//! A rescue leaves nobody worse off: not the tasks, and not the machine.
//!
//! These count polls and threads, which a loaded machine does not change for the worse.

use std::future::pending;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use std::time::Duration;
use std::{fs, thread};

use dunlin::runtime::{Builder, Runtime};
use dunlin::task::yield_now;
use futures_util::future::join_all;
use tokio::time::sleep;

#[cfg(target_os = "linux")]
use crate::support::limits::{set_limit, status_bytes};
use crate::support::{Ended, eventually, in_children, isolated};
use crate::{block_worker, millis, run, runtime};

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

#[test]
fn tasks_that_block_briefly_take_equal_turns_and_starve_no_timer() {
    const ROUNDS: usize = 30;
    for tasks in [2, 8] {
        let (runtime, ticks) = (runtime(1), Count::default());
        let theirs = ticks.clone();
        runtime.spawn(async move {
            loop {
                sleep(millis(1)).await;
                theirs.fetch_add(1, SeqCst);
            }
        });
        let turns =
            Vec::from_iter((0..tasks).map(|_| repeat(&runtime, || thread::sleep(millis(7)))));
        let now = || Vec::from_iter(turns.iter().map(|turns| turns.load(SeqCst)));
        eventually(|| now().iter().any(|&turns| turns >= ROUNDS));
        // One thread would give each task a turn in each round, and the ticker one in two.
        assert!(
            now().iter().all(|&turns| turns >= ROUNDS / 2),
            "{:?}",
            now()
        );
        assert!(ticks.load(SeqCst) >= ROUNDS / 3, "{ticks:?} ticks");
    }
}

#[test]
fn queued_tasks_start_in_their_order_through_any_stalls() {
    const TASKS: usize = 100;
    let order = Arc::new(Mutex::new(Vec::new()));
    let theirs = order.clone();
    run(&runtime(1), async move {
        let spawn = |n| {
            let order = theirs.clone();
            dunlin::spawn(async move {
                order.lock().unwrap().push(n);
                thread::sleep(millis([0, 7, 0, 1, 0, 20][n % 6]));
            })
        };
        join_all((0..TASKS).map(spawn)).await
    });
    // A task may be overtaken by one on each other thread, or by several if its thread loses the CPU.
    let order = order.lock().unwrap();
    let late = order
        .iter()
        .enumerate()
        .filter(|&(place, &n)| place > n + 1 + PROMPT_BACKUPS);
    assert!(late.count() <= TASKS / 20, "{order:?}");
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

#[test]
#[cfg(target_os = "linux")]
fn a_report_costs_the_same_beside_a_million_tasks() {
    const STALLS: u64 = 20;

    /// In clock ticks, of which there are a hundred in a second.
    fn monitor_cpu_time() -> u64 {
        let threads = fs::read_dir("/proc/self/task").unwrap().flatten();
        let mut stats = threads.flat_map(|thread| fs::read_to_string(thread.path().join("stat")));
        let stat = stats.find(|stat| stat.contains("dunlin-monitor")).unwrap();
        let times = stat.split(' ').skip(13).take(2);
        times.map(|time| time.parse::<u64>().unwrap()).sum()
    }

    isolated(|| {
        let runtime = runtime(2);
        let stalls = || runtime.metrics().workers()[0].stalls;
        // The monitor takes its name only once it runs, which a first report shows.
        let latch = block_worker(&runtime, 0);
        eventually(|| stalls() > 0);
        drop(latch);
        let cost = || {
            let (reported, before) = (stalls(), monitor_cpu_time());
            for _ in 0..STALLS {
                let _latch = block_worker(&runtime, 0);
                thread::sleep(millis(30));
            }
            let cost = monitor_cpu_time() - before;
            assert!(stalls() - reported >= STALLS / 2);
            cost
        };
        let alone = cost();
        // From outside, so that they fill the pages before those of the tasks that block.
        (0..1_000_000).for_each(|_| drop(runtime.spawn(pending::<()>())));
        run(&runtime, async {});
        let beside = cost();
        assert!(beside <= 3 * alone + 5, "{beside} against {alone}");
        std::mem::forget(runtime);
    });
}
