//! Green threads that take their thread-locals with them.
//!
//! Each one leases a real, parked thread, its *donor*, and all of its code runs with that thread's
//! thread-local storage. A turn runs in one of two places:
//!
//! | Where | How | When |
//! |---|---|---|
//! | In place, on the worker | `switch` points the worker at the donor's storage | Whenever that is possible |
//! | Away, on the donor | `link` hands the turn over, and the job waits for it as for any event | On a backup; if it is likely to block; in `on_own_thread`; under [`Isolation::OsThread`] |
//!
//! So a call that blocks can hold up a worker, but never a backup. However many green threads wait
//! in std's locks, the one that would release them gets a thread, and so does every task.
//!
//! # Why it is sound
//!
//! 1. From its first instruction to its last, the green thread has one thread pointer. So whatever
//!    the compiler, std or the C library have kept of "this thread" stays true.
//! 2. One thread at a time uses the donor's storage, and each use happens before the next: see
//!    `link`. To Rust, that is one thread which the kernel moves between processors.
//! 3. Nothing else runs with that storage meanwhile, and nothing of the green thread runs with a
//!    worker's. The closure and its result are `Send`, and they alone cross.
//! 4. What the scheduler lends to a turn, it takes back at the end of that turn: see `inside`.
//! 5. The donor outlives every stack that points into its storage. A stack that cannot be unwound
//!    is leaked, and its donor never exits.

mod bulky;
mod cores;
mod deadline;
mod donor;
mod donors;
mod futex_signal;
mod inside;
pub(crate) mod link;
mod mode;
mod own_thread;
mod placement;
#[cfg_attr(
    not(all(
        target_os = "linux",
        target_env = "gnu",
        target_pointer_width = "64",
        any(target_arch = "x86_64", target_arch = "aarch64"),
        not(dunlin_loom)
    )),
    path = "switch/absent.rs"
)]
mod switch;
mod work;

use std::io;

use self::bulky::{Unboxing, boxed};
pub(super) use self::deadline::Deadline;
pub(super) use self::mode::running_isolation;
pub use self::mode::{Isolation, isolation};
pub use self::own_thread::on_own_thread;
pub(super) use self::switch::ThreadPointer;
use self::work::Isolated;
use super::fiber::Fiber;
use super::late;
use super::thread::GreenThread;
use super::turn::{Label, Pinning};
use crate::job::{JoinHandle, Origin, is_bulky};
use crate::scheduler::{GreenHooks, Scheduler};
use crate::stacks::overflow;
use crate::sync::Arc;

const HOOKS: GreenHooks = GreenHooks {
    block_in_place: cores::block_in_place_as_runner,
    as_runner: cores::as_runner,
    after_panic: super::abandon::after_blocking_call_panics,
    restore_thread: overflow::restore_this_thread,
    wake_sleepers: donors::wake_sleepers,
};

#[inline]
pub(super) fn start<F, T>(
    scheduler: &Arc<Scheduler>,
    f: F,
    mut label: Label,
    choice: Option<Isolation>,
) -> io::Result<JoinHandle<T>>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    let isolation = choice.map_or_else(mode::default_isolation, Ok)?;
    label.is_too_late = late::is_too_late(scheduler, &label);
    let origin = Origin::new(label.name.as_deref(), label.spawned_at);
    Ok(match donor::lease(scheduler, label.stack_size)? {
        Some((donor, stack)) => {
            let priority = label.priority;
            scheduler.green_hooks.get_or_init(|| HOOKS);
            let is_serial = scheduler.is_serial();
            if const { is_bulky::<F>() || is_bulky::<T>() } {
                let work = Isolated::new(boxed(f), label, isolation, donor, stack, is_serial);
                scheduler.spawn_with(Unboxing { work }, origin, priority)
            } else {
                let work = Isolated::new(f, label, isolation, donor, stack, is_serial);
                scheduler.spawn_with(work, origin, priority)
            }
        }
        // The runtime has ended, and refuses this as it does any job, so nothing but `drop` runs.
        None => {
            let body = move || -> T {
                let _unstarted = f;
                unreachable!("the job is refused")
            };
            let fiber = Fiber::new(body, label, Pinning::Always)?;
            scheduler.spawn(GreenThread::<_, _, false>::new(fiber), origin)
        }
    })
}
