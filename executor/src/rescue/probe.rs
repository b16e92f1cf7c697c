//! Asks the system what a thread is doing.

use std::sync::OnceLock;
use std::time::Duration;

use super::detect::SystemView;

/// It knows nothing until its thread has attached it, and nothing at all off Linux.
#[derive(Clone, Default)]
pub(crate) struct Probe(OnceLock<Option<SystemThread>>);

impl Probe {
    pub(crate) fn attach_to_this_thread(&self) {
        self.0.get_or_init(SystemThread::current);
    }

    /// The number by which `top` and debuggers know the thread.
    pub(super) fn thread_id(&self) -> Option<u64> {
        Some(self.0.get()?.as_ref()?.id())
    }
}

impl SystemView for Probe {
    fn cpu_time(&self) -> Option<Duration> {
        self.0.get()?.as_ref()?.cpu_time()
    }

    fn is_runnable(&self) -> Option<bool> {
        self.0.get()?.as_ref()?.is_runnable()
    }
}

#[cfg(target_os = "linux")]
#[derive(Clone, Copy)]
struct SystemThread {
    thread: libc::c_long,
    clock: libc::clockid_t,
}

#[cfg(target_os = "linux")]
impl SystemThread {
    fn current() -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the calling thread exists, and `clock` is valid for the write.
        let error = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        // SAFETY: `gettid` has no arguments and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        (error == 0).then_some(Self { thread, clock })
    }

    fn id(self) -> u64 {
        self.thread as u64
    }

    fn cpu_time(self) -> Option<Duration> {
        let mut time = std::mem::MaybeUninit::uninit();
        // SAFETY: `time` is valid for the write, and is initialised if the call succeeds. The clock
        // of a thread that has exited gives an error.
        let time = unsafe {
            (libc::clock_gettime(self.clock, time.as_mut_ptr()) == 0).then(|| time.assume_init())?
        };
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    fn is_runnable(self) -> Option<bool> {
        // The state follows the thread's name, which is in parentheses and may be any bytes.
        let stat = std::fs::read(format!("/proc/self/task/{}/stat", self.thread)).ok()?;
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        Some(*stat.get(name_end + 2)? == b'R')
    }
}

#[cfg(not(target_os = "linux"))]
#[derive(Clone, Copy)]
enum SystemThread {}

#[cfg(not(target_os = "linux"))]
impl SystemThread {
    fn current() -> Option<Self> {
        None
    }

    fn id(self) -> u64 {
        match self {}
    }

    fn cpu_time(self) -> Option<Duration> {
        match self {}
    }

    fn is_runnable(self) -> Option<bool> {
        match self {}
    }
}
