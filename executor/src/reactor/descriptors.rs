//! Tells whether a descriptor has been opened, for which tokio has no hook.
//!
//! The system always gives out the lowest free number, so a thread remembers which that was. Other
//! threads open and close descriptors too: each answer is a hint.

use std::cell::Cell;
use std::time::{Duration, Instant};

use self::system::{Source, is_open};

/// How long a thread trusts that no lower number has become free. To ask takes the kernel's lock.
const TRUST: Duration = Duration::from_millis(1);

crate::thread_local! {
    static LOWEST_FREE: Cell<Option<(i32, Instant)>> = const { Cell::new(None) };
}

pub(super) struct Descriptors {
    source: Source,
    lowest_at_start: i32,
}

impl Descriptors {
    pub(super) fn new() -> Option<Self> {
        let source = Source::new()?;
        let lowest_at_start = source.lowest_free()?;
        Some(Self {
            source,
            lowest_at_start,
        })
    }

    /// For a thread that is about to open one, which may get the number of one that was closed.
    pub(super) fn note_closed(&self) {
        let now = Instant::now();
        if let (before, false) = self.recall(now)
            && let Some(lowest) = self.source.lowest_free()
        {
            LOWEST_FREE.set(Some((lowest.min(before), now)));
        }
    }

    /// Whether there is a new one since this thread last asked.
    pub(super) fn has_new(&self) -> bool {
        let now = Instant::now();
        let (before, is_trusted) = self.recall(now);
        if is_trusted && !is_open(before) {
            return false;
        }
        self.source.lowest_free().is_some_and(|lowest| {
            LOWEST_FREE.set(Some((lowest, now)));
            lowest != before
        })
    }

    /// The lowest free number that this thread has seen, and whether it still trusts that.
    fn recall(&self, now: Instant) -> (i32, bool) {
        let recalled = LOWEST_FREE.get().map(|(it, when)| (it, now < when + TRUST));
        recalled.unwrap_or((self.lowest_at_start, false))
    }
}

#[cfg(unix)]
mod system {
    use std::os::fd::AsRawFd;
    use std::os::unix::net::UnixDatagram;

    /// Something to duplicate.
    pub(super) struct Source(UnixDatagram);

    impl Source {
        pub(super) fn new() -> Option<Self> {
            UnixDatagram::unbound().ok().map(Self)
        }

        pub(super) fn lowest_free(&self) -> Option<i32> {
            Some(self.0.try_clone().ok()?.as_raw_fd())
        }
    }

    pub(super) fn is_open(descriptor: i32) -> bool {
        // SAFETY: the call only reads the flags of the descriptor, whoever owns it.
        unsafe { libc::fcntl(descriptor, libc::F_GETFD) != -1 }
    }
}

#[cfg(not(unix))]
mod system {
    pub(super) enum Source {}

    impl Source {
        pub(super) fn new() -> Option<Self> {
            None
        }

        pub(super) fn lowest_free(&self) -> Option<i32> {
            match *self {}
        }
    }

    pub(super) fn is_open(_: i32) -> bool {
        false
    }
}
