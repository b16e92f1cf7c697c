//! A way to a thread-local that needs no call, where the platform has one.
//!
//! The thread-locals of the main executable lie at the same offset from the thread pointer in every
//! thread, and reading that pointer is one instruction that the optimiser must repeat. So each key
//! has a [`Shortcut`] with its offsets, and a flag that each thread sets once its value is made.
//! Keys in a shared library, which the loader may put anywhere, never get offsets. Nor do keys with
//! a destructor, since nothing would clear the flag before that runs.

use std::cell::Cell;
use std::mem::needs_drop;
use std::ptr::{self, NonNull};
// Statics, which loom's atomics cannot be. There are no shortcuts under loom.
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::Barrier;
use super::stack::{RUNNING, StackState};

/// Whether a thread has made its value, and tried to open the shortcut.
pub type Flag = Cell<bool>;
/// The key to each thread's [`Flag`].
pub type FlagKey = std::thread::LocalKey<Flag>;

/// Offsets from the thread pointer, or zeroes.
///
/// A thread that sets its flag has stored all three itself, so no ordering is needed. They are
/// offsets rather than pointers beside the flag, so that no address waits for a second load.
pub struct Shortcut {
    flag: AtomicUsize,
    value: AtomicUsize,
    stack: AtomicUsize,
}

impl Shortcut {
    /// A shortcut that no thread has opened yet.
    pub const fn closed() -> Self {
        Self {
            flag: AtomicUsize::new(0),
            value: AtomicUsize::new(0),
            stack: AtomicUsize::new(0),
        }
    }

    const fn is_possible<T>() -> bool {
        platform::HAS_THREAD_POINTER && !needs_drop::<T>()
    }

    /// The running thread's value and stack state. Both last as long as that thread.
    #[inline(always)]
    pub(super) fn follow<T>(&self) -> Option<(NonNull<T>, NonNull<StackState>)> {
        if !Self::is_possible::<T>() {
            return None;
        }
        let (flag, thread) = (self.flag.load(Relaxed), platform::thread_pointer());
        let at = |offset| {
            let address = ptr::with_exposed_provenance_mut::<()>(thread.wrapping_add(offset));
            // SAFETY: it is the address of one of this thread's thread-locals.
            unsafe { NonNull::new_unchecked(address) }
        };
        // SAFETY: the flag is among the executable's thread-locals, which the loader initialises for
        // every thread, and it has no destructor.
        if flag == 0 || !unsafe { at(flag).cast::<bool>().read() } {
            crate::sync::cold_path();
            return None;
        }
        let (value, stack) = (self.value.load(Relaxed), self.stack.load(Relaxed));
        Some((at(value).cast(), at(stack).cast()))
    }

    /// Makes this thread's later accesses short, if they can be.
    #[inline(always)]
    pub(super) fn open<T>(&self, barrier: Barrier, flag: &'static FlagKey, value: &T) {
        if Self::is_possible::<T>() && !flag.get() {
            self.measure([
                flag.with(|flag| ptr::from_ref(flag).expose_provenance()),
                ptr::from_ref(value).expose_provenance(),
                RUNNING.with_plain(barrier, |running| {
                    ptr::from_ref(running).expose_provenance()
                }),
            ]);
            flag.set(true);
        }
    }

    #[cold]
    fn measure(&self, addresses: [usize; 3]) {
        let is_static = || {
            let executable = platform::executable_thread_locals();
            addresses.iter().all(|each| executable.contains(each))
        };
        if self.flag.load(Relaxed) != 0 || is_static() {
            for (offset, address) in [&self.flag, &self.value, &self.stack].iter().zip(addresses) {
                offset.store(address.wrapping_sub(platform::thread_pointer()), Relaxed);
            }
        }
    }
}

#[cfg(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(dunlin_loom)
))]
mod platform {
    use std::ops::Range;
    use std::slice;

    use libc::{c_int, c_void, dl_phdr_info};

    pub(super) const HAS_THREAD_POINTER: bool = true;

    #[inline(always)]
    pub(super) fn thread_pointer() -> usize {
        let pointer;
        // SAFETY: the ABI keeps the thread pointer there. The block is not `pure`, so it runs each
        // time, and in order with any stack switch.
        unsafe {
            std::arch::asm!(
                #[cfg(target_arch = "x86_64")]
                "mov {}, fs:0",
                #[cfg(target_arch = "aarch64")]
                "mrs {}, tpidr_el0",
                out(reg) pointer,
                options(nomem, nostack, preserves_flags),
            );
        }
        pointer
    }

    /// The addresses of this thread's copy of the main executable's thread-locals.
    pub(super) fn executable_thread_locals() -> Range<usize> {
        unsafe extern "C" fn first(object: *mut dl_phdr_info, _: usize, out: *mut c_void) -> c_int {
            // SAFETY: the loader describes a loaded object, and `out` is the range below.
            unsafe {
                let object = &*object;
                let segments = slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into());
                // The first object is the executable, except in a namespace from `dlmopen`.
                if object.dlpi_phdr.addr() == libc::getauxval(libc::AT_PHDR) as usize
                    && let Some(tls) = segments.iter().find(|each| each.p_type == libc::PT_TLS)
                {
                    let start = object.dlpi_tls_data.addr();
                    *out.cast() = start..start + tls.p_memsz as usize;
                }
            }
            1
        }

        let mut addresses = 0..0;
        // SAFETY: `first` has the signature of a callback, and writes only to `addresses`.
        unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut addresses).cast()) };
        addresses
    }
}

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    not(dunlin_loom)
)))]
mod platform {
    pub(super) const HAS_THREAD_POINTER: bool = false;

    pub(super) fn thread_pointer() -> usize {
        unreachable!("no key has a shortcut here")
    }

    pub(super) fn executable_thread_locals() -> std::ops::Range<usize> {
        0..0
    }
}
