//! What a seeded test prints. The ignored tests fail on purpose, and the others run them.

use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use dunlin::task::yield_now;
use tokio::sync::Mutex;
use tokio::time::sleep;

use crate::support::is_emulated;
use crate::{Log, secs};

/// Whether the test passed, and all that it printed.
fn run(test: &str, variables: &[(&str, &str)]) -> (bool, String) {
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", &format!("reports::{test}"), "--include-ignored"])
        .env_remove("DUNLIN_SEED")
        .env_remove("DUNLIN_SEEDS")
        .env("RUST_BACKTRACE", "0")
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let text = String::from_utf8([output.stderr, output.stdout].concat()).unwrap();
    assert!(!text.contains("running 0 tests"), "{text}");
    println!("{text}");
    (output.status.success(), text)
}

fn failure_of(test: &str, variables: &[(&str, &str)]) -> String {
    let (has_passed, text) = run(test, variables);
    assert!(!has_passed);
    text
}

fn steps(text: &str) -> Vec<&str> {
    let report = text.split_once("this run failed with seed ").unwrap().1;
    let is_step = |line: &&str| {
        line.trim_start()
            .starts_with(|it: char| it.is_ascii_digit())
    };
    report.lines().skip(1).take_while(is_step).collect()
}

fn seed_to_replay(text: &str) -> &str {
    let command = text.split_once("to replay it: DUNLIN_SEED=").unwrap().1;
    command.split_once(' ').unwrap().0
}

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing");
    }
}

#[dunlin::test(seeds = 100)]
#[ignore = "it fails on purpose"]
async fn an_order_is_assumed() -> Result<(), String> {
    let log = Log::new();
    let step = |name, log: Log<_>| {
        dunlin::task::Builder::new().name(name).spawn(async move {
            sleep(secs(30)).await;
            log.push(name);
        })
    };
    let tasks = ["a", "b", "c"].map(|name| step(name, log.clone()).unwrap());
    futures_util::future::join_all(tasks).await;
    eprintln!("one run");
    match &*log.take() {
        ["c", "b", "a"] => Err("backwards".into()),
        _ => Ok(()),
    }
}

const FIRST_LOCK: u32 = line!() + 2;
async fn withdraw(balance: Arc<Mutex<i32>>) {
    if *balance.lock().await >= 100 {
        *balance.lock().await -= 100;
    }
}

async fn keep_busy() {
    let count = Mutex::new(0);
    for _ in 0..10 {
        *count.lock().await += 1;
        yield_now().await;
    }
}

macro_rules! overdraft_in_a_crowd {
    ($spawn:path) => {{
        let balance = Arc::new(Mutex::new(100));
        let mut tasks = Vec::from_iter((0..20).map(|_| $spawn(keep_busy())));
        for place in [5, 15] {
            tasks.insert(place, $spawn(withdraw(balance.clone())));
        }
        for task in tasks {
            task.await.unwrap();
        }
        assert_eq!(*balance.lock().await, 0);
    }};
}

#[dunlin::test(seeds = 200)]
#[ignore = "it fails on purpose"]
async fn overdraft() {
    overdraft_in_a_crowd!(dunlin::spawn)
}

#[dunlin::test(seeds = 200)]
#[ignore = "it fails on purpose"]
async fn overdraft_in_tokios_tasks() {
    overdraft_in_a_crowd!(tokio::spawn)
}

#[dunlin::test(seeds = 200)]
#[ignore = "it fails on purpose"]
async fn overdraft_after_a_sleep() {
    let late = |work: std::pin::Pin<Box<dyn Future<Output = ()> + Send>>| {
        dunlin::spawn(async {
            sleep(secs(1)).await;
            work.await;
        })
    };
    let balance = Arc::new(Mutex::new(100));
    let mut tasks = Vec::from_iter((0..5).map(|_| late(Box::pin(keep_busy()))));
    tasks.extend((0..2).map(|_| late(Box::pin(withdraw(balance.clone())))));
    futures_util::future::join_all(tasks).await;
    assert_eq!(*balance.lock().await, 0);
}

