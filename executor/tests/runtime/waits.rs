//! Where a dump says that plain `async fn`s wait, and for how long.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use dunlin::runtime::dump::State;
use dunlin::runtime::{Builder, Dump, Runtime};
use dunlin::task::{self, Id};
use tokio::sync::{Mutex, Notify, Semaphore, oneshot};
use tokio::time::{sleep, timeout};

use crate::dumps::dump_where;
use crate::support::{DEADLINE, eventually};
use crate::{block_worker, runtime};

struct Shared {
    lock: Mutex<()>,
    slots: Semaphore,
}

const FIRST_AWAIT: u32 = line!() + 3;
async fn wait_for(what: u32, shared: Arc<Shared>) {
    match what {
        0 => drop(shared.lock.lock().await),
        1 => drop(shared.slots.acquire().await),
        _ => sleep(DEADLINE * 100).await,
    }
}

fn shared() -> Arc<Shared> {
    let (lock, slots) = (Mutex::new(()), Semaphore::new(0));
    std::mem::forget(lock.try_lock());
    Arc::new(Shared { lock, slots })
}

fn line(number: u32) -> String {
    format!("{}:{number}\n", file!())
}

fn settled(runtime: &Runtime, is_wanted: impl Fn(&Dump) -> bool) -> Dump {
    let mut dump = runtime.handle().dump();
    eventually(|| {
        dump = runtime.handle().dump();
        dump.tasks().iter().all(|it| it.state() == State::Waiting) && is_wanted(&dump)
    });
    dump
}

fn age(dump: &Dump, id: Id) -> Duration {
    let task = dump.tasks().iter().find(|it| it.id() == id);
    task.unwrap().waiting_for().unwrap()
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "it needs debug information")]
fn tasks_of_one_spawn_line_are_folded_by_their_await() {
    let (runtime, shared) = (runtime(2), shared());
    for what in [0, 0, 0, 1, 1, 2] {
        runtime.spawn(wait_for(what, shared.clone()));
    }
    dump_where(&runtime, |dump| {
        let entries = dump.replace("\n    ", "\t");
        let entry = |start| {
            entries
                .split_inclusive('\n')
                .find(|it| it.starts_with(start))
        };
        let places = [
            ("3 tasks ", "mutex"),
            ("2 tasks ", "semaphore"),
            ("task ", "sleep"),
        ];
        (FIRST_AWAIT..).zip(places).all(|(number, (start, call))| {
            entry(start)
                .is_some_and(|it| it.ends_with(&line(number)) && it.to_lowercase().contains(call))
        })
    });
}

#[test]
#[cfg_attr(not(debug_assertions), ignore = "it needs debug information")]
fn a_join_shows_each_branch_and_a_timeout_only_what_it_guards() {
    let (runtime, shared) = (runtime(1), shared());
    let both = async move {
        let guarded = timeout(DEADLINE * 100, wait_for(0, shared.clone()));
        _ = tokio::join!(guarded, wait_for(1, shared), dunlin::spawn(pending::<()>()));
    };
    let id = runtime.spawn(both).id();
    let trace = |dump: &Dump| {
        dump.tasks()
            .iter()
            .find(|it| it.id() == id)
            .unwrap()
            .trace()
            .to_string()
    };
    let trace = trace(&settled(&runtime, |dump| !trace(dump).is_empty()));
    assert_eq!(trace.matches("and in ").count(), 2, "{trace}");
    assert!(trace.contains("in dunlin::task::JoinHandle\n"), "{trace}");
    assert!(trace.contains(&line(FIRST_AWAIT)) && trace.contains(&line(FIRST_AWAIT + 1)));
}

#[test]
fn the_oldest_wait_comes_first_and_only_a_real_wake_renews_it() {
    const GAP: Duration = Duration::from_millis(200);
    let (runtime, notify, start) = (runtime(2), Arc::new(Notify::new()), Instant::now());
    let of_task = notify.clone();
    let old = runtime.spawn(async move {
        of_task.notified().await;
        pending::<()>().await;
    });
    settled(&runtime, |_| true);
    std::thread::sleep(GAP);
    let young = [(); 3].map(|()| runtime.spawn(pending::<()>()).id());
    for _ in 0..2 {
        let dump = settled(&runtime, |_| true);
        let (age, text) = (age(&dump, old.id()), dump.to_string());
        assert!(
            GAP * 3 / 4 < age && age < start.elapsed() + GAP / 4,
            "{age:?}"
        );
        assert_eq!(dump.tasks()[0].id(), old.id());
        assert!(
            text.find("\ntask ") < text.find("\n3 tasks ") && text.contains(": waiting; for "),
            "{text}"
        );
    }
    std::thread::sleep(GAP);
    notify.notify_one();
    let dump = settled(&runtime, |_| true);
    assert!(age(&dump, old.id()) < age(&dump, young[0]), "{dump}");
}

