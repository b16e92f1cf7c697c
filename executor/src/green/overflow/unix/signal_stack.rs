//! Where the handler runs, since the stack that faulted is full.
//!
//! std gives one to each of its threads, but only in a program whose `main` is Rust's.

use std::ptr;

use corosensei::stack::{DefaultStack, Stack};
use libc::stack_t;

const SIZE: usize = 64 << 10;

const NONE: stack_t = stack_t {
    ss_sp: ptr::null_mut(),
    ss_flags: libc::SS_DISABLE,
    // macOS checks the size even here.
    ss_size: SIZE,
};

pub(super) struct SignalStack {
    _memory: DefaultStack,
}

impl SignalStack {
    pub(super) fn unless_present() -> Option<Self> {
        let mut current = NONE;
        // SAFETY: this call only fills in a local.
        unsafe { libc::sigaltstack(ptr::null(), &raw mut current) };
        if current.ss_flags & libc::SS_DISABLE == 0 {
            return None;
        }
        // Without one, an overflow still stops the process, but says nothing.
        let memory = DefaultStack::new(SIZE).ok()?;
        let setting = stack_t {
            ss_sp: ptr::with_exposed_provenance_mut(memory.base().get() - SIZE),
            ss_flags: 0,
            ss_size: SIZE,
        };
        // SAFETY: the memory stays mapped until `drop` has withdrawn it.
        unsafe { libc::sigaltstack(&raw const setting, ptr::null_mut()) };
        Some(Self { _memory: memory })
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        withdraw();
    }
}

/// Leaves this thread with no signal stack, unless it is running on it. Returns the one it had.
pub(super) fn withdraw() -> stack_t {
    let mut old = NONE;
    // SAFETY: both pointers are to settings, and the new one names no memory.
    unsafe { libc::sigaltstack(&NONE, &raw mut old) };
    old
}