#[dunlin::test(seeds = 200)]
#[ignore = "it fails on purpose"]
async fn overdraft_beside_a_heartbeat() {
    dunlin::spawn(async {
        loop {
            sleep(secs(1)).await;
        }
    });
    let balance = Arc::new(Mutex::new(100));
    futures_util::future::join_all([(); 2].map(|()| dunlin::spawn(withdraw(balance.clone()))))
        .await;
    sleep(secs(1000)).await;
    let request = String::from_iter(std::iter::repeat_with(fastrand::alphabetic).take(9));
    assert!(
        *balance.lock().await == 0,
        "request {request} has overdrawn"
    );
}

#[dunlin::test(seed = 0)]
#[ignore = "it fails on purpose"]
async fn an_earlier_task_keeps_a_permit() {
    let slots = Arc::new(tokio::sync::Semaphore::new(1));
    let (first, second) = (slots.clone(), slots);
    let others = [(); 3].map(|()| dunlin::spawn(keep_busy()));
    dunlin::spawn(async move { first.try_acquire().unwrap().forget() })
        .await
        .unwrap();
    dunlin::spawn(async move { drop(second.try_acquire().unwrap()) })
        .await
        .unwrap_err();
    futures_util::future::join_all(others).await;
    panic!("no permit");
}

#[dunlin::test(seed = 0)]
#[ignore = "it fails on purpose"]
async fn a_thread_is_slow() {
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::spawn(|| {
        std::thread::sleep(secs(1) / 5);
        sender.send(7)
    });
    assert_eq!(receiver.await, Ok(8));
}

#[dunlin::test(seeds = 200)]
#[ignore = "it fails on purpose"]
async fn a_local_is_left_on_its_thread() {
    thread_local!(static USER: std::cell::Cell<u32> = const { std::cell::Cell::new(0) });
    let request = dunlin::spawn(async {
        USER.set(7);
        sleep(secs(1)).await;
        assert_eq!(USER.get(), 7);
    });
    request.await.unwrap();
}

#[dunlin::test(seeds = 200)]
#[ignore = "it fails on purpose"]
async fn a_plain_select() {
    let winner = tokio::select! {
        () = async {} => "first",
        () = async {} => "second",
    };
    assert_eq!(winner, "first");
}

#[dunlin::test(seed = 0)]
#[ignore = "it fails on purpose"]
async fn a_static_outlives_the_run() {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let is_first = RUNS.fetch_add(1, SeqCst) == 0;
    let task = dunlin::spawn(tokio::task::unconstrained(async move {
        if is_first {
            yield_now().await;
        }
    }));
    tokio::task::unconstrained(task).await.unwrap();
    assert!(!is_first);
}

#[dunlin::test(seeds = 200)]
#[ignore = "it fails on purpose"]
async fn locks_are_taken_in_both_orders() {
    let lock_both = |first: Arc<Mutex<()>>, second: Arc<Mutex<()>>| async move {
        eprintln!("task {} begins", dunlin::task::id());
        let _first = first.lock().await;
        let _second = second.lock().await;
    };
    let (a, b) = (Arc::<Mutex<()>>::default(), Arc::<Mutex<()>>::default());
    let tasks = [lock_both(a.clone(), b.clone()), lock_both(b, a)].map(dunlin::spawn);
    futures_util::future::join_all(tasks).await;
}

#[dunlin::test(seeds = 3)]
#[ignore = "it fails on purpose"]
async fn each_seed_is_printed() {
    println!("drew {}", dunlin::sim::random());
    assert!(std::env::var_os("FAIL").is_none());
}

#[dunlin::test(seeds = 5)]
#[ignore = "it prints a notice on purpose"]
async fn one_of_tokios_tasks_panics() {
    tokio::spawn(async { panic!("unseen") });
    sleep(secs(1)).await;
}

#[dunlin::test(seeds = 3)]
#[test_case::test_case(7 => ignore["it fails on purpose"] (); "seven")]
async fn cases(number: u32) {
    assert_eq!(number, 0);
}

#[test]
fn the_printed_command_replays_the_shrunk_run() {
    if is_emulated() {
        return;
    }
    let first = failure_of("an_order_is_assumed", &[]);
    let (seed, task) = (
        seed_to_replay(&first),
        format!("task 3 \"c\" spawned at {}", file!()),
    );
    let command = "cargo test -p dunlin -- --exact reports::an_order_is_assumed";
    assert_has(
        &first.replace(" --release", ""),
        &[command, &task, "Error: \"backwards\""],
    );
    assert_has(
        &first,
        &["30.000 s  worker 0  task 3, woken by a timer or socket, ends"],
    );
    assert!(seed.contains(':') && first.matches("Error: ").count() == 2);

    let replay = failure_of(
        "an_order_is_assumed",
        &[("DUNLIN_SEED", &format!(" {}\r\n", seed.to_uppercase()))],
    );
    assert_eq!(replay.matches("one run").count(), 1);
    assert_eq!(
        (steps(&replay), seed_to_replay(&replay)),
        (steps(&first), seed)
    );
}

