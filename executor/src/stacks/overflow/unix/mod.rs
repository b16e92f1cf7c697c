//! A signal handler that passes on everything but the overflow of one of dunlin's stacks.

mod chain;
#[cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
))]
mod interrupted;
mod signal_stack;

/// Here a handler stays on the signal stack, because each platform has a context of its own.
#[cfg(not(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
mod interrupted {
    pub(super) unsafe fn on_its_stack(_context: *mut libc::c_void, handler: impl FnOnce()) {
        handler();
    }
}

use std::cell::{Cell, OnceCell};
// Statics, which loom's types cannot be.
use std::sync::{Once, OnceLock};

use libc::{c_int, c_void, siginfo_t};

use self::chain::{Action, Delivery};
use self::signal_stack::SignalStack;
use crate::tls::Barrier;

/// What an access to a guard may raise.
#[cfg(target_os = "linux")]
const SIGNALS: [c_int; 1] = [libc::SIGSEGV];
#[cfg(not(target_os = "linux"))]
const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

/// What each of `SIGNALS` did before. In a Rust program, that is std's report for ordinary threads.
static PREVIOUS: OnceLock<[(c_int, Action); SIGNALS.len()]> = OnceLock::new();

crate::thread_local! {
    static IS_SET_UP: Cell<bool> = const { Cell::new(false) };
    static SIGNAL_STACK: OnceCell<SignalStack> = const { OnceCell::new() };
}

#[inline]
pub(super) fn watch_this_thread(barrier: Barrier) {
    if !IS_SET_UP.with_plain(barrier, Cell::get) {
        watch_this_thread_after_all();
    }
}

pub(super) fn pass_over_this_thread() {
    IS_SET_UP.set(true);
}

#[inline(never)]
pub(super) fn watch_this_thread_after_all() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(install_handler);
    IS_SET_UP.set(true);
    _ = SIGNAL_STACK.try_with(|own| _ = own.get_or_init(SignalStack::install));
}

pub(super) fn restore_this_thread() {
    _ = SIGNAL_STACK.try_with(|own| own.get().map(SignalStack::restore));
}

pub(super) fn write_to_stderr(message: &[u8]) {
    _ = rustix::io::write(rustix::stdio::stderr(), message);
}

fn install_handler() {
    let previous = PREVIOUS.get_or_init(|| SIGNALS.map(|signal| (signal, Action::of(signal))));
    for (signal, action) in previous {
        // SAFETY: `on_signal` neither allocates nor locks.
        unsafe { action.replace_with(*signal, on_signal) };
    }
}

// One copy, so that `Action::perform` knows it by its address.
#[inline(never)]
unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: they are this handler's arguments.
    let delivery = unsafe { Delivery::new(signal, info, context) };
    if let Some(address) = delivery.fault_address() {
        super::abort_if_guard(address);
    }
    let mut previous = PREVIOUS.get().into_iter().flatten();
    if let Some((_, action)) = previous.find(|(its_signal, _)| *its_signal == signal) {
        // SAFETY: it was this signal's action.
        unsafe { action.perform(delivery, on_signal) };
    }
}
