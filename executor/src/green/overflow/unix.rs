//! A handler for `SIGSEGV` and `SIGBUS` that passes on every fault but a green thread's overflow.

// Statics, which loom's types cannot be.
use std::sync::{Once, OnceLock};
use std::{mem, ptr};

use corosensei::stack::{DefaultStack, Stack};
use libc::{c_int, c_void, siginfo_t};

use crate::tls::Barrier;

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];
const SIGNAL_STACK_SIZE: usize = 64 << 10;

/// What each of `SIGNALS` did before. In a Rust program, that is std's report for ordinary threads.
static PREVIOUS: OnceLock<[libc::sigaction; 2]> = OnceLock::new();

crate::thread_local! {
    static SIGNAL_STACK: Option<SignalStack> = {
        static INSTALL: Once = Once::new();
        INSTALL.call_once(install_handler);
        SignalStack::unless_present()
    };
}

#[inline]
pub(super) fn watch_this_thread(barrier: Barrier) {
    SIGNAL_STACK.with_plain(barrier, |_| ());
}

pub(super) fn write_to_stderr(message: &[u8]) {
    // SAFETY: the pointer and the length are those of a slice.
    unsafe { libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len()) };
}

fn install_handler() {
    // SAFETY: all zeroes is a valid `sigaction`, the pointers are to locals, and `on_fault` has the
    // signature that `SA_SIGINFO` calls for.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        PREVIOUS.get_or_init(|| {
            SIGNALS.map(|signal| {
                let mut previous = action;
                libc::sigaction(signal, ptr::null(), &raw mut previous);
                previous
            })
        });
        action.sa_sigaction = on_fault as *const () as libc::sighandler_t;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
        for signal in SIGNALS {
            libc::sigaction(signal, &raw const action, ptr::null_mut());
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    type Plain = unsafe extern "C" fn(c_int);
    type WithInfo = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

    // SAFETY: the kernel passes a valid `siginfo_t`, which holds an address for these signals.
    super::abort_if_guard(unsafe { (*info).si_addr() }.addr());

    let Some(previous) = PREVIOUS.get() else {
        return;
    };
    let previous = &previous[usize::from(signal == SIGNALS[1])];
    // SAFETY: the action is one that was installed for this signal, and its flags give its type.
    unsafe {
        match previous.sa_sigaction {
            // The instruction faults again on return, and meets the old action.
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, previous, ptr::null_mut());
            }
            handler if previous.sa_flags & libc::SA_SIGINFO != 0 => {
                mem::transmute::<usize, WithInfo>(handler)(signal, info, context);
            }
            handler => mem::transmute::<usize, Plain>(handler)(signal),
        }
    }
}

/// Where the handler runs, since the stack that faulted is full.
///
/// std gives one to each of its threads, but only in a program whose `main` is Rust's.
struct SignalStack {
    _memory: DefaultStack,
}

impl SignalStack {
    fn unless_present() -> Option<Self> {
        // SAFETY: all zeroes is a valid `stack_t`, and this call only fills it in.
        let mut setting = unsafe {
            let mut current: libc::stack_t = mem::zeroed();
            libc::sigaltstack(ptr::null(), &raw mut current);
            current
        };
        if setting.ss_flags & libc::SS_DISABLE == 0 {
            return None;
        }
        // Without one, an overflow still stops the process, but says nothing.
        let memory = DefaultStack::new(SIGNAL_STACK_SIZE).ok()?;
        setting.ss_sp = ptr::with_exposed_provenance_mut(memory.base().get() - SIGNAL_STACK_SIZE);
        setting.ss_size = SIGNAL_STACK_SIZE;
        setting.ss_flags = 0;
        // SAFETY: the memory stays mapped until `drop` has withdrawn it.
        unsafe { libc::sigaltstack(&raw const setting, ptr::null_mut()) };
        Some(Self { _memory: memory })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        let disabled = libc::stack_t {
            ss_sp: ptr::null_mut(),
            ss_flags: libc::SS_DISABLE,
            // macOS checks the size even here.
            ss_size: SIGNAL_STACK_SIZE,
        };
        // SAFETY: the pointer is to a local, and no handler is running on this thread.
        unsafe { libc::sigaltstack(&raw const disabled, ptr::null_mut()) };
    }
}
