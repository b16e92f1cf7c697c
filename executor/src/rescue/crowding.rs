//! Tells from samples of one worker whether long polls keep it from its events. It reads no clock itself.
//!
//! No one of those polls is a stall, but each event waits for one, even while other workers sleep.

use std::time::Duration;

use super::detect::TICK;

/// The mean length of a poll from which it pays to pass events through another thread.
const LONG_POLL: Duration = Duration::from_micros(150);
/// A reactor that has had no event for this long needs no cover.
const QUIET: Duration = Duration::from_secs(1);
/// How long the cover lasts, so that a task that moves between workers needs no new handover.
const LINGER: Duration = Duration::from_millis(30);

#[derive(Clone, Copy, Default)]
pub(super) struct Sample {
    pub(super) polls: u64,
    pub(super) parks: u64,
    pub(super) events: u64,
    pub(super) is_asleep: bool,
}

#[derive(Default)]
pub(super) struct CrowdingTracker {
    last: Sample,
    sampled_at: Duration,
    /// A bit for each of the last ticks, set if the worker was awake then.
    awake: u8,
    has_long_polls: bool,
    events_until: Duration,
    cover_until: Duration,
}

impl CrowdingTracker {
    pub(super) fn observe(&mut self, now: Duration, sample: Sample) {
        let elapsed = now - self.sampled_at;
        if elapsed < TICK {
            return;
        }
        let last = std::mem::replace(&mut self.last, sample);
        let polls = u128::from(sample.polls.wrapping_sub(last.polls));
        self.sampled_at = now;
        // The monitor misses ticks while every worker sleeps.
        let ticks = if last.is_asleep {
            elapsed.div_duration_f32(TICK) as u32
        } else {
            1
        };
        self.awake = self.awake.unbounded_shl(ticks) | u8::from(!sample.is_asleep);
        let has_slept = sample.is_asleep || last.is_asleep || sample.parks != last.parks;
        // With no poll at all, it may be waiting for a CPU. That, or a stall, is for `detect` to tell.
        self.has_long_polls =
            !has_slept && (1..=elapsed.as_nanos() / LONG_POLL.as_nanos()).contains(&polls);
        if sample.events != last.events {
            self.events_until = now + QUIET;
        }
    }

    /// Whether it mostly sleeps. If none does, a backup would have to wait for a CPU.
    pub(super) fn has_spare_time(&self) -> bool {
        self.awake.count_ones() <= 2
    }

    /// Whether another thread should drive the worker's reactor.
    pub(super) fn needs_cover(&mut self, now: Duration, any_has_spare_time: bool) -> bool {
        if self.has_long_polls && any_has_spare_time && now < self.events_until {
            self.cover_until = now + LINGER;
        }
        now < self.cover_until
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether there is cover after each tick, which adds so many polls, parks and events.
    fn covers(ticks: &[[u64; 3]], any_has_spare_time: bool) -> Vec<bool> {
        let (mut tracker, mut sample) = (CrowdingTracker::default(), Sample::default());
        let tick = |(n, &[polls, parks, events]): (u32, &[u64; 3])| {
            sample.polls += polls;
            sample.parks += parks;
            sample.events += events;
            tracker.observe(TICK * n, sample);
            tracker.needs_cover(TICK * n, any_has_spare_time)
        };
        (1..).zip(ticks).map(tick).collect()
    }

    #[test]
    fn only_long_polls_beside_events_and_spare_time_get_cover() {
        assert_eq!(covers(&[[2, 0, 1]], true), [true]);
        assert_eq!(covers(&[[2, 0, 1]], false), [false]);
        for tick in [[2, 0, 0], [2, 1, 1], [100, 0, 1], [0, 0, 1]] {
            assert_eq!(covers(&[tick], true), [false], "{tick:?}");
        }
    }

    #[test]
    fn spare_time_is_sleep_at_six_ticks_of_eight() {
        let has_spare_time = |one_awake_in: u32| {
            let mut tracker = CrowdingTracker::default();
            for n in 1..=8 {
                let is_asleep = n % one_awake_in != 0;
                tracker.observe(
                    TICK * n,
                    Sample {
                        is_asleep,
                        ..Sample::default()
                    },
                );
            }
            tracker.has_spare_time()
        };
        assert_eq!([1, 2, 4].map(has_spare_time), [false, false, true]);
    }

    #[test]
    fn the_cover_ends_some_ticks_after_the_long_polls_or_the_events() {
        let count = |rest: [u64; 3]| {
            let ticks = [vec![[2, 0, 1]], vec![rest; 1000]].concat();
            covers(&ticks, true).iter().filter(|&&it| it).count()
        };
        assert_eq!([count([100, 0, 1]), count([2, 0, 0])], [10, 343]);
    }
}
