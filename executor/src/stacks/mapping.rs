//! The Unix calls that map stack memory, guard it and give it back.

use std::ops::Range;
// Statics, which loom's types cannot be.
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::{fs, io, ptr};

use libc::c_void;

use super::exhausted;

const READ_WRITE: libc::c_int = libc::PROT_READ | libc::PROT_WRITE;
#[cfg(target_os = "linux")]
const FOR_STACKS: libc::c_int = libc::MAP_NORESERVE | libc::MAP_STACK;
#[cfg(target_os = "openbsd")]
const FOR_STACKS: libc::c_int = libc::MAP_STACK;
#[cfg(not(any(target_os = "linux", target_os = "openbsd")))]
const FOR_STACKS: libc::c_int = 0;
const FLAGS: libc::c_int = libc::MAP_PRIVATE | libc::MAP_ANON | FOR_STACKS;

const MAPPING_LIMIT: &str = "its limit on mappings, vm.max_map_count, of which each stack takes \
                             two where memory is locked or the kernel has no guard regions \
                             (Linux 6.13)";
const MEMORY_LIMIT: &str = "its limit on address space (RLIMIT_AS), on data (RLIMIT_DATA), on \
                            committed memory (vm.overcommit_memory) or on mappings \
                            (vm.max_map_count)";
const LOCKED_LIMIT: &str = "its limit on locked memory (RLIMIT_MEMLOCK, `ulimit -l`), which the \
                            whole of each stack counts against after `mlockall`";

/// How many guards in the process are made with `mprotect`.
static PROTECTED_GUARDS: AtomicUsize = AtomicUsize::new(0);

/// The most of them to make. Each costs two mappings, and a process that has none left aborts at
/// its next large allocation, so a sixty-fourth of the allowance is left to the rest of the program.
static MOST_PROTECTED_GUARDS: LazyLock<usize> = LazyLock::new(|| {
    let allowance = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    let allowance = allowance.and_then(|text| text.trim().parse::<usize>().ok());
    allowance.map_or(usize::MAX, |maps| (maps - maps / 64) / 2)
});

/// Rounds `bytes` up to whole pages.
#[inline]
pub(super) fn whole_pages(bytes: usize) -> usize {
    let mask = rustix::param::page_size() - 1;
    (bytes + mask) & !mask
}

/// Zeroed pages that take memory only once they are touched.
pub(super) struct Mapping {
    pages: Range<usize>,
    protected_guards: usize,
    takes_guard_regions: bool,
}

impl Mapping {
    /// For the heap. It is less than a thread leaves, so that donors which exist can still get stacks.
    const SPARE_ADDRESS_SPACE: usize = 2 << 20;

    pub(super) fn new(len: usize) -> io::Result<Self> {
        check_room(len + Self::SPARE_ADDRESS_SPACE)?;
        // SAFETY: the kernel chooses addresses that nothing else uses.
        let start = unsafe { libc::mmap(ptr::null_mut(), len, READ_WRITE, FLAGS, -1, 0) };
        if start == libc::MAP_FAILED {
            let cause = io::Error::last_os_error();
            let limit = match cause.raw_os_error() {
                Some(libc::EAGAIN) => LOCKED_LIMIT,
                _ => MEMORY_LIMIT,
            };
            return Err(exhausted(limit, cause));
        }
        // One huge page would commit eight stacks at a touch. `MAP_STACK` says this from Linux 6.7.
        #[cfg(target_os = "linux")]
        // SAFETY: the advice changes no contents.
        unsafe {
            libc::madvise(start, len, libc::MADV_NOHUGEPAGE)
        };
        let start = start.expose_provenance();
        Ok(Self {
            pages: start..start + len,
            protected_guards: 0,
            takes_guard_regions: false,
        })
    }

    pub(super) fn start(&self) -> usize {
        self.pages.start
    }

    /// Whether its last guard was a guard region, of which there can be any number.
    pub(super) fn takes_guard_regions(&self) -> bool {
        self.takes_guard_regions
    }

    /// Makes every access to `pages` fault.
    ///
    /// # Safety
    ///
    /// They are whole pages of this mapping, and hold nothing.
    pub(super) unsafe fn install_guard(&mut self, pages: Range<usize>) -> io::Result<()> {
        // SAFETY: the caller's promise.
        self.takes_guard_regions = unsafe { install_guard_region(&pages) };
        if self.takes_guard_regions {
            return Ok(());
        }
        if PROTECTED_GUARDS.load(Relaxed) >= *MOST_PROTECTED_GUARDS {
            return Err(exhausted(MAPPING_LIMIT, io::ErrorKind::OutOfMemory.into()));
        }
        // SAFETY: the caller's promise.
        if unsafe { libc::mprotect(first(&pages), pages.len(), libc::PROT_NONE) } != 0 {
            return Err(exhausted(MAPPING_LIMIT, io::Error::last_os_error()));
        }
        self.protected_guards += 1;
        PROTECTED_GUARDS.fetch_add(1, Relaxed);
        Ok(())
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this value owns the pages.
        unsafe { libc::munmap(first(&self.pages), self.pages.len()) };
        PROTECTED_GUARDS.fetch_sub(self.protected_guards, Relaxed);
    }
}

