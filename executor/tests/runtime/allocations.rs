//! What tasks and forks take from the global allocator. Each test has a process to itself.
#![cfg_attr(dunlin_unpooled, allow(unused))]

#[path = "../support/heap.rs"]
mod heap;

use std::future::pending;

use dunlin::task::yield_now;

pub(crate) use self::heap::{allocations_so_far as allocations, live_bytes};
use crate::support::{eventually, isolated};
use crate::{run, runtime};

/// How far the process's memory rose during `work`.
pub(crate) fn peak_of(work: impl FnOnce()) -> usize {
    heap::growth(work).at_peak
}

fn allocations_per_spawn<F: Future<Output = ()> + Send + 'static>(make: fn() -> F) -> f64 {
    const TASKS: usize = 10_000;
    run(&runtime(2), async move {
        let (mut tasks, before) = (Vec::with_capacity(TASKS), allocations());
        tasks.extend((0..TASKS).map(|_| dunlin::spawn(make())));
        (allocations() - before) as f64 / TASKS as f64
    })
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn a_spawn_allocates_once_at_most_and_a_frame_no_more() {
    #[dunlin::coroutine]
    async fn frame() {}

    isolated(|| {
        let empty = allocations_per_spawn(|| async {});
        assert!(empty < 0.01, "{empty}");
        assert!(allocations_per_spawn(frame) < 1.01);
        let large = || {
            let bytes = [0_u8; 20_000];
            async move {
                std::hint::black_box(&bytes);
            }
        };
        assert!(allocations_per_spawn(large) < 1.01);
    });
}

/// On Linux the allocator sees little of a burst, so there this measures what is resident.
#[test]
#[cfg(all(target_os = "linux", not(dunlin_unpooled)))]
fn an_idle_task_is_small_and_its_pages_come_back() {
    const TASKS: usize = 600_000;
    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator's memory counts too");
    }
    isolated(|| {
        let resident = || crate::support::limits::status_bytes("RssAnon:");
        let runtime = runtime(1);
        let mut tasks = Vec::from_iter((0..TASKS).map(|_| std::hint::black_box(None)));
        let before = resident();
        for batch in tasks.chunks_mut(1000) {
            batch.fill_with(|| Some(runtime.spawn(async {})));
            run(&runtime, async {});
        }
        let grown = resident() - before;
        assert!((72 * TASKS..=80 * TASKS).contains(&grown), "{grown}");
        tasks.fill_with(|| None);
        eventually(|| resident() - before <= 12 << 20);
    });
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn an_idle_task_is_small_and_its_memory_comes_back() {
    const TASKS: usize = 300_000;
    isolated(|| {
        let (runtime, mut tasks) = (runtime(2), Vec::with_capacity(TASKS));
        let before = live_bytes();
        tasks.extend((0..TASKS).map(|_| runtime.spawn(pending::<()>())));
        eventually(|| live_bytes() - before <= 80 * TASKS);
        tasks.drain(..).for_each(|task| task.abort());
        eventually(|| live_bytes() - before <= 2 << 20);
    });
}

#[test]
#[cfg(all(target_os = "linux", not(dunlin_unpooled)))]
fn the_survivors_of_a_burst_keep_little_memory() {
    use crate::support::limits::status_bytes;

    const TASKS: usize = 1_000_000;
    const SURVIVOR_EVERY: usize = 1000;
    // SAFETY: it has no preconditions.
    if unsafe { libc::sysconf(libc::_SC_PAGESIZE) } != 4096 || crate::support::is_emulated() {
        return eprintln!("skipped: the bound is for real pages of 4 KiB");
    }
    isolated(|| {
        let runtime = runtime(1);
        // The handles are the test's memory, so their pages are touched beforehand.
        let mut handles = Vec::from_iter((0..TASKS).map(|_| std::hint::black_box(None)));
        let (mut survivors, before) = (Vec::new(), status_bytes("RssAnon:"));
        for bursts in 1..=2 {
            handles = run(&runtime, async move {
                for (index, handle) in handles.iter_mut().enumerate() {
                    let survives = index % SURVIVOR_EVERY == 0;
                    *handle = Some(dunlin::spawn(async move {
                        if survives {
                            pending::<()>().await;
                        }
                    }));
                    // So that the queues stay short, and only cells are measured.
                    if index % 100 == 0 {
                        dunlin::task::yield_now().await;
                    }
                }
                for batch in handles.chunks_mut(SURVIVOR_EVERY) {
                    for handle in &mut batch[1..] {
                        handle.take().unwrap().await.unwrap();
                    }
                }
                handles
            });
            survivors.extend(handles.iter_mut().filter_map(Option::take));
            let kept = status_bytes("RssAnon:") - before;
            assert!(kept <= bursts * 8_000_000, "{kept} after {bursts} bursts");
        }
        // Their cells are whole, and a shutdown still finds them.
        assert!(survivors.iter().all(|task| !task.is_finished()));
        drop(runtime);
        assert!(survivors.iter().all(|task| task.is_finished()));
    });
}

/// Tasks that take 16 MiB of cells, and have finished.
#[cfg(all(target_os = "linux", not(dunlin_unpooled)))]
fn finished_burst(runtime: &dunlin::runtime::Runtime) -> Vec<dunlin::task::JoinHandle<[u8; 4000]>> {
    let tasks = Vec::from_iter((0..4096).map(|_| runtime.spawn(async { [7; 4000] })));
    eventually(|| tasks.iter().all(|task| task.is_finished()));
    tasks
}

