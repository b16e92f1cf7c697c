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
        let before = LOWEST_FREE.get().map_or(self.lowest_at_start, |it| it.0);
        if let Some(lowest) = self.source.lowest_free().filter(|&it| it < before) {
            LOWEST_FREE.set(Some((lowest, Instant::now())));
        }
    }

    /// Whether there is a new one since this thread last asked.
    pub(super) fn has_new(&self) -> bool {
        let (known, now) = (LOWEST_FREE.get(), Instant::now());
        if known.is_some_and(|(lowest, when)| now < when + TRUST && !is_open(lowest)) {
            return false;
        }
        self.source.lowest_free().is_some_and(|lowest| {
            LOWEST_FREE.set(Some((lowest, now)));
            lowest != known.map_or(self.lowest_at_start, |it| it.0)
        })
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
