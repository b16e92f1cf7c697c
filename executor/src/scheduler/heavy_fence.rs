//! A fence that one thread executes for all: on return, every other thread of the process has
//! passed a `SeqCst` fence of its own, somewhere between two of its instructions.
//!
//! So the frequent side of a protocol needs only a compiler fence. Only Linux has it here.

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

const UNASKED: u8 = 0;
const UNAVAILABLE: u8 = 1;
const READY: u8 = 2;

static STATE: AtomicU8 = AtomicU8::new(UNASKED);

pub(super) fn is_ready() -> bool {
    STATE.load(Relaxed) == READY
}

/// Has the fence become ready soon, if it can. The kernel takes some 10 ms over that, once for the
/// process, so a thread of its own waits for it.
#[inline(never)]
pub(super) fn prepare() {
    crate::tls::barrier();
    let claim = || STATE.compare_exchange(UNASKED, UNAVAILABLE, Relaxed, Relaxed);
    if system::MAY_HAVE_IT && STATE.load(Relaxed) == UNASKED && claim().is_ok() {
        let register = || {
            if system::register() {
                STATE.store(READY, Relaxed);
            }
        };
        let builder = std::thread::Builder::new().name("dunlin-fence".to_owned());
        // Without it, ordinary fences go on doing the work.
        let _ = builder.stack_size(64 << 10).spawn(register);
    }
}

/// Returns false, and is ready no more, if the system has come to refuse it.
#[must_use]
pub(super) fn execute() -> bool {
    let is_done = system::execute();
    if !is_done {
        STATE.store(UNAVAILABLE, Relaxed);
    }
    is_done
}

/// As `execute`, for a caller that has the time to make it ready.
#[must_use]
pub(super) fn execute_unprepared() -> bool {
    system::register();
    system::execute()
}

#[cfg(all(target_os = "linux", not(dunlin_loom)))]
mod system {
    pub(super) const MAY_HAVE_IT: bool = true;

    const PRIVATE_EXPEDITED: libc::c_int = 1 << 3;
    const REGISTER_PRIVATE_EXPEDITED: libc::c_int = 1 << 4;

    pub(super) fn register() -> bool {
        membarrier(REGISTER_PRIVATE_EXPEDITED)
    }

    pub(super) fn execute() -> bool {
        membarrier(PRIVATE_EXPEDITED)
    }

    fn membarrier(command: libc::c_int) -> bool {
        // SAFETY: the call takes no pointer.
        unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) == 0 }
    }
}

#[cfg(not(all(target_os = "linux", not(dunlin_loom))))]
mod system {
    use crate::sync::atomic::{Ordering::SeqCst, fence};

    pub(super) const MAY_HAVE_IT: bool = false;

    pub(super) fn register() -> bool {
        false
    }

    /// A model stands in for the other threads' fences itself.
    pub(super) fn execute() -> bool {
        fence(SeqCst);
        crate::sync::LOOM
    }
}
