//! Tells threads apart, and asks the system what one is doing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::Counter;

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
fn this_thread() -> (ThreadToken, OsThread) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    super::thread_local! {
        static THIS: (ThreadToken, OsThread) = (
            ThreadToken(NEXT.fetch_add(1, Relaxed)),
            OsThread::ask().unwrap_or_default(),
        );
    }
    // The barrier keeps the compiler from merging two calls.
    std::hint::black_box(THIS.with(|this| *this))
}

/// Follows whichever thread has attached it last.
#[derive(Default)]
pub(crate) struct Probe {
    token: Counter,
    thread: Counter,
}

impl Probe {
    /// Returns whether it followed another thread until now.
    #[inline]
    pub(crate) fn attach_to_this_thread(&self) -> bool {
        let ((ThreadToken(token), thread), before) = (this_thread(), self.token.get());
        if before != token {
            self.token.set(token);
            self.thread.set(thread.0);
        }
        before != token && before != 0
    }

    pub(crate) fn detach(&self) {
        self.token.set(0);
    }

    #[inline]
    pub(crate) fn token(&self) -> ThreadToken {
        ThreadToken(self.token.get())
    }

    pub(crate) fn thread(&self) -> OsThread {
        OsThread(self.thread.get())
    }
}

/// A thread's id, and above it, that of its CPU clock. Only Linux says: elsewhere it is zero.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct OsThread(u64);

impl OsThread {
    pub(crate) fn current() -> Self {
        this_thread().1
    }

    /// The number by which `top` and debuggers know the thread.
    pub(crate) fn id(self) -> Option<u64> {
        (self.0 != 0).then_some((self.0 as u32).into())
    }

    /// Whether it is on a CPU or waits for one.
    pub(crate) fn is_runnable(self) -> Option<bool> {
        // The state follows the thread's name, which is in parentheses and may be any bytes.
        let stat = std::fs::read(format!("/proc/self/task/{}/stat", self.id()?)).ok()?;
        let name_end = stat.iter().rposition(|&byte| byte == b')')?;
        Some(*stat.get(name_end + 2)? == b'R')
    }
}

#[cfg(target_os = "linux")]
impl OsThread {
    fn ask() -> Option<Self> {
        let (id, mut clock) = (rustix::thread::gettid().as_raw_nonzero().get(), 0);
        // SAFETY: the calling thread exists, and `clock` is valid for the write.
        let error = unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) };
        (error == 0).then_some(Self((clock as u64) << 32 | id as u64))
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        self.id()?;
        let (clock, mut time) = ((self.0 >> 32) as _, std::mem::MaybeUninit::uninit());
        // SAFETY: `time` is valid for the write, and is initialised if the call succeeds. The clock
        // of a thread that has exited gives an error.
        let time = unsafe {
            (libc::clock_gettime(clock, time.as_mut_ptr()) == 0).then(|| time.assume_init())?
        };
        Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

#[cfg(not(target_os = "linux"))]
impl OsThread {
    fn ask() -> Option<Self> {
        None
    }

    pub(crate) fn cpu_time(self) -> Option<Duration> {
        None
    }
}

/// From Linux 6.12, this lets the calling thread preempt others as soon as it wakes. Its share of the
/// CPU stays the same.
pub(crate) fn request_short_time_slices() {
    #[cfg(all(target_os = "linux", not(dunlin_loom)))]
    // SAFETY: zeroes are a valid `sched_attr`, and each call gets one with its size.
    unsafe {
        let (mut attr, size) = (
            std::mem::zeroed::<libc::sched_attr>(),
            size_of::<libc::sched_attr>(),
        );
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attr, size, 0) == 0;
        // The flag keeps the slice from new threads, but would also take a higher priority from them.
        if is_known && attr.sched_policy == libc::SCHED_OTHER as u32 && attr.sched_nice >= 0 {
            attr.sched_flags = libc::SCHED_FLAG_RESET_ON_FORK as u64;
            attr.sched_runtime = 100_000; // The least that the kernel takes, in nanoseconds.
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attr, 0);
        }
    }
}
