//! Tells threads apart, and asks the system what one is doing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Tally;

/// A number that no other thread ever has. It is never zero.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct ThreadToken(pub(crate) u64);

impl ThreadToken {
    #[inline]
    pub(crate) fn current() -> Self {
        this_thread().0
    }
}

/// Never inlined, because it reads a thread-local for a stack that may have moved.
#[inline(never)]
fn this_thread() -> (ThreadToken, u64) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    std::thread_local! {
        static THIS: (ThreadToken, u64) = (
            ThreadToken(NEXT.fetch_add(1, Relaxed)),
            SystemThread::current().map_or(0, |thread| thread.0),
        );
    }
    // The barrier keeps the compiler from merging two calls.
    std::hint::black_box(THIS.with(|this| *this))
}

/// Follows whichever thread has attached it last. Only Linux says what that thread is doing.
#[derive(Default)]
pub(crate) struct Probe {
    token: Tally,
    system: Tally,
}

impl Probe {
    /// Returns whether it followed another thread until now.
    #[inline]
    pub(crate) fn attach_to_this_thread(&self) -> bool {
        let ((ThreadToken(token), system), before) = (this_thread(), self.token.get());
        if before != token {
            self.token.set(token);
            self.system.set(system);
        }
        before != token && before != 0
    }

    #[inline]
    pub(crate) fn token(&self) -> ThreadToken {
        ThreadToken(self.token.get())
    }

    /// The number by which `top` and debuggers know the thread.
    pub(crate) fn thread_id(&self) -> Option<u64> {
        Some(self.system()?.id())
    }

    pub(crate) fn cpu_time(&self) -> Option<Duration> {
        self.system()?.cpu_time()
    }

    /// Whether it is on a CPU or waits for one.
    pub(crate) fn is_runnable(&self) -> Option<bool> {
        self.system()?.is_runnable()
    }

    fn system(&self) -> Option<SystemThread> {
        Some(SystemThread(self.system.get())).filter(|thread| thread.0 != 0)
    }
}

/// The thread's id, and above it, that of its CPU clock.
#[derive(Clone, Copy)]
struct SystemThread(u64);

impl SystemThread {
    fn id(self) -> u64 {
        (self.0 as u32).into()
    }
}

#[cfg(target_os = "linux")]
impl SystemThread {
    fn current() -> Option<Self> {
        let mut clock = 0;
        // SAFETY: the calling thread exists, and `clock` is valid for the write.
        let error = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        // SAFETY: `gettid` has no arguments and cannot fail.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        (error == 0).then_some(Self((clock as u64) << 32 | thread as u64))
    }

    fn cpu_time(self) -> Option<Duration> {
        let (clock, mut time) = ((self.0 >> 32) as _, std::mem::MaybeUninit::uninit());
        // SAFETY: `time` is valid for the write, and is initialised if the call succeeds. The clock
        // of a thread that has exited gives an error.
        let time = unsafe {
            (libc::clock_gettime(clock, time.as_mut_ptr()) == 0).then(|| time.assume_init())?
        };
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    fn is_runnable(self) -> Option<bool> {
        // The state follows the thread's name, which is in parentheses and may be any bytes.
        let stat = std::fs::read(format!("/proc/self/task/{}/stat", self.id())).ok()?;
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        Some(*stat.get(name_end + 2)? == b'R')
    }
}

#[cfg(not(target_os = "linux"))]
impl SystemThread {
    fn current() -> Option<Self> {
        None
    }

    fn cpu_time(self) -> Option<Duration> {
        None
    }

    fn is_runnable(self) -> Option<bool> {
        None
    }
}
