//! On aarch64 the thread pointer is `tpidr_el0`.
//!
//! User space may always write it, and the kernel saves what was written at each context switch. A
//! signal handler runs with the value that it interrupted. A read that follows the write in program
//! order sees it, with no barrier. The canary and the pointer guard are globals here, and the keys
//! for pointer authentication are the same in every thread of a process.

use std::arch::asm;
use std::ffi::c_void;

use libc::c_int;

/// glibc's `RSEQ_SIG`: an instruction, which is little-endian whatever the data is.
pub(super) const RSEQ_SIGNATURE: u32 = 0xd428_bc00_u32.to_le();

pub(super) fn is_supported() -> bool {
    true
}

pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: it only reads the register.
    unsafe {
        asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nomem, nostack, preserves_flags))
    };
    pointer
}

/// Calls `function(argument)` with `thread_pointer`, and then restores the caller's.
///
/// # Safety
///
/// The call is sound with those thread-locals.
#[inline(always)]
pub(super) unsafe fn call_with(
    thread_pointer: usize,
    function: unsafe extern "C" fn(*mut c_void),
    argument: *mut c_void,
) {
    // SAFETY: by the contract. The block leaves the register as it found it, the callee preserves
    // x20, and the link register is among the clobbers.
    unsafe {
        asm!(
            "mrs x20, tpidr_el0",
            "msr tpidr_el0, x1",
            "blr x2",
            "msr tpidr_el0, x20",
            in("x0") argument,
            in("x1") thread_pointer,
            in("x2") function,
            out("x20") _,
            clobber_abi("C"),
        );
    }
}

/// The system call, which returns an error as its negated number.
///
/// # Safety
///
/// The arguments are valid for the operation.
pub(super) unsafe fn futex(
    word: *mut u32,
    operation: c_int,
    value: u32,
    limit: *const c_void,
) -> isize {
    let result;
    // SAFETY: by the contract.
    unsafe {
        asm!(
            "svc 0",
            in("x8") libc::SYS_futex,
            inlateout("x0") word.expose_provenance() as isize => result,
            in("x1") operation as usize,
            in("x2") value as usize,
            in("x3") limit,
            options(nostack),
        );
    }
    result
}

/// What C's `fegetenv` saves: the modes and the exception flags.
#[derive(Clone, Copy)]
pub(in crate::green::isolated) struct FloatEnv {
    control: u64,
    status: u64,
}

impl FloatEnv {
    #[inline(always)]
    pub(in crate::green::isolated) fn current() -> Self {
        let (control, status);
        // SAFETY: it only reads the registers.
        unsafe {
            asm!("mrs {}, fpcr", "mrs {}, fpsr", out(reg) control, out(reg) status, options(nostack));
        }
        Self { control, status }
    }

    /// Installs a green thread's, and returns the thread's.
    #[inline(always)]
    pub(in crate::green::isolated) fn enter(self) -> Self {
        self.leave()
    }

    /// The reverse. Writing is slow, and they seldom differ.
    #[inline(always)]
    pub(in crate::green::isolated) fn leave(self) -> Self {
        let before = Self::current();
        // SAFETY: the values are from the same registers. Whichever code gave them other modes than
        // Rust's is the code that gets them back.
        unsafe {
            if self.control != before.control {
                asm!("msr fpcr, {}", in(reg) self.control, options(nostack));
            }
            if self.status != before.status {
                asm!("msr fpsr, {}", in(reg) self.status, options(nostack));
            }
        }
        before
    }
}