/// Room for one more OS thread.
///
/// std maps a signal stack after the thread has begun, and aborts the process if it cannot, as the
/// thread's first allocation does. So a thread is refused while there is still some room left.
pub(crate) struct ThreadRoom(());

impl ThreadRoom {
    /// Those of its stack and of its signal stack.
    const GUARDS: usize = 2;
    /// Enough for the threads that have been started and have yet to run.
    const SPARE_ADDRESS_SPACE: usize = 8 << 20;

    pub(crate) fn reserve() -> io::Result<Self> {
        const LIMIT: &str = "its limit on mappings, vm.max_map_count, of which the thread behind \
                             each isolated one takes four";
        let room = Self(());
        if PROTECTED_GUARDS.fetch_add(Self::GUARDS, Relaxed) >= *MOST_PROTECTED_GUARDS {
            return Err(exhausted(LIMIT, io::ErrorKind::OutOfMemory.into()));
        }
        check_room(Self::SPARE_ADDRESS_SPACE)?;
        Ok(room)
    }
}

impl Drop for ThreadRoom {
    fn drop(&mut self) {
        PROTECTED_GUARDS.fetch_sub(Self::GUARDS, Relaxed);
    }
}

/// Fails unless the process's limits let it map `len` more bytes.
///
/// It reads the process's size. A trial mapping would itself take that room for a moment.
#[cfg(target_os = "linux")]
fn check_room(len: usize) -> io::Result<()> {
    use rustix::process::{Resource, getrlimit};

    for (resource, statm_field) in [(Resource::As, 0), (Resource::Data, 5)] {
        let used = || {
            let statm = fs::read_to_string("/proc/self/statm").ok()?;
            let pages: usize = statm.split(' ').nth(statm_field)?.parse().ok()?;
            Some(pages * whole_pages(1))
        };
        if let Some(limit) = getrlimit(resource).current
            && used().is_some_and(|used| (used + len) as u64 > limit)
        {
            return Err(exhausted(MEMORY_LIMIT, io::ErrorKind::OutOfMemory.into()));
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn check_room(_: usize) -> io::Result<()> {
    Ok(())
}

/// Guards `pages` with marks in the page table, which split no mapping. Returns whether it could.
///
/// # Safety
///
/// As for [`Mapping::install_guard`].
#[cfg(target_os = "linux")]
pub(super) unsafe fn install_guard_region(pages: &Range<usize>) -> bool {
    const MADV_POPULATE_READ: libc::c_int = 22;
    const MADV_GUARD_INSTALL: libc::c_int = 102;
    static ENFORCED: std::sync::OnceLock<bool> = std::sync::OnceLock::new();

    // SAFETY: the pages hold nothing, so no advice can lose anything.
    let advise = |advice| unsafe { libc::madvise(first(pages), pages.len(), advice) } == 0;
    // qemu accepts advice that it does not know, so the first guard has to be seen to fault.
    let faults = || !advise(MADV_POPULATE_READ) && crate::tls::errno() == libc::EFAULT;
    advise(MADV_GUARD_INSTALL) && *ENFORCED.get_or_init(faults)
}

#[cfg(not(target_os = "linux"))]
pub(super) unsafe fn install_guard_region(_: &Range<usize>) -> bool {
    false
}

/// Gives the memory behind `pages` back to the system. They stay mapped, and lose their contents.
///
/// # Safety
///
/// They are whole pages of a [`Mapping`], outside its guards, and nothing in them is live.
pub(super) unsafe fn discard(pages: Range<usize>) {
    let (start, len) = (first(&pages), pages.len());
    // SAFETY: the caller's promise. A failure only leaves the memory committed.
    unsafe {
        if cfg!(target_os = "linux") {
            libc::madvise(start, len, libc::MADV_DONTNEED);
        } else {
            // Elsewhere that advice is only a hint.
            libc::mmap(start, len, READ_WRITE, FLAGS | libc::MAP_FIXED, -1, 0);
        }
    }
}

#[cfg(all(target_os = "linux", not(dunlin_loom)))]
#[inline(never)]
pub(super) fn discard_below_caller() {
    /// For the frame of `madvise`, which only makes the system call.
    const MARGIN: usize = 128;

    #[inline(never)]
    fn below_caller() -> usize {
        std::hint::black_box(super::position())
    }

    let (page, len) = (whole_pages(1), whole_pages(8 << 10));
    let end = (below_caller() - MARGIN) / page * page;
    // SAFETY: nothing below the running frames is live, and every thread has `PTHREAD_STACK_MIN`,
    // which is at least twice as much. A failure only leaves the memory committed.
    unsafe {
        libc::madvise(
            ptr::without_provenance_mut(end - len),
            len,
            libc::MADV_DONTNEED,
        )
    };
}

fn first(pages: &Range<usize>) -> *mut c_void {
    ptr::with_exposed_provenance_mut(pages.start)
}
