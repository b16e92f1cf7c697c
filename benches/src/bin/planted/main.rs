//! Counts the schedules that seeds, and shuttle's random and PCT schedulers, need to find planted bugs.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use shuttle::scheduler::{PctScheduler, RandomScheduler, Scheduler};

type Test = fn() -> Pin<Box<dyn Future<Output = ()>>>;
type Bug = (&'static str, Test);

const SEARCHES: u64 = 11;
/// The schedules of one search.
const LIMIT: u64 = 1000;
const PCT_DEPTH: usize = 3;

#[path = "."]
mod on_dunlin {
    mod api {
        pub(crate) use std::sync::atomic::AtomicU32;

        pub(crate) use dunlin::task::{spawn, yield_now};
        pub(crate) use tokio::sync;
    }
    pub(crate) mod bugs;
}

#[path = "."]
mod on_shuttle {
    mod api {
        pub(crate) use shuttle::sync::atomic::AtomicU32;
        pub(crate) use shuttle_tokio::sync;
        pub(crate) use shuttle_tokio::task::{spawn, yield_now};
    }
    #[expect(clippy::duplicate_mod, reason = "both sides run the same source")]
    pub(crate) mod bugs;
}

fn main() {
    panic::set_hook(Box::new(|_| ()));
    println!("| Bug | Seeds | shuttle, random | shuttle, PCT |\n|---|---|---|---|");
    for (&(title, ours), &(_, theirs)) in on_dunlin::bugs::BUGS.iter().zip(on_shuttle::bugs::BUGS) {
        let iterations = LIMIT as usize;
        let searches: [&dyn Fn(u64) -> Option<u64>; 3] = [
            &|search| with_seeds(ours, search),
            &|search| with_shuttle(theirs, RandomScheduler::new_from_seed(search, iterations)),
            &|search| {
                with_shuttle(
                    theirs,
                    PctScheduler::new_from_seed(search, PCT_DEPTH, iterations),
                )
            },
        ];
        let mut results = [const { Vec::new() }; 3];
        for number in 0..SEARCHES {
            for (search, results) in searches.iter().zip(&mut results) {
                let start = Instant::now();
                results.push((search(number), start.elapsed()));
            }
        }
        println!("| {title} | {} |", results.map(summary).join(" | "));
    }
}

/// Each returns how many schedules it took to find the bug.
fn with_seeds(test: Test, search: u64) -> Option<u64> {
    (1..=LIMIT).find(|count| {
        let mut builder = dunlin::runtime::Builder::new();
        let runtime = builder
            .seed(search * LIMIT + count)
            .build()
            .expect("dunlin starts");
        catch_unwind(AssertUnwindSafe(|| runtime.block_on(test()))).is_err_and(is_the_bug)
    })
}

fn with_shuttle(test: Test, scheduler: impl Scheduler + 'static) -> Option<u64> {
    let (count, mut config) = (Arc::new(AtomicU64::new(0)), shuttle::Config::new());
    (config.failure_persistence, config.silence_warnings) =
        (shuttle::FailurePersistence::None, true);
    let of_run = count.clone();
    let run = move || {
        of_run.fetch_add(1, Relaxed);
        shuttle::future::block_on(test());
    };
    let found = catch_unwind(AssertUnwindSafe(|| {
        shuttle::Runner::new(scheduler, config).run(run)
    }));
    found.is_err_and(is_the_bug).then(|| count.load(Relaxed))
}

/// Not, say, PCT's complaint that a test has nothing to interleave.
fn is_the_bug(panic: Box<dyn Any + Send>) -> bool {
    let literal = panic.downcast_ref::<&str>().copied();
    let message = literal.or(panic.downcast_ref::<String>().map(String::as_str));
    message.is_some_and(|it| it.contains("assertion") || it.starts_with("deadlock"))
}

/// The medians, and how many searches failed.
fn summary(results: Vec<(Option<u64>, Duration)>) -> String {
    let missed = results.iter().filter(|it| it.0.is_none()).count();
    let (mut counts, mut times): (Vec<_>, Vec<_>) = results
        .into_iter()
        .map(|(count, time)| (count.unwrap_or(u64::MAX), time))
        .unzip();
    counts.sort_unstable();
    times.sort_unstable();
    let (count, time) = (
        counts[counts.len() / 2],
        times[times.len() / 2].as_secs_f64() * 1e3,
    );
    match (count, missed) {
        (u64::MAX, _) => format!("missed by {missed} of {SEARCHES}"),
        (_, 0) => format!("{count} in {time:.2} ms"),
        _ => format!("{count} in {time:.2} ms; {missed} missed"),
    }
}
