//! Lists a runtime's tasks.
//!
//! | File | Its job |
//! |---|---|
//! | `gather` | Finds the tasks, and asks each where it waits |
//! | `fold` | Gives identical tasks one entry, and orders the entries |
//! | `print` | The text |

mod fold;
mod gather;
mod print;

use std::{fmt, panic, thread};

use self::gather::Findings;
use super::symbols::Symbols;
use crate::job::Running;
use crate::scheduler::threads::HELPER_STACK_SIZE;
use crate::scheduler::{Scheduler, current};
use crate::sync::Arc;

/// The tasks of a runtime at one moment. Print it with `{}`; the format is for people, and may change.
#[derive(Clone, Debug)]
pub struct Dump(String);

impl fmt::Display for Dump {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl Dump {
    pub(crate) fn take(scheduler: &Arc<Scheduler>) -> Self {
        let caller = Running::with(|running| running.map(Running::id));
        let take = |symbols| Self(print::text(&Findings::gather(scheduler, caller), symbols));
        // Not `block_in_place`, which tokio refuses inside a `LocalSet`.
        current::while_blocked(|| {
            // The caller may be on a green thread's stack, which is too small to look up symbols on.
            thread::scope(|scope| {
                let builder = thread::Builder::new().name("dunlin-dump".to_owned());
                let builder = builder.stack_size(HELPER_STACK_SIZE);
                match builder.spawn_scoped(scope, || take(Symbols::looked_up())) {
                    Ok(thread) => thread.join().unwrap_or_else(|it| panic::resume_unwind(it)),
                    Err(_) => take(Symbols::addresses_only()),
                }
            })
        })
    }
}
