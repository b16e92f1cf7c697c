//! Task ids.

use std::fmt;
use std::num::NonZeroU64;
// Not loom's: a static must be built at compile time, and uniqueness needs no ordering.
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Identifies a task or green thread. No other in the process ever has an equal id.
///
/// Under a seed it prints as the task's number in that run, from 1, which is the same in a replay.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(NonZeroU64);

const BLOCK: u64 = 1 << 16;
/// The ids of seeded runs have this bit set, and each run has a block of its own.
const SEEDED: u64 = 1 << 63;
const SEEDED_BLOCK: u64 = 1 << 28;

impl Id {
    #[cfg(test)]
    pub(crate) const FIRST: Self = Self(NonZeroU64::MIN);

    /// What it prints as.
    pub(crate) fn number(self) -> u64 {
        match self.0.get() {
            id @ ..SEEDED => id,
            id => (id - 1) % SEEDED_BLOCK + 1,
        }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Id").field(&self.number()).finish()
    }
}

/// Hands out ids from a private block, so that a spawn touches no shared counter.
#[derive(Default)]
pub(super) struct Ids {
    last: u64,
    /// The last of the block.
    end: u64,
    pub(super) is_seeded: bool,
}

impl Ids {
    #[inline]
    pub(super) fn next(&mut self) -> Id {
        if self.last == self.end {
            self.take_block();
        }
        let id = NonZeroU64::MIN.saturating_add(self.last);
        self.last += 1;
        Id(id)
    }

    #[cold]
    fn take_block(&mut self) {
        static NEXT: [AtomicU64; 2] = [AtomicU64::new(0), AtomicU64::new(SEEDED)];
        let size = if self.is_seeded { SEEDED_BLOCK } else { BLOCK };
        self.last = NEXT[usize::from(self.is_seeded)].fetch_add(size, Relaxed);
        self.end = self.last + size;
    }
}
