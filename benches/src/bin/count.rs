//! Counts the instructions, atomic read-modify-writes and allocations of dunlin's basic operations.
//!
//! It runs itself under valgrind's callgrind on one worker, at two sizes, and divides the difference.

#[path = "../../../executor/tests/support/heap.rs"]
mod heap;

use std::error::Error;
use std::future::poll_fn;
use std::hint::black_box;
use std::process::Command;
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;
use std::{env, fs, thread};

use dunlin::parallel::join;

const OPERATIONS: [&str; 6] = ["spawn", "wake", "yield", "call", "fork", "join"];
const SIZE: u64 = 100_000;

fn main() -> Result<(), Box<dyn Error>> {
    if let [_, operation, times] = &env::args().collect::<Vec<_>>()[..] {
        let runtime = dunlin::runtime::Builder::new().worker_threads(1).build()?;
        // Forks are fenced until another thread, which these start, has registered a cheaper way.
        runtime.block_on(runtime.spawn(repeat("fork".to_owned(), 2000)))?;
        thread::sleep(Duration::from_millis(500));
        let work = repeat(operation.clone(), times.parse()?);
        let on_the_worker = runtime.spawn(async {
            work.await;
            heap::allocations_so_far()
        });
        println!("{}", runtime.block_on(on_the_worker)?);
        return Ok(());
    }
    println!("operation  instructions  atomic writes  allocations");
    for operation in OPERATIONS {
        let (once, twice) = (measure(operation, SIZE)?, measure(operation, 2 * SIZE)?);
        let each = |n: usize| (twice[n] - once[n]) / SIZE as f64;
        println!(
            "{operation:9} {:13.0} {:14.1} {:12.3}",
            each(0),
            each(1),
            each(2).max(0.0)
        );
    }
    Ok(())
}

fn measure(operation: &str, times: u64) -> Result<Vec<f64>, Box<dyn Error>> {
    let this = env::current_exe()?;
    let profile = this.with_extension("callgrind");
    let run = Command::new("valgrind")
        .args(["--tool=callgrind", "--collect-bus=yes"])
        .arg(format!("--callgrind-out-file={}", profile.display()))
        .arg(this)
        .args([operation, &times.to_string()])
        .output()
        .map_err(|error| format!("cannot run valgrind: {error}"))?;
    let (profile, allocations) = (fs::read_to_string(profile)?, String::from_utf8(run.stdout)?);
    let totals = profile
        .lines()
        .find_map(|line| line.strip_prefix("summary:"));
    let figures = totals
        .ok_or("callgrind wrote no summary")?
        .split_whitespace()
        .chain([allocations.trim()]);
    Ok(figures.map(str::parse).collect::<Result<_, _>>()?)
}

#[dunlin::coroutine]
async fn leaf(n: u64) -> u64 {
    black_box(n)
}

#[dunlin::coroutine]
async fn repeat(operation: String, times: u64) {
    match &*operation {
        "spawn" => {
            let mut tasks = Vec::new();
            for _ in 0..times / 200 {
                tasks.extend((0..200).map(|_| dunlin::spawn(async {})));
                while let Some(task) = tasks.pop() {
                    task.await.expect("the task is empty");
                }
            }
        }
        "wake" => wake_each_other(times).await,
        "yield" => {
            let yielder = |_| {
                dunlin::spawn(async move {
                    for _ in 0..times / 200 {
                        dunlin::task::yield_now().await;
                    }
                })
            };
            for task in Vec::from_iter((0..200).map(yielder)) {
                task.await.expect("the task only yields");
            }
        }
        "call" => {
            for n in 0..times {
                leaf(n).await;
            }
        }
        "join" => {
            let joins = || (0..times).for_each(|n| _ = join(|| black_box(n), || black_box(n)));
            // The outermost join of a computation costs more than the others.
            join(joins, || ());
        }
        _ => {
            for n in 0..times {
                dunlin::fork::join(leaf(n), leaf(n)).await;
            }
        }
    }
}

/// Two tasks keep each other's wakers, so that no channel's cost is counted.
async fn wake_each_other(times: u64) {
    let wakers: Arc<[OnceLock<Waker>; 2]> = Arc::default();
    let side = |side: usize| {
        let (wakers, mut polls) = (wakers.clone(), 0);
        dunlin::spawn(poll_fn(move |cx| {
            wakers[side].get_or_init(|| cx.waker().clone());
            wakers[1 - side]
                .get()
                .into_iter()
                .for_each(Waker::wake_by_ref);
            polls += 1;
            if polls < times / 2 {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        }))
    };
    let (first, _second) = (side(0), side(1));
    first.await.expect("the task only wakes");
}

/// Takes the place of libc's. The scheduler's chores follow the clock, so the clock has to slow down
/// as much as callgrind slows the program. It also runs far ahead, which keeps the monitor asleep.
///
/// # Safety
///
/// `time` is valid for a write.
#[cfg(target_os = "linux")]
#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(
    clock: libc::clockid_t,
    time: *mut libc::timespec,
) -> libc::c_int {
    const SLOWDOWN: i64 = 50;
    const SECOND: i64 = 1_000_000_000;
    // SAFETY: by the contract.
    unsafe {
        let result = libc::syscall(libc::SYS_clock_gettime, clock, time);
        let nanoseconds = ((*time).tv_sec * SECOND + (*time).tv_nsec) / SLOWDOWN;
        (*time).tv_sec = nanoseconds / SECOND + SECOND;
        (*time).tv_nsec = nanoseconds % SECOND;
        result as libc::c_int
    }
}
