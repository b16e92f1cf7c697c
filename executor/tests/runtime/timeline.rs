//! `Handle::record`, its table and its JSON.

use std::collections::HashMap;
use std::io;
use std::time::Duration;

use dunlin::runtime::{Builder, Runtime, Timeline, worker_index};
use dunlin::task::{self, migrate_to, spawn_pinned, yield_now};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::support::eventually;
use crate::{block_worker, runtime};

const SHORT: Duration = Duration::from_millis(50);
const TICK: Duration = Duration::from_millis(1);

fn events(timeline: &Timeline) -> Vec<Value> {
    let mut json = Vec::new();
    timeline.write_json(&mut json).unwrap();
    let mut file: Value = serde_json::from_slice(&json).unwrap();
    serde_json::from_value(file["traceEvents"].take()).unwrap()
}

/// The first recording that is as wanted. Each must be one that a viewer can draw.
#[track_caller]
fn record_until(runtime: &Runtime, is_wanted: impl Fn(&str, &[Value]) -> bool) {
    eventually(|| {
        let timeline = runtime.handle().record(SHORT);
        let events = events(&timeline);
        println!("{timeline}");
        assert_drawable(&events);
        is_wanted(&timeline.to_string(), &events)
    });
}

/// No two spans of a track overlap, and each arrow has two ends, each in a span.
fn assert_drawable(events: &[Value]) {
    let nanos = |time: &Value| (time.as_f64().unwrap() * 1e3).round() as u64;
    let mut tracks = HashMap::<_, Vec<_>>::new();
    for span in events.iter().filter(|it| it["ph"] == "X") {
        let start = nanos(&span["ts"]);
        tracks
            .entry(&span["tid"])
            .or_default()
            .push((start, start + nanos(&span["dur"])));
    }
    for spans in tracks.values_mut() {
        spans.sort_unstable();
        let long = Vec::from_iter(spans.iter().filter(|it| it.0 < it.1));
        assert_eq!(
            long.array_windows().find(|[one, next]| one.1 > next.0),
            None
        );
    }
    let mut arrows = HashMap::<_, Vec<_>>::new();
    for end in events
        .iter()
        .filter(|it| it["ph"] == "s" || it["ph"] == "f")
    {
        let (time, spans) = (nanos(&end["ts"]), &tracks[&end["tid"]]);
        let before = &spans[..spans.partition_point(|it| it.0 <= time)];
        assert!(before.iter().rev().any(|it| time <= it.1), "{end}");
        arrows.entry(&end["id"]).or_default().push(time);
    }
    assert!(
        arrows
            .values()
            .all(|it| matches!(**it, [from, to] if from <= to))
    );
}

fn polls_of<'a>(events: &'a [Value], name: &'a str) -> impl Iterator<Item = &'a Value> {
    (events
        .iter()
        .filter(move |it| it["cat"] == "poll" && it["name"] == name))
    .map(|it| &it["args"])
}

fn spawn_named(
    runtime: &Runtime,
    name: &str,
    future: impl Future<Output = ()> + Send + 'static,
) -> task::Id {
    let builder = task::Builder::new().name(name);
    builder.spawn_on(future, runtime.handle()).unwrap().id()
}