/// A process that has used up `vm.max_map_count` can start no thread.
#[test]
#[cfg(all(target_os = "linux", not(dunlin_unpooled)))]
fn a_burst_takes_few_mappings() {
    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator lists mappings in its own way");
    }
    isolated(|| {
        let maps = || std::fs::read_to_string("/proc/self/maps").unwrap();
        let runtime = runtime(1);
        let (_first, before) = (finished_burst(&runtime), maps().lines().count());
        let (_second, after) = (finished_burst(&runtime), maps());
        assert!(
            after.lines().count() < before + 20,
            "{before}, then {after}"
        );
    });
}

#[test]
#[cfg(all(target_os = "linux", not(dunlin_unpooled)))]
fn a_handle_that_outlives_its_runtime_keeps_little_of_a_burst() {
    const RUNTIMES: usize = 8;
    if crate::support::is_emulated() {
        return eprintln!("skipped: an emulator's memory counts too");
    }
    isolated(|| {
        let resident = || crate::support::limits::status_bytes("RssAnon:");
        for others_go_first in [true, false] {
            let survivor = |_| {
                let runtime = runtime(1);
                let mut tasks = finished_burst(&runtime);
                let survivor = tasks.swap_remove(tasks.len() / 2);
                if others_go_first {
                    tasks.clear();
                }
                drop(runtime);
                survivor
            };
            let (_warm, before) = (survivor(0), resident());
            let survivors = Vec::from_iter((0..RUNTIMES).map(survivor));
            let kept = resident().saturating_sub(before) / RUNTIMES;
            // The global allocator may hold on to the first MiB of cells.
            assert!(kept <= 2 << 20, "{kept} for each handle");
            let runtime = runtime(1);
            for task in survivors {
                assert_eq!(runtime.block_on(task).unwrap(), [7; 4000]);
            }
        }
    });
}

#[test]
fn tasks_that_await_each_others_handles_leak_nothing() {
    let deadlock = || {
        let runtime = runtime(2);
        let spawn = || {
            let (give, take) = tokio::sync::oneshot::channel::<dunlin::task::JoinHandle<()>>();
            (
                give,
                runtime.spawn(async { drop(take.await.unwrap().await) }),
            )
        };
        let ((to_a, a), (to_b, b)) = (spawn(), spawn());
        to_a.send(b).unwrap();
        to_b.send(a).unwrap();
        runtime.handle().dump();
    };
    isolated(|| {
        deadlock();
        // The test harness allocates on its own thread after it has started this one.
        std::thread::sleep(crate::millis(300));
        let before = live_bytes();
        (0..100).for_each(|_| deadlock());
        eventually(|| live_bytes() < before + 100);
    });
}

/// Runs `work` in each of 64 threads, which all live at once.
#[cfg(not(dunlin_unpooled))]
fn wave_of_threads(runtime: &tokio::runtime::Runtime, work: impl Fn() + Sync) {
    let barrier = std::sync::Barrier::new(64);
    let in_thread = || {
        let _current = runtime.enter();
        work();
        barrier.wait();
    };
    std::thread::scope(|scope| {
        // Unlike the scope's end, a join waits for thread-locals to be dropped.
        let threads = [(); 64].map(|()| scope.spawn(in_thread));
        threads.into_iter().for_each(|it| it.join().unwrap());
    });
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn under_plain_tokio_a_task_that_outlives_its_thread_keeps_no_page_to_itself() {
    isolated(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let wave = |_| wave_of_threads(&runtime, || drop(dunlin::spawn(pending::<()>())));
        wave(0);
        let growth = heap::growth(|| (0..20).for_each(wave));
        assert!(growth.at_end < 20 * 64 * 1024, "{growth:?}");
    });
}

#[test]
#[cfg(not(dunlin_unpooled))]
fn under_plain_tokio_an_exited_thread_keeps_no_page_once_its_tasks_end() {
    isolated(|| {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let (tasks, before) = (std::sync::Mutex::new(Vec::new()), live_bytes());
        let spawn = || tasks.lock().unwrap().push(dunlin::spawn(pending::<()>()));
        (0..2).for_each(|_| wave_of_threads(&runtime, spawn));
        (tasks.into_inner().unwrap().into_iter()).for_each(|task| task.abort());
        eventually(|| live_bytes() < before + 64 * 4096);
    });
}

#[test]
fn under_plain_tokio_a_task_is_freed_whichever_handle_goes_last() {
    async fn ends() {
        let aborted = dunlin::spawn(pending::<()>());
        let (last, first) = (aborted.abort_handle(), dunlin::spawn(async {}));
        drop((aborted, dunlin::spawn(yield_now())));
        first.await.unwrap();
        last.abort();
        while !last.is_finished() {
            yield_now().await;
        }
        last.abort();
    }

    isolated(|| {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = builder.build().unwrap();
        let rounds = || (0..10_000).for_each(|_| runtime.block_on(ends()));
        rounds();
        let growth = heap::growth(rounds);
        assert!(growth.at_end < 100_000, "{growth:?}");
    });
}
