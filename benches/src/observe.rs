//! What a timeline costs while it records, and what a dump of many tasks takes.

use crate::harness::{Comparison, Figure, Params, Workload};
use crate::runtimes::{Dunlin, Runtime};
use crate::scheduler::{ping_pong, spawn, yields};
use dunlin::task::{JoinError, JoinHandle};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};
use tokio::sync::Semaphore;

pub(crate) fn comparisons() -> Vec<Comparison> {
    type SetUp = fn(Params) -> Workload;
    let added = |name, title, [usual, recorded]: [SetUp; 2], polls: f64| {
        Comparison::new(name, title)
            .figure(Figure::lower("time added to a poll", "ns").at_most(50.0))
            .rounds(7)
            .probe("dunlin", move |params| {
                // With one worker, the time by the clock is that of the polls.
                let params = Params {
                    workers: 1,
                    ..params
                };
                let [usual, recorded] = [usual, recorded].map(|set_up| {
                    let mut workload = set_up(params);
                    workload.time(Duration::from_millis(40));
                    workload.time(Duration::from_millis(200))[0]
                });
                [(recorded - usual) / polls]
            })
    };
    vec![
        added(
            "timeline/yield",
            "`scheduler/yield` on one worker, while it is recorded",
            [yields::<Dunlin>, yields::<Recorded>],
            1.0,
        ),
        added(
            "timeline/ping-pong",
            "the same for `scheduler/ping-pong`",
            [ping_pong::<Dunlin>, ping_pong::<Recorded>],
            2.0,
        ),
        added(
            "timeline/spawn",
            "the same for `scheduler/spawn`",
            [spawn::<Dunlin>, spawn::<Recorded>],
            1.0,
        ),
        Comparison::new(
            "dump/million",
            "a dump of a million named tasks that wait at a semaphore or a timer",
        )
        .figure(Figure::lower("time", "ns").at_most(2e9))
        .figure(Figure::lower("text", "B").at_most(4000.0))
        .rounds(3)
        .probe("dunlin", dump),
    ]
}

fn dump(params: Params) -> [f64; 2] {
    let (runtime, slots) = (Dunlin::start(params), Arc::new(Semaphore::new(0)));
    let (handle, count) = (runtime.0.handle(), params.scaled(1_000_000));
    for number in 0..count {
        let (slots, name) = (slots.clone(), format!("conn-{number}"));
        let wait = async move {
            if number % 3 == 0 {
                drop(slots.acquire().await);
            } else {
                tokio::time::sleep(Duration::from_secs(3600)).await;
            }
        };
        let builder = dunlin::task::Builder::new().name(&name);
        builder.spawn_on(wait, handle).expect("the runtime is open");
    }
    while handle
        .metrics()
        .workers()
        .iter()
        .map(|it| it.polls)
        .sum::<u64>()
        < count as u64
    {
        thread::sleep(Duration::from_millis(10));
    }
    let start = Instant::now();
    let dump = handle.dump();
    let time = start.elapsed();
    assert_eq!(dump.tasks().len(), count);
    [time.as_nanos() as f64, dump.to_string().len() as f64]
}

/// A runtime that is recorded for as long as it lives, a second at a time.
pub(crate) struct Recorded(Dunlin);

impl Runtime for Recorded {
    type Task<T: Send + 'static> = JoinHandle<T>;

    fn start(params: Params) -> Self {
        const LENGTH: Duration = Duration::from_secs(1);
        let runtime = Dunlin::start(params);
        let handle = runtime.0.handle().clone();
        // The first recording calibrates a clock.
        handle.record(Duration::ZERO);
        thread::spawn(move || {
            // Only a shutdown ends a recording early.
            let mut start = Instant::now();
            while (handle.record(LENGTH), start.elapsed()).1 >= LENGTH {
                start = Instant::now();
            }
        });
        Self(runtime)
    }

    fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> JoinHandle<F::Output> {
        dunlin::spawn(future)
    }

    fn output<T: Send + 'static>(joined: Result<T, JoinError>) -> T {
        Dunlin::output(joined)
    }

    fn run<F: Future<Output: Send> + Send + 'static>(&self, future: F) -> F::Output {
        self.0.run(future)
    }
}