#[test]
fn a_poll_has_its_task_its_waker_and_its_wait_on_each_kind_of_runtime() {
    let builders = [
        Builder::new().worker_threads(2).clone(),
        Builder::new().worker_threads(2).tokio_pool(true).clone(),
        Builder::new_current_thread(),
        #[cfg(feature = "test-util")]
        Builder::new().seed(1).start_paused(false).clone(),
    ];
    for mut builder in builders {
        let (runtime, (sender, mut receiver)) = (builder.build().unwrap(), mpsc::channel(1));
        let ticker = spawn_named(&runtime, "ticker", async move {
            while sender.send(()).await.is_ok() {
                sleep(TICK).await;
            }
        });
        let name = "\"quoted\" <b>\n-17";
        let listener = spawn_named(&runtime, name, async move {
            while receiver.recv().await.is_some() {}
        });
        let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
        std::thread::scope(|scope| {
            scope.spawn(|| runtime.block_on(stopped));
            let _stop = stop;
            record_until(&runtime, |table, events| {
                let is_woken_by_ticker = |it: &Value| {
                    it["task"].as_u64() == listener.to_string().parse().ok()
                        && it["woken by"] == format!("task {ticker}")
                        && it["waited µs"].as_f64() > Some(0.0)
                        && it["worker"].is_u64()
                };
                polls_of(events, name).any(is_woken_by_ticker)
                    && polls_of(events, "ticker").count() > 1
                    && events.iter().any(|it| it["cat"] == "park")
                    && table.contains(&format!(r#""\"quoted\" <b>\n-#" spawned at {}"#, file!()))
            });
        });
    }
}

#[test]
fn moves_steals_and_tokios_time_are_shown() {
    let runtime = runtime(2);
    spawn_named(&runtime, "mover", async {
        for worker in [0, 1].into_iter().cycle() {
            sleep(TICK).await;
            migrate_to(worker).await;
        }
    });
    record_until(&runtime, |_, events| {
        polls_of(events, "mover")
            .any(|it| it["moved"] == "sent to this worker" && it["worker"] == 1)
    });

    let runtime = crate::runtime(2);
    runtime.spawn(async {
        loop {
            let child = || async {
                yield_now().await;
                std::thread::sleep(TICK / 10);
            };
            let children = (0..20).map(|_| dunlin::spawn(child()));
            futures_util::future::join_all(children).await;
            tokio::spawn(async { std::thread::sleep(2 * TICK) })
                .await
                .unwrap();
        }
    });
    record_until(&runtime, |table, events| {
        let in_tokio = table
            .lines()
            .find(|it| it.contains("tokio's own tasks"))
            .unwrap();
        events
            .iter()
            .any(|it| it["args"]["jobs stolen before it"].is_u64())
            && events
                .iter()
                .any(|it| it["cat"] == "tokio" && it["dur"].as_f64() >= Some(2000.0))
            && events.iter().any(|it| {
                it["args"]["moved"]
                    .as_str()
                    .is_some_and(|it| it.starts_with("from worker "))
            })
            && in_tokio.contains("ms ")
            && !table.contains(" 0 steals")
    });
}

#[test]
fn a_stall_that_began_before_the_recording_is_in_it() {
    let runtime = runtime(2);
    let _latch = block_worker(&runtime, 1);
    record_until(&runtime, |table, events| {
        table.contains("worker 1 has been stalled for ")
            && events
                .iter()
                .any(|it| it["cat"] == "poll" && it["dur"].as_f64() > Some(45_000.0))
            && events.iter().any(|it| it["cat"] == "stall")
    });
}

#[test]
fn a_full_buffer_is_reported_and_the_table_goes_on() {
    let runtime = runtime(1);
    runtime.spawn(async {
        loop {
            yield_now().await;
        }
    });
    let mut length = SHORT;
    eventually(|| {
        length *= 2;
        let timeline = runtime.handle().record(length);
        let table = timeline.to_string();
        let polls = table
            .lines()
            .nth(2)
            .and_then(|it| it.split_whitespace().next()?.parse().ok());
        let is_full = polls > Some(300_000);
        if is_full {
            let mut json = Vec::new();
            timeline.write_json(&mut json).unwrap();
            let json = String::from_utf8(json).unwrap();
            assert!(table.contains("was full after") && json.contains("the buffer was full"));
            assert!((200_000..=250_000).contains(&json.matches(r#""cat":"poll""#).count()));
        }
        is_full
    });
}

#[test]
fn pinned_tasks_stay_pinned_as_recordings_begin_and_end() {
    let runtime = runtime(2);
    let stays = || async {
        let home = (worker_index(), std::thread::current().id());
        for _ in 0..100_000 {
            yield_now().await;
            assert_eq!((worker_index(), std::thread::current().id()), home);
        }
    };
    let tasks = runtime.block_on(async { [(); 4].map(|()| spawn_pinned(stays)) });
    std::thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !tasks.iter().all(|it| it.is_finished()) {
                    runtime.handle().record(Duration::ZERO);
                }
            });
        }
    });
    tasks
        .into_iter()
        .for_each(|task| runtime.block_on(task).unwrap());
}

