//! The time for which a thread has been awake.
//!
//! The thread reads the clock only as it goes to sleep and as it wakes, and a reader adds the time since
//! then. The clock is the system's, because each reading moves that of a seeded run.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::{Counter, coarse_clock};

const AWAKE: u64 = 1 << 63;

/// It begins asleep.
#[derive(Default)]
pub(crate) struct BusyTime {
    /// In nanoseconds, whichever total stands still: the time awake, or with `AWAKE`, the time
    /// asleep. It is one word so that readers need no protocol.
    standing: Counter,
    changes: Counter,
    changed_at: Counter,
    /// The most that a reader has been told.
    reported: AtomicU64,
}

impl BusyTime {
    /// It does nothing if the thread is awake.
    #[inline]
    pub(crate) fn start(&self) {
        if self.standing.get() & AWAKE == 0 {
            self.change_at(Instant::now());
        }
    }

    /// It does nothing if the thread is asleep, and otherwise returns the time.
    #[inline]
    pub(crate) fn stop(&self) -> Option<Instant> {
        let now = (self.standing.get() & AWAKE != 0).then(Instant::now)?;
        self.change_at(now);
        Some(now)
    }

    #[inline]
    fn change_at(&self, now: Instant) {
        self.change(coarse_clock::advance_to(now));
    }

    /// The time since the thread woke, unless it is asleep.
    #[cfg(feature = "timeline")]
    pub(crate) fn awake_for(&self) -> Option<Duration> {
        let nanos = || self.now().saturating_sub(self.changed_at.get());
        (self.standing.get() & AWAKE != 0).then(|| Duration::from_nanos(nanos()))
    }

    /// Odd while the thread sleeps.
    pub(crate) fn changes(&self) -> u64 {
        self.changes.get() + 1
    }

    fn total(&self) -> Duration {
        // The clock comes first, so that a reader that is held up counts no sleep.
        Duration::from_nanos(self.total_at(self.now()))
    }

    /// The total of several, and their changes as those of one that sleeps when all do.
    pub(crate) fn sum<'a>(all: impl Iterator<Item = &'a Self>) -> (Duration, u64) {
        let (mut total, mut wakes, mut all_asleep) = (Duration::ZERO, 0, true);
        for one in all {
            let changes = one.changes();
            total += one.total();
            wakes += changes / 2;
            all_asleep &= changes % 2 == 1;
        }
        (total, 2 * wakes + u64::from(all_asleep))
    }

    fn change(&self, now: u64) {
        let standing = self.standing.get();
        (self.standing).set(now.saturating_sub(standing & !AWAKE) | !standing & AWAKE);
        self.changes.add(1);
        self.changed_at.set(now);
    }

    fn total_at(&self, now: u64) -> u64 {
        let total = match self.standing.get() {
            awake if awake & AWAKE == 0 => awake,
            asleep => now.saturating_sub(asleep & !AWAKE),
        };
        // A thread may be held up between reading the clock and showing that it sleeps.
        self.reported.fetch_max(total, Relaxed).max(total)
    }

    fn now(&self) -> u64 {
        coarse_clock::nanos_at(Instant::now())
    }
}

#[cfg(all(test, not(dunlin_loom)))]
mod tests {
    use super::BusyTime;

    #[test]
    fn it_grows_only_while_the_thread_is_awake() {
        let busy = BusyTime::default();
        assert_eq!((busy.total_at(5), busy.changes()), (0, 1));
        busy.change(10);
        assert_eq!((busy.total_at(13), busy.changes()), (3, 2));
        busy.change(20);
        assert_eq!((busy.total_at(90), busy.changes()), (10, 3));
        busy.change(100);
        assert_eq!(busy.total_at(101), 11);
    }

    #[test]
    fn a_sleep_that_shows_late_takes_nothing_back() {
        let busy = BusyTime::default();
        busy.change(0);
        assert_eq!(busy.total_at(30), 30);
        busy.change(20);
        assert_eq!(busy.total_at(40), 30);
    }
}
