//! Helpers that the test binaries share. Include with `#[path = "../support/mod.rs"] mod support;`.
#![allow(dead_code, reason = "each test binary uses its own subset")]

#[cfg(unix)]
pub(crate) mod limits;

use std::any::Any;
use std::io::Read;
use std::process::{Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{env, thread};

/// How long anything may take before it counts as a hang. Generous, for loaded machines.
pub(crate) const DEADLINE: Duration = Duration::from_secs(60);

/// Holds the case that a child process is to run.
const CASE: &str = "DUNLIN_TEST_CASE";
/// The child's exit code once the body has returned. A child that ran no test exits with 0.
const BODY_RETURNED: i32 = 42;

/// Whether an emulator runs the tests. It is slow, and the process's limits are the emulator's own.
pub(crate) fn is_emulated() -> bool {
    env::var_os("DUNLIN_TEST_RUNNER").is_some()
}

/// How a child process ended.
#[derive(Debug)]
pub(crate) struct Ended {
    pub(crate) status: ExitStatus,
    pub(crate) stderr: String,
}

impl Ended {
    /// Whether the body ran to its end.
    pub(crate) fn returned(&self) -> bool {
        self.status.code() == Some(BODY_RETURNED)
    }
}

/// Runs `body` alone in a child process, and fails unless it returns before the deadline.
///
/// Call it once, from the test's own thread. Returns what the child wrote to stderr.
#[track_caller]
pub(crate) fn isolated(body: impl FnOnce()) -> String {
    let ended = in_child(body);
    assert!(ended.returned(), "{}\n{}", ended.status, ended.stderr);
    ended.stderr
}

/// Runs `body` alone in a child process that may crash, and fails only if it hangs.
///
/// The child runs the calling test again, up to this call. For several children in one test, use
/// [`in_children`].
#[track_caller]
pub(crate) fn in_child(body: impl FnOnce()) -> Ended {
    if env::var_os(CASE).is_some() {
        body();
        std::process::exit(BODY_RETURNED);
    }
    run_again("only")
}

/// Runs `body` once for each of `cases`, each time in a child process of its own.
#[track_caller]
pub(crate) fn in_children<C>(cases: &[C], body: impl FnOnce(&C)) -> Vec<Ended> {
    if let Ok(index) = env::var(CASE) {
        body(&cases[index.parse::<usize>().unwrap()]);
        std::process::exit(BODY_RETURNED);
    }
    (0..cases.len())
        .map(|index| run_again(&index.to_string()))
        .collect()
}

#[track_caller]
fn run_again(case: &str) -> Ended {
    let test = thread::current()
        .name()
        .expect("a test's thread")
        .to_owned();
    // An emulator that runs this binary has to run the child too.
    let runner = env::var("DUNLIN_TEST_RUNNER").unwrap_or_default();
    let mut words: Vec<std::path::PathBuf> = runner.split_whitespace().map(Into::into).collect();
    words.push(env::current_exe().unwrap());
    let mut child = Command::new(&words[0])
        .args(&words[1..])
        .args([&test, "--exact", "--nocapture", "--include-ignored"])
        .env(CASE, case)
        .stdout(Stdio::null())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();

    let mut pipe = child.stderr.take().unwrap();
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        pipe.read_to_end(&mut bytes).unwrap();
        String::from_utf8_lossy(&bytes).into_owned()
    });
    let in_time = holds_before_deadline(|| child.try_wait().unwrap().is_some());
    if !in_time {
        child.kill().unwrap();
    }
    let status = child.wait().unwrap();
    let stderr = reader.join().unwrap();
    assert!(in_time, "{test} hung\n{stderr}");
    Ended { status, stderr }
}

/// Blocks the thread until `condition` holds, and fails at the deadline.
#[track_caller]
pub(crate) fn eventually(condition: impl FnMut() -> bool) {
    assert!(holds_before_deadline(condition), "the condition never held");
}

fn holds_before_deadline(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > DEADLINE * if is_emulated() { 5 } else { 1 } {
            return false;
        }
        thread::sleep(Duration::from_millis(1));
    }
    true
}

/// The text of a panic's payload.
pub(crate) fn panic_message(payload: Box<dyn Any + Send>) -> String {
    match payload.downcast::<String>() {
        Ok(message) => *message,
        Err(payload) => (*payload.downcast::<&str>().expect("a text payload")).to_owned(),
    }
}

/// Counts the drops of the tokens that it hands out.
#[derive(Clone, Debug, Default)]
pub(crate) struct Drops(Arc<AtomicUsize>);

impl Drops {
    pub(crate) fn new() -> Self {
        Self::default()
    }

    pub(crate) fn token(&self) -> DropToken {
        DropToken(self.clone())
    }

    pub(crate) fn count(&self) -> usize {
        self.0.load(Ordering::SeqCst)
    }
}

/// Adds one to its [`Drops`] when dropped.
#[derive(Debug)]
pub(crate) struct DropToken(Drops);

impl Drop for DropToken {
    fn drop(&mut self) {
        self.0.0.fetch_add(1, Ordering::SeqCst);
    }
}

/// Runs a closure when dropped.
pub(crate) struct OnDrop<F: FnMut()>(pub(crate) F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
