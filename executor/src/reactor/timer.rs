//! A timer that one thread waits on, and that others set and cancel without waking it.

pub(super) use system::Timer;

#[cfg(all(target_os = "linux", not(dunlin_loom)))]
mod system {
    use std::fs::File;
    use std::io::Read;
    use std::os::fd::{AsRawFd, FromRawFd};
    use std::time::Duration;

    pub(in crate::reactor) struct Timer(File);

    impl Timer {
        pub(in crate::reactor) fn new() -> Option<Self> {
            // SAFETY: the call takes no pointer.
            let fd = unsafe { libc::timerfd_create(libc::CLOCK_MONOTONIC, libc::TFD_CLOEXEC) };
            // SAFETY: the descriptor is new, so nothing else owns it.
            (fd >= 0).then(|| Self(unsafe { File::from_raw_fd(fd) }))
        }

        /// `delay` is less than a second.
        pub(in crate::reactor) fn set(&self, delay: Duration) {
            // SAFETY: the struct is all integers.
            let mut setting: libc::itimerspec = unsafe { std::mem::zeroed() };
            setting.it_value.tv_nsec = delay.subsec_nanos() as _;
            let (fd, no_old_value) = (self.0.as_raw_fd(), std::ptr::null_mut());
            // SAFETY: the descriptor is open, and the call only reads `setting`.
            unsafe { libc::timerfd_settime(fd, 0, &raw const setting, no_old_value) };
        }

        /// It also takes back an expiry that `wait` has not seen.
        pub(in crate::reactor) fn cancel(&self) {
            self.set(Duration::ZERO);
        }

        pub(in crate::reactor) fn wait(&self) {
            let _expirations = (&self.0).read(&mut [0; 8]);
        }
    }
}

/// Only loom has one here. No time passes there, so a timer that is set may expire at any moment.
#[cfg(not(all(target_os = "linux", not(dunlin_loom))))]
mod system {
    use std::time::Duration;

    use crate::reactor::Signal;
    use crate::sync::LOOM;

    pub(in crate::reactor) struct Timer(Signal);

    impl Timer {
        pub(in crate::reactor) fn new() -> Option<Self> {
            LOOM.then(|| Self(Signal::default()))
        }

        pub(in crate::reactor) fn set(&self, _: Duration) {
            self.0.notify();
        }

        pub(in crate::reactor) fn cancel(&self) {
            self.0.take();
        }

        pub(in crate::reactor) fn wait(&self) {
            self.0.wait(None);
        }
    }
}
