//! A fence that one thread executes for all: on return, every other thread of the process has
//! passed a `SeqCst` fence of its own, somewhere between two of its instructions.
//!
//! So the frequent side of a protocol needs only a compiler fence. Only Linux has it here.

use std::sync::Once;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::LOOM;

static IS_READY: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_ready() -> bool {
    IS_READY.load(Relaxed)
}

/// Has the fence become ready soon, if it can. The kernel takes some 10 ms over that, once for the
/// process, so a thread of its own waits for it.
#[inline(never)]
pub(crate) fn prepare() {
    static ASKED: Once = Once::new();
    if cfg!(target_os = "linux") && !LOOM {
        ASKED.call_once(|| {
            let builder = std::thread::Builder::new().name("dunlin-fence".to_owned());
            let register = || IS_READY.store(membarrier(Command::Register), Relaxed);
            // Without it, ordinary fences go on doing the work.
            _ = builder.stack_size(64 << 10).spawn(register);
        });
    }
}

/// Returns false, and is ready no more, if the system has come to refuse it.
#[must_use]
pub(crate) fn execute() -> bool {
    let is_done = membarrier(Command::Execute);
    if !is_done {
        IS_READY.store(false, Relaxed);
    }
    is_done
}

/// As `execute`, for a caller that has the time to make it ready.
#[must_use]
pub(crate) fn execute_unprepared() -> bool {
    membarrier(Command::Register);
    membarrier(Command::Execute)
}

enum Command {
    Register,
    Execute,
}

#[cfg(all(target_os = "linux", not(dunlin_loom)))]
fn membarrier(command: Command) -> bool {
    use rustix::thread::{MembarrierCommand, membarrier};

    let done = membarrier(match command {
        Command::Register => MembarrierCommand::RegisterPrivateExpedited,
        Command::Execute => MembarrierCommand::PrivateExpedited,
    });
    done.is_ok()
}

/// A model stands in for the other threads' fences itself.
#[cfg(not(all(target_os = "linux", not(dunlin_loom))))]
fn membarrier(_: Command) -> bool {
    use super::atomic::{Ordering, fence};

    fence(Ordering::SeqCst);
    LOOM
}
