//! When a job last stopped, or was last woken, in one word.

use std::time::Duration;

use crate::sync::coarse_clock;

/// A time of the coarse clock, at which the job began to wait. While a timeline is recorded, a wake
/// puts a `Wake` in its place.
#[derive(Clone, Copy, Default)]
pub(crate) struct Stamp(pub(super) u64);

/// When a job became ready, and on which thread. Only the low bits of each are kept.
#[derive(Clone, Copy)]
pub(crate) struct Wake(u64);

const IS_WAKE: u64 = 1 << 63;
const IS_BY_JOB: u64 = 1 << 62;
/// In nanoseconds, that is 18 minutes.
const TIME_BITS: u32 = 40;
const TIME: u64 = (1 << TIME_BITS) - 1;
const THREAD: u64 = (IS_BY_JOB - 1) >> TIME_BITS;

impl Stamp {
    /// For a job that waits. `now` is from the coarse clock.
    pub(crate) fn age(self, now: u64) -> Duration {
        // A wake reads as a time to come.
        coarse_clock::between(self.0, now)
    }
}

#[cfg_attr(not(feature = "timeline"), allow(dead_code))]
impl Wake {
    #[inline]
    pub(crate) fn new(nanos: u64, thread: u64, is_by_job: bool) -> Self {
        let by_job = if is_by_job { IS_BY_JOB } else { 0 };
        Self(IS_WAKE | by_job | Self::shorten_thread(thread) << TIME_BITS | nanos & TIME)
    }

    #[inline]
    pub(crate) fn of(stamp: Stamp) -> Option<Self> {
        (stamp.0 & IS_WAKE != 0).then_some(Self(stamp.0))
    }

    #[inline]
    pub(crate) fn stamp(self) -> Stamp {
        Stamp(self.0)
    }

    /// The time from it to `nanos`. Two CPUs' clocks may differ a little, so that can be before it.
    #[inline]
    pub(crate) fn nanos_until(self, nanos: u64) -> u64 {
        match nanos.wrapping_sub(self.0) & TIME {
            wait if wait > TIME / 2 => 0,
            wait => wait,
        }
    }

    /// Whether it came from the job that the thread was polling, or had just ended.
    pub(crate) fn is_by_job(self) -> bool {
        self.0 & IS_BY_JOB != 0
    }

    pub(crate) fn thread(self) -> u64 {
        Self::shorten_thread(self.0 >> TIME_BITS)
    }

    pub(crate) fn shorten_thread(thread: u64) -> u64 {
        thread & THREAD
    }
}
