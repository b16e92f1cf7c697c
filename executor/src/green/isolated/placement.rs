//! Whether a turn is better run on its donor, because it is likely to block.
//!
//! A call that is shorter than a stall holds up its worker all the same. So each green thread keeps a
//! balance: the time for which its turns have blocked, less what a hand-over costs for each. While
//! that is positive they run on the donor, where blocking is measured. In place nothing is measured,
//! and a turn earns the most when the monitor has twice happened to see one blocked.
//!
//! A crowd would take long to be seen one by one, and one that ends in its first turn would never
//! gain by it. So those from one spawn also share a balance, which each follows until its own says
//! otherwise. The row `isolated/blocking` is some seventy times slower without all this.

use std::cell::Cell;
use std::panic::Location;
use std::time::Duration;

// They order nothing, so loom need not see them.
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

// In microseconds.
const HAND_OVER: i32 = 20;
const MOST: i32 = 1000;
const LEAST: i32 = -4 * HAND_OVER;
/// In place of a shared balance of zero.
const SEEN_ONCE: i32 = -1;

/// How many yields in a row such a green thread makes without leaving its donor. It holds no worker,
/// and each hand-over would take time from the tasks.
pub(super) const YIELDS_ON_DONOR: u8 = 15;

/// The shared balances. Spawns that collide lose only speed.
pub(super) struct Spawns([AtomicI32; 256]);

impl Default for Spawns {
    fn default() -> Self {
        Self([const { AtomicI32::new(0) }; _])
    }
}

pub(super) struct Balance {
    own: Cell<i32>,
    spawn: u8,
}

impl Balance {
    /// A helper may spawn many types of closure from one line, and a scope boxes them all as one.
    #[inline]
    pub(super) fn new<F>(line: &'static Location<'static>) -> Self {
        let closure = std::any::type_name::<F>();
        let key = std::ptr::from_ref(line).addr() + closure.as_ptr().addr() + size_of::<F>();
        Self {
            own: Cell::new(0),
            spawn: ((key as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56) as u8,
        }
    }

    #[inline(always)]
    pub(super) fn favours_donor(&self, spawns: &Spawns) -> bool {
        let own = self.own.get();
        if spawns.0[usize::from(self.spawn)].load(Relaxed) > 0 {
            return own > LEAST;
        }
        // The next time that the others block, this one may too.
        self.own.set(own.max(0));
        own > 0
    }

    #[cold]
    pub(super) fn note_seen_blocked(&self, spawns: &Spawns) {
        let shared = &spawns.0[usize::from(self.spawn)];
        // Any turn may wait for a page or for the allocator once.
        if shared
            .compare_exchange(0, SEEN_ONCE, Relaxed, Relaxed)
            .is_err()
        {
            self.own.set(MOST);
            // The others get only a few turns to show the same.
            shared.fetch_max(-LEAST, Relaxed);
        }
    }

    pub(super) fn note_turn(&self, spawns: &Spawns, blocked: Duration) {
        let gain = blocked.as_micros().min(MOST as u128) as i32 - HAND_OVER;
        self.own.update(|own| (own + gain).clamp(LEAST, MOST));
        let step = |before: i32| Some((before + gain).clamp(0, MOST)).filter(|&it| it != before);
        _ = spawns.0[usize::from(self.spawn)].fetch_update(Relaxed, Relaxed, step);
    }
}

/// Calls `turn`, and also returns for how long this thread was off its CPU, if it chose to be.
/// For a first turn that is unknown if page faults could explain it: they wait for whoever is mapping
/// stacks for the others.
#[cfg(all(target_os = "linux", not(dunlin_loom)))]
pub(super) fn time_blocking<R>(is_first: bool, turn: impl FnOnce() -> R) -> (R, Option<Duration>) {
    /// The CPU time, and the numbers of voluntary switches and of minor faults.
    fn usage() -> (Duration, libc::c_long, libc::c_long) {
        // SAFETY: the call fills in a local, for which zeroes are valid too.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(libc::RUSAGE_THREAD, &raw mut usage);
            usage
        };
        let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
        (
            time(usage.ru_utime) + time(usage.ru_stime),
            usage.ru_nvcsw,
            usage.ru_minflt,
        )
    }

    let (before, start) = (usage(), std::time::Instant::now());
    let result = turn();
    let (length, after) = (start.elapsed(), usage());
    let off_cpu = length.saturating_sub(after.0.saturating_sub(before.0));
    let blocked = match after.1 - before.1 {
        0 => Some(Duration::ZERO),
        switches => (!is_first || switches > after.2 - before.2).then_some(off_cpu),
    };
    (result, blocked)
}

#[cfg(not(all(target_os = "linux", not(dunlin_loom))))]
pub(super) fn time_blocking<R>(_: bool, turn: impl FnOnce() -> R) -> (R, Option<Duration>) {
    (turn(), None)
}
