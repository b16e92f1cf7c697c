//! Where the handler runs, since the stack that faulted is full.
//!
//! std gives one to each of its threads, but only in a program whose `main` is Rust's, and too small
//! for some libraries.

use std::ptr;

use libc::stack_t;

use crate::stacks::Stack;

/// wasmtime takes one of this size to be enough, and so installs none of its own.
const SIZE: usize = 256 << 10;

const NONE: stack_t = stack_t {
    ss_sp: ptr::null_mut(),
    ss_flags: libc::SS_DISABLE,
    // macOS checks the size even here.
    ss_size: SIZE,
};

/// The one that a thread is to have.
pub(super) struct SignalStack {
    setting: stack_t,
    /// `None` if the thread had one that is large enough, or no memory is left.
    memory: Option<Stack>,
}

impl SignalStack {
    pub(super) fn install() -> Self {
        let mut own = Self {
            setting: current(),
            memory: None,
        };
        if (own.setting.ss_flags & libc::SS_DISABLE != 0 || own.setting.ss_size < SIZE)
            // Without one, an overflow still stops the process, but says nothing.
            && let Ok(mut memory) = Stack::new(SIZE)
        {
            own.setting = stack_t {
                ss_sp: ptr::with_exposed_provenance_mut(memory.begin_use_unmarked().end),
                ss_flags: 0,
                ss_size: SIZE,
            };
            // SAFETY: the memory stays mapped until `drop` has withdrawn it.
            unsafe { libc::sigaltstack(&raw const own.setting, ptr::null_mut()) };
            own.memory = Some(memory);
        }
        own
    }

    pub(super) fn restore(&self) {
        // SAFETY: it is the memory above, or what the thread had before any green thread ran on it.
        unsafe { libc::sigaltstack(&raw const self.setting, ptr::null_mut()) };
    }
}

impl Drop for SignalStack {
    fn drop(&mut self) {
        if self.memory.is_some() {
            withdraw();
        }
    }
}

fn current() -> stack_t {
    let mut current = NONE;
    // SAFETY: this call only fills in a local.
    unsafe { libc::sigaltstack(ptr::null(), &raw mut current) };
    current
}

/// Leaves this thread with no signal stack, unless it is running on it. Returns the one it had.
pub(super) fn withdraw() -> stack_t {
    let mut old = NONE;
    // SAFETY: both pointers are to settings, and the new one names no memory.
    unsafe { libc::sigaltstack(&NONE, &raw mut old) };
    old
}