#[test]
fn the_overdraft_among_twenty_busy_tasks_takes_ten_steps_to_tell() {
    if is_emulated() {
        return;
    }
    for seeds in ["0..200", "200..400", "400..600"] {
        let text = failure_of("overdraft", &[("DUNLIN_SEEDS", seeds)]);
        assert!(steps(&text).len() <= 10);
        let awaits =
            [FIRST_LOCK, FIRST_LOCK + 1].map(|line| format!("at replay/reports.rs:{line}"));
        assert!(!cfg!(debug_assertions) || awaits.iter().any(|it| text.contains(it)));
        assert_has(
            &text,
            &[
                "task 21, spawned by main",
                "task 22, ",
                "budget is cut to",
                "leaves out 20 tasks",
            ],
        );
        assert_eq!(
            text.matches(" panicked at ").count(),
            2,
            "a trial has printed its panic"
        );
        let replay = failure_of("overdraft", &[("DUNLIN_SEED", seed_to_replay(&text))]);
        assert_eq!(steps(&replay), steps(&text));
    }
}

#[test]
fn a_task_that_sleeps_before_the_race_is_not_left_out() {
    if is_emulated() {
        return;
    }
    let text = failure_of("overdraft_after_a_sleep", &[]);
    assert_has(
        &text,
        &[
            "task 6 spawned at",
            "task 7 spawned at",
            "leaves out 5 tasks",
        ],
    );
}

#[test]
fn a_heartbeat_and_a_random_message_do_not_keep_a_failure_from_shrinking() {
    if is_emulated() {
        return;
    }
    let text = failure_of("overdraft_beside_a_heartbeat", &[]);
    assert_has(
        &text,
        &[
            "task 2 spawned at",
            "task 3 spawned at",
            "leaves out 1 task ",
        ],
    );
}

#[test]
fn a_task_that_has_to_come_first_is_not_left_out() {
    if is_emulated() {
        return;
    }
    let text = failure_of("an_earlier_task_keeps_a_permit", &[]);
    assert_has(
        &text,
        &[
            "task 4 spawned at",
            "task 5 spawned at",
            "leaves out 3 tasks",
        ],
    );
}

#[test]
fn the_check_waits_for_a_thread_as_the_first_run_did() {
    assert!(is_emulated() || !failure_of("a_thread_is_slow", &[]).contains("not replay"));
}

#[test]
fn tokios_tasks_are_reached_or_the_test_says_that_they_are_not() {
    if is_emulated() {
        return;
    }
    let (has_passed, text) = run("overdraft_in_tokios_tasks", &[]);
    let cure = "[build]\nrustflags = [\"--cfg\", \"tokio_unstable\"]\n";
    assert_eq!(has_passed, !cfg!(tokio_unstable));
    assert_eq!(text.matches(cure).count(), usize::from(has_passed));
    if !has_passed {
        assert!(steps(&text).len() <= 10);
        assert_has(
            &text,
            &[
                "tokio's task 21, spawned by main",
                "tokio's task 22 spawned at ",
            ],
        );
    }
    assert!(!run("each_seed_is_printed", &[]).1.contains("dunlin: "));
}

#[test]
fn a_move_that_matters_is_the_one_that_is_left() {
    if is_emulated() {
        return;
    }
    let text = failure_of("a_local_is_left_on_its_thread", &[]);
    assert_eq!(text.matches("moved from worker").count(), 1);
    assert_has(
        &text,
        &["with 1 of the seed's", &format!("panics at {}", file!())],
    );
}

#[test]
fn a_plain_select_replays_or_the_report_says_why_not() {
    if is_emulated() {
        return;
    }
    let text = failure_of("a_plain_select", &[]);
    if cfg!(tokio_unstable) {
        assert!(!text.contains("not replay"));
        (0..20).for_each(|_| {
            _ = failure_of("a_plain_select", &[("DUNLIN_SEED", seed_to_replay(&text))])
        });
    } else {
        assert_has(
            &text,
            &["does not replay", "`select!`", "--cfg tokio_unstable"],
        );
    }
}

