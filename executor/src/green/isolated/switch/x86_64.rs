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
    sse: u32,
    /// The control word, and above it the flags of the status word.
    x87: u32,
}

impl FloatEnv {
    const SSE_MODES: u32 = 0xffc0;
    const DEFAULT: Self = Self {
        sse: 0x1f80,
        x87: 0x037f,
    };

    /// Reading the x87 is a twentieth of a yield. Rust never uses it, and C gives both units the
    /// same modes, so this takes it to be untouched if SSE's modes are.
    #[inline(always)]
    pub(in crate::green::isolated) fn current() -> Self {
        let sse = Self::read_sse();
        let is_default = sse & Self::SSE_MODES == Self::DEFAULT.sse;
        let x87 = if is_default {
            Self::DEFAULT.x87
        } else {
            Self::read_x87()
        };
        Self { sse, x87 }
    }

    /// Installs a green thread's, and returns the thread's.
    #[inline(always)]
    pub(in crate::green::isolated) fn enter(self) -> Self {
        self.replace(Self::current())
    }

    /// The reverse.
    #[inline(always)]
    pub(in crate::green::isolated) fn leave(self) -> Self {
        self.replace(Self {
            sse: Self::read_sse(),
            x87: Self::read_x87(),
        })
    }

    /// Writing is slow, and they seldom differ.
    #[inline(always)]
    fn replace(self, present: Self) -> Self {
        if self.sse != present.sse {
            // SAFETY: the value is from the same register. Whichever code gave it other modes than
            // Rust's is the code that gets them back.
            unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const self.sse, options(nostack)) };
        }
        if self.x87 != present.x87 {
            Self::write_x87(self.x87);
        }
        present
    }

    #[inline(always)]
    fn read_sse() -> u32 {
        let mut sse = 0;
        // SAFETY: it only copies a register to a local.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut sse, options(nostack, preserves_flags)) };
        sse
    }

    #[inline(always)]
    fn read_x87() -> u32 {
        let mut control = 0_u16;
        let status: u16;
        // SAFETY: it only copies registers to locals.
        unsafe {
            asm!(
                "fnstcw [{}]",
                "fnstsw ax",
                in(reg) &raw mut control,
                lateout("ax") status,
                options(nostack, preserves_flags),
            );
        }
        u32::from(status & 0x3f) << 16 | u32::from(control)
    }

    #[cold]
    fn write_x87(x87: u32) {
        // The control word and the status word are the first two of seven 32-bit fields.
        let mut env = [0u32; 7];
        // SAFETY: as in `replace`, and `env` is as large as what the instructions move.
        unsafe {
            asm!("fnstenv [{}]", in(reg) &raw mut env, options(nostack));
            env[0] = x87 & 0xffff;
            env[1] = env[1] & !0x80ff | x87 >> 16;
            asm!("fldenv [{}]", in(reg) &raw const env, options(nostack));
        }
    }
}
