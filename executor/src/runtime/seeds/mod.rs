//! Runs a test once for each of its seeds, and explains the first that fails.
//!
//! | File | Its job |
//! |---|---|
//! | `trial` | One run, and how it ended |
//! | `shrink` | Checks that a failure replays, and removes what it does not need |
//! | `notices` | What a seeded runtime says as it drops |

mod notices;
mod shrink;
mod trial;

use std::fmt::Debug;
use std::panic::resume_unwind;
use std::path::Path;
use std::process::{ExitCode, Termination};
use std::{io, thread};

pub(super) use self::notices::{after_shutdown, before_shutdown};
use self::trial::{Failure, Test};
use super::{Builder, Runtime, environment};
use crate::observe::SeedReport;
use crate::serial::seed::{RunOptions, Seed};

/// `seed = N`, or `seeds = N`.
#[doc(hidden)]
pub enum __Seeds {
    One(u64),
    First(u64),
}

/// What those options expand to. `name` is a test's package and its path, crate first.
#[doc(hidden)]
#[track_caller]
pub fn __run_seeds(
    builder: &mut Builder,
    seeds: __Seeds,
    name: Option<(Option<&str>, &str)>,
    body: &mut dyn FnMut(&Runtime) -> Result<(), String>,
) {
    let (replayed, range) = match (environment::seed(), environment::seeds()) {
        (Ok(seed), Ok(range)) => (seed, range),
        (Err(error), _) | (_, Err(error)) => panic!("{error}"),
    };
    let mut seeds = match seeds {
        __Seeds::One(seed) => seed..=seed,
        __Seeds::First(0) => panic!("`seeds` cannot be 0"),
        __Seeds::First(count) => range.unwrap_or(0..=count - 1),
    };
    let mut test = Test::new(builder, body);
    let (failure, remark) = if let Some(seed) = replayed {
        let Some(failure) = test.run(traced(seed)) else {
            return;
        };
        (failure, None)
    } else {
        let Some(failure) = seeds.find_map(|seed| test.run(Seed::from(seed).into())) else {
            return;
        };
        shrink::explain(&mut test, failure)
    };
    report(&failure, remark, name);
    resume_unwind(failure.payload);
}

fn traced(seed: Seed) -> RunOptions {
    RunOptions {
        is_traced: true,
        ..seed.into()
    }
}

fn report(failure: &Failure, remark: Option<String>, name: Option<(Option<&str>, &str)>) {
    let report = SeedReport::new(&failure.seed, &failure.history);
    eprintln!("dunlin: this run failed with {report}");
    if !failure.has_virtual_time {
        eprintln!("{}", notices::REAL_TIME);
    }
    remark.iter().for_each(|it| eprintln!("dunlin: {it}"));
    if let Some(path) = environment::timeline() {
        match write_timeline(&path, &report, failure) {
            Ok(()) => eprintln!("dunlin: its timeline is in {}", path.display()),
            Err(error) => eprintln!(
                "dunlin: cannot write its timeline to {}: {error}",
                path.display()
            ),
        }
    }
    let (variable, seed, command) = (environment::SEED, &failure.seed, replay_command(name));
    eprintln!("dunlin: to replay it: {variable}={seed} {command}");
}

#[cfg(feature = "timeline")]
fn write_timeline(path: &Path, report: &SeedReport<'_>, failure: &Failure) -> io::Result<()> {
    let file = std::fs::File::create(path)?;
    crate::observe::timeline::seed::write_json(report, &failure.history, file)
}

#[cfg(not(feature = "timeline"))]
fn write_timeline(_: &Path, _: &SeedReport<'_>, _: &Failure) -> io::Result<()> {
    Err(io::Error::other(
        "DUNLIN_TIMELINE needs dunlin's feature `timeline`",
    ))
}

fn replay_command(name: Option<(Option<&str>, &str)>) -> String {
    let profile = if cfg!(debug_assertions) {
        ""
    } else {
        " --release"
    };
    let Some((package, path)) = name else {
        return format!("cargo run{profile}");
    };
    let package = package.map(|it| format!(" -p {it}")).unwrap_or_default();
    let (path, thread) = (
        path.split_once("::").map_or(path, |it| it.1),
        thread::current(),
    );
    // Another attribute may have made several tests of the function. The harness names their threads.
    let case =
        (thread.name()).filter(|it| it.strip_prefix(path).is_some_and(|it| it.starts_with("::")));
    let is_ignored = std::env::args_os().any(|it| it == "--ignored" || it == "--include-ignored");
    let ignored = if is_ignored { " --include-ignored" } else { "" };
    format!(
        "cargo test{profile}{package} -- --exact {}{ignored}",
        case.unwrap_or(path)
    )
}

/// What a test's body has returned. `Termination` prints an error, but does not give its text, by
/// which two failures are told apart. So a `Result` has a method of its own, which takes precedence.
#[doc(hidden)]
pub struct __Outcome<T>(pub T);

#[doc(hidden)]
pub trait __OtherOutcome {
    fn __check(self) -> Result<(), String>;
}

impl<T: Termination, E: Debug> __Outcome<Result<T, E>> {
    #[doc(hidden)]
    pub fn __check(self) -> Result<(), String> {
        let value = self.0.map_err(|error| format!("{error:?}"))?;
        __OtherOutcome::__check(__Outcome(value))
    }
}

impl<T: Termination> __OtherOutcome for __Outcome<T> {
    fn __check(self) -> Result<(), String> {
        let has_passed = self.0.report() == ExitCode::SUCCESS;
        has_passed
            .then_some(())
            .ok_or_else(|| "an exit code other than success".to_owned())
    }
}