#[test]
fn ages_hold_on_a_current_thread_runtime_that_never_sleeps() {
    let runtime = Builder::new_current_thread().build().unwrap();
    let (handle, start) = (runtime.handle().clone(), Instant::now());
    let busy = runtime.spawn(async move {
        while start.elapsed() < Duration::from_millis(300) {
            task::yield_now().await;
        }
        (Instant::now(), dunlin::spawn(pending::<()>()).id())
    });
    let (since, id) = runtime.block_on(busy).unwrap();
    eventually(|| {
        let handle = handle.clone();
        let dump = runtime
            .block_on(runtime.spawn_blocking(move || handle.dump()))
            .unwrap();
        let age = dump
            .tasks()
            .iter()
            .find(|it| it.id() == id)
            .unwrap()
            .waiting_for();
        age.inspect(|age| {
            assert!(
                *age < since.elapsed() + Duration::from_millis(150),
                "{age:?}"
            )
        })
        .is_some()
    });
}

#[test]
fn the_data_has_what_the_text_has() {
    let runtime = runtime(2);
    let builder = task::Builder::new().name("idle");
    let (idle, line) = (
        builder.spawn_on(pending::<()>(), runtime.handle()).unwrap(),
        line!(),
    );
    settled(&runtime, |_| true);
    let _latch = block_worker(&runtime, 0);
    let dump = runtime.handle().dump();
    let [running, waiting] = &dump.tasks()[..] else {
        panic!("{dump}");
    };
    assert_eq!(
        (running.state(), running.waiting_for(), running.name()),
        (State::Running, None, None)
    );
    assert_eq!(
        (waiting.id(), waiting.name(), waiting.request()),
        (idle.id(), Some("idle"), None)
    );
    assert!(waiting.spawned_at().line().abs_diff(line) < 3 && !waiting.is_green_thread());
}

#[test]
fn of_very_many_tasks_a_sample_is_asked_and_each_rare_one() {
    let (runtime, polls) = (runtime(2), Arc::new(AtomicUsize::new(0)));
    let spawn = |name: &str| {
        let polls = polls.clone();
        let count = std::future::poll_fn(move |_| {
            polls.fetch_add(1, SeqCst);
            std::task::Poll::<()>::Pending
        });
        let future = async { tokio::join!(count, sleep(DEADLINE * 100)) };
        task::Builder::new()
            .name(name)
            .spawn_on(future, runtime.handle())
            .unwrap()
            .id()
    };
    (0..50_000).for_each(|n| _ = spawn(&format!("conn-{n}")));
    let rare = spawn("janitor");
    eventually(|| polls.load(SeqCst) == 50_001);
    let dump = runtime.handle().dump();
    assert!(polls.load(SeqCst) <= 50_001 + 20_000 && dump.tasks().len() == 50_001);
    assert!(
        dump.to_string().lines().count() < 40 && dump.to_string().contains("not asked"),
        "{dump}"
    );
    settled(&runtime, |dump| {
        let trace = dump
            .tasks()
            .iter()
            .find(|it| it.id() == rare)
            .unwrap()
            .trace();
        !cfg!(debug_assertions) || trace.to_string().contains(file!())
    });
}

#[test]
fn a_waker_from_a_traced_poll_works_afterwards() {
    let (runtime, (sender, receiver)) = (runtime(2), oneshot::channel());
    let task = runtime.spawn(receiver);
    (0..3).for_each(|_| _ = settled(&runtime, |_| true));
    std::thread::spawn(|| sender.send(7));
    assert_eq!(runtime.block_on(task).unwrap(), Ok(7));
}

#[test]
fn dumps_that_get_no_answer_leave_an_age_as_it_is() {
    let runtime = runtime(1);
    let pinned = runtime.block_on(async { task::spawn_pinned(pending::<()>).id() });
    settled(&runtime, |_| true);
    let (latch, start) = (block_worker(&runtime, 0), Instant::now());
    std::thread::sleep(Duration::from_millis(200));
    (0..3).for_each(|_| _ = age(&runtime.handle().dump(), pinned));
    drop(latch);
    let least = start.elapsed() - Duration::from_millis(50);
    assert!(age(&settled(&runtime, |_| true), pinned) > least);
}
