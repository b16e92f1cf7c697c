//! A stack in a mapping of its own, with a guard that C code cannot step over.

use std::io;

use corosensei::stack::DefaultStack;

/// Rust probes each page of a large frame, and C need not. glibc takes up to 64 KiB with `alloca`,
/// beside the rest of a frame.
pub(crate) const GUARD_SIZE: usize = 80 << 10;

/// On Windows every compiler probes.
pub(crate) fn guarded_stack(size: usize) -> io::Result<DefaultStack> {
    if cfg!(windows) {
        return DefaultStack::new(size);
    }
    // No system has larger pages than this.
    let guard = GUARD_SIZE.next_multiple_of(64 << 10);
    let stack = DefaultStack::new(size.saturating_add(guard))?;
    #[cfg(unix)]
    {
        let lowest = corosensei::stack::Stack::limit(&stack).get();
        let lowest = std::ptr::with_exposed_provenance_mut(lowest);
        // SAFETY: these are the lowest pages of the stack's mapping, which nothing has run on.
        if unsafe { libc::mprotect(lowest, guard, libc::PROT_NONE) } != 0 {
            return Err(io::Error::last_os_error());
        }
    }
    Ok(stack)
}
