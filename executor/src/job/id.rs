//! Task ids.

use std::fmt;
use std::num::NonZeroU64;
// Not loom's: a static must be built at compile time, and uniqueness needs no ordering.
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// Identifies a task or green thread. No other in the process ever has the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(NonZeroU64);

impl Id {
    #[cfg(test)]
    pub(crate) const FIRST: Self = Self(NonZeroU64::MIN);

    /// Counts one allocator's ids from 1, and so is the same in each run. It wraps after 65,536.
    pub(crate) fn ordinal(self) -> u64 {
        (self.0.get() - 1) % Ids::BLOCK + 1
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Hands out ids from a private block, so that a spawn touches no shared counter.
#[derive(Default)]
pub(super) struct Ids {
    last: u64,
}

impl Ids {
    const BLOCK: u64 = 1 << 16;

    #[inline]
    pub(super) fn next(&mut self) -> Id {
        static NEXT_BLOCK: AtomicU64 = AtomicU64::new(0);
        if self.last.is_multiple_of(Self::BLOCK) {
            self.last = NEXT_BLOCK.fetch_add(Self::BLOCK, Relaxed);
        }
        let id = NonZeroU64::MIN.saturating_add(self.last);
        self.last += 1;
        Id(id)
    }
}
