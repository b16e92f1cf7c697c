//! The fast switch: a worker runs code with a parked thread's thread pointer.
//!
//! On Linux with glibc, that one register leads to all that user space knows of a thread: ELF
//! thread-locals in every model, `errno`, `pthread_self`, the keys of `pthread_getspecific`, the
//! allocator's caches, and the list of destructors. The block behind it was made by `pthread_create`
//! and stays on glibc's list of threads, so `dlopen` keeps it up to date. No private symbol is used.
//!
//! The kernel knows a thread by other means, and these would go on using the donor's block:
//!
//! | What | Answer |
//! |---|---|
//! | A signal handler on the donor | It blocks signals while it is parked. glibc's own cannot be blocked, and changes only atomic flags. |
//! | The donor's own wait | [`Futex`] makes its system calls inline, so nothing writes `errno`. |
//! | The rseq area, where the kernel writes the donor's CPU | It is unregistered, and its readers fall back as on an old kernel. |
//!
//! What is known by thread id alone stays the worker's, and the manual lists it.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod futex;

use std::cell::Cell;
use std::ffi::{CStr, c_void};
use std::mem::{ManuallyDrop, MaybeUninit};
use std::ptr;
use std::sync::LazyLock;

use libc::sigset_t;

pub(super) use self::arch::FloatEnv;
pub(super) use self::futex::Futex;

/// A static glibc hides the symbols that say where the rseq area is.
#[inline]
pub(super) fn is_available() -> bool {
    static IS_AVAILABLE: LazyLock<bool> =
        LazyLock::new(|| !cfg!(target_feature = "crt-static") && arch::is_supported());
    *IS_AVAILABLE
}

/// That of a thread which has a [`Lender`], or which borrows from one.
#[derive(Clone, Copy)]
pub(in crate::green) struct ThreadPointer(usize);

impl ThreadPointer {
    /// The one in use. `self` shows that the switch is available.
    #[inline(always)]
    pub(super) fn current(self) -> Self {
        Self(arch::thread_pointer())
    }

    #[inline(always)]
    pub(super) fn address(self) -> usize {
        self.0
    }

    /// # Safety
    ///
    /// It is from `address`.
    pub(super) unsafe fn from_address(address: usize) -> Self {
        Self(address)
    }

    /// Calls `f` with the other thread's thread-locals. If `f` unwinds, the process aborts.
    ///
    /// `f` is reached through a pointer that only assembly calls. So at no level of optimisation can
    /// it share the address of a thread-local with the caller.
    ///
    /// # Safety
    ///
    /// The other thread is alive, and nobody else uses its thread-locals meanwhile. Every other use
    /// happens before this call or after it. `f` and its result may be sent to that thread and
    /// back, and `f` does not suspend the calling stack.
    #[inline(always)]
    pub(super) unsafe fn call<F: FnOnce() -> R, R>(self, f: F) -> R {
        struct Call<F, R>(ManuallyDrop<F>, MaybeUninit<R>);

        unsafe extern "C" fn enter<F: FnOnce() -> R, R>(call: *mut c_void) {
            // SAFETY: it is the local below, and this runs once.
            unsafe {
                let call = &mut *call.cast::<Call<F, R>>();
                call.1.write(ManuallyDrop::take(&mut call.0)());
            }
        }

        let mut call = Call(ManuallyDrop::new(f), MaybeUninit::uninit());
        // SAFETY: by the contract; a `Lender` exists only where the instructions do. `enter`
        // returns only once it has written the result.
        unsafe {
            arch::call_with(self.0, enter::<F, R>, (&raw mut call).cast());
            call.1.assume_init()
        }
    }
}

/// Keeps the kernel away from this thread's thread-locals, so that it can lend them.
pub(super) struct Lender {
    /// The signal mask for when it does not.
    own_mask: Cell<sigset_t>,
}

impl Lender {
    pub(super) fn prepare() -> Option<Self> {
        (is_available() && unregister_rseq()).then(|| Self {
            own_mask: Cell::new(block_signals()),
        })
    }

    pub(super) fn thread_pointer(&self) -> ThreadPointer {
        ThreadPointer(arch::thread_pointer())
    }

    /// Runs `f`, which must not unwind, as on any thread. The thread-locals are not lent meanwhile.
    pub(super) fn with_signals<R>(&self, f: impl FnOnce() -> R) -> R {
        set_signal_mask(&self.own_mask.get());
        let result = f();
        self.own_mask.set(block_signals());
        result
    }
}

/// For the hook and the destructors that run as the thread ends, and for what those start.
impl Drop for Lender {
    fn drop(&mut self) {
        set_signal_mask(&self.own_mask.get());
    }
}

/// Returns the mask that was there before.
fn block_signals() -> sigset_t {
    let mut all = MaybeUninit::zeroed();
    // SAFETY: the call fills in a local.
    set_signal_mask(unsafe {
        libc::sigfillset(all.as_mut_ptr());
        all.assume_init_ref()
    })
}

fn set_signal_mask(mask: &sigset_t) -> sigset_t {
    let mut before = MaybeUninit::zeroed();
    // SAFETY: both pointers are to sets, and zeroes are a valid one.
    unsafe {
        libc::pthread_sigmask(libc::SIG_SETMASK, mask, before.as_mut_ptr());
        before.assume_init()
    }
}

/// Returns whether this thread is now without glibc's rseq area.
fn unregister_rseq() -> bool {
    const UNREGISTER: libc::c_int = 1;
    /// glibc registers at least this much, though `__rseq_size` may say less.
    const ORIGINAL_SIZE: u32 = 32;
    const CPU_ID_OFFSET: usize = 4;

    fn constant<T: Copy>(name: &CStr) -> Option<T> {
        // SAFETY: each caller gives the type that `<sys/rseq.h>` declares for the name.
        unsafe {
            libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr())
                .cast::<T>()
                .as_ref()
        }
        .copied()
    }
    // Looked up at run time, because glibc has had them, and used rseq, only since 2.35.
    static AREA: LazyLock<Option<(isize, u32)>> =
        LazyLock::new(|| constant(c"__rseq_offset").zip(constant(c"__rseq_size")));

    let Some((offset, size @ 1..)) = *AREA else {
        return true;
    };
    let area = arch::thread_pointer().wrapping_add_signed(offset);
    let cpu_id = ptr::with_exposed_provenance::<i32>(area + CPU_ID_OFFSET);
    // SAFETY: the area is this thread's, and the kernel changes it only between instructions. The
    // call only stops it from doing so.
    unsafe {
        let (size, signature) = (size.max(ORIGINAL_SIZE), arch::RSEQ_SIGNATURE);
        cpu_id.read_volatile() < 0
            || libc::syscall(libc::SYS_rseq, area, size, UNREGISTER, signature) == 0
    }
}
