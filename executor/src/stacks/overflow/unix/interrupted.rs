//! Leaves the signal stack, for a handler that did not ask for it and may not fit on it.

use std::{mem, ptr};

use corosensei::stack::{Stack, StackPointer};
use libc::{c_void, sigset_t, ucontext_t};

/// What a function may use below its stack pointer.
const RED_ZONE: usize = 128;

/// The unused part of the stack that a signal interrupted.
struct Remainder(StackPointer);

// SAFETY: the base is aligned, and nothing below it is live. The stack's own guard ends it, as it
// would for a handler that the kernel had put there. Only Windows reads the limit.
unsafe impl Stack for Remainder {
    fn base(&self) -> StackPointer {
        self.0
    }

    fn limit(&self) -> StackPointer {
        StackPointer::MIN
    }
}

/// Calls `handler` on the stack that the signal interrupted.
///
/// The thread has no signal stack meanwhile, because a second signal would start at its top and
/// overwrite the first one's frames. So a handler that leaves by `longjmp` leaves it with none.
///
/// # Safety
///
/// `context` is that of the signal handler that is running on this thread.
pub(super) unsafe fn on_its_stack(context: *mut c_void, handler: impl FnOnce()) {
    let context = context.cast::<ucontext_t>();
    // SAFETY: the caller's promise.
    let (signal_stack, registers) = unsafe { ((*context).uc_stack, &(*context).uc_mcontext) };
    #[cfg(target_arch = "x86_64")]
    let interrupted = registers.gregs[libc::REG_RSP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    let interrupted = registers.sp as usize;

    let holds = |at: usize| at.wrapping_sub(signal_stack.ss_sp.addr()) < signal_stack.ss_size;
    let has_switched = holds(context.addr()) && !holds(interrupted);
    let base = StackPointer::new(interrupted.saturating_sub(RED_ZONE) & !15);
    let Some(base) = base.filter(|_| has_switched) else {
        return handler();
    };

    // No signal may come while the thread is off a signal stack that is still in force. If the
    // interrupted stack is full, the switch ends the process, as the kernel would have.
    let mask = block_all_signals();
    corosensei::on_stack(Remainder(base), || {
        let withdrawn = super::signal_stack::withdraw();
        set_mask(&mask);
        handler();
        block_all_signals();
        // SAFETY: the setting was in force a moment ago.
        unsafe { libc::sigaltstack(&raw const withdrawn, ptr::null_mut()) };
    });
    set_mask(&mask);
}

fn block_all_signals() -> sigset_t {
    // SAFETY: all zeroes is a valid set, and the pointer is to a local.
    let all = unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&raw mut all);
        all
    };
    set_mask(&all)
}

fn set_mask(mask: &sigset_t) -> sigset_t {
    let mut old = *mask;
    // SAFETY: both pointers are to sets.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, mask, &raw mut old) };
    old
}
