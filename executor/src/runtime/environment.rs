//! The environment variables that dunlin reads. One that is blank counts as unset.

use std::num::NonZero;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::{env, io};

use crate::job::Route;
use crate::serial::seed::Seed;
use crate::sync::LOOM;

pub(super) const SEED: &str = "DUNLIN_SEED";

pub(super) fn worker_threads() -> io::Result<Option<usize>> {
    let expected = format!("a number from 1 to {}", Route::MAX_WORKERS);
    read("DUNLIN_WORKER_THREADS", &expected, |text| {
        Some(text.parse::<NonZero<u16>>().ok()?.get().into())
    })
}

/// The stack of one of std's threads. Like std, it reads the variable once, and passes over a bad value.
#[inline]
pub(crate) fn stack_size() -> usize {
    static SIZE: LazyLock<usize> = LazyLock::new(|| {
        let asked = read("RUST_MIN_STACK", "a number", |text| text.parse().ok());
        asked.ok().flatten().unwrap_or(2 << 20)
    });
    // loom's own default is too small for a panic.
    if LOOM { 64 << 10 } else { *SIZE }
}

pub(super) fn shuffle() -> io::Result<Option<bool>> {
    read("DUNLIN_SHUFFLE", "1 or 0", |text| {
        match &*text.to_lowercase() {
            "1" | "true" | "yes" | "on" => Some(true),
            "0" | "false" | "no" | "off" => Some(false),
            _ => None,
        }
    })
}

pub(super) fn seed() -> io::Result<Option<Seed>> {
    let expected = format!("a number from 0 to {}, or what a failure printed", u64::MAX);
    read(SEED, &expected, |text| text.parse().ok())
}

pub(super) fn seeds() -> io::Result<Option<RangeInclusive<u64>>> {
    let expected = "a range with some seed in it, such as 100..5000 or 7..=7";
    read("DUNLIN_SEEDS", expected, |text| {
        let number = |text: &str| text.trim().replace('_', "").parse::<u64>().ok();
        let (first, end) = text.split_once("..")?;
        let first = if first.is_empty() { 0 } else { number(first)? };
        let last = match end.strip_prefix('=') {
            Some(last) => number(last)?,
            None => number(end)?.checked_sub(1)?,
        };
        (first <= last).then_some(first..=last)
    })
}

/// Where a failing seed is to write its timeline. It is absolute, since cargo chooses a test's folder.
pub(super) fn timeline() -> Option<PathBuf> {
    let path = read("DUNLIN_TIMELINE", "a path", |text| {
        std::path::absolute(text).ok()
    });
    path.ok().flatten()
}

fn read<T>(name: &str, expected: &str, parse: fn(&str) -> Option<T>) -> io::Result<Option<T>> {
    let setting = env::var_os(name).unwrap_or_default();
    match setting.to_string_lossy().trim() {
        "" => Ok(None),
        text => parse(text).map(Some).ok_or_else(|| {
            let cause = format!("{name} must be {expected}, not {text:?}");
            io::Error::new(io::ErrorKind::InvalidInput, cause)
        }),
    }
}
