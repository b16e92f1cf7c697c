//! Runs a test once for each of its seeds.

use std::ops::RangeInclusive;
use std::process::{ExitCode, Termination};

use super::{Builder, Runtime, environment};

/// What `seed = N` and `seeds = N` expand to. `test` is its package and its path, crate first.
#[doc(hidden)]
#[track_caller]
pub fn __run_seeds<T: Termination>(
    builder: &mut Builder,
    seeds: RangeInclusive<u64>,
    test: Option<(Option<&str>, &str)>,
    mut body: impl FnMut(&Runtime) -> T,
) {
    let seeds = match environment::seed() {
        Ok(chosen) => chosen.map_or(seeds, |seed| seed..=seed),
        Err(error) => panic!("{error}"),
    };
    for seed in seeds {
        let runtime = builder.seed(seed).build();
        let runtime = runtime.expect("failed to start the dunlin runtime");
        // It drops first, so that the report comes even if the shutdown hangs.
        scopeguard::defer_on_unwind! {
            runtime.report_failure();
            print_replay_command(seed, test);
        }
        let has_passed = body(&runtime).report() == ExitCode::SUCCESS;
        assert!(has_passed, "the run returned a failure");
    }
}

/// What `seeds = count` stands for.
#[doc(hidden)]
#[track_caller]
pub fn __first_seeds(count: u64) -> RangeInclusive<u64> {
    0..=count.checked_sub(1).expect("`seeds` cannot be 0")
}

fn print_replay_command(seed: u64, test: Option<(Option<&str>, &str)>) {
    let profile = if cfg!(debug_assertions) {
        ""
    } else {
        " --release"
    };
    let command = test.map_or(format!("cargo run{profile}"), |(package, path)| {
        let package = package.map(|it| format!(" -p {it}")).unwrap_or_default();
        let name = path.split_once("::").map_or(path, |(_, name)| name);
        format!("cargo test{profile}{package} -- --exact {name}")
    });
    let variable = environment::SEED;
    eprintln!("dunlin: to replay it: {variable}={seed} {command}");
}
