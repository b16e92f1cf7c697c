//! On x86-64 the thread pointer is the base of the FS segment.
//!
//! A kernel that reports `HWCAP2_FSGSBASE` lets user space write it, and saves what was written at
//! each context switch. A signal handler runs with the base that it interrupted. The stack
//! protector's canary and glibc's pointer guard are read through FS too, and are the same in every
//! thread of a process.

use std::arch::asm;
use std::ffi::c_void;

use libc::c_int;

/// glibc's `RSEQ_SIG`.
pub(super) const RSEQ_SIGNATURE: u32 = 0x5305_3053;

/// False before Linux 5.9, and under valgrind.
pub(super) fn is_supported() -> bool {
    const HWCAP2_FSGSBASE: libc::c_ulong = 1 << 1;
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

pub(super) fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps a copy of the base in the first word that it points to.
    unsafe { asm!("mov {}, fs:0", out(reg) pointer, options(readonly, nostack, preserves_flags)) };
    pointer
}

/// Calls `function(argument)` with `thread_pointer`, and then restores the caller's.
///
/// # Safety
///
/// `is_supported` holds, and the call is sound with those thread-locals.
#[inline(always)]
pub(super) unsafe fn call_with(
    thread_pointer: usize,
    function: unsafe extern "C" fn(*mut c_void),
    argument: *mut c_void,
) {
    // SAFETY: by the contract. The block leaves FS as it found it, the callee preserves r12, and
    // without `nostack` the stack is aligned for a call.
    unsafe {
        asm!(
            "mov r12, fs:0",
            "wrfsbase rsi",
            "call rax",
            "wrfsbase r12",
            in("rdi") argument,
            in("rsi") thread_pointer,
            in("rax") function,
            out("r12") _,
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
            "syscall",
            inlateout("rax") libc::SYS_futex as isize => result,
            in("rdi") word,
            in("rsi") operation as usize,
            in("rdx") value as usize,
            in("r10") limit,
            lateout("rcx") _,
            lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// What C's `fegetenv` saves: the modes and the exception flags of SSE and of the x87.
#[derive(Clone, Copy)]
pub(in crate::green::isolated) struct FloatEnv {
    mxcsr: u32,
    x87_control: u16,
    x87_flags: u16,
}

impl FloatEnv {
    const X87_FLAGS: u16 = 0x3f;

    #[inline(always)]
    pub(in crate::green::isolated) fn current() -> Self {
        let (mut mxcsr, mut x87_control) = (0u32, 0u16);
        let status: u16;
        // SAFETY: it only copies registers to locals.
        unsafe {
            asm!(
                "stmxcsr [{}]",
                "fnstcw [{}]",
                "fnstsw ax",
                in(reg) &raw mut mxcsr,
                in(reg) &raw mut x87_control,
                lateout("ax") status,
                options(nostack, preserves_flags),
            );
        }
        Self {
            mxcsr,
            x87_control,
            x87_flags: status & Self::X87_FLAGS,
        }
    }

    /// Returns the one that it replaces. Writing is slow, and they seldom differ.
    #[inline(always)]
    pub(in crate::green::isolated) fn install(self) -> Self {
        let before = Self::current();
        if self.mxcsr != before.mxcsr {
            // SAFETY: the value is from the same register. Whichever code gave it other modes than
            // Rust's is the code that gets them back.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const self.mxcsr, options(nostack)) };
        }
        if (self.x87_control, self.x87_flags) != (before.x87_control, before.x87_flags) {
            self.install_x87();
        }
        before
    }

    #[cold]
    fn install_x87(self) {
        // The control word and the status word are the first two of seven 32-bit fields.
        let mut env = [0u32; 7];
        // SAFETY: as in `install`, and `env` is as large as what the instructions move.
        unsafe {
            asm!("fnstenv [{}]", in(reg) &raw mut env, options(nostack));
            env[0] = self.x87_control.into();
            env[1] = env[1] & !0x80ff | u32::from(self.x87_flags);
            asm!("fldenv [{}]", in(reg) &raw const env, options(nostack));
        }
    }
}
