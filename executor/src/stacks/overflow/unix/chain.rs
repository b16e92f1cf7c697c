//! Passes a signal on to the action that dunlin's handler replaced, as the kernel would have.
//!
//! The handler is installed with that action's mask and flags, so the kernel itself blocks, resets
//! and restarts as the application asked. What is left is the choice of stack, and the two actions
//! that are no function.

use std::{mem, ptr};

use libc::{SIG_DFL, SIG_IGN, c_int, c_void, siginfo_t};

pub(super) type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// What a signal does.
#[derive(Clone, Copy)]
pub(super) struct Action(libc::sigaction);

/// The arguments of a [`Handler`] that is running on this thread.
#[derive(Clone, Copy)]
pub(super) struct Delivery {
    signal: c_int,
    info: *mut siginfo_t,
    context: *mut c_void,
}

impl Delivery {
    /// # Safety
    ///
    /// These are the arguments of the running handler, and the result does not outlive its call.
    pub(super) unsafe fn new(signal: c_int, info: *mut siginfo_t, context: *mut c_void) -> Self {
        Self {
            signal,
            info,
            context,
        }
    }

    fn code(self) -> c_int {
        // SAFETY: the promise to `new`.
        unsafe { (*self.info).si_code }
    }

    /// Whether it came from `kill` or its kin. Linux gives those codes below 1, BSDs above 65,535.
    fn was_sent(self) -> bool {
        !(1..=0xffff).contains(&self.code())
    }

    /// The address of the access that faulted, and that faults again when the handler returns.
    pub(super) fn fault_address(self) -> Option<usize> {
        // The kernel also raises the signal for trouble that is no access's.
        #[cfg(target_os = "linux")]
        if self.code() == libc::SI_KERNEL {
            return None;
        }
        // SAFETY: the promise to `new`. For a fault, the union holds an address.
        (!self.was_sent()).then(|| unsafe { (*self.info).si_addr() }.addr())
    }
}

impl Action {
    pub(super) fn of(signal: c_int) -> Self {
        // SAFETY: all zeroes is a valid `sigaction`, and the call only fills it in.
        unsafe {
            let mut action = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            Self(action)
        }
    }

    /// Installs `handler` in this action's place, on the signal stack.
    ///
    /// # Safety
    ///
    /// `handler` is fit to run at any point of any thread.
    pub(super) unsafe fn replace_with(&self, signal: c_int, handler: Handler) {
        let mut action = self.0;
        if matches!(action.sa_sigaction, SIG_DFL | SIG_IGN) {
            // Their flags mean nothing, and a signal that is ignored interrupts no system call.
            action.sa_flags = libc::SA_RESTART;
        }
        action.sa_flags |= libc::SA_SIGINFO | libc::SA_ONSTACK;
        action.sa_sigaction = handler as usize;
        // SAFETY: the caller's promise, and a `Handler` is what `SA_SIGINFO` calls for.
        unsafe { libc::sigaction(signal, &raw const action, ptr::null_mut()) };
    }

    /// Does what this action would have done, had `replacement` not taken its place.
    ///
    /// # Safety
    ///
    /// This was the action for the signal that is being delivered.
    pub(super) unsafe fn perform(&self, delivery: Delivery, replacement: Handler) {
        match self.0.sa_sigaction {
            SIG_IGN if delivery.was_sent() => {}
            // The kernel lets no process ignore a fault.
            SIG_DFL | SIG_IGN => end_process(delivery),
            _ => {
                // SAFETY: the caller's promise, and the action is a function.
                let call = || unsafe { self.call(delivery) };
                // A later handler that passes the signal on has chosen the stack itself. If the
                // action is the default, the kernel has just reset it.
                let came_from_kernel = || {
                    let installed = Self::of(delivery.signal).0.sa_sigaction;
                    [replacement as usize, SIG_DFL].contains(&installed)
                };
                if self.0.sa_flags & libc::SA_ONSTACK == 0 && came_from_kernel() {
                    // SAFETY: the context is the running handler's.
                    unsafe { super::interrupted::on_its_stack(delivery.context, call) }
                } else {
                    call();
                }
            }
        }
    }

    /// # Safety
    ///
    /// As for `perform`, and the action is a function.
    unsafe fn call(&self, delivery: Delivery) {
        type Plain = unsafe extern "C" fn(c_int);

        let function = self.0.sa_sigaction;
        // SAFETY: the caller's promise, and the flags give the function's type.
        unsafe {
            if self.0.sa_flags & libc::SA_SIGINFO == 0 {
                mem::transmute::<usize, Plain>(function)(delivery.signal);
            } else {
                let handler = mem::transmute::<usize, Handler>(function);
                handler(delivery.signal, delivery.info, delivery.context);
            }
        }
    }
}

/// Has the signal meet the default action once the handler returns, so that a core dump shows the
/// code that was interrupted.
fn end_process(delivery: Delivery) {
    // SAFETY: both calls are allowed in a handler, and the default action runs no code.
    unsafe {
        libc::signal(delivery.signal, SIG_DFL);
        if delivery.fault_address().is_none() {
            libc::raise(delivery.signal);
        }
    }
}