#[test]
fn a_shutdown_ends_a_recording() {
    let runtime = runtime(1);
    let (handle, (began, has_begun)) = (runtime.handle().clone(), std::sync::mpsc::channel());
    let of_job = handle.clone();
    runtime.spawn_blocking(move || (began.send(()), of_job.record(Duration::MAX)));
    has_begun.recv().unwrap();
    drop(runtime);
    assert!(
        handle
            .record(Duration::MAX)
            .to_string()
            .contains(" 0 polls")
    );
}

#[test]
fn a_writers_error_is_returned() {
    let timeline = runtime(1).handle().record(Duration::ZERO);
    let error = timeline.write_json(&mut [0_u8; 10][..]).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::WriteZero);
}

#[test]
fn a_poll_that_outlasts_the_recording_is_not_taken_for_tokios_time() {
    let (runtime, (gate, latch)) = (runtime(2), crate::gate());
    spawn_named(&runtime, "stuck", async { gate.block() });
    latch.await_arrival();
    record_until(&runtime, |table, events| {
        let is_long = |it: &&Value| it["dur"].as_f64() > Some(45_000.0) && it["cat"] != "stall";
        let long = Vec::from_iter(events.iter().filter(is_long));
        matches!(*long, [only] if only["name"] == "stuck") && table.contains("\"stuck\" spawned at")
    });
}

#[test]
fn a_task_that_ends_is_the_waker_of_its_joiner() {
    let runtime = runtime(1);
    spawn_named(&runtime, "parent", async {
        loop {
            dunlin::spawn(sleep(TICK)).await.unwrap();
        }
    });
    record_until(&runtime, |_, events| {
        let wakers =
            Vec::from_iter(polls_of(events, "parent").filter_map(|it| it["woken by"].as_str()));
        wakers.len() > 5 && wakers.iter().all(|it| it.starts_with("task "))
    });
}

#[test]
fn a_poll_that_began_before_the_recording_has_its_part() {
    let (runtime, (gate, latch)) = (runtime(2), crate::gate());
    spawn_named(&runtime, "early", async {
        task::block_in_place(|| gate.block())
    });
    latch.await_arrival();
    runtime.spawn(async {
        loop {
            tokio::spawn(async { std::thread::sleep(2 * TICK) })
                .await
                .unwrap();
        }
    });
    // tokio's core has gone to another thread, whose time that poll takes nothing from.
    record_until(&runtime, |table, _| {
        table
            .lines()
            .any(|it| it.contains("tokio's own tasks") && it.contains("ms "))
    });
    std::thread::scope(|scope| {
        scope.spawn(|| {
            std::thread::sleep(10 * SHORT);
            drop(latch);
        });
        let timeline = runtime.handle().record(20 * SHORT);
        assert_drawable(&events(&timeline));
        assert!(
            timeline.to_string().contains("\"early\" spawned at"),
            "{timeline}"
        );
    });
}

#[test]
fn the_stalls_of_a_worker_and_its_backups_can_be_drawn() {
    let runtime = runtime(1);
    for length in [12, 17, 22] {
        runtime.spawn(async move {
            loop {
                std::thread::sleep(length * TICK);
                yield_now().await;
            }
        });
    }
    record_until(&runtime, |_, events| {
        events.iter().filter(|it| it["cat"] == "stall").count() > 2
    });
}

#[test]
fn the_table_counts_the_stalls_that_it_does_not_list() {
    let runtime = runtime(7);
    let _latches = Vec::from_iter((0..7).map(|worker| block_worker(&runtime, worker)));
    record_until(&runtime, |table, _| {
        table.matches(" has been stalled for ").count() == 5
            && table.ends_with("and 2 shorter stalls\n")
    });
}

#[test]
fn a_green_thread_with_a_small_stack_can_record() {
    let runtime = runtime(2);
    let _current = runtime.enter();
    let small = dunlin::green::Builder::new().stack_size(16 << 10);
    let timeline = small.spawn_isolated(|| dunlin::runtime::Handle::current().record(TICK));
    assert!(
        runtime
            .block_on(timeline.unwrap())
            .unwrap()
            .to_string()
            .contains(" recorded: ")
    );
}
