//! A clock that costs one load, for the time at which a task began to wait.
//!
//! Threads move it on when they have read the system's clock anyway: as they wake and sleep, and in
//! the monitor's ticks.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::CachePadded;

/// In milliseconds. The clock is written no more often than this, so that its line stays shared.
const RESOLUTION: u64 = 10;

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static MILLIS: CachePadded<AtomicU64> = CachePadded::new(AtomicU64::new(0));

#[inline(always)]
pub(crate) fn read() -> u64 {
    MILLIS.load(Relaxed)
}

/// The time of `now` on this clock's scale, in nanoseconds.
#[inline]
pub(crate) fn nanos_at(now: Instant) -> u64 {
    let since = now.saturating_duration_since(*EPOCH);
    since.as_secs() * 1_000_000_000 + u64::from(since.subsec_nanos())
}

/// Returns `nanos_at(now)`.
#[inline]
pub(crate) fn advance_to(now: Instant) -> u64 {
    let nanos = nanos_at(now);
    let millis = nanos / 1_000_000;
    if millis >= read() + RESOLUTION {
        MILLIS.fetch_max(millis, Relaxed);
    }
    nanos
}

/// The time from one result of `read` to another.
pub(crate) fn between(earlier: u64, later: u64) -> Duration {
    Duration::from_millis(later.saturating_sub(earlier))
}
