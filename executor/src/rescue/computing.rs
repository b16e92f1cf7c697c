//! Tells from samples of one thread whether a computation has taken it. It reads no clock itself.
//!
//! Such a stall is how the thread is meant to be used. So it is covered for sooner, and not reported.

use std::time::Duration;

use crate::tuning::{QUICK_TICK, TICK};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Sample {
    pub(super) progress: u64,
    /// How many computations the thread has entered.
    pub(super) begun: u64,
    pub(super) is_computing: bool,
}

#[derive(Default)]
pub(super) struct ComputingTracker {
    last: Sample,
    state: State,
}

#[derive(Clone, Copy, Default)]
enum State {
    #[default]
    Free,
    /// It was first seen to compute in its present poll at this time.
    Begun(Duration),
    Taken {
        since: Duration,
        last_seen: Duration,
    },
}

impl ComputingTracker {
    /// For how long the thread has been taken, if it is.
    pub(super) fn observe(&mut self, now: Duration, sample: Sample) -> Option<Duration> {
        let last = std::mem::replace(&mut self.last, sample);
        let is_same_poll = sample.progress == last.progress;
        // A loop of short computations keeps the thread as one long one does.
        let computes = sample.is_computing || is_same_poll && sample.begun != last.begun;
        let taken = |since, last_seen| State::Taken { since, last_seen };
        self.state = match self.state {
            State::Taken { since, .. } if computes => taken(since, now),
            // So that a series of them needs only one hand-over: `http/beside-join`.
            State::Taken { last_seen, .. } if now - last_seen < 2 * TICK => self.state,
            _ if !computes => State::Free,
            State::Begun(since) if is_same_poll && now - since >= QUICK_TICK => taken(since, now),
            State::Begun(_) if is_same_poll => self.state,
            _ => State::Begun(now),
        };
        match self.state {
            State::Taken { since, .. } => Some(now - since),
            _ => None,
        }
    }

    pub(super) fn needs_quick_tick(&self) -> bool {
        matches!(self.state, State::Begun(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each sample is a progress, a count of computations, and whether one is going on.
    fn taken<const N: usize>(gap: Duration, samples: [(u64, u64, bool); N]) -> [bool; N] {
        let (mut tracker, mut now) = (ComputingTracker::default(), Duration::ZERO);
        samples.map(|(progress, begun, is_computing)| {
            now += gap;
            let sample = Sample {
                progress,
                begun,
                is_computing,
            };
            tracker.observe(now, sample).is_some()
        })
    }

    #[test]
    fn a_computation_takes_its_thread_after_a_quick_tick() {
        assert_eq!(taken(QUICK_TICK, [(1, 1, true); 2]), [false, true]);
        assert_eq!(
            taken(QUICK_TICK / 2, [(1, 1, true); 3]),
            [false, false, true]
        );
    }

    #[test]
    fn short_computations_take_it_only_within_one_poll() {
        let in_one_poll = [(1, 1, false), (1, 5, false), (1, 9, false)];
        assert_eq!(taken(QUICK_TICK, in_one_poll), [false, false, true]);
        let in_many = [(1, 1, true), (2, 2, true), (3, 3, true)];
        assert_eq!(taken(QUICK_TICK, in_many), [false; 3]);
    }

    #[test]
    fn a_poll_that_goes_on_after_its_computation_is_left_to_the_stall_tracker() {
        let samples = [(1, 1, true), (1, 1, true), (1, 1, false), (1, 1, false)];
        assert_eq!(taken(TICK, samples), [false, true, true, false]);
    }
}
