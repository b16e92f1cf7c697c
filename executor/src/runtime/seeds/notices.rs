//! What a seeded runtime says as it drops.

use std::cell::Cell;
use std::io::{self, Write};
use std::thread::{self, LocalKey};

use crate::observe::last_steps;
use crate::serial::AsSerial;

pub(super) const REAL_TIME: &str =
    "dunlin: its timers ran in real time; for virtual time, see the feature `test-util`";

// The harness gives each test a thread, so these say each thing once for a test.
std::thread_local! {
    static HAS_TOLD_OF_FLAG: Cell<bool> = const { Cell::new(false) };
    static HAS_TOLD_OF_PANIC: Cell<bool> = const { Cell::new(false) };
}

pub(in crate::runtime) fn before_shutdown(serial: AsSerial<'_>) {
    let Some(run) = serial.run() else {
        return;
    };
    let findings = run.findings();
    if findings.has_unreached_tasks {
        tell_once(&HAS_TOLD_OF_FLAG, || {
            "ran tasks from `tokio::spawn`, which its seeds cannot interrupt, so a race among them \
             stays hidden. To cure that, put this in .cargo/config.toml:\n\
             [build]\n\
             rustflags = [\"--cfg\", \"tokio_unstable\"]"
                .to_owned()
        });
    }
    if thread::panicking() {
        eprintln!("dunlin: this run failed with {}", last_steps(run));
        if !serial.config().starts_paused {
            eprintln!("{REAL_TIME}");
        }
    } else if let Some(line) = findings.tokio_panic.filter(|_| !serial.has_failed()) {
        tell_once(&HAS_TOLD_OF_PANIC, || {
            format!(
                "passed seed {}, although a task from `tokio::spawn` panicked at {line}. tokio does \
                 not say whether anyone joined it",
                run.options.seed
            )
        });
    }
}

/// Raises a panic that nobody has joined, if `block_on` could not.
pub(in crate::runtime) fn after_shutdown(serial: AsSerial<'_>) {
    if !thread::panicking() {
        serial.raise_failure();
    }
}

fn tell_once(has_told: &'static LocalKey<Cell<bool>>, text: impl FnOnce() -> String) {
    if has_told.try_with(|it| it.replace(true)) == Ok(false) {
        let thread = thread::current();
        let text = format!(
            "dunlin: `{}` {}\n",
            thread.name().unwrap_or("a test"),
            text()
        );
        // Not `eprintln`: the harness shows that only for a test that fails.
        _ = io::stderr().write_all(text.as_bytes());
    }
}
