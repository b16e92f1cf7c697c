//! Tells a thread that is stuck from one that the system is not giving a CPU.
//!
//! Rescuing the second kind would only add threads to a machine that has too many.

use std::time::Duration;

#[cfg(target_os = "linux")]
#[derive(Clone, Copy)]
pub(super) struct Probe {
    thread: libc::c_long,
    clock: libc::clockid_t,
}

#[cfg(target_os = "linux")]
impl Probe {
    pub(super) fn of_this_thread() -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the calling thread exists, and `clock` is valid for the write.
        let error = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        // SAFETY: `gettid` has no arguments and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        (error == 0).then_some(Self { thread, clock })
    }

    pub(super) fn cpu_time(self) -> Option<Duration> {
        let mut time = std::mem::MaybeUninit::uninit();
        // SAFETY: `time` is valid for the write, and is initialised if the call succeeds. The clock
        // of a thread that has exited gives an error.
        let time = unsafe {
            (libc::clock_gettime(self.clock, time.as_mut_ptr()) == 0).then(|| time.assume_init())?
        };
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    pub(super) fn is_runnable(self) -> bool {
        // The state follows the thread's name, which is in parentheses.
        let stat = std::fs::read_to_string(format!("/proc/self/task/{}/stat", self.thread));
        stat.is_ok_and(|stat| {
            stat.rsplit_once(") ")
                .is_some_and(|(_, rest)| rest.starts_with('R'))
        })
    }
}

/// Elsewhere there is no probe, and every thread that makes no progress counts as stuck.
#[cfg(not(target_os = "linux"))]
#[derive(Clone, Copy)]
pub(super) enum Probe {}

#[cfg(not(target_os = "linux"))]
impl Probe {
    pub(super) fn of_this_thread() -> Option<Self> {
        None
    }

    pub(super) fn cpu_time(self) -> Option<Duration> {
        match self {}
    }

    pub(super) fn is_runnable(self) -> bool {
        match self {}
    }
}