#[test]
fn a_run_that_differs_is_told_with_its_step() {
    if is_emulated() {
        return;
    }
    let text = failure_of("a_static_outlives_the_run", &[]);
    assert_has(
        &text,
        &[
            "differs at step 2, and passed",
            "main, yields",
            "main, ends",
            "a static",
        ],
    );
}

#[test]
fn a_task_has_one_name_in_the_dump_the_steps_and_its_own_output() {
    if is_emulated() {
        return;
    }
    if cfg!(target_os = "linux") {
        let text = failure_of("locks_are_taken_in_both_orders", &[]);
        let in_dump =
            |line: &&str| line.starts_with("2 tasks spawned at ") && line.ends_with("ids 1, 2");
        assert_eq!(text.lines().filter(in_dump).count(), 2);
        assert_has(
            &text,
            &[
                "deadlock: ",
                "task 2 begins",
                "task 2, spawned by main",
                "DUNLIN_SEED=",
            ],
        );
        assert!(seed_to_replay(&text).contains(':'));
    }
}

#[test]
fn a_variable_chooses_the_seeds() {
    if is_emulated() {
        return;
    }
    let first_seed = |range| {
        let text = failure_of(
            "each_seed_is_printed",
            &[("DUNLIN_SEEDS", range), ("FAIL", "1")],
        );
        seed_to_replay(&text).trim_end_matches(':').to_owned()
    };
    let ranges = ["100..5000", " 1_000 ..= 1000\r\n", "..9", ""];
    assert_eq!(ranges.map(first_seed), ["100", "1000", "0", "0"]);
    let runs = |range| {
        let variables = [("DUNLIN_SEEDS", range), ("RUST_TEST_NOCAPTURE", "1")];
        run("each_seed_is_printed", &variables)
            .1
            .matches("drew ")
            .count()
    };
    assert_eq!(["10..17", "10..=17", ""].map(runs), [7, 8, 3]);
}

#[test]
fn a_bad_variable_is_named() {
    if is_emulated() {
        return;
    }
    let ranges = ["5000", "5..5", "9..3", "1..", "a..b", "-1..4"].map(|it| ("DUNLIN_SEEDS", it));
    for variable in ranges
        .into_iter()
        .chain([("DUNLIN_SEED", "seven"), ("DUNLIN_SEED", "7:xyz")])
    {
        let text = failure_of("each_seed_is_printed", &[variable]);
        assert!(text.contains(&format!("{} must be ", variable.0)) && !text.contains("drew "));
    }
}

#[test]
fn a_panic_in_one_of_tokios_tasks_is_told_once() {
    if is_emulated() {
        return;
    }
    let (has_passed, text) = run("one_of_tokios_tasks_panics", &[]);
    let notice = format!("a task from `tokio::spawn` panicked at {}", file!());
    assert!(has_passed && text.matches(&notice).count() == 1);
}

#[test]
fn the_command_names_the_case_that_failed() {
    if is_emulated() {
        return;
    }
    assert_has(
        &failure_of("cases::test_case_1_seven", &[]),
        &["-- --exact reports::cases::test_case_1_seven --include-ignored\n"],
    );
}

#[test]
fn a_failure_can_write_a_timeline() {
    if is_emulated() {
        return;
    }
    let path = format!(
        "{}/seed-{}.json",
        env!("CARGO_TARGET_TMPDIR"),
        std::process::id()
    );
    let text = failure_of("an_order_is_assumed", &[("DUNLIN_TIMELINE", &path)]);
    if !cfg!(feature = "timeline") {
        return assert_has(&text, &["needs dunlin's feature `timeline`"]);
    }
    let file: serde_json::Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    std::fs::remove_file(&path).unwrap();
    let events = file["traceEvents"].as_array().unwrap();
    let polls = events.iter().filter(|it| it["cat"] == "poll").count();
    assert_has(&text, &[&format!("in {polls} steps"), &path]);
    assert!(
        events
            .iter()
            .any(|it| it["name"] == "task 3" && it["args"]["name"] == "c")
    );
    assert!(events.iter().any(|it| it["ph"] == "f"));
    let nowhere = failure_of(
        "an_order_is_assumed",
        &[("DUNLIN_TIMELINE", &format!("{path}/no"))],
    );
    assert_has(&nowhere, &["cannot write its timeline", "to replay it"]);
}
